"""Result sets keep the pairs that are near enough: each query's k nearest, or all within a radius.

Each is a named tuple of arrays, which kernels use through the functions at the end of this file. They compare
(distance, row), so rows may be offered in any order, though each only once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ....neighbors import Neighbors
from ..codegen.compiler import call, helper, inlined, kernel, prefetch_bytes
from ..codegen.isa import current
from .filters import Filter, allows
from .sorting import INSERTION_LANES, InsertionCall, after, insert, insertion_function, merge, sort_into

# Above this k, new neighbours are buffered and sorted in together. At k = 40, inserting each at once took 0.7 to 0.9
# times as long in a scan, in cells and in the tree, and at k = 256 it took 1.2 to 1.9 times as long (Zen 3).
UNBUFFERED_MAX_K = 100
LARGEST_BUFFER = 2**16
_LISTS_AHEAD = 8


def buffer_size(k: int) -> int:
    """A bound tightens only when a buffer is merged, so a smaller one lets fewer rows in."""
    return 0 if k <= UNBUFFERED_MAX_K else min(1 + k // 3, LARGEST_BUFFER)


class KNearest(NamedTuple):
    """Each query's nearest rows so far, in order. For a large k, new rows wait in a buffer and are merged together."""

    distances: np.ndarray
    indices: np.ndarray
    window: np.ndarray  # (query, 2): only distances d with window[0] <= d < window[1] are taken
    buffered_distances: np.ndarray  # a row for each query, and a last one to sort into
    buffered_indices: np.ndarray
    counts: np.ndarray  # how many wait in each query's buffer, and then room for the sort's buckets
    insertion: int  # from `insertion_function`

    @classmethod
    def over(cls, best: Neighbors) -> "KNearest":
        """A result set that updates `best` in place."""
        queries, k = best.indices.shape
        buffers = queries + 1, buffer_size(k)
        window = np.empty((queries, 2))
        window[:, 0], window[:, 1] = -np.inf, np.inf
        counts = np.zeros(sum(buffers), np.int64)
        buffered = np.empty(buffers), np.empty(buffers, np.int64)
        return cls(best.distances, best.indices, window, *buffered, counts, insertion_function(current()).address)

    @property
    def room(self) -> int:
        return 2**62

    def flush(self) -> None:
        """Merge the buffers into the lists."""
        if self.buffered_indices.size:
            _merge_buffers(self)


