"""Copies rows into memory of the index's own, with spare room so that appending seldom copies them again."""

import numpy as np

from ..runtime.memory import MB, spans
from . import places

_COPIED_AT_ONCE = 32 * MB  # Ctrl-C gets through between two pieces


def copy_of(rows: np.ndarray, dtype: np.dtype, capacity: int | None = None) -> np.ndarray:
    """A new matrix of that type, with room for `capacity` rows, that starts with `rows`."""
    shape = (len(rows) if capacity is None else capacity, rows.shape[1])
    way_out = "A read-only memory map, or copy=False, indexes rows where they lie."
    (buffer,) = places.allocate_beside(rows, shape, dtype, way_out=way_out)
    _copy_into(buffer, rows)
    return buffer


def append(rows: np.ndarray, buffer: np.ndarray | None, more: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A buffer that starts with `rows` and then `more`. It is `buffer`, which starts with `rows`, if that will do."""
    total = len(rows) + len(more)
    if buffer is None or len(buffer) < total or buffer.dtype != dtype:
        buffer = copy_of(rows, dtype, capacity_for(len(rows), total))
    _copy_into(buffer[len(rows) :], more)
    return buffer


def capacity_for(count: int, needed: int) -> int:
    """Growing by half each time makes the copies cost O(1) for each row, amortised."""
    return max(needed, count + count // 2)


def _copy_into(buffer: np.ndarray, rows: np.ndarray) -> None:
    with np.errstate(under="ignore", invalid="ignore"):
        for span in spans(len(rows), _COPIED_AT_ONCE // (buffer.shape[1] * buffer.itemsize)):
            places.assign(buffer[span], rows[span])
