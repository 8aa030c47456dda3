"""The CuPy back end: our own CUDA kernels, with the reference's bits. docs/gpu.md describes the method.

    block.py      nearest and within: keeps rows on the card, or streams them (pieces.py)
    matrices.py   pairwise and top_k
    scan.py       the rounds of one scan, and what happens when a buffer overflows
    sieves.py     launches the exact kernel, the screens, and top_k's kernel
    operands.py   puts rows on the card and encodes them
    arrays.py     allocates, copies and checks arrays that the caller keeps on the card
    device.py     the calls to CuPy, with the kernels' source (source.py) and arguments (structs.py)

Only the arithmetic of kernels/formulas.cuh reaches a result, so the screens can change the time but not the answer.
"""
