"""The loop that runs any screen: one panel of queries passes down the rows, and the surviving pairs are listed."""

from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from ....metrics import Metric
from ..codegen.arguments import Address
from ..codegen.compiler import native
from ..codegen.isa import InstructionSet
from ..codegen.rows import RowLayout
from ..codegen.tiles import PanelShape, Tile
from ..codegen.vectors import Function, Pointer, Value, minimum, where
from .base import Screen

# A hit is a row with survivors. The loop returns after this many, so that measuring them can tighten the bounds.
HITS_PER_CALL = 24
# Each tile prefetches this many hits, a little with every column. Fetching a whole row at once would stall it.
_PREFETCHES_PER_TILE = 2
_PREFETCH_BYTES = 4096  # the most that is fetched of one row at once
_CACHE_LINE = 64


def most_hits(isa: InstructionSet) -> int:
    """The room needed for the list of hits. Each is (row, a bit for each query), and bits of 0 end the list."""
    return HITS_PER_CALL + isa.tile_rows


class ScreenCall(NamedTuple):
    rows: Address  # `BlockRows.address`
    listed: Address  # row numbers, if the function was made for a list
    start: int  # a row number, or a place in that list
    stop: int
    panel: Address
    bounds: Address
    scale: float
    hits: Address
    next_rows: Address  # what the following stage will read of a hit
    next_row_bytes: int
    prefetch_stop: int  # Listed rows are prefetched up to this place.


@native
def screen_function(
    screen: type[Screen],
    metric: Metric,
    layout: RowLayout,
    shape: PanelShape,
    listed: bool,
    short: bool,
    isa: InstructionSet,
) -> Function:
    """Screens rows for a panel of queries, and returns the place that it reached.

    With `short`, the rows must have at most `SHORT_ROW_COLUMNS` columns.
    """
    code = Function(ScreenCall, isa)
    given = code.parameters
    start, stop, scale = given.start, given.stop, given.scale
    next_bytes, prefetch_stop = given.next_row_bytes, given.prefetch_stop
    rows = layout.at(given.rows)
    numbers_listed = code.pointer(given.listed, np.int64)
    panel = code.pointer(given.panel, screen.lane_dtype)
    bounds = code.pointer(given.bounds, np.float64)
    hits = code.pointer(given.hits, np.int64)
    next_rows = code.pointer(given.next_rows, np.uint8)
    next_bytes_per_column = (next_bytes + rows.columns - 1) // rows.columns
    lanes = shape.lanes
    vectors = shape.vectors

    def header(first_lane: int, word: int) -> Value:
        items = panel + (word * shape.queries + first_lane)
        # Unsigned lanes hold bits, and their headers whole numbers. All others hold floats of the lanes' size.
        return (items if items.dtype.kind == "u" else items.view(f"f{items.dtype.itemsize}")).load(lanes)

    first_lanes = range(0, shape.queries, lanes)
    limits = [
        screen.limit((bounds + first).load(lanes), metric, partial(header, first), rows.columns, scale)
        for first in first_lanes
    ]

    def passing(scores: list[Value]) -> list[Value]:
        return [screen.passes(score, limit[0], metric) for score, limit in zip(scores, limits, strict=True)]

    def prefetch(first: Pointer, size: Value) -> list[Value]:
        end = minimum(size, _PREFETCH_BYTES) + (_CACHE_LINE - 1)
        return code.for_range(0, end, _CACHE_LINE, lambda byte: (first + byte).prefetch())

    def prefetch_hit(hit: Value) -> list[Value]:
        return prefetch(next_rows + (hits + hit * 2).load() * next_bytes, next_bytes)

    def prefetch_listed(place: Value) -> list[Value]:
        first = rows[(numbers_listed + place).load()].items + -layout.header
        return prefetch(first.view(np.uint8), rows.stride * layout.dtype.itemsize)

    def note_hits(numbers: list[Value], scores: list[Value], count: Value) -> list[Value]:
        for first in range(0, len(scores), vectors):
            passed = passing(scores[first : first + vectors])
            bits = reduce(or_, (vector.bits() << i for vector, i in zip(passed, first_lanes, strict=True)))
            (hits + count * 2).store(numbers[first // vectors])
            (hits + count * 2 + 1).store(bits)
            count += bits.differs(0).astype(np.int64)
        return [count]

    def one_tile(height: int, place: Value, count: Value, fetched: Value) -> list[Value]:
        numbers = [place + i for i in range(height)]
        if listed:
            numbers = [(numbers_listed + number).load() for number in numbers]
            code.for_range(place + 2 * height, minimum(place + 3 * height, prefetch_stop), 1, prefetch_listed)
        fetches = []
        for _ in range(0 if short else _PREFETCHES_PER_TILE):
            row = where(fetched < count, (hits + fetched * 2).load(), 0)
            fetches.append((next_rows + row * next_bytes, next_bytes_per_column))
            fetched = minimum(fetched + 1, count)
        columns = panel + screen.query_header * shape.queries
        tile = Tile([rows[number] for number in numbers], columns, shape, rows.columns, not listed, fetches, short)
        scores = screen.scores(tile, limits, metric)
        # Most tiles have no survivor, and each query's lowest score is enough to show that.
        lowest = [reduce(minimum, scores[vector::vectors]) for vector in range(vectors)]
        any_passed = reduce(or_, passing(lowest)).bits().differs(0)
        (count,) = code.when(any_passed, partial(note_hits, numbers, scores, count), [count])
        return [place + height, count, fetched]

    def has_room(height: int, place: Value, count: Value, fetched: Value) -> Value:
        return (place + height <= stop) & (count < HITS_PER_CALL)

    state = [start, code.integer(0), code.integer(0)]
    for height in (isa.tile_rows, 1):
        state = code.repeat(partial(has_room, height), partial(one_tile, height), state)
    place, count, fetched = state
    code.for_range(fetched, count, 1, prefetch_hit)
    (hits + count * 2 + 1).store(code.integer(0))
    return code.finish(place)
