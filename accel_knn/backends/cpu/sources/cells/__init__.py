"""Cells: rows are grouped round k-means centres, and a query skips every group that lies beyond a separating plane.

The groups form a tree. A node's rows are split among up to 32 children, and a node that is small enough is a cell.
docs/bounds.md has the proof.

    layout.py       the arrays that hold the tree and a reordered copy of the rows
    vector_code.py  the arithmetic: scores against centres and rows, and the bounds from planes
    build.py        k-means, layer by layer
    search.py       the kernels that choose the cells for each query, and read them
    cells.py        groups nearby queries, and hands the groups out to threads
    source.py       their costs, and the trial by which they take a search
    estimate.py     tells from a sample whether cells are worth building
"""
