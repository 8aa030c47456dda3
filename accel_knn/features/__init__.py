"""From a table's columns to the numbers that are searched.

schema.py and target.py decide what each column is, which gives a `Dataset`. cleaning.py, fitted on training rows
only, turns its values into coordinates.
"""
