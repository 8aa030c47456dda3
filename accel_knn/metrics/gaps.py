"""Euclidean distance between rows with missing values."""

import numpy as np

from ..inputs.bad_rows import counting_from
from ..runtime.memory import MB, spans
from .base import MIN_DIFFERENCE, Bound, Metric, Numbers, Pairs

# The distance between rows with no column in common. It is above every real distance, so such rows come last.
# Infinity would not do, since it marks a place in a list of neighbours that is still empty.
NOTHING_IN_COMMON = 1e300


class NanEuclidean(Metric):
    """Euclidean distance over the columns that both rows have, scaled up as if the others were like them."""

    bounds = Bound.PARTIAL_L2
    smallest_difference = MIN_DIFFERENCE
    allows_nan = True
    column_work = 4

    def total(self, pairs: Pairs) -> Numbers:
        squares = pairs.sum(lambda q, x: np.where(_in_both(q, x), np.square(q - x), 0))
        shared = pairs.sum(_in_both)
        distance = np.sqrt(squares / (np.maximum(shared, 1) / pairs.width))
        return np.where(shared > 0, distance, NOTHING_IN_COMMON)

    def matrix_dtype(self, first: np.dtype, second: np.dtype) -> np.dtype:
        return np.dtype(np.float64)  # float32 cannot hold NOTHING_IN_COMMON

    def _check_values(self, rows: np.ndarray, name: str) -> None:
        for span in spans(len(rows), MB // max(1, rows[:1].nbytes)):
            some = rows[span]
            with counting_from(span.start):
                super()._check_values(np.where(some == some, some, np.zeros((), some.dtype)), name)


def _in_both(q: Numbers, x: Numbers) -> Numbers:
    difference = q - x
    return difference == difference  # NaN alone differs from itself
