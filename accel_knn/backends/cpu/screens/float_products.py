"""The float32 screen for `Bound.PRODUCT`. It needs neither codes nor lengths."""

from operator import add

import numpy as np

from ....metrics import Metric
from ..codegen.tiles import Tile, Totals
from ..codegen.vectors import Value, absolute, maximum, multiply_add, where
from .base import Header, Limit, Screen

_LEAST_MAGNITUDE = 2.0**-100  # A smaller value counts as this large, since rounding it to float32 may underflow.


class Float32ProductScreen(Screen):
    """Raises each column's product by a share of its magnitude, so that the rounded sum is never too low."""

    name = "float32"
    lane_dtype = np.dtype(np.float32)
    cost = 1 / 16
    serves_one_query = True

    def encode(self, queries: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", under="ignore"):
            return queries.astype(np.float32, copy=False)

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        # A lane that holds no query must stop even a score of minus infinity, and nothing is at most NaN.
        threshold = where(bound > -np.inf, bound + 2.0**-100, np.nan)
        return [threshold.astype(np.float32), (columns.astype(np.float32) + 8) * 2.0**-22]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        allowance = limits[0][1]

        def step(total: Value, query: Value, row: Value) -> Value:
            query_size, row_size = (maximum(absolute(side), _LEAST_MAGNITUDE) for side in (query, row))
            return multiply_add(query_size * allowance, row_size, multiply_add(query, row, total))

        # A sum that has overflowed says nothing, so its pair passes.
        return [where(absolute(total) < np.inf, total * -1, -np.inf) for total in tile.fold(step, add)]

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        return score <= threshold
