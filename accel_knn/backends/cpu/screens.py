"""Screens: cheap arithmetic that proves rows too far. docs/bounds.md has the proofs.

Given a bound for each query, a screen must pass every row whose exact distance is below it, and may pass others.
A screen's instance holds the rows in the form that it reads. Its static methods emit its part of a sweep.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from ...job import Job
from . import codes
from .tiles import Tile, Totals, differing_bits, exact_squares, float32_squares
from .vectors import Pointer, Value, intrinsic, minimum, multiply_add, sqrt, where

Limit = list[Value]  # a threshold for each of a vector's queries, then any terms that their scores need
Header = Callable[[int], Value]  # loads one of the float32 words that precede the queries' columns


class Screen(ABC):
    name: ClassVar[str]
    lane_dtype: ClassVar[np.dtype]
    query_header: ClassVar[int] = 0  # words before the first column
    row_header: ClassVar[int] = 0
    cost: ClassVar[float]  # per column of a pair, as a share of what refining it costs
    scale = 1.0

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows

    def encode(self, queries: np.ndarray) -> np.ndarray:
        """Each query's header and columns."""
        return queries

    @staticmethod
    def limit(bound: Value, header: Header, columns: Value, scale: Value) -> Limit:
        return [bound]

    @staticmethod
    @abstractmethod
    def scores(tile: Tile, limits: list[Limit]) -> Totals: ...

    @staticmethod
    def passes(score: Value, threshold: Value) -> Value:
        """Must hold for every lower score too."""
        return score < threshold


def _true_reach(bound: Value) -> Value:
    """No row whose computed distance is below `bound` is truly farther than this."""
    return bound * (1 + 2.0**-30) + 2.0**-520


def _float32_threshold(bound: Value, threshold: Value) -> Value:
    """Nothing is below a bound of 0, however many duplicates follow."""
    return where(bound > 0, threshold, -np.inf).astype(np.float32)


class Int8Screen(Screen):
    """The distance between two codes, less both residuals, is at most the distance between the rows."""

    name = "int8"
    lane_dtype = np.dtype(np.int32)
    query_header = row_header = codes.HEADER_WORDS
    cost = 1 / 64

    def __init__(self, rows: np.ndarray, job: Job) -> None:
        self._frame = codes.Frame.around(rows)
        self.scale = self._frame.scale
        super().__init__(self._frame.encode(rows, job))

    def encode(self, queries: np.ndarray) -> np.ndarray:
        encoded = self._frame.encode(queries)
        encoded[:, codes.HEADER_WORDS :].view(np.uint8)[:] ^= 128
        return encoded

    @staticmethod
    def limit(bound: Value, header: Header, columns: Value, scale: Value) -> Limit:
        reach = _true_reach(bound) * scale
        base, residual = (header(word).astype(np.float64) for word in (codes.BASE, codes.RESIDUAL))
        threshold = reach * (reach + residual * 2) * (1 + codes.ALLOWANCE) - base + 2.0**-100
        residual_factor = (minimum(reach + residual, 2.0**60) * -2).astype(np.float32)
        return [_float32_threshold(bound, threshold), header(codes.STEP) * -2, residual_factor]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit]) -> Totals:
        def word(row: Pointer, index: int, dtype: type = np.float32) -> Value:
            return (row + (index - codes.HEADER_WORDS)).view(dtype).load().broadcast(tile.shape.lanes)

        def step(total: Value, q: Value, x: Value) -> Value:
            return intrinsic(str(total.code.isa.int8_dot), total, q, x)

        offsets = [word(row, codes.OFFSET, np.int32) for row in tile.rows]
        dots = iter(tile.accumulate(step, [offset for offset in offsets for _ in limits], 0, tile.columns))
        scores = []
        for row in tile.rows:
            base, row_step, residual = (word(row, index) for index in (codes.BASE, codes.STEP, codes.RESIDUAL))
            for _, dot_factor, residual_factor in limits:
                score = multiply_add(next(dots).astype(np.float32) * row_step, dot_factor, base)
                scores.append(multiply_add(residual_factor, residual, score))
        return scores

    @staticmethod
    def passes(score: Value, threshold: Value) -> Value:
        return score <= threshold


class Float32Screen(Screen):
    """Direct differences in float32. Its header word bounds what rounding float64 input to float32 can move."""

    name = "float32"
    lane_dtype = np.dtype(np.float32)
    query_header = 1
    cost = 1 / 16

    def encode(self, queries: np.ndarray) -> np.ndarray:
        encoded = np.zeros((len(queries), 1 + queries.shape[1]), np.float32)
        if queries.dtype == self.rows.dtype == np.float32:
            encoded[:, 1:] = queries
            return encoded
        with np.errstate(over="ignore", under="ignore"):
            encoded[:, 0] = 2.0**-22 * np.sqrt(np.einsum("ij,ij->i", queries, queries, dtype=np.float64))
            # An infinite query would give NaN against an infinite row. Its threshold is infinite anyway.
            encoded[:, 1:] = np.clip(queries, -(2.0**127), 2.0**127)
        return encoded

    @staticmethod
    def limit(bound: Value, header: Header, columns: Value, scale: Value) -> Limit:
        reach = _true_reach(bound) + header(0).astype(np.float64)
        allowance = (columns.astype(np.float64) + 16) * 2.0**-23
        return [_float32_threshold(bound, reach * reach * (allowance + 1) + 2.0**-100)]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit]) -> Totals:
        return float32_squares(tile)

    @staticmethod
    def passes(score: Value, threshold: Value) -> Value:
        return score <= threshold  # both may have overflowed


class Float64Screen(Screen):
    """The reference's own arithmetic, which neither ties nor extreme scales defeat."""

    name = "float64"
    lane_dtype = np.dtype(np.float64)
    cost = 1 / 4

    @staticmethod
    def scores(tile: Tile, limits: list[Limit]) -> Totals:
        return exact_squares(tile)

    @staticmethod
    def passes(score: Value, threshold: Value) -> Value:
        return sqrt(score) < threshold


class PopcountScreen(Screen):
    """Counts differing bits exactly."""

    name = "popcount"
    lane_dtype = np.dtype(np.uint32)
    cost = 1 / 4

    @staticmethod
    def limit(bound: Value, header: Header, columns: Value, scale: Value) -> Limit:
        return [minimum(bound, 2**31 - 1).astype(np.int32)]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit]) -> Totals:
        return differing_bits(tile)


class NoScreen(Screen):
    """Passes everything. For rows so wide that a panel of them would break the memory limit."""

    name = "none"
    lane_dtype = np.dtype(np.float64)
    cost = 1.0

    def encode(self, queries: np.ndarray) -> np.ndarray:
        return queries[:, :0]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit]) -> Totals:
        return tile.zeros()
