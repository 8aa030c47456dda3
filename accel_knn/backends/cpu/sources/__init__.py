"""Candidate sources: each decides which (query, row) pairs are looked at.

base.py         what a source must do
batch.py        the search that a source is given, and the one runner of its tasks
collectors.py   where the near pairs go: to each query's k nearest, or to all within a radius
scan/           every pair, through the screens, with or without the PCA prefilter
cells/          the rows in the k-means cells near a query
tree/           the rows in the boxes near a query, for few columns
few_rows.py     many queries against a few rows; wide_rows.py does the same for very wide ones
inverted/       the sparse rows that share a column with a query
"""

from .base import Shortcut
from .cells.source import CellSource
from .few_rows import FewRows
from .scan.prefiltered import PrefilteredScan
from .tree.source import Tree
from .wide_rows import WideRows

# What the planner compares with the plain scan, for dense rows.
SHORTCUTS: list[type[Shortcut]] = [FewRows, WideRows, CellSource, Tree, PrefilteredScan]
