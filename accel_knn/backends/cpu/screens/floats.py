"""The screens that read the rows as they are."""

import numpy as np

from ....metrics import Bound, Metric
from ..codegen.tiles import Tile, Totals
from ..codegen.vectors import Value
from .base import Header, Limit, Screen, float32_threshold, true_radius


class Float32Screen(Screen):
    """Direct differences in float32. A query's header bounds how far rounding float64 input can move a pair."""

    name = "float32"
    lane_dtype = np.dtype(np.float32)
    query_header = 1
    cost = 1 / 16
    serves_one_query = True

    def encode(self, queries: np.ndarray) -> np.ndarray:
        encoded = np.zeros((len(queries), 1 + queries.shape[1]), np.float32)
        if queries.dtype == np.float32 and self.rows.values.dtype != np.float64:
            encoded[:, 1:] = queries
            return encoded
        with np.errstate(over="ignore", under="ignore"):
            wide = queries.astype(np.float64, copy=False)
            lengths = abs(wide).sum(axis=1) if Bound.L1 in self._metric.bounds else np.sqrt(np.vecdot(wide, wide))
            encoded[:, 0] = np.where(lengths < 2.0**100, 2.0**-21 * lengths, np.inf)
            # An infinite query would give NaN against an infinite row. Its threshold is infinite anyway.
            encoded[:, 1:] = np.minimum(np.maximum(wide, -(2.0**127)), 2.0**127)
        return encoded

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        radius = true_radius(bound, metric) + header(0).astype(np.float64)
        allowance = (columns.astype(np.float64) + 16) * 2.0**-23
        total = radius * radius if Bound.L2 in metric.bounds else radius
        return [float32_threshold(bound, total * (allowance + 1) + 2.0**-100)]

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        return score <= threshold  # both may have overflowed


class Float64Screen(Screen):
    """The reference's own arithmetic. It needs no bound, and neither ties nor extreme scales defeat it."""

    name = "float64"
    lane_dtype = np.dtype(np.float64)
    cost = 1 / 4


class WordScreen(Screen):
    """The reference's own arithmetic, for rows of packed bits."""

    name = "popcount"
    lane_dtype = np.dtype(np.uint32)
    cost = 1 / 2


class NoScreen(Screen):
    """Passes every pair. It serves rows so wide that a panel of queries would break the memory limit."""

    name = "none"
    lane_dtype = np.dtype(np.float64)
    cost = 1.0

    def encode(self, queries: np.ndarray) -> np.ndarray:
        return queries[:, :0]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        return tile.zeros()

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        return threshold > -np.inf  # which is the bound of a lane that holds no query
