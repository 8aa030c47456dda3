"""What every screen has in common. docs/bounds.md has the proofs.

Given a bound for each query, a screen must pass every row whose exact distance is below it, and may pass others.
An instance holds the rows in the form that the screen reads. Its static methods emit its part of loop.py's code.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from ....metrics import Metric
from ..codegen.formulas import emit
from ..codegen.tiles import Tile, Totals
from ..codegen.vectors import Value, where
from ..kernels.space import Space

Limit = list[Value]  # a threshold for each of a vector's queries, then any other terms that their scores need
Header = Callable[[int], Value]  # loads one of the numbers that stand before the queries' columns


class Screen:
    """By default a screen computes the metric's own formula, and compares the result with the bound itself."""

    name: ClassVar[str]
    lane_dtype: ClassVar[np.dtype]
    query_header: ClassVar[int] = 0  # items of an encoded query that stand before its first column
    cost: float  # the time to screen one column of a pair, as a share of the time to measure it
    is_prefilter: ClassVar[bool] = False  # if true, the next screen checks each survivor before it is measured
    serves_one_query: ClassVar[bool] = False  # whether its `scores` also work on the tile of one_query.py
    fewest_queries = 0.0  # With fewer, so many lanes are empty that measuring every pair is quicker.
    scale = 1.0  # what a distance is multiplied by to be in the screen's unit

    def __init__(self, space: Space) -> None:
        self.rows = space.rows
        self._metric = space.metric

    def encode(self, queries: np.ndarray) -> np.ndarray:
        """Each query's header and columns."""
        return queries

    def encode_for_one_query(self, queries: np.ndarray) -> np.ndarray:
        """`encode`, with any padding that one_query.py needs."""
        return self.encode(queries)

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        """Turn the queries' bounds into what `scores` and `passes` need."""
        return [bound]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        """A number for each pair of the tile, which is lower for nearer pairs."""
        return tile.totals(metric)

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        """Whether the pair survives. If a score passes, every lower one must pass too."""
        return emit(metric.distance, score) < threshold


def true_radius(bound: Value, metric: Metric) -> Value:
    """If a pair's computed distance is below `bound`, the true norm of its difference is at most this."""
    return emit(metric.norm, bound) * (1 + 2.0**-30) + 2.0**-520


def float32_threshold(bound: Value, threshold: Value) -> Value:
    """`threshold`, unless the bound is 0: no norm is below that, so even duplicates of the query are dropped."""
    return where(bound > 0, threshold, -np.inf).astype(np.float32)
