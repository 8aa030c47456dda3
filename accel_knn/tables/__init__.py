"""Files -> columns -> features.

reading.py turns any file into `Table`s of cells. schema.py and target.py decide what each column is, which gives a
`Dataset`. cleaning.py, fitted on training rows only, turns its values into the coordinates that are searched.
"""
