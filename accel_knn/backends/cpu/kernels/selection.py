"""`top_k`: the smallest entries of each row of a matrix, kept in a heap with the largest of them on top."""

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ...protocol import FoundNaNError
from ..codegen.compiler import kernel, lanes_below, read_only, trailing_zeros
from .sorting import sink

ENTRIES_PER_TASK = 2**20  # of `top_k`

_RUN = 64  # entries that `lanes_below` tests
_WORK_PER_ENTRY = 32  # in units of work
_WORK_PER_SELECTED_ENTRY = 4096


@kernel
def _select(matrix: np.ndarray, values: np.ndarray, columns: np.ndarray, cancelled: np.ndarray) -> bool:
    """Fill `columns`, with `values` as room for the heap. Returns False at the first NaN.

    One row can take many seconds when k is large, so every loop looks whether Ctrl-C has set `cancelled`.
    """
    k = len(values)
    width = matrix.shape[1]
    for i in range(len(matrix)):
        entries = matrix[i]
        best = columns[i]
        # The first k entries make the heap.
        for column in range(k - 1, -1, -1):
            if cancelled[0]:
                return True
            if entries[column] != entries[column]:
                return False
            sink(values, best, k, column, entries[column], column)
        # Each later entry that is smaller than the top replaces it.
        for start in range(k, width, _RUN):
            if start + _RUN <= width:
                candidates = lanes_below(entries[start:].ctypes.data, values[0])
            else:
                candidates = ~(-1 << (width - start))  # one bit for each entry that is left
            while candidates:
                column = start + trailing_zeros(candidates)
                candidates &= candidates - 1
                if cancelled[0]:
                    return True
                if entries[column] != entries[column]:
                    return False
                if entries[column] < values[0]:
                    sink(values, best, k, np.int64(0), entries[column], column)
        # Moving the top to the end, again and again, sorts the heap.
        for last in range(k - 1, 0, -1):
            if cancelled[0]:
                return True
            value, column = values[last], best[last]
            best[last] = best[0]
            sink(values, best, last, np.int64(0), value, column)
    return True


def top_k(matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
    """Fill `columns` with the places of each row's smallest entries, in (value, column) order."""
    cancelled = np.zeros(1, bool)

    def select(span: slice) -> None:
        if not _select(read_only(matrix[span]), np.empty(columns.shape[1], matrix.dtype), columns[span], cancelled):
            raise FoundNaNError
        job.advance(matrix[span].size)

    tasks = spans(len(matrix), ENTRIES_PER_TASK // matrix.shape[1])
    work = _WORK_PER_ENTRY * matrix.size + _WORK_PER_SELECTED_ENTRY * columns.size
    run_all(select, tasks, job, work, cancelled=cancelled)
