"""Builds a radius search's result, whose size nobody knows beforehand, in bounded scratch memory."""

import threading
from collections.abc import Callable

import numpy as np

from ..backends.protocol import Collect
from ..neighbors import Neighbors, RadiusNeighbors
from ..runtime.memory import allocate_result, check_fits
from ..runtime.tuning import tuning

_WAY_OUT = "Lower the radius, or search fewer queries at a time."


def gather_sorted(
    find_pairs: Callable[[Collect], None], find_nearest: Callable[[int, Neighbors], None], queries: int, dtype: np.dtype
) -> RadiusNeighbors:
    """Lay out by query, distance and row what `find_pairs` hands its argument. It may be called twice.

    A query with too many neighbours to sort is searched again by `find_nearest`, which fills them in in order.
    """
    offsets, lock = np.zeros(queries + 1, np.int64), threading.Lock()
    held: list[tuple[np.ndarray, ...]] = []
    total, next_check = 0, tuning.held_pairs

    def count(query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        nonlocal total, next_check
        with lock:
            np.add.at(offsets[1:], query, 1)
            total += len(query)
            if total > next_check:
                held.clear()
                check_fits(16 * total, f"A result of at least {total:,} neighbours", _WAY_OUT)
                next_check = total + total // 8
            elif total <= tuning.held_pairs and len(query):
                held.append((query.copy(), rows.copy(), distances.copy()))

    find_pairs(count)
    np.cumsum(offsets, out=offsets)
    result = RadiusNeighbors(offsets, *allocate_result((total,), dtype, np.int64, way_out=_WAY_OUT))
    next_place = offsets[:-1].copy()

    def place(query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        order = np.argsort(query)
        query = query[order]
        rank_within_query = np.arange(len(query)) - np.searchsorted(query, query)
        with lock:
            places = next_place[query] + rank_within_query
            np.add.at(next_place, query, 1)
        result.indices[places], result.distances[places] = rows[order], distances[order]

    if total > tuning.held_pairs:
        find_pairs(place)
    while held:
        place(*held.pop())
    _sort_each_query(result, find_nearest)
    return result


def _sort_each_query(result: RadiusNeighbors, find_nearest: Callable[[int, Neighbors], None]) -> None:
    offsets, first = result.offsets, 0
    while first < len(offsets) - 1:
        last = max(first + 1, int(np.searchsorted(offsets, offsets[first] + tuning.pairs_sorted_at_once, "right")) - 1)
        distances, indices = (array[offsets[first] : offsets[last]] for array in result[1:])
        if len(indices) > tuning.longest_sorted_list:
            find_nearest(first, Neighbors(distances[None], indices[None]))
        else:
            query = np.repeat(np.arange(last - first), np.diff(offsets[first : last + 1]))
            order = np.lexsort((indices, distances, query))
            distances[:], indices[:] = distances[order], indices[order]
        first = last
