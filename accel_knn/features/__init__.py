"""From a table's columns to the numbers that are searched.

1. columns.py decides what each column is, from its name and cells (roles.py) and the user's options (options.py).
   levels.py knows which spellings are one category, dates.py reads dates and times, and units.py amounts.
2. schema.py and target.py hold those decisions, and read any table by them. The result is a `Dataset`.
3. cleaning.py, fitted on training rows only, scales a dataset's values. row_search.py finds the nearest of those
   rows, by coded_search.py where a category has many levels.

stray_rows.py and leftovers.py find rows that are no examples, and tables whose content would mostly go unused.
version1.py converts the first saved models.
"""
