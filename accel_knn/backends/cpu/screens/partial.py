"""The screen for `Bound.PARTIAL_L2`: squared differences in float32, over the columns that both rows have."""

from operator import add

import numpy as np

from ....metrics import Metric
from ..codegen.tiles import Tile, Totals
from ..codegen.vectors import Value, maximum
from .base import Header, Limit, float32_threshold, true_radius
from .floats import Float32Screen


class PartialScreen(Float32Screen):
    """A query's header holds the allowance for rounded input, and the root of the share of its columns with a value.

    The pair has no more columns in common than the query has, so its sum is scaled up by at least that much.
    """

    query_header = 2
    cost = 1 / 12

    def encode(self, queries: np.ndarray) -> np.ndarray:
        missing = np.isnan(queries)
        filled = super().encode(np.where(missing, np.zeros((), queries.dtype), queries))
        filled[:, 1:][missing] = np.nan
        # Counting at least one column keeps an infinite bound from being multiplied by 0.
        share = np.maximum(queries.shape[1] - np.count_nonzero(missing, axis=1), 1) / queries.shape[1]
        return np.insert(filled, 1, np.sqrt(share) * (1 + 2.0**-22), axis=1)

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        radius = true_radius(bound, metric) * header(1).astype(np.float64) + header(0).astype(np.float64)
        allowance = (columns.astype(np.float64) + 16) * 2.0**-23
        return [float32_threshold(bound, radius * radius * (allowance + 1) + 2.0**-100)]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        def step(total: Value, query: Value, row: Value) -> Value:
            difference = query - row
            return total + maximum(difference * difference, 0)  # which is 0 for NaN

        return tile.fold(step, add)
