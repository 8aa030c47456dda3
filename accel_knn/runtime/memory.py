"""Cutting work into pieces of bounded size, and refusing results that cannot fit."""

import math
import sys

import numpy as np
from numpy.typing import DTypeLike

from . import cgroups

MB = 2**20

# A block, a batch, the pairs of a radius search and the scratch memory together keep within the contract's 256 MB.
BLOCK_BYTES = 96 * MB  # rows that are converted and encoded at once, when no index keeps them
BATCH_BYTES = 32 * MB  # queries that are converted at once
MATRIX_PIECE_BYTES = 32 * MB  # input that `pairwise_distances` and `top_k` convert at once
COPIED_BYTES = 32 * MB  # of rows that are copied, converted from a table or read from a mapped file at once
SCRATCH_BYTES = 80 * MB  # for all threads together
_ALWAYS_FITS = 64 * MB  # For less than this we do not ask the system how much is free.


def spans(count: int, step: int) -> list[slice]:
    """Consecutive slices that cover range(count), each `step` long (at least 1) but for the last."""
    step = max(1, step)
    return [slice(start, min(count, start + step)) for start in range(0, count, step)]


def free_bytes() -> int:
    """What this process can still allocate, on the machine, within its control groups and under `ulimit`."""
    try:
        import psutil
    except ImportError:  # As in a bare checkout. An allocation that fails is still reported.
        return sys.maxsize

    process = psutil.Process()
    in_use = process.memory_info()
    own = in_use.rss - getattr(in_use, "shared", 0)  # Pages of mapped files can be evicted, so they do not count.
    left = [psutil.virtual_memory().available, *cgroups.memory_left(own)]
    if hasattr(in_use, "data") and hasattr(process, "rlimit"):  # Linux and FreeBSD
        for resource, used in [(psutil.RLIMIT_DATA, in_use.data), (psutil.RLIMIT_AS, in_use.vms)]:
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                left.append(limit - used)
    return min(left)


def check_fits(size: int, what: str, way_out: str) -> None:
    """Raise MemoryError unless `size` bytes are free. Linux would grant the request, and later kill the process."""
    if size > _ALWAYS_FITS and size > free_bytes():
        raise _too_large(size, what, way_out)


def allocate_result(shape: tuple[int, ...], *dtypes: DTypeLike, way_out: str) -> list[np.ndarray]:
    """One empty array for each type, or a MemoryError that gives their size and ends with the advice `way_out`."""
    size = math.prod(shape) * sum(np.dtype(dtype).itemsize for dtype in dtypes)
    try:
        check_fits(size, "", way_out)
        return [np.empty(shape, dtype) for dtype in dtypes]
    except MemoryError:
        raise _too_large(size, f"A result of {' × '.join(f'{length:,}' for length in shape)}", way_out) from None


def _too_large(size: int, what: str, way_out: str) -> MemoryError:
    return MemoryError(f"{what} needs {size / 1e9:,.1f} GB, more than is free. {way_out}")
