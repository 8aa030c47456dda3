"""Keeping the k smallest (value, index) pairs in a heap whose first entry is the worst."""

import numpy as np

from ...job import Job
from ...memory import spans
from ..protocol import FoundNaNError
from .compiler import helper, kernel, read_only
from .threads import run_all

_RUN = 64  # entries tested at once
_ENTRIES_PER_TASK = 2**20


@helper
def _after(value: float, index: int, other_value: float, other_index: int) -> bool:
    return (value > other_value) | ((value == other_value) & (index > other_index))


@helper
def sink(values: np.ndarray, indices: np.ndarray, size: int, slot: int, value: float, index: int) -> None:
    """Replace the entry in `slot` of a heap of `size` entries."""
    while 2 * slot + 1 < size:
        child = 2 * slot + 1
        if child + 1 < size:
            child += _after(values[child + 1], indices[child + 1], values[child], indices[child])
        if not _after(values[child], indices[child], value, index):
            break
        values[slot], indices[slot] = values[child], indices[child]
        slot = child
    values[slot], indices[slot] = value, index


@helper
def _sort_heap(values: np.ndarray, indices: np.ndarray) -> None:
    for last in range(len(values) - 1, 0, -1):
        value, index = values[last], indices[last]
        values[last], indices[last] = values[0], indices[0]
        sink(values, indices, last, np.int64(0), value, index)


@kernel
def sort_heaps(values: np.ndarray, indices: np.ndarray) -> None:
    for i in range(len(values)):
        _sort_heap(values[i], indices[i])


@kernel
def heaps_from_sorted(values: np.ndarray, indices: np.ndarray) -> None:
    """A sorted list, reversed, is a heap."""
    for i in range(len(values)):
        for low in range(values.shape[1] // 2):
            high = values.shape[1] - 1 - low
            values[i, low], values[i, high] = values[i, high], values[i, low]
            indices[i, low], indices[i, high] = indices[i, high], indices[i, low]


@helper
def _none_below(entries: np.ndarray, start: int, worst: float) -> bool:
    """False for a NaN too. A fixed length and no early exit let it vectorise."""
    none = True
    for i in range(_RUN):
        none &= entries[np.uint64(start + i)] >= worst
    return none


@kernel
def _select(matrix: np.ndarray, values: np.ndarray, columns: np.ndarray) -> bool:
    """Fill `columns`. Returns False at the first NaN."""
    k, width = len(values), matrix.shape[1]
    for i in range(len(matrix)):
        entries, best = matrix[i], columns[i]
        for column in range(k - 1, -1, -1):
            if entries[column] != entries[column]:
                return False
            sink(values, best, k, column, entries[column], column)
        for start in range(k, width, _RUN):
            if start + _RUN <= width and _none_below(entries, start, values[0]):
                continue
            for column in range(start, min(width, start + _RUN)):
                if not entries[column] >= values[0]:
                    if entries[column] != entries[column]:
                        return False
                    sink(values, best, k, np.int64(0), entries[column], column)
        _sort_heap(values, best)
    return True


def top_k(matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
    def select(span: slice) -> None:
        if not _select(read_only(matrix[span]), np.empty(columns.shape[1], matrix.dtype), columns[span]):
            raise FoundNaNError
        job.advance(matrix[span].size)

    run_all(
        select,
        spans(len(matrix), _ENTRIES_PER_TASK // matrix.shape[1]),
        job,
        32 * matrix.size + 4096 * columns.size,
    )
