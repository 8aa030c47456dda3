"""The CuPy back end: our own CUDA kernels, with the reference's bits. docs/gpu.md describes the method.

    provider.py   what the GPU can do and what it would cost; loads a card
    backend.py    the back end on one card
    block.py      searches: keeps rows on the card, or passes them through it in pieces (pieces.py)
    ladder.py     a piece of rows on the card, with its screens, which find each query's candidates:
                  screens.py (exact), tensor_screen.py (int8 and bits), slice_screen.py and tree.py
    scan.py       the launches of one scan (batch.py, plan.py), and what happens to a query that fails
    matrices.py   `pairwise`; top_k.py selects from a given matrix
    operands.py   puts rows on the card; joining.py gathers the host's blocks there
    arrays.py     allocates, copies and checks arrays that the caller keeps on the card
    copies.py     large copies, through pinned memory; downloads.py runs them beside the kernels
    formula.py    translates a metric's formula into CUDA C++
    device.py     the calls to CuPy, with the kernels' source (source.py, compiler.py) and arguments (structs.py)
    selftest.py   compares each family of kernels with the reference, at its first use (search_cases.py)

Only distances from a metric's own formula reach a search's result, so the screens can change its time but nothing else.
"""
