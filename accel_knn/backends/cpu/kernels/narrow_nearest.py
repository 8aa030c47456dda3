"""The nearest of a few narrow rows, for many queries at once.

With few columns, storing a query's estimates and reading them again takes longer than computing them. So here each
query has a vector lane, and keeps only its two lowest estimates. If the second is off the shortlist, so are all others.
"""

from functools import partial

import numpy as np

from ...shortlists import shortlist_limit
from ..codegen.compiler import native
from ..codegen.formulas import emit
from ..codegen.isa import InstructionSet
from ..codegen.vectors import Function, Value, maximum, minimum, multiply_add, where

_ROWS_AT_ONCE = 4  # so that each query's value is loaded once for four products; every panel is a multiple of this


@native
def narrow_nearest_function(columns: int, panel_width: int, isa: InstructionSet) -> Function:
    """f(first query, queries, centred queries, their lengths, pairs to fill, `Panels.values`, `.lengths`, rows, error)

    Lists each query with its nearest row. Returns their number, or 0 if any query's shortlist has a second row.
    """
    code = Function(np.int64, [*[np.int64] * 8, np.float32], isa)
    first_query, count, *addresses, rows, error = code.parameters
    dtypes = np.float32, np.float32, np.int64, np.float32, np.float32
    queries, query_lengths, pairs, panels, row_lengths = map(code.pointer, addresses, dtypes)
    lanes = 2 * isa.lanes
    by_column = code.stack(columns * lanes, np.float32)  # the values of `lanes` queries
    lengths = code.stack(lanes, np.float32)
    winners = code.stack(lanes, np.int32)
    minus_two = code.constant(-2, np.float32)

    def gather(start: Value, lane: Value) -> None:
        query = minimum(start + lane, count - 1)  # the last query fills the lanes that are left over
        for column in range(columns):
            (by_column + lane + column * lanes).store((queries + query * columns + column).load())
        (lengths + lane).store((query_lengths + query).load())

    def meet_rows(row: Value, lowest: Value, second: Value, winner: Value, number: Value) -> list[Value]:
        """The estimates here lack the query's own squared length, which is the same for all rows."""
        items = panels + (row & -panel_width) * columns + (row & (panel_width - 1))
        dots = [code.constant(0, np.float32, lanes)] * _ROWS_AT_ONCE
        for column in range(columns):
            values = (by_column + column * lanes).load(lanes)
            dots = [multiply_add(values, (items + column * panel_width + i).load(), dot) for i, dot in enumerate(dots)]
        for i, dot in enumerate(dots):
            estimate = multiply_add(dot, minus_two, (row_lengths + row + i).load())
            winner = where(estimate < lowest, number, winner)
            second = minimum(maximum(estimate, lowest), second)
            lowest = minimum(estimate, lowest)
            number = number + 1
        return [lowest, second, winner, number]

    def list_winner(start: Value, lane: Value) -> None:
        (pairs + (start + lane) * 2).store(first_query + start + lane)
        (pairs + (start + lane) * 2 + 1).store((winners + lane).load())

    def some_queries(start: Value, listed: Value) -> list[Value]:
        code.for_range(0, code.integer(lanes), 1, partial(gather, start))
        infinity = code.constant(np.inf, np.float32, lanes)
        zero = code.constant(0, np.int32, lanes)
        lowest, second, winner, _ = code.for_range(0, rows, _ROWS_AT_ONCE, meet_rows, [infinity, infinity, zero, zero])
        winners.store(winner)
        code.for_range(0, minimum(count - start, lanes), 1, partial(list_winner, start))
        own = lengths.load(lanes)
        alone = second + own > emit(shortlist_limit, lowest + own, own, error)
        return [where(alone.bits().equals(2**lanes - 1), listed, 0)]

    return code.finish(code.for_range(0, count, lanes, some_queries, [count])[0])
