"""What becomes of the pairs that are near enough. A collector is a named tuple and a few compiled functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from ....neighbors import Neighbors
from ....runtime.memory import spans
from ....runtime.tuning import tuning
from ..codegen.compiler import OPTIONS, helper, kernel
from .sorting import after, insert, merge, sort_into


def inbox_size(k: int) -> int:
    return 0 if k <= tuning.longest_unbuffered_list else min(k, tuning.largest_buffer)


class Lists(NamedTuple):
    """Each query's nearest rows so far, in order. Rows for a long list wait in an inbox, and are sorted in together."""

    distances: np.ndarray
    indices: np.ndarray
    window: np.ndarray  # (query, 2): it takes only distances from the first up to below the second
    inbox_distances: np.ndarray  # a row for each query, and one to sort into
    inbox_indices: np.ndarray
    counts: np.ndarray  # of each inbox, and then room for a sort's buckets

    @classmethod
    def over(cls, best: Neighbors) -> "Lists":
        queries, k = best.indices.shape
        inboxes, window = (queries + 1, inbox_size(k)), np.zeros((queries, 2))
        window[:, 1] = np.inf
        counts = np.zeros(sum(inboxes), np.int64)
        return cls(best.distances, best.indices, window, np.empty(inboxes), np.empty(inboxes, np.int64), counts)

    def bounds(self) -> np.ndarray:
        return np.minimum(self.distances[:, -1], self.window[:, 1])

    def pause(self) -> None:
        if self.inbox_indices.size:
            _empty_inboxes(self)


class Ball(NamedTuple):
    """A list of the pairs below a fixed bound."""

    queries: np.ndarray
    rows: np.ndarray
    distances: np.ndarray
    length: np.ndarray  # of one entry
    bound: float

    @classmethod
    def empty(cls, room: int, bound: float) -> "Ball":
        return cls(np.empty(room, np.int32), np.empty(room, np.int64), np.empty(room), np.zeros(1, np.int64), bound)

    def bounds(self) -> float:
        return self.bound

    def take(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its pairs, which the next ones will overwrite."""
        found, self.length[0] = slice(int(self.length[0])), 0
        return self.queries[found].astype(np.int64), self.rows[found], self.distances[found]


Collector = Lists | Ball


@helper
def _empty_inbox(lists: Lists, query: int) -> None:
    count = lists.counts[query]
    if count > 0:
        distances, indices = lists.inbox_distances[-1, :count], lists.inbox_indices[-1, :count]
        buckets = lists.counts[len(lists.window) :]
        sort_into(lists.inbox_distances[query], lists.inbox_indices[query], distances, indices, buckets)
        merge(lists.distances[query], lists.indices[query], distances, indices)
        lists.counts[query] = 0


@kernel
def _empty_inboxes(lists: Lists) -> None:
    for query in range(len(lists.window)):
        _empty_inbox(lists, query)


def forget_rows_from(distances: np.ndarray, indices: np.ndarray, first_row: int) -> None:
    """Take those rows off one query's list, to be offered again. What they pushed off it, they would push off again."""
    kept = 0
    for span in spans(len(indices), tuning.largest_buffer):
        earlier = indices[span] < first_row
        place = slice(kept, kept := kept + int(np.count_nonzero(earlier)))
        distances[place], indices[place] = distances[span][earlier], indices[span][earlier]
    distances[kept:], indices[kept:] = np.inf, -1


def _offer_to_lists(collector: Lists, query: int, row: int, distance: float) -> None:
    if distance < collector.window[query, 0]:
        return
    size, count = collector.inbox_indices.shape[1], collector.counts[query]
    if size == 0:
        insert(collector.distances[query], collector.indices[query], collector.indices.shape[1] - 1, distance, row)
        return
    collector.inbox_distances[query, count], collector.inbox_indices[query, count] = distance, row
    collector.counts[query] = count + 1
    if count + 1 == size:
        _empty_inbox(collector, query)


def _offer_to_ball(collector: Ball, query: int, row: int, distance: float) -> None:
    place = collector.length[0]
    collector.queries[place], collector.rows[place], collector.distances[place] = query, row, distance
    collector.length[0] += 1


def _lists_admit(lists: Lists, query: int, row: int, distance: float) -> bool:
    return after(lists.distances[query, -1], lists.indices[query, -1], distance, row)


def _by_collector(for_lists: Callable[..., Any], for_ball: Callable[..., Any]) -> Callable[..., Any]:
    """A function for kernels to call, which Numba resolves by the class of its first argument."""
    implementations = {Lists: for_lists, Ball: for_ball}

    def function(*arguments: Any) -> Any:
        return implementations[type(arguments[0])](*arguments)

    def resolve(collector: Any, *others: Any) -> Callable[..., Any]:
        return implementations[collector.instance_class]

    overload(function, strict=False, jit_options={**OPTIONS, "forceinline": True})(resolve)
    return function


# Where rows come in order, only one below the bound can enter. Where they do not, a tie can too: ask `admits`.
bound_of = _by_collector(
    lambda lists, query: min(lists.distances[query, -1], lists.window[query, 1]), lambda ball, query: ball.bound
)
admits = _by_collector(_lists_admit, lambda ball, query, row, distance: distance < ball.bound)
# Takes a pair that can enter.
offer = _by_collector(_offer_to_lists, _offer_to_ball)
# How many more pairs can be offered.
room = _by_collector(lambda lists: 2**62, lambda ball: len(ball.rows) - ball.length[0])
# Called once a query has been offered all its pairs.
finish = _by_collector(lambda lists, query: _empty_inbox(lists, query), lambda ball, query: None)
