"""Each metric's arithmetic, written once for the tiles and for the refinement."""

from collections.abc import Callable
from operator import add
from typing import Any, NamedTuple, Protocol

import numpy as np

from ....metrics import Metric
from .power import power
from .vectors import Value, absolute, maximum, multiply_add, popcount, sqrt

Step = Callable[..., Value]  # (total, query's item, row's item, *the pair's constants) -> total
Merge = Callable[[Value, Value], Value]


class Pairs(Protocol):
    """Some (query, row) pairs. In float64, every implementation keeps the reference's order."""

    def fold(self, step: Step, merge: Merge, *constants: list[Value]) -> list[Value]:
        """Each pair's total over the columns, from 0. Partial totals are joined by `merge`."""


class Formula(NamedTuple):
    totals: Callable[[Pairs, Any], list[Value]]  # takes the metric's p
    distance: Callable[[Value], Value] = lambda total: total  # never falls as the total grows
    length: Callable[[Value], Value] = lambda distance: distance  # the norm of the difference at that distance
    squared: bool = False  # whether the total is that norm's square
    work: int = 8  # a column's cost in the cheapest tile, in the unit of threads.py


def _add_square(total: Value, q: Value, x: Value) -> Value:
    difference = q - x
    if total.dtype == np.float32:
        return multiply_add(difference, difference, total)
    return total + difference * difference


def _sum_of_squares(pairs: Pairs, p: None) -> list[Value]:
    return pairs.fold(_add_square, add)


def _sum_of_differences(pairs: Pairs, p: None) -> list[Value]:
    return pairs.fold(lambda total, q, x: total + absolute(q - x), add)


def _largest_difference(pairs: Pairs, p: float | None) -> list[Value]:
    return pairs.fold(lambda total, q, x: maximum(total, absolute(q - x)), maximum)


def _minkowski(pairs: Pairs, p: float) -> list[Value]:
    largest = _largest_difference(pairs, p)
    divisors = [maximum(value, 2.0**-1074) for value in largest]
    sums = pairs.fold(lambda total, q, x, divisor: total + power(absolute(q - x) / divisor, p), add, divisors)
    return [value * power(total, 1 / p) for value, total in zip(largest, sums, strict=True)]


def _differing_bits(pairs: Pairs, p: None) -> list[Value]:
    return pairs.fold(lambda total, q, x: total + popcount(q ^ x), add)


FORMULAS = {
    "euclidean": Formula(_sum_of_squares, sqrt, squared=True, work=1),
    "cosine": Formula(
        _sum_of_squares, lambda total: total * 0.5, lambda distance: sqrt(distance * 2), squared=True, work=1
    ),
    "manhattan": Formula(_sum_of_differences, work=2),
    "chebyshev": Formula(_largest_difference),
    "minkowski": Formula(_minkowski, work=512),
    "hamming": Formula(_differing_bits),
    "dot product": Formula(lambda pairs, p: pairs.fold(lambda total, q, x: multiply_add(q, x, total), add)),
}


def totals(pairs: Pairs, metric: Metric) -> list[Value]:
    return FORMULAS[metric.name].totals(pairs, metric.p)


def distances(pairs: Pairs, metric: Metric) -> list[Value]:
    return [FORMULAS[metric.name].distance(total) for total in totals(pairs, metric)]
