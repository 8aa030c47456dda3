"""The norms of the difference between two rows."""

import numpy as np

from .base import Bound, Metric, Numbers, Pairs

_SMALLEST_FLOAT = 2.0**-1074


def squared_difference(q: Numbers, x: Numbers) -> Numbers:
    """Squared in place, since fetching memory for a second large array would make the reference five times slower."""
    difference = q - x
    difference *= difference
    return difference


class Euclidean(Metric):
    bounds = Bound.L2 | Bound.NORM | Bound.BOX
    column_work = 1

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.sum(squared_difference)

    def distance(self, total: Numbers) -> Numbers:
        return np.sqrt(total)


class Manhattan(Metric):
    bounds = Bound.L1 | Bound.NORM | Bound.BOX
    column_work = 2

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.sum(lambda q, x: abs(q - x))


class Chebyshev(Metric):
    bounds = Bound.NORM | Bound.BOX
    column_work = 8

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.largest(lambda q, x: abs(q - x))


class Minkowski(Metric):
    bounds = Bound.BOX
    same_bits = False
    column_work = 512

    def total(self, pairs: Pairs) -> Numbers:
        assert self.p is not None
        # Dividing by the largest difference keeps the powers from overflowing or vanishing.
        largest = pairs.largest(lambda q, x: abs(q - x))
        powers = pairs.sum(lambda q, x, divisor: (abs(q - x) / divisor) ** self.p, np.maximum(largest, _SMALLEST_FLOAT))
        return largest * powers ** (1 / self.p)
