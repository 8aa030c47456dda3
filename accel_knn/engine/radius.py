"""Builds the result of a radius search, whose size is not known beforehand, in bounded scratch memory.

Pairs arrive in any order. They are counted by query, so that the result can be allocated, then copied to their
query's list, and last each list is sorted. Until the count is complete they are held in scratch memory. If they do
not fit there, they are dropped and the search runs a second time.
"""

import math
import threading
from collections.abc import Callable
from typing import Literal

import numpy as np

from ..backends import pair_sorter_for
from ..backends.pair_sorters import PairSorter
from ..backends.protocol import Collect
from ..neighbors import Neighbors, RadiusNeighbors
from ..runtime.job import Job
from ..runtime.memory import MB, SCRATCH_BYTES, allocate_result, check_fits
from ..runtime.threads import run_all

HELD_PAIR_BYTES = 32 * MB  # a radius search whose pairs need more counts them first, and then searches again
PAIRS_SORTED_AT_ONCE = 2**17  # by one task, in a radius search's result
MAX_SORTED_LIST_LENGTH = 2**21  # a query with more neighbours in its radius gets a k-nearest search instead

_WAY_OUT = "Lower the radius, or search fewer queries at a time."
_RESULT_BYTES_PER_PAIR = 16
_SORTING_BYTES_PER_PAIR = 40
_SORTING_WORK_PER_PAIR = 1500  # in units of work


class TooManyPairsError(Exception):
    """A radius search has found more pairs than its caller has room for. It can try again with fewer queries."""


def check_pair_count(count: int, most_pairs: float = math.inf) -> None:
    """Raise unless a result of at least that many pairs is wanted, and fits in memory."""
    if count > most_pairs:
        raise TooManyPairsError
    check_fits(_RESULT_BYTES_PER_PAIR * count, f"A result of at least {count:,} neighbours", _WAY_OUT)


def gather_sorted(
    find_pairs: Callable[[Collect], None],
    find_nearest: Callable[[int, Neighbors], None] | None,
    queries: int,
    dtype: np.dtype,
    backend: str,
    job: Job,
    order: Literal["distance", "row"] = "distance",
    spare_bytes: int = 0,
    most_pairs: float = math.inf,
) -> RadiusNeighbors:
    """Each query's list of the pairs that `find_pairs` finds, sorted by (distance, row) or by row alone.

    Parameters
    ----------
    find_pairs
        Runs the search, and hands the pairs to its argument. It may be called twice.
    find_nearest
        Fills a list with one query's nearest rows. It serves a query whose list is too long to sort by distance in
        scratch memory. With None, every list is sorted.
    queries, dtype
        The number of lists, and the type of their distances.
    spare_bytes
        Scratch memory that this search leaves unused elsewhere, and that may hold more pairs.
    most_pairs
        With more than these the search stops, and raises `TooManyPairsError`.
    """
    count = _PairCount(queries, HELD_PAIR_BYTES + spare_bytes, most_pairs)
    find_pairs(count.add)
    offsets = np.cumsum(count.by_query, out=count.by_query)
    result = RadiusNeighbors(offsets, *allocate_result((count.total,), dtype, np.int64, way_out=_WAY_OUT))
    if count.total == 0:
        return result

    sorter = pair_sorter_for(backend)
    next_place = offsets[:-1].copy()
    lock = threading.Lock()

    def place(query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        query, rows = (numbers.astype(np.int64, copy=False) for numbers in (query, rows))
        with lock:
            sorter.place(query, (distances, rows), next_place, (result.distances, result.indices))

    if not count.held:
        find_pairs(place)
    count.held.reverse()  # rows that came in order then stay in order
    while count.held:
        place(*count.held.pop())
    if not np.array_equal(next_place, offsets[1:]):
        raise RuntimeError("The rows or the queries changed during the search.")

    if order == "row":
        _sort_lists(offsets, result.indices, result.distances, sorter, None, job)
    else:
        _sort_lists(offsets, result.distances, result.indices, sorter, find_nearest, job)
    return result


class _PairCount:
    """Counts pairs, and holds either all of them or, once they exceed `room` bytes, none."""

    def __init__(self, queries: int, room: int, most: float) -> None:
        self.by_query = np.zeros(queries + 1, np.int64)  # from entry 1, so that running sums make it the offsets
        self.total = 0
        self.held: list[tuple[np.ndarray, ...]] = []
        self._room = room
        self._most = most
        self._next_check = 0
        self._lock = threading.Lock()

    def add(self, query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        if len(query) == 0:
            return
        lot = (_narrow_copy(query), _narrow_copy(rows), distances.copy()) if self._room >= 0 else ()
        with self._lock:
            np.add.at(self.by_query[1:], query, 1)
            self.total += len(query)
            if self.total > self._most:
                raise TooManyPairsError
            self._room -= sum(part.nbytes for part in lot)
            if self._room >= 0:
                self.held.append(lot)
            else:
                self.held.clear()
            if self.total > self._next_check:
                check_pair_count(self.total)
                self._next_check = self.total + self.total // 8


def _narrow_copy(numbers: np.ndarray) -> np.ndarray:
    return numbers.astype(np.min_scalar_type(numbers.max()))


def _sort_lists(
    offsets: np.ndarray,
    keys: np.ndarray,
    others: np.ndarray,
    sorter: PairSorter,
    find_nearest: Callable[[int, Neighbors], None] | None,
    job: Job,
) -> None:
    """Sort on all threads. A task has a few short lists, or one long one."""
    tasks = []
    first = largest = 0
    while first < len(offsets) - 1:
        last = max(first + 1, int(np.searchsorted(offsets, offsets[first] + PAIRS_SORTED_AT_ONCE, "right")) - 1)
        start, stop = offsets[first], offsets[last]
        if find_nearest and stop - start > MAX_SORTED_LIST_LENGTH:
            find_nearest(first, Neighbors(keys[None, start:stop], others[None, start:stop]))
        else:
            tasks.append(offsets[first : last + 1])
            largest = max(largest, int(stop - start))
        first = last
    max_threads = max(1, SCRATCH_BYTES // (_SORTING_BYTES_PER_PAIR * max(1, largest)))
    work = _SORTING_WORK_PER_PAIR * len(keys)
    run_all(lambda task: sorter.sort(task, keys, others), tasks, job, work, max_threads=max_threads)
