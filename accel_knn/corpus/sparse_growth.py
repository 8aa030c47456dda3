"""Copies rows into a buffer of sparse rows, which has spare room for more rows and for more values.

A buffer is a `SparseRows` whose arrays are longer than needed. Only a slice of the rows written to it may be used.
"""

import numpy as np

from ..inputs.sparse_rows import SparseRows, cuts_by_cost, starts_of
from ..runtime.memory import MB, allocate_result

_WAY_OUT = "copy=False indexes sparse rows where they lie."


def value_count(rows: np.ndarray) -> int:
    starts = starts_of(rows)
    assert starts is not None
    return int(starts[-1])


def sparse_buffer(rows: np.ndarray, dtype: np.dtype, capacity: int, value_capacity: int) -> SparseRows:
    """A new buffer that starts with `rows`."""
    (starts,) = allocate_result((capacity + 1,), np.int64, way_out=_WAY_OUT)
    columns, values = allocate_result((value_capacity,), np.int32, dtype, way_out=_WAY_OUT)
    starts[0] = 0
    buffer = SparseRows(starts, columns, values, rows.shape[1])
    write_rows(buffer, 0, rows)
    return buffer


def write_rows(buffer: SparseRows, first_row: int, rows: np.ndarray) -> None:
    """Write sparse rows from that row of the buffer on, in pieces between which Ctrl-C gets through."""
    starts = starts_of(rows)
    assert starts is not None
    for cut in cuts_by_cost(starts, 4 * MB, 1, 1):
        piece = SparseRows.of(rows[cut])
        row = first_row + cut.start
        places = slice(buffer.starts[row], buffer.starts[row] + piece.nnz)
        buffer.columns[places] = piece.columns
        buffer.values[places] = piece.values
        buffer.starts[row + 1 : row + 1 + len(piece)] = piece.starts[1:] + places.start
