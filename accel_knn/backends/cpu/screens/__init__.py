"""Screens: cheap arithmetic that proves pairs too far. docs/bounds.md has the proofs.

base.py says what a screen must do, choice.py picks a metric's screens, and loop.py or one_query.py runs one. codes.py
quantises rows for int8.py, and components.py finds the axes for pca.py. Each other file holds a family of screens.
"""
