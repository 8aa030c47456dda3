"""The CuPy back end: our own CUDA kernels, with the reference's bits. docs/gpu.md describes the method.

    provider.py   what the GPU can do and what it would cost; loads a card
    backend.py    the back end on one card
    block.py      searches: keeps rows on the card, or passes them through it in pieces (pieces.py)
    scan.py       the rounds of one scan, and what happens when a query's buffer overflows
    screens.py    launches the kernels that find a round's candidates
    matrices.py   `pairwise`; top_k.py selects from a given matrix
    operands.py   puts rows on the card and encodes them; joining.py gathers the host's blocks there
    arrays.py     allocates, copies and checks arrays that the caller keeps on the card
    formula.py    translates a metric's formula into CUDA C++
    device.py     the calls to CuPy, with the kernels' source (source.py, compiler.py) and arguments (structs.py)
    selftest.py   compares each family of kernels with the reference, at its first use

Only distances from a metric's own formula reach a search's result, so the screens can change its time but nothing else.
"""
