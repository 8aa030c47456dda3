"""Screens: cheap arithmetic that proves pairs too far. docs/bounds.md has the proofs."""
