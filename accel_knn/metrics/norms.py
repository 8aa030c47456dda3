"""The norms of the difference between two rows."""

import math
from typing import ClassVar

import numpy as np

from .base import MIN_DIFFERENCE, Bound, Metric, Numbers, Overlap, Pairs

_SMALLEST_FLOAT = 2.0**-1074


def squared_difference(q: Numbers, x: Numbers) -> Numbers:
    """Squared in place, since fetching memory for a second large array would make the reference five times slower."""
    difference = q - x
    difference *= difference
    return difference


class Euclidean(Metric):
    bounds = Bound.L2 | Bound.NORM | Bound.BOX
    total_exponent: ClassVar[float | None] = 0.5
    overlap = Overlap.EUCLIDEAN
    smallest_difference = MIN_DIFFERENCE
    column_work = 1

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.sum(squared_difference)

    def distance(self, total: Numbers) -> Numbers:
        return np.sqrt(total)


class SquaredEuclidean(Euclidean):
    total_exponent = 1
    overlap = Overlap.SQUARED_EUCLIDEAN

    def distance(self, total: Numbers) -> Numbers:
        return total

    def norm(self, distance: Numbers) -> Numbers:
        return np.sqrt(distance)


class Manhattan(Metric):
    bounds = Bound.L1 | Bound.NORM | Bound.BOX
    overlap = Overlap.MANHATTAN
    column_work = 2

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.sum(lambda q, x: abs(q - x))


class Chebyshev(Metric):
    bounds = Bound.NORM | Bound.BOX
    overlap = Overlap.UNBOUNDED
    column_work = 8

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.largest(lambda q, x: abs(q - x))


class Minkowski(Metric):
    bounds = Bound.POWER_NORM | Bound.BOX
    overlap = Overlap.UNBOUNDED
    same_bits = False
    column_work = 512

    def total(self, pairs: Pairs) -> Numbers:
        assert self.p is not None
        # Dividing by the largest difference keeps the powers from overflowing or vanishing.
        largest = pairs.largest(lambda q, x: abs(q - x))
        powers = pairs.sum(lambda q, x, divisor: (abs(q - x) / divisor) ** self.p, np.maximum(largest, _SMALLEST_FLOAT))
        return largest * powers ** (1 / self.p)


class UnequalShare(Metric):
    """The share of the columns in which two rows differ, which SciPy and scikit-learn call Hamming distance."""

    column_work = 4

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.sum(lambda q, x: q != x) / pairs.width


EUCLIDEAN = Euclidean("euclidean")
MANHATTAN = Manhattan("manhattan")
CHEBYSHEV = Chebyshev("chebyshev")


def minkowski(p: float) -> Metric:
    """Three powers have simpler formulas, with more bounds."""
    return {1.0: MANHATTAN, 2.0: EUCLIDEAN, math.inf: CHEBYSHEV}.get(p, Minkowski("minkowski", p))
