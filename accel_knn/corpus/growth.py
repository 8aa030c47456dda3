"""Copies rows into memory of the index's own, with spare room so that appending seldom copies them again."""

import numpy as np

from ..inputs.rows import cuts_of
from ..inputs.sparse_rows import SparseRows, made_dense, starts_of
from ..metrics import Metric
from ..runtime.memory import COPIED_BYTES, MB, spans
from . import places
from .sparse_growth import sparse_buffer, value_count, write_rows

_ROWS_PER_FIRST_SPARE_ROW = 64


def first_buffer(rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A copy of that type. A little spare room lets the first rows be added without preparing all of them again."""
    capacity = len(rows) + len(rows) // _ROWS_PER_FIRST_SPARE_ROW
    if starts_of(rows) is None:
        return _dense_buffer(rows, dtype, capacity)
    values = value_count(rows)
    return sparse_buffer(rows, dtype, capacity, values + values // _ROWS_PER_FIRST_SPARE_ROW).as_matrix()


def _dense_buffer(rows: np.ndarray, dtype: np.dtype, capacity: int) -> np.ndarray:
    """A new matrix of that type, with room for `capacity` rows, that starts with `rows`."""
    shape = (capacity, rows.shape[1])
    way_out = "A read-only memory map, or copy=False, indexes rows where they lie."
    (buffer,) = places.allocate_beside(rows, shape, dtype, way_out=way_out)
    _copy_into(buffer, rows)
    return buffer


def append(rows: np.ndarray, buffer: np.ndarray | None, more: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A buffer that starts with `rows` and then `more`. It is `buffer`, which starts with `rows`, if that will do."""
    if starts_of(rows) is not None:
        return _append_sparse(rows, buffer, more, dtype).as_matrix()
    total = len(rows) + len(more)
    if buffer is None or len(buffer) < total or buffer.dtype != dtype:
        buffer = _dense_buffer(rows, dtype, capacity_for(len(rows), total))
    _copy_into(buffer[len(rows) :], more)
    return buffer


def dtype_that_holds(current: np.dtype, more: np.ndarray, metric: Metric) -> np.dtype:
    """The type for rows of the `current` type and `more` together. It widens only if a value would be rounded."""
    stored = metric.stored_dtype(current)
    if more.dtype == stored or (isinstance(more, np.ndarray) and _holds_exactly(stored, more)):
        return stored
    return max(metric.working_dtype(stored), metric.working_dtype(more.dtype), key=lambda dtype: dtype.itemsize)


def _append_sparse(rows: np.ndarray, buffer: np.ndarray | None, more: np.ndarray, dtype: np.dtype) -> SparseRows:
    """`more` must be sparse too."""
    total = len(rows) + len(more)
    values = value_count(rows) + value_count(more)
    if isinstance(buffer, SparseRows) and len(buffer) >= total and buffer.nnz >= values and buffer.dtype == dtype:
        target = buffer
    else:
        target = sparse_buffer(rows, dtype, capacity_for(len(rows), total), capacity_for(value_count(rows), values))
    write_rows(target, len(rows), more)
    return target


def capacity_for(count: int, needed: int) -> int:
    """Growing by half each time makes the copies cost O(1) for each row, amortised."""
    return max(needed, count + count // 2)


def _holds_exactly(dtype: np.dtype, rows: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        pieces = (rows[span].astype(np.float64) for span in spans(len(rows), MB // rows.shape[1]))
        return all(np.array_equal(piece.astype(dtype).astype(np.float64), piece, equal_nan=True) for piece in pieces)


def _copy_into(buffer: np.ndarray, rows: np.ndarray) -> None:
    with np.errstate(under="ignore", invalid="ignore"):
        for span in cuts_of(rows, COPIED_BYTES // (buffer.shape[1] * buffer.itemsize)):
            places.assign(buffer[span], made_dense(rows[span]))