class InRadius(NamedTuple):
    """The pairs whose distance is below a fixed bound, in no order."""

    queries: np.ndarray
    rows: np.ndarray
    distances: np.ndarray
    length: np.ndarray  # one entry: how many pairs there are
    bound: float

    @classmethod
    def empty(cls, room: int, bound: float) -> "InRadius":
        return cls(np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room), np.zeros(1, np.int64), bound)

    @property
    def room(self) -> int:
        return len(self.rows) - int(self.length[0])

    def take(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Remove its pairs. Later ones will overwrite the arrays that are returned."""
        found = slice(int(self.length[0]))
        self.length[0] = 0
        return self.queries[found], self.rows[found], self.distances[found]


ResultSet = KNearest | InRadius


@helper
def _merge_buffer(lists: KNearest, query: int) -> None:
    count = lists.counts[query]
    if count > 0:
        distances, indices = lists.buffered_distances[-1, :count], lists.buffered_indices[-1, :count]
        buckets = lists.counts[len(lists.window) :]
        sort_into(lists.buffered_distances[query], lists.buffered_indices[query], distances, indices, buckets)
        merge(lists.distances[query], lists.indices[query], distances, indices)
        lists.counts[query] = 0


@kernel
def _merge_buffers(lists: KNearest) -> None:
    for query in range(len(lists.window)):
        _merge_buffer(lists, query)


@kernel
def merge_lists(best: Neighbors, more: Neighbors) -> None:
    """Keep in `best` the nearest of both."""
    for query in range(len(best.indices)):
        merge(best.distances[query], best.indices[query], more.distances[query], more.indices[query])


@kernel
def copy_lists(whole: Neighbors, numbers: np.ndarray, part: Neighbors, to_part: bool) -> None:
    """Copy the lists with those numbers in `whole` to `part`, or back. NumPy would wait for each one's memory."""
    k = part.indices.shape[1]
    for i in range(len(numbers)):
        upcoming = numbers[min(i + _LISTS_AHEAD, len(numbers) - 1)]
        prefetch_bytes(np.int64(whole.distances[upcoming].ctypes.data), 8 * k)
        prefetch_bytes(np.int64(whole.indices[upcoming].ctypes.data), 8 * k)
        source, source_row, target, target_row = (
            (whole, numbers[i], part, i) if to_part else (part, i, whole, numbers[i])
        )
        for place in range(k):
            target.distances[target_row, place] = source.distances[source_row, place]
            target.indices[target_row, place] = source.indices[source_row, place]


@inlined
def _next_float(value: float) -> float:
    """np.nextafter(value, np.inf), which would be a call to the C library."""
    if value == np.inf:
        return value
    bits = np.float64(value + 0.0).view(np.int64)  # adding 0 turns -0 into 0
    return np.int64(bits + (1 if bits >= 0 else -1)).view(np.float64)


def _bound_of_list(lists: KNearest, query: int, lowest_row: int) -> float:
    farthest = lists.distances[query, -1]
    can_win_a_tie = lowest_row < lists.indices[query, -1]
    return min(_next_float(farthest) if can_win_a_tie else farthest, lists.window[query, 1])


def _list_admits(lists: KNearest, query: int, row: int, distance: float) -> bool:
    nearer = after(lists.distances[query, -1], lists.indices[query, -1], distance, row)
    return nearer and distance < lists.window[query, 1]


def _add_to_list(lists: KNearest, query: int, row: int, distance: float) -> None:
    if distance < lists.window[query, 0]:
        return
    size = lists.buffered_indices.shape[1]
    count = lists.counts[query]
    if size == 0:
        distances, indices = lists.distances[query], lists.indices[query]
        if len(indices) < INSERTION_LANES:
            insert(distances, indices, len(indices) - 1, distance, row)
        else:
            call(lists.insertion, InsertionCall(distances, indices, len(indices), distance, row))
        return
    lists.buffered_distances[query, count], lists.buffered_indices[query, count] = distance, row
    lists.counts[query] = count + 1
    if count + 1 == size:
        _merge_buffer(lists, query)


def _add_to_pairs(pairs: InRadius, query: int, row: int, distance: float) -> None:
    place = pairs.length[0]
    pairs.queries[place], pairs.rows[place], pairs.distances[place] = query, row, distance
    pairs.length[0] += 1


def _by_class(for_k_nearest: Callable[..., Any], for_radius: Callable[..., Any]) -> Callable[..., Any]:
    """A function for kernels to call, which Numba resolves by the class of its first argument."""
    return inlined({KNearest: for_k_nearest, InRadius: for_radius})


# bound_of(results, query, lowest_row): a row numbered lowest_row or higher can enter only with a distance below this.
bound_of = _by_class(_bound_of_list, lambda pairs, query, lowest_row: pairs.bound)
# farthest_of(results, query): no row can enter with a distance above this. It is quicker to find than `bound_of`.
farthest_of = _by_class(
    lambda lists, query: min(lists.distances[query, -1], lists.window[query, 1]), lambda pairs, query: pairs.bound
)
# admits(results, query, row, distance): whether that pair is near enough to enter.
admits = _by_class(_list_admits, lambda pairs, query, row, distance: distance < pairs.bound)
# room(results): how many more pairs can enter.
room = _by_class(lambda lists: 2**62, lambda pairs: len(pairs.rows) - pairs.length[0])
# finish(results, query): to be called once the query has been offered all its rows.
finish = _by_class(lambda lists, query: _merge_buffer(lists, query), lambda pairs, query: None)
_add = _by_class(_add_to_list, _add_to_pairs)


@inlined
def offer(results: ResultSet, row_filter: Filter, query: int, row: int, distance: float) -> bool:
    """Keep the pair if it is near enough and in scope. Returns whether it was kept."""
    kept = admits(results, query, row, distance) and allows(row_filter, query, row)
    if kept:
        _add(results, query, row, distance)
    return kept
