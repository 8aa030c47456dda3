"""Candidate sources: each decides which (query, row) pairs are looked at. base.py has their protocol.

scan.py         every pair, through the screens. It cuts the work into tasks; scan_group.py runs one task, and
                scan_kernel.py is its inner loop. guess.py gives it a first bound
tiny_scan.py    the scan for a few queries, on the calling thread
duplicates.py   leaves out the later copies of a row
cells/          the rows in the k-means cells near a query
tree.py         the rows in the boxes near a query, for few columns; with tree_build.py, tree_walk.py, tree_join.py
few_rows.py     many queries against a few rows; wide_rows.py does the same for very wide ones
inverted.py     the sparse rows that share a column with a query; with the other inverted_*.py
listed.py       the pairs that the caller lists as `candidates`
"""
