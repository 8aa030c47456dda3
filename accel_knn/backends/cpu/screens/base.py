"""Screens: cheap arithmetic that proves rows too far. docs/bounds.md has the proofs.

Given a bound for each query, a screen must pass every row whose exact distance is below it, and may pass others.
A screen's instance holds the rows in the form that it reads. Its static methods emit its part of a sweep.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np

from ....metrics import MANHATTAN, Metric
from ....runtime.job import Job
from ..codegen import formulas
from ..codegen.formulas import FORMULAS
from ..codegen.isa import ByteDot
from ..codegen.tiles import Row, Tile, Totals
from ..codegen.vectors import Value, add_byte_dot, minimum, multiply_add, where
from . import codes

Limit = list[Value]  # a threshold for each of a vector's queries, then any terms that their scores need
Header = Callable[[int], Value]  # loads one of the floats that precede the queries' columns


class Rows(NamedTuple):
    values: np.ndarray
    metric: Metric
    factors: np.ndarray  # that make the rows unit vectors, for cosine distance; otherwise empty


class Screen:
    """By default, the metric's own formula, compared with the bound itself."""

    name: ClassVar[str]
    lane_dtype: ClassVar[np.dtype]
    query_header: ClassVar[int] = 0  # words before the first column
    row_header: ClassVar[int] = 0
    cost: float  # per column of a pair, as a share of what refining it costs
    reads_rows: ClassVar[bool] = True  # as they are, rather than codes
    is_sieve: ClassVar[bool] = False  # whether its survivors go on to the next screen
    scale = 1.0

    def __init__(self, rows: Rows) -> None:
        self.items, self._metric = rows.values, rows.metric

    def encode(self, queries: np.ndarray) -> np.ndarray:
        """Each query's header and columns."""
        return queries

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        return [bound]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        return formulas.totals(tile, metric)

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        """Must hold for every lower score too."""
        return FORMULAS[metric.name].distance(score) < threshold


def true_reach(bound: Value, metric: Metric) -> Value:
    """No pair whose computed distance is below `bound` truly differs by a longer vector than this."""
    return FORMULAS[metric.name].length(bound) * (1 + 2.0**-30) + 2.0**-520


def rounded_up(bound: Value, dtype: type) -> Value:
    """A whole number is below the bound if it is below this."""
    whole = bound.astype(dtype)
    return whole + (whole.astype(np.float64) < bound).astype(dtype)


def _float32_threshold(bound: Value, threshold: Value) -> Value:
    """Nothing is below a bound of 0, however many duplicates follow."""
    return where(bound > 0, threshold, -np.inf).astype(np.float32)


class Int8Screen(Screen):
    """The distance between two codes, less both residuals, is at most the distance between the rows."""

    name = "int8"
    lane_dtype = np.dtype(np.int32)
    query_header = row_header = codes.HEADER_WORDS
    cost = 1 / 64
    reads_rows = False

    def __init__(self, rows: Rows, dot: ByteDot, job: Job) -> None:
        self._dot = dot
        self._frame = codes.Frame.around(rows.values, rows.factors)
        self.items, self.scale = self._frame.encode(rows.values, rows.factors, dot, job), self._frame.scale

    def encode(self, queries: np.ndarray) -> np.ndarray:
        return self._encode_queries(queries)

    def _encode_queries(self, queries: np.ndarray, moved: np.ndarray | None = None) -> np.ndarray:
        encoded = self._frame.encode(queries, np.empty(0), self._dot, moved=moved)
        encoded[:, codes.HEADER_WORDS :].view(np.uint8)[:] += self._dot.query_bias
        return encoded

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        reach = true_reach(bound, metric) * scale
        base, residual = (header(word).astype(np.float64) for word in (codes.BASE, codes.RESIDUAL))
        threshold = reach * (reach + residual * 2) * (1 + codes.ALLOWANCE) - base + 2.0**-100
        residual_factor = (minimum(reach + residual, 2.0**60) * -2).astype(np.float32)
        return [_float32_threshold(bound, threshold), header(codes.STEP) * -2, residual_factor]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        def word(row: Row, index: int, dtype: type = np.float32) -> Value:
            return (row.items + (index - codes.HEADER_WORDS)).view(dtype).load().broadcast(tile.shape.lanes)

        offsets = [word(row, codes.OFFSET, np.int32) for row in tile.rows]
        starts, dot = [offset for offset in offsets for _ in limits], tile.panel.code.isa.int8_dot
        assert dot is not None
        dots = iter(tile.accumulate(add_byte_dot, starts, 0, tile.columns, together=dot.words))
        scores = []
        for row in tile.rows:
            base, row_step, residual = (word(row, index) for index in (codes.BASE, codes.STEP, codes.RESIDUAL))
            for _, dot_factor, residual_factor in limits:
                score = multiply_add(next(dots).astype(np.float32) * row_step, dot_factor, base)
                scores.append(multiply_add(residual_factor, residual, score))
        return scores

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        return score <= threshold


class Float32Screen(Screen):
    """Direct differences in float32. Its header word bounds what rounding float64 input to float32 can move."""

    name = "float32"
    lane_dtype = np.dtype(np.float32)
    query_header = 1
    cost = 1 / 16

    def encode(self, queries: np.ndarray) -> np.ndarray:
        encoded = np.zeros((len(queries), 1 + queries.shape[1]), np.float32)
        if queries.dtype == self.items.dtype == np.float32:
            encoded[:, 1:] = queries
            return encoded
        with np.errstate(over="ignore", under="ignore"):
            lengths = np.linalg.norm(
                queries.astype(np.float64, copy=False), 1 if self._metric == MANHATTAN else 2, axis=1
            )
            encoded[:, 0] = np.where(lengths < 2.0**100, 2.0**-21 * lengths, np.inf)
            # An infinite query would give NaN against an infinite row. Its threshold is infinite anyway.
            encoded[:, 1:] = np.clip(queries, -(2.0**127), 2.0**127)
        return encoded

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        reach = true_reach(bound, metric) + header(0).astype(np.float64)
        allowance = (columns.astype(np.float64) + 16) * 2.0**-23
        total = reach * reach if FORMULAS[metric.name].squared else reach
        return [_float32_threshold(bound, total * (allowance + 1) + 2.0**-100)]

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        return score <= threshold  # both may have overflowed


class Float64Screen(Screen):
    """The reference's own arithmetic, which neither ties nor extreme scales defeat."""

    name = "float64"
    lane_dtype = np.dtype(np.float64)
    cost = 1 / 4


class PopcountScreen(Screen):
    """Counts differing bits exactly."""

    name = "popcount"
    lane_dtype = np.dtype(np.uint32)
    cost = 1 / 4

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        return [rounded_up(minimum(bound, 2**31 - 1), np.int32)]


class NoScreen(Screen):
    """Passes everything. For rows so wide that a panel of them would break the memory limit."""

    name = "none"
    lane_dtype = np.dtype(np.float64)
    cost = 1.0

    def encode(self, queries: np.ndarray) -> np.ndarray:
        return queries[:, :0]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        return tile.zeros()
