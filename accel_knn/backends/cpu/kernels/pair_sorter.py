"""Compiled placing and sorting of a radius search's pairs. backends/pair_sorters.py has the same steps in NumPy."""

import numpy as np

from ..codegen.compiler import kernel, read_only
from .sorting import after, insert, sort_into

_LONGEST_SORTED_IN_PLACE = 12  # a longer list is quicker to copy, and to sort back by buckets


class CompiledPairSorter:
    def place(
        self, query: np.ndarray, found: tuple[np.ndarray, ...], next_place: np.ndarray, lists: tuple[np.ndarray, ...]
    ) -> None:
        _place(*(read_only(np.ascontiguousarray(part)) for part in (query, *found)), next_place, *lists)

    def sort(self, offsets: np.ndarray, keys: np.ndarray, others: np.ndarray) -> None:
        longest = int(np.diff(offsets).max())
        _sort(offsets, keys, others, *(np.empty(longest, dtype) for dtype in (keys.dtype, others.dtype, np.int64)))


@kernel
def _place(
    query: np.ndarray,
    distances: np.ndarray,
    rows: np.ndarray,
    next_place: np.ndarray,
    all_distances: np.ndarray,
    all_rows: np.ndarray,
) -> None:
    for i in range(len(query)):
        place = next_place[query[i]]
        next_place[query[i]] = place + 1
        if place < len(all_rows):  # Rows that change between two searches may give more pairs than were counted.
            all_distances[place] = distances[i]
            all_rows[place] = rows[i]


@kernel
def _sort(
    offsets: np.ndarray,
    all_keys: np.ndarray,
    all_others: np.ndarray,
    spare_keys: np.ndarray,
    spare_others: np.ndarray,
    buckets: np.ndarray,
) -> None:
    for query in range(len(offsets) - 1):
        keys = all_keys[offsets[query] : offsets[query + 1]]
        others = all_others[offsets[query] : offsets[query + 1]]
        ordered = 1
        while ordered < len(keys) and after(keys[ordered], others[ordered], keys[ordered - 1], others[ordered - 1]):
            ordered += 1
        if len(keys) <= _LONGEST_SORTED_IN_PLACE:
            for i in range(ordered, len(keys)):
                insert(keys, others, i, keys[i], others[i])
        elif ordered < len(keys):
            for i in range(len(keys)):
                spare_keys[i], spare_others[i] = keys[i], others[i]
            sort_into(spare_keys, spare_others, keys, others, buckets)
