"""The last step of every source: listed pairs get their exact distances, and are offered to a result set."""

from typing import NamedTuple

import numpy as np

from ..codegen.compiler import call, inlined, kernel, prefetch_bytes
from .exact import ExactCall
from .filters import Filter
from .result_sets import KNearest, ResultSet, finish, offer
from .space import Space


class PairList(NamedTuple):
    """Room for (query, row) pairs that wait to be measured, and what it takes to measure them."""

    function: int  # from `exact_distances`,
    queries: int  # and its first two arguments
    rows: int
    row_values: int  # where the rows' values start,
    row_bytes: int  # and how far apart they are
    pairs: np.ndarray
    distances: np.ndarray

    @classmethod
    def empty(cls, space: Space, queries: np.ndarray, room: int) -> "PairList":
        """The queries come from `Space.comparable`. The list holds only their address, so keep them alive."""
        rows = space.rows
        addresses = space.exact(queries).address, queries.ctypes.data, rows.address, rows.values_address
        return cls(*addresses, rows.row_bytes, np.empty((room, 2), np.int64), np.empty(room))


@inlined
def prefetch_row(listed: PairList, row: int) -> None:
    prefetch_bytes(listed.row_values + row * listed.row_bytes, listed.row_bytes)


@inlined
def measure_and_offer(listed: PairList, count: int, results: ResultSet, row_filter: Filter) -> int:
    """Do that with the first `count` pairs. Those that were kept move to the front, and their number is returned."""
    pairs = listed.pairs
    call(listed.function, ExactCall(listed.queries, listed.rows, pairs, count, listed.distances))
    kept = 0
    for i in range(count):
        query, row = pairs[i, 0], pairs[i, 1]
        if offer(results, row_filter, query, row_filter.first_row + row, listed.distances[i]):
            pairs[kept, 0], pairs[kept, 1] = query, row
            kept += 1
    return kept


@kernel
def measure_and_offer_all(listed: PairList, results: ResultSet, row_filter: Filter) -> None:
    measure_and_offer(listed, len(listed.pairs), results, row_filter)


@kernel
def measure_every_row(listed: PairList, rows: int, lists: KNearest, row_filter: Filter) -> None:
    """For jobs so small that setting up a screen would take longer."""
    for query in range(len(lists.indices)):
        for start in range(0, rows, len(listed.pairs)):
            count = min(len(listed.pairs), rows - start)
            for i in range(count):
                listed.pairs[i, 0], listed.pairs[i, 1] = query, start + i
            measure_and_offer(listed, count, lists, row_filter)
        finish(lists, query)
