"""Register tiles: a few rows against a panel of queries, with every running total in a vector register.

A panel holds its queries column by column, one query per lane. Each step of a tile loads one column of the
panel and broadcasts one item of each row, so no total is ever summed across lanes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import add

import numpy as np

from ..reference import PARTIAL_SUMS, SECTION_COLUMNS
from .isa import InstructionSet
from .vectors import Pointer, Value, minimum, multiply_add, popcount

FLOAT32_SECTION_COLUMNS = 128  # short enough for the float32 matrix's error bound
_PREFETCH_ITEMS_AHEAD = 1024

Totals = list[Value]  # row by row, and within a row vector by vector


@dataclass(frozen=True)
class PanelShape:
    lanes: int
    vectors: int

    @classmethod
    def fitting(cls, queries: int, dtype: np.dtype, isa: InstructionSet) -> "PanelShape":
        """The widest panel that the registers hold, or a single vector if that holds all the queries."""
        lanes = isa.vector_bytes // dtype.itemsize
        # The float64 tile keeps several partial sums alive, so it takes fewer queries.
        widest = isa.tile_vectors * 4 // dtype.itemsize
        return cls(lanes, 1 if queries <= lanes else widest)

    @property
    def queries(self) -> int:
        return self.lanes * self.vectors

    def empty(self, queries: int, columns: int, dtype: np.dtype) -> np.ndarray:
        """Zeroed panels (panel, column, lane) on a cache line's edge, so that no load straddles two."""
        shape = (-(-queries // self.queries), columns, self.queries)
        size = shape[0] * columns * self.queries * dtype.itemsize
        raw = np.zeros(size + 64, np.uint8)
        return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)

    def pack(self, queries: np.ndarray, panels: np.ndarray) -> np.ndarray:
        whole, rest = divmod(len(queries), self.queries)
        by_query = panels.transpose(0, 2, 1)
        by_query[:whole] = queries[: whole * self.queries].reshape(whole, self.queries, queries.shape[1])
        if rest:
            by_query[whole, :rest] = queries[-rest:]
        return panels


@dataclass(frozen=True)
class Tile:
    rows: list[Pointer]
    panel: Pointer
    shape: PanelShape
    columns: Value

    def zeros(self) -> Totals:
        zero = self.panel.code.constant(0, self.panel.dtype, self.shape.lanes)
        return [zero] * (len(self.rows) * self.shape.vectors)

    def accumulate(
        self,
        step: Callable[[Value, Value, Value], Value],
        totals: Totals,
        start: Value | int,
        stop: Value,
        stride: int = 1,
    ) -> Totals:
        """`total = step(total, query, row)` for every pair, over range(start, stop, stride) of the columns."""
        lanes = self.shape.lanes
        # The hardware's prefetcher does not follow several short rows at once.
        upcoming = self.rows[-1] + (self.columns + _PREFETCH_ITEMS_AHEAD)

        def one_column(column: Value, *totals: Value) -> Totals:
            panel_column = self.panel + column * self.shape.queries
            queries = [(panel_column + lanes * vector).load(lanes) for vector in range(self.shape.vectors)]
            (upcoming + column * len(self.rows)).prefetch()
            before, after = iter(totals), []
            for row in self.rows:
                item = (row + column).load().astype(self.panel.dtype).broadcast(lanes)
                after += [step(next(before), query, item) for query in queries]
            return after

        return self.panel.code.for_range(start, stop, stride, one_column, totals)

    def by_section(self, length: int, section_totals: Callable[[Value, Value], Totals]) -> Totals:
        """Add up, in order, `section_totals(start, stop)` of each run of `length` columns."""

        def one_section(start: Value, *totals: Value) -> Totals:
            return list(map(add, totals, section_totals(start, minimum(start + length, self.columns))))

        return self.panel.code.for_range(0, self.columns, length, one_section, self.zeros())


def differing_bits(tile: Tile) -> Totals:
    return tile.accumulate(lambda total, q, x: total + popcount(q ^ x), tile.zeros(), 0, tile.columns)


def float32_squares(tile: Tile) -> Totals:
    """Squared distances by direct differences, whose error is relative to the distance wherever the rows lie."""

    def step(total: Value, q: Value, x: Value) -> Value:
        difference = q - x
        return multiply_add(difference, difference, total)

    return tile.by_section(FLOAT32_SECTION_COLUMNS, lambda *section: tile.accumulate(step, tile.zeros(), *section))


def exact_squares(tile: Tile) -> Totals:
    """Squared distances in float64, in the reference's order and so with its bits."""

    def step(total: Value, q: Value, x: Value) -> Value:
        difference = q - x
        return total + difference * difference

    def tree(start: Value, stop: Value, stride: int = 1) -> Totals:
        if stride == PARTIAL_SUMS:
            return tile.accumulate(step, tile.zeros(), start, stop, stride)
        return list(map(add, tree(start, stop, 2 * stride), tree(start + stride, stop, 2 * stride)))

    return tile.by_section(SECTION_COLUMNS, tree)
