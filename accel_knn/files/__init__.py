"""One reader or writer for each format.

Tables: reading.py makes one stream of `Table`s (table.py) from files and folders (folders.py). formats.py picks each
file's reader: delimited.py, arff.py, json_rows.py, libsvm.py or word_vectors.py for text, and columnar.py or
workbook.py for the rest. layout.py finds the header, cells.py and vector_cells.py read what is in a cell, and
writing.py writes tables.

Searches: array_files.py and parquet_shards.py read rows in pieces, and shards.py joins several files into one matrix.
coordinates.py turns a table's columns into rows, and neighbor_files.py writes the results.
"""
