"""The scan, which screens every pair.

source.py       its costs, its screens and its tasks
prefiltered.py  the same scan behind the PCA prefilter
group.py        one task, which changes to a finer screen where one fails; kernel.py is its inner loop
guess.py        gives each query a first bound
duplicates.py   leaves out the later copies of a row
tiny.py         the scan for a few queries, on the calling thread
"""
