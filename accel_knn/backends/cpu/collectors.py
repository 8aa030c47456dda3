"""What becomes of the pairs that are near enough. A collector is a named tuple and two compiled functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from .selection import sink


class Heaps(NamedTuple):
    """Each query's nearest rows so far, the farthest of them first."""

    distances: np.ndarray
    indices: np.ndarray

    def bounds(self) -> np.ndarray:
        return self.distances[:, 0]


class Ball(NamedTuple):
    """A list of the pairs within a fixed bound."""

    queries: np.ndarray
    rows: np.ndarray
    distances: np.ndarray
    length: np.ndarray  # of one entry
    bound: float

    def bounds(self) -> float:
        return self.bound


Collector = Heaps | Ball


def _offer_to_heaps(collector: Heaps, query: int, row: int, distance: float) -> float:
    heap = collector.distances[query]
    sink(heap, collector.indices[query], len(heap), np.int64(0), distance, row)
    return heap[0]


def _offer_to_ball(collector: Ball, query: int, row: int, distance: float) -> float:
    place = collector.length[0]
    collector.queries[place], collector.rows[place], collector.distances[place] = query, row, distance
    collector.length[0] += 1
    return collector.bound


def _by_collector(implementations: dict[type, Callable[..., Any]]) -> Callable[..., Any]:
    """A function for kernels to call, which Numba resolves by the class of its first argument."""

    def function(*arguments: Any) -> Any:
        return implementations[type(arguments[0])](*arguments)

    def resolve(collector: Any, *others: Any) -> Callable[..., Any]:
        return implementations[collector.instance_class]

    overload(function, strict=False, jit_options={"_nrt": False})(resolve)
    return function


# Takes a pair that is below its query's bound, and returns that query's new bound.
offer = _by_collector({Heaps: _offer_to_heaps, Ball: _offer_to_ball})
# How many more pairs can be offered.
room = _by_collector({Heaps: lambda heaps: 2**62, Ball: lambda ball: len(ball.rows) - ball.length[0]})
