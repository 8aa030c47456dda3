"""From a table's columns to the numbers that are searched.

1. columns.py decides what each column is, from its name and cells (roles.py) and the user's options (options.py).
   levels.py knows which spellings are one category, and dates.py reads dates and times.
2. schema.py and target.py hold those decisions, and read any table by them. The result is a `Dataset`.
3. cleaning.py, fitted on training rows only, turns a dataset's values into coordinates.

leftovers.py refuses a table whose content would mostly go unused. version1.py converts the first saved models.
"""
