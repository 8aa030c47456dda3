"""Runs a screen for a single query. A vector then holds columns of one pair, since a panel would be nearly empty."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add, or_
from typing import NamedTuple

import numpy as np

from ....metrics import Metric
from ..codegen.arguments import Address
from ..codegen.compiler import native
from ..codegen.formulas import Merge, Step
from ..codegen.isa import InstructionSet
from ..codegen.rows import RowLayout
from ..codegen.tiles import PanelShape, Tile, Totals
from ..codegen.vectors import Function, Value
from .base import Screen

ROWS_PER_TILE = 4
# The loop returns once this many rows have survived, so that measuring them can tighten the bound.
SURVIVORS_PER_CALL = 4
MAX_SURVIVORS = SURVIVORS_PER_CALL + ROWS_PER_TILE
_PREFETCH_BYTES_AHEAD = 4096


@dataclass(frozen=True)
class OneQueryTile(Tile):
    """Its panel is one query. Totals are added up across the lanes, in an order that only screens may use."""

    def accumulate(
        self,
        step: Step,
        totals: Totals,
        start: Value | int,
        stop: Value,
        stride: int = 1,
        constants: object = (),
    ) -> Totals:
        """For sums over codes. It reads on past `stop` to a whole step, where the query must be padded with zeros."""
        dot = self.panel.code.isa.int8_dot
        assert dot is not None
        sums = self._in_vectors(step, start, stop, dot.words)
        return [total + vector.reduce(add) for total, vector in zip(totals, sums, strict=True)]

    def fold(self, step: Step, merge: Merge, *constants: Totals) -> Totals:
        """For the rows themselves, which have no padding. The last few columns are read one by one."""
        code = self.panel.code
        whole = self.columns & -code.isa.lanes
        totals = [vector.reduce(merge) for vector in self._in_vectors(step, 0, whole, 1)]
        return code.for_range(whole, self.columns, 1, partial(self._stepped, step, 1, 1), totals)

    def _in_vectors(self, step: Step, start: Value | int, stop: Value, together: int) -> Totals:
        code = self.panel.code
        lanes = code.isa.lanes
        upcoming = self.rows[0].items + _PREFETCH_BYTES_AHEAD // self.rows[0].items.dtype.itemsize
        items_per_line = 64 // upcoming.dtype.itemsize

        def one_step(column: Value, *totals: Value) -> Totals:
            for item in range(0, len(self.rows) * lanes * together, items_per_line):
                (upcoming + column * len(self.rows) + item).prefetch()
            return self._stepped(step, lanes, together, column, *totals)

        zeros = [code.constant(0, self.panel.dtype, lanes)] * len(self.rows)
        return code.for_range(start, stop, lanes * together, one_step, zeros)

    def _stepped(self, step: Step, lanes: int, together: int, column: Value, *totals: Value) -> Totals:
        columns = [column + i * lanes for i in range(together)]
        query = [(self.panel + each).load(lanes) for each in columns]
        stepped = []
        for total, row in zip(totals, self.rows, strict=True):
            pairs = zip(query, (row.load(each, self.panel.dtype, lanes) for each in columns), strict=True)
            stepped.append(step(total, *(side for pair in pairs for side in pair)))
        return stepped


class OneQueryCall(NamedTuple):
    query: Address  # encoded
    rows: Address  # `BlockRows.address`
    start: int
    stop: int
    bound: float
    scale: float
    survivors: Address  # gets their numbers, and then -1


@native
def one_query_function(screen: type[Screen], metric: Metric, layout: RowLayout, isa: InstructionSet) -> Function:
    """Screens rows for one query, and returns the row that it reached."""
    code = Function(OneQueryCall, isa)
    query_address, rows_address, start, stop, bound, scale, survivors_address = code.parameters
    rows = layout.at(rows_address)
    query = code.pointer(query_address, screen.lane_dtype)
    survivors = code.pointer(survivors_address, np.int64)
    limit = screen.limit(bound, metric, lambda word: (query + word).view(np.float32).load(), rows.columns, scale)

    def note_survivors(first: Value, passed: list[Value], count: Value) -> list[Value]:
        for i, has_passed in enumerate(passed):
            (survivors + count).store(first + i)
            count += has_passed.astype(np.int64)
        return [count]

    def one_tile(height: int, first: Value, count: Value) -> list[Value]:
        some_rows = [rows[first + i] for i in range(height)]
        tile = OneQueryTile(some_rows, query + screen.query_header, PanelShape(1, 1), rows.columns)
        passed = [screen.passes(score, limit[0], metric) for score in screen.scores(tile, [limit], metric)]
        return [first + height, *code.when(reduce(or_, passed), partial(note_survivors, first, passed, count), [count])]

    def has_room(height: int, first: Value, count: Value) -> Value:
        return (first + height <= stop) & (count < SURVIVORS_PER_CALL)

    state = [start, code.integer(0)]
    for height in (ROWS_PER_TILE, 1):
        state = code.repeat(partial(has_room, height), partial(one_tile, height), state)
    reached, count = state
    (survivors + count).store(code.integer(-1))
    return code.finish(reached)
