"""Cutting work into pieces of bounded size, and refusing results that cannot fit."""

import math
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
    import psutil

    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    in_use = psutil.Process().memory_info()
    own = in_use.rss - getattr(in_use, "shared", 0)  # mapped files can be evicted
    return min([psutil.virtual_memory().available, *(int(text) - own for text in limits if text.isdigit())])


def allocate_result(shape: tuple[int, ...], *dtypes: DTypeLike, way_out: str) -> list[np.ndarray]:
    """One empty array per type. The system would grant too large a request, then kill the process."""
    size = math.prod(shape) * sum(np.dtype(dtype).itemsize for dtype in dtypes)
    try:
        if size <= _ALWAYS_FITS or size <= free_bytes():
            return [np.empty(shape, dtype) for dtype in dtypes]
    except MemoryError:
        pass
    entries = " × ".join(f"{length:,}" for length in shape)
    raise MemoryError(f"A result of {entries} needs {size / 1e9:,.1f} GB, more than is free. {way_out}")
