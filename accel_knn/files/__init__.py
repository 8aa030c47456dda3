"""One reader or writer for each format.

Tables: reading.py picks a reader, and each gives `Table`s (table.py). The readers are delimited.py, arff.py,
json_rows.py, libsvm.py and word_vectors.py for text, and columnar.py and workbook.py for the rest. layout.py finds the
header among a file's first lines. cells.py and vector_cells.py read what is in a cell, and writing.py writes tables.

Searches: array_files.py and parquet_shards.py read rows in pieces, and shards.py joins several files into one matrix.
coordinates.py turns a table's columns into rows, and neighbor_files.py writes the results.
"""
