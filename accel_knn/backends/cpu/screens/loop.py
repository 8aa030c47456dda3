"""The sweep: one panel of queries passes down the rows, and the pairs that survive a screen are noted."""

from functools import partial, reduce
from operator import or_

import numpy as np

from ....metrics import COSINE, Metric
from ..codegen.compiler import native
from ..codegen.isa import InstructionSet
from ..codegen.tiles import PanelShape, Row, Tile
from ..codegen.vectors import Function, Value, minimum, where
from .base import Screen

# A sweep pauses once this many rows have survivors, so that refining them can tighten the bounds.
HITS_PER_PAUSE = 24
# Each tile fetches some surviving rows bit by bit as it computes. Asked for at once, they would stall it.
FETCHES_PER_TILE = 2
PREFETCH_BYTES = 4096  # of a row that is fetched at once
_CACHE_LINE = 64


def most_hits(isa: InstructionSet) -> int:
    """The room that a sweep needs for its list of (row, mask of queries), which ends at a mask of 0."""
    return HITS_PER_PAUSE + isa.tile_rows


@native
def sweep_function(
    screen: type[Screen], metric: Metric, row_dtype: np.dtype, shape: PanelShape, masked: bool, isa: InstructionSet
) -> Function:
    """f(rows, items per row, factors, list, start, stop, panel, bounds, scale, hits, original rows, their bytes)

    Start and stop are rows, or if `masked` places in a list of rows. Returns the one that it reached.
    """
    code = Function(np.int64, [*[np.int64] * 8, np.float64, *[np.int64] * 3], isa)
    rows_address, row_items, factors_address, list_address, start, stop = code.parameters[:6]
    panel_address, bounds_address, scale, hits_address, originals_address, original_bytes = code.parameters[6:]
    factors = code.pointer(factors_address, np.float64) if metric == COSINE and screen.reads_rows else None
    rows = code.pointer(rows_address, row_dtype) + screen.row_header
    listed = code.pointer(list_address, np.int64)
    panel = code.pointer(panel_address, screen.lane_dtype)
    bounds, hits = code.pointer(bounds_address, np.float64), code.pointer(hits_address, np.int64)
    columns, lanes, vectors = row_items - screen.row_header, shape.lanes, shape.vectors
    bytes_per_column = (original_bytes + columns - 1) // columns

    def header(first_lane: int, word: int) -> Value:
        return (panel + (word * shape.queries + first_lane)).view(f"f{screen.lane_dtype.itemsize}").load(lanes)

    first_lanes = range(0, shape.queries, lanes)
    limits = [screen.limit((bounds + i).load(lanes), metric, partial(header, i), columns, scale) for i in first_lanes]

    def passing(scores: list[Value]) -> list[Value]:
        return [screen.passes(score, limit[0], metric) for score, limit in zip(scores, limits, strict=True)]

    def prefetch(address: Value, row_bytes: Value, row: Value) -> list[Value]:
        first, end = code.pointer(address, np.uint8) + row * row_bytes, minimum(row_bytes, PREFETCH_BYTES)
        return code.for_range(0, end + (_CACHE_LINE - 1), _CACHE_LINE, lambda byte: (first + byte).prefetch())

    def prefetch_original(hit: Value) -> list[Value]:
        return prefetch(originals_address, original_bytes, (hits + hit * 2).load())

    def prefetch_listed(place: Value) -> list[Value]:
        return prefetch(rows_address, row_items * row_dtype.itemsize, (listed + place).load())

    def note_hits(numbers: list[Value], scores: list[Value], count: Value) -> list[Value]:
        for first in range(0, len(scores), vectors):
            passed = passing(scores[first : first + vectors])
            mask = reduce(or_, (vector.bits() << i for vector, i in zip(passed, first_lanes, strict=True)))
            (hits + count * 2).store(numbers[first // vectors])
            (hits + count * 2 + 1).store(mask)
            count += mask.differs(0).astype(np.int64)
        return [count]

    def one_tile(height: int, place: Value, count: Value, fetched: Value) -> list[Value]:
        numbers = [place + i for i in range(height)]
        if masked:
            numbers = [(listed + number).load() for number in numbers]
            code.for_range(place + 2 * height, minimum(place + 3 * height, stop), 1, prefetch_listed)
        tile_rows = [Row.of(rows, number, row_items, factors) for number in numbers]
        fetches = []
        for _ in range(FETCHES_PER_TILE):
            row = where(fetched < count, (hits + fetched * 2).load(), 0)
            fetches.append((code.pointer(originals_address, np.uint8) + row * original_bytes, bytes_per_column))
            fetched = minimum(fetched + 1, count)
        tile = Tile(tile_rows, panel + screen.query_header * shape.queries, shape, columns, not masked, fetches)
        scores = screen.scores(tile, limits, metric)
        # Most tiles have no survivor, and each query's lowest score is enough to show that.
        lowest = [reduce(minimum, scores[vector::vectors]) for vector in range(vectors)]
        any_passed = reduce(or_, passing(lowest)).bits().differs(0)
        (count,) = code.when(any_passed, partial(note_hits, numbers, scores, count), [count])
        return [place + height, count, fetched]

    def has_room(height: int, place: Value, count: Value, fetched: Value) -> Value:
        return (place + height <= stop) & (count < HITS_PER_PAUSE)

    state = [start, code.integer(0), code.integer(0)]
    for height in (isa.tile_rows, 1):
        state = code.repeat(partial(has_room, height), partial(one_tile, height), state)
    place, count, fetched = state
    code.for_range(fetched, count, 1, prefetch_original)
    (hits + count * 2 + 1).store(code.integer(0))
    return code.finish(place)
