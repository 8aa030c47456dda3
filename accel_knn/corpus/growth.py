"""Memory of the index's own, with spare room so that appending rows seldom copies the earlier ones again."""

from dataclasses import dataclass

import numpy as np

from ..inputs.rows import CsrRows, DenseRows, Piece, Rows, wrap
from ..inputs.sparse_rows import SparseRows, cuts_by_cost, made_dense
from ..metrics import Metric
from ..runtime.job import Job
from ..runtime.memory import COPIED_BYTES, MB, allocate_result, spans
from ..runtime.threads import run_all
from . import places
from .forms import made_sparse

_ROWS_PER_SPARE_ROW = 64
_BYTES_PER_TASK = 2 * MB
_WORK_PER_BYTE = 30  # Most of it goes to fetching fresh pages from the system.
_WAY_OUT = "A read-only memory map, or copy=False, indexes rows where they lie."

Sizes = tuple[int, int]  # rows, and the stored values of sparse rows


@dataclass(frozen=True)
class DenseBuffer:
    values: Piece  # on the host or on a GPU

    def has_room(self, sizes: Sizes) -> bool:
        return sizes[0] <= len(self.values)

    def write(self, first_row: int, rows: Rows, job: Job | None = None) -> Rows:
        """Copy `rows` to that place, and return all the rows up to their end."""
        target = self.values[first_row:]

        def copy(span: slice) -> None:
            with np.errstate(under="ignore", invalid="ignore"):
                places.assign(target[span], made_dense(rows[span]))

        row_bytes = target.shape[1] * target.itemsize
        if job and isinstance(rows, DenseRows):
            run_all(copy, rows.cuts(_BYTES_PER_TASK // row_bytes), job, _WORK_PER_BYTE * rows.nbytes)
        else:
            for span in rows.cuts(COPIED_BYTES // row_bytes):
                copy(span)
        return wrap(self.values[: first_row + len(rows)])


@dataclass(frozen=True)
class SparseBuffer:
    values: SparseRows  # Its arrays are longer than needed, so only the rows that were written may be used.

    def has_room(self, sizes: Sizes) -> bool:
        return sizes[0] <= len(self.values) and sizes[1] <= self.values.nnz

    def write(self, first_row: int, rows: Rows, job: Job | None = None) -> Rows:
        assert rows.starts is not None
        target = self.values
        for cut in cuts_by_cost(rows.starts, 4 * MB, 1, 1):  # Ctrl-C gets through between the pieces.
            piece = rows[cut]
            row = first_row + cut.start
            stored = slice(target.starts[row], target.starts[row] + piece.nnz)
            target.columns[stored] = piece.columns
            target.values[stored] = piece.values
            target.starts[row + 1 : row + 1 + len(piece)] = piece.starts[1:] + stored.start
        return CsrRows(target[: first_row + len(rows)])


Buffer = DenseBuffer | SparseBuffer


def copied(rows: Rows, dtype: np.dtype, job: Job | None = None) -> tuple[Rows, Buffer]:
    """A copy of that type. A little spare room lets the first rows be added without preparing all of them again."""
    count, values = (size + size // _ROWS_PER_SPARE_ROW for size in _sizes(rows))
    buffer = _empty_like(rows, dtype, (count, values))
    return buffer.write(0, rows, job), buffer


def appended(rows: Rows, buffer: Buffer | None, more: Rows, metric: Metric) -> tuple[Rows, Buffer]:
    """`rows` and then `more`. They lie in `buffer`, which starts with `rows`, if that will do."""
    dtype = _dtype_that_holds(rows.dtype, more, metric)
    if rows.starts is not None:
        more = made_sparse(more, metric)
    (count, values), (more_count, more_values) = _sizes(rows), _sizes(more)
    needed = count + more_count, values + more_values
    if buffer is None or not buffer.has_room(needed) or buffer.values.dtype != dtype:
        buffer = _empty_like(rows, dtype, (capacity_for(count, needed[0]), capacity_for(values, needed[1])))
        buffer.write(0, rows)
    return buffer.write(count, more), buffer


def capacity_for(count: int, needed: int) -> int:
    """Growing by half each time makes the copies cost O(1) for each row, amortised."""
    return max(needed, count + count // 2)


def _sizes(rows: Rows) -> Sizes:
    return len(rows), 0 if rows.starts is None else int(rows.starts[-1])


def _empty_like(rows: Rows, dtype: np.dtype, sizes: Sizes) -> Buffer:
    if rows.starts is None:
        return DenseBuffer(*places.allocate_on(rows.card, (sizes[0], rows.shape[1]), dtype, way_out=_WAY_OUT))
    (starts,) = allocate_result((sizes[0] + 1,), np.int64, way_out=_WAY_OUT)
    columns, values = allocate_result((sizes[1],), np.int32, dtype, way_out=_WAY_OUT)
    starts[0] = 0
    return SparseBuffer(SparseRows(starts, columns, values, rows.shape[1]))


def _dtype_that_holds(current: np.dtype, more: Rows, metric: Metric) -> np.dtype:
    """The type for rows of the `current` type and `more` together. It widens only if a value would be rounded."""
    stored = metric.stored_dtype(current)
    if more.dtype == stored or (isinstance(more, DenseRows) and _holds_exactly(stored, more.values)):
        return stored
    return max(metric.working_dtype(stored), metric.working_dtype(more.dtype), key=lambda dtype: dtype.itemsize)


def _holds_exactly(dtype: np.dtype, rows: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        pieces = (rows[span].astype(np.float64) for span in spans(len(rows), MB // rows.shape[1]))
        return all(np.array_equal(piece.astype(dtype).astype(np.float64), piece, equal_nan=True) for piece in pieces)
