"""Cutting work into pieces of bounded size, and refusing results that cannot fit."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

MB = 2**20
_ALWAYS_FITS = 64 * MB
_CONTAINER_LIMITS = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]


def spans(count: int, step: int) -> list[slice]:
    """Consecutive slices that cover range(count), each `step` long (at least 1) but for the last."""
    step = max(1, step)
    return [slice(start, min(count, start + step)) for start in range(0, count, step)]


def free_bytes() -> int:
    try:
        import psutil
    except ImportError:  # as in a bare checkout; an allocation that fails is still reported
        return sys.maxsize

    in_use = psutil.Process().memory_info()
    own = in_use.rss - getattr(in_use, "shared", 0)  # mapped files can be evicted; only Linux counts them
    return min([psutil.virtual_memory().available, *(limit - own for limit in _container_limits())])


def _container_limits() -> Iterator[int]:
    for path in _CONTAINER_LIMITS:
        # Only Linux has these files, a sandbox may forbid them, and "max" means no limit.
        with suppress(OSError, ValueError):
            yield int(path.read_bytes())


def check_fits(size: int, what: str, way_out: str) -> None:
    """The system would grant too large a request, and then kill the process."""
    if size > _ALWAYS_FITS and size > free_bytes():
        raise _too_large(size, what, way_out)


def allocate_result(shape: tuple[int, ...], *dtypes: DTypeLike, way_out: str) -> list[np.ndarray]:
    """One empty array per type."""
    size = math.prod(shape) * sum(np.dtype(dtype).itemsize for dtype in dtypes)
    try:
        check_fits(size, "", way_out)
        return [np.empty(shape, dtype) for dtype in dtypes]
    except MemoryError:
        raise _too_large(size, f"A result of {' × '.join(f'{length:,}' for length in shape)}", way_out) from None


def _too_large(size: int, what: str, way_out: str) -> MemoryError:
    return MemoryError(f"{what} needs {size / 1e9:,.1f} GB, more than is free. {way_out}")
