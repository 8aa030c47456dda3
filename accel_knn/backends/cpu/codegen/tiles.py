"""Register tiles: a few rows against a panel of queries, with every running total in a vector register.

A panel holds its queries column by column, one query per lane. Each step of a tile loads one column of the
panel and broadcasts one item of each row, so no total is ever summed across lanes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ....metrics import Metric
from ....metrics.base import PARTIAL_SUMS, SECTION_COLUMNS
from .formulas import Merge, Step, VectorPairs
from .isa import InstructionSet
from .rows import Row
from .vectors import Pointer, Value, minimum

# Of rows that are reused while they are in the L2 cache. From 64 KB to 1 MB, times differ by 1% (Zen 3).
CHUNK_BYTES = 2**18

FLOAT32_SECTION_COLUMNS = (512, 32)  # short sums keep the float32 matrix within its error bound
# A tile of such rows is compiled apart, with less to set up. At 8 and 16 words of int8 codes that gains 8% (Zen 3).
SHORT_ROW_COLUMNS = 16
WIDEST_PANEL = 64  # queries; a row's survivors are the bits of one integer
_PREFETCH_ITEMS_AHEAD = 1024
_LONG_FORMULA = 256  # in the unit of `Metric.column_work`

Totals = list[Value]  # row by row, and within a row vector by vector


def aligned(allocate: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """An array that starts on a cache line's edge, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


aligned_zeros = partial(aligned, np.zeros)
# For arrays whose unwritten places are padding. Zeros are quick to compute with, but no result may depend on them.
aligned_padded = partial(aligned, np.zeros)


@dataclass(frozen=True)
class PanelShape:
    lanes: int
    vectors: int

    @classmethod
    def fitting(cls, queries: int, dtype: np.dtype, metric: Metric, isa: InstructionSet) -> "PanelShape":
        """The widest panel that the registers hold, or one or two vectors if those hold all the queries."""
        lanes = isa.vector_bytes // dtype.itemsize
        # A long formula, such as Minkowski's, hides the time of every load anyway, and is slow to compile.
        if queries <= lanes or metric.column_work >= _LONG_FORMULA:
            return cls(lanes, 1)
        # The float64 tile keeps several partial sums alive, so it has registers for fewer queries.
        widest = min(isa.tile_vectors // (2 if dtype == np.float64 else 1), WIDEST_PANEL // lanes)
        return cls(lanes, min(widest, 2) if queries <= 2 * lanes else widest)

    @property
    def queries(self) -> int:
        return self.lanes * self.vectors

    def empty(self, queries: int, columns: int, dtype: np.dtype) -> np.ndarray:
        """Panels, with the axes (panel, column, lane)."""
        return aligned_padded((-(-queries // self.queries), columns, self.queries), dtype)

    def pack(self, queries: np.ndarray, panels: np.ndarray) -> np.ndarray:
        whole, rest = divmod(len(queries), self.queries)
        by_query = panels.transpose(0, 2, 1)
        by_query[:whole] = queries[: whole * self.queries].reshape(whole, self.queries, queries.shape[1])
        if rest:
            by_query[whole, :rest] = queries[-rest:]
        return panels


@dataclass(frozen=True)
class Tile(VectorPairs):
    """Each of `rows` with each query of the panel."""

    rows: list[Row]
    panel: Pointer
    shape: PanelShape
    columns: Value
    consecutive: bool = True  # whether the next tile's rows follow these in memory
    fetches: Sequence[tuple[Pointer, Value]] = ()  # other memory to prefetch meanwhile: (start, bytes per column)
    is_short: bool = False  # whether `columns` is sure to be at most `SHORT_ROW_COLUMNS`

    def zeros(self) -> Totals:
        zero = self.panel.code.constant(0, self.panel.dtype, self.shape.lanes)
        return [zero] * (len(self.rows) * self.shape.vectors)

    def accumulate(
        self,
        step: Step,
        totals: Totals,
        start: Value | int,
        stop: Value,
        stride: int = 1,
        constants: Sequence[Totals] = (),
    ) -> Totals:
        """Apply `step` to every pair's total, for the columns in range(start, stop, stride)."""
        lanes = self.shape.lanes
        # The hardware's prefetcher does not follow several short rows at once.
        upcoming = self.rows[-1].items + (self.columns + _PREFETCH_ITEMS_AHEAD)

        def pairs_at(column: Value) -> Iterator[tuple[Value, Value]]:
            panel_column = self.panel + column * self.shape.queries
            queries = [(panel_column + lanes * vector).load(lanes) for vector in range(self.shape.vectors)]
            items = (row.load(column, self.panel.dtype).broadcast(lanes) for row in self.rows)
            return ((query, item) for item in items for query in queries)

        def one_column(column: Value, *totals: Value) -> Totals:
            for first, pace in self.fetches:
                (first + column * pace).prefetch()
            if self.consecutive:
                (upcoming + column * len(self.rows)).prefetch()
            pairs = pairs_at(column)
            return [step(total, *pair, *own) for total, pair, *own in zip(totals, pairs, *constants, strict=True)]

        return self.panel.code.for_range(start, stop, stride, one_column, totals)

    def fold(self, step: Step, merge: Merge, *constants: Totals) -> Totals:
        """Every pair's total: in the reference's order for float64, and in short sections for float32."""

        def run(start: Value, stop: Value, stride: int = 1) -> Totals:
            return self.accumulate(step, self.zeros(), start, stop, stride, constants)

        def tree(start: Value, stop: Value, stride: int = 1) -> Totals:
            """The reference's eight partial sums, added in the reference's order."""
            if stride == PARTIAL_SUMS:
                return run(start, stop, stride)
            return list(map(merge, tree(start, stop, 2 * stride), tree(start + stride, stop, 2 * stride)))

        def in_sections(length: int, inner: Callable[[Value, Value], Totals], start: Value, stop: Value) -> Totals:
            def one_section(first: Value, *totals: Value) -> Totals:
                return list(map(merge, totals, inner(first, minimum(first + length, stop))))

            return self.panel.code.for_range(start, stop, length, one_section, self.zeros())

        everything = self.panel.code.integer(0), self.columns
        if self.panel.dtype == np.float64:
            return in_sections(SECTION_COLUMNS, tree, *everything)
        if self.panel.dtype == np.float32:
            outer, inner = FLOAT32_SECTION_COLUMNS
            return in_sections(outer, partial(in_sections, inner, run), *everything)
        return run(*everything)
