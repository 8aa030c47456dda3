"""The cells' arithmetic, as generated vector code. A few points at a time meet stored offsets, one in each lane."""

from functools import partial, reduce
from operator import add, or_
from typing import NamedTuple

import numpy as np

from .....metrics import Bound, Metric
from ...codegen.arguments import Address
from ...codegen.compiler import native
from ...codegen.formulas import Merge, Step
from ...codegen.isa import InstructionSet
from ...codegen.rows import RowLayout
from ...codegen.vectors import Function, Pointer, Value, absolute, add_word_dot, maximum, minimum, popcount, sqrt, where
from ...screens.base import true_radius
from .layout import FANOUT, POINT_LANES, STRIP_ROWS, UNIT

QUERY_BITS = 16

_TOTALS_IN_REGISTERS = 8  # vectors; enough to keep the CPU's multipliers busy
_ROWS_PREFETCHED_AHEAD = 8
_UNDERFLOW = 2.0**-100  # more than all that float32 squares and products can lose by underflow

Scores = list[Value]  # for some rows or centres, a vector at a time


class Geometry(NamedTuple):
    """The addresses of the functions below, and the arguments that never change, for kernels to call them with."""

    to_points: int
    assign: int
    store_row: int
    bound_children: int
    score_for_one: int
    score_for_several: int
    several: int  # how many queries that takes
    set_limits: int
    columns: int
    packed: bool  # whether the rows are: see layout.py
    widening: float  # see `set_limits_function`
    scale: float
    corners: np.ndarray


def _offset(point: Pointer, origin: Pointer, columns: Value, factor: float, scratch: Pointer) -> Value:
    """Store `factor` times the point's offset from the origin in `scratch`, and return the offset's squared length."""
    code = columns.code

    def one_vector(column: Value, squares: Value) -> list[Value]:
        offset = ((point + column).load(POINT_LANES) - (origin + column).load(POINT_LANES)).astype(np.float32)
        (scratch + column).store(offset * factor)
        return [squares + offset * offset]

    (squares,) = code.for_range(0, columns, POINT_LANES, one_vector, [code.constant(0, np.float32, POINT_LANES)])
    return squares.reduce(add)


def _pack(offset: Pointer, length: Value, columns: Value) -> None:
    """Overwrite a float32 offset with its direction in int16."""
    factor = length.code.constant(UNIT, np.float32) / maximum(length, 2.0**-50)

    def one_vector(column: Value) -> None:
        # Adding this constant leaves the nearest whole number in a float's low bits.
        rounded = (offset + column).load(POINT_LANES) * factor + 1.5 * 2**23
        (offset.view(np.int16) + column).store(rounded.view(np.int16).take(range(0, 2 * POINT_LANES, 2)))

    length.code.for_range(0, columns, POINT_LANES, one_vector)


def _fold(step: Step, merge: Merge, pairs: list[tuple[Pointer, Pointer]], words: Value, first: Scores) -> Scores:
    """For each (offset, vector of a strip), apply `step` to its entry of `first` and every word of the two."""
    code = words.code
    lanes = words.code.isa.lanes
    # An addition takes several cycles, so if the pairs are few, their words are dealt to several separate totals.
    chains = max(1, _TOTALS_IN_REGISTERS // len(pairs)) if first[0].dtype.kind == "f" else 1

    def stepped(word: Value, *totals: Value) -> Scores:
        following = []
        for i, total in enumerate(totals):
            chain = i // len(pairs)
            offset, vector = pairs[i % len(pairs)]
            stored = (vector + (word + (1 + chain)) * STRIP_ROWS).load(lanes)
            following.append(step(total, (offset + word + chain).load().broadcast(lanes), stored))
        return following

    whole = words & -chains
    zeros = [code.constant(0, first[0].dtype, lanes)] * (len(pairs) * (chains - 1))
    totals = code.for_range(0, whole, chains, stepped, first + zeros)
    totals = [reduce(merge, totals[i :: len(pairs)]) for i in range(len(pairs))]
    return code.for_range(whole, words, 1, stepped, totals) if chains > 1 else totals


def queries_scored_together(isa: InstructionSet) -> int:
    return _TOTALS_IN_REGISTERS * isa.lanes // STRIP_ROWS


def _vectors(strips: Pointer, words: Value, rows: int) -> list[Pointer]:
    """The headers of the first so many rows, a vector at a time."""
    firsts = (divmod(row, STRIP_ROWS) for row in range(0, rows, words.code.isa.lanes))
    return [strips + (words + 1) * (strip * STRIP_ROWS) + lane for strip, lane in firsts]


def _centre_scores(minus_twice_offset: Pointer, centres: Pointer, columns: Value, children: Value) -> Scores:
    """A point's squared distance from each centre, less the squared length of the point's own offset."""
    vectors = _vectors(centres, columns, FANOUT)
    squares = [vector.load(columns.code.isa.lanes) for vector in vectors]
    pairs = [(minus_twice_offset, vector) for vector in vectors]
    return _infinite_beyond(children, _fold(lambda total, p, y: total + p * y, add, pairs, columns, squares))


def _infinite_beyond(children: Value, values: Scores) -> Scores:
    """The lanes beyond a node's children are padding, and may hold anything."""
    code, lanes = children.code, values[0].lanes
    numbers = (code.constant(range(first, first + lanes), np.float32, lanes) for first in range(0, FANOUT, lanes))
    return [
        where(each < children.astype(np.float32), value, np.inf) for each, value in zip(numbers, values, strict=True)
    ]


def _allowance(columns: Value) -> Value:
    """For the float32 rounding in a score, as a share of the squared lengths that enter it."""
    return (columns.astype(np.float32) + 16) * 2.0**-20


def _padded(columns: Value) -> Value:
    return (columns + (POINT_LANES - 1)) & -POINT_LANES


def _lowest_bit(bits: Value) -> Value:
    return popcount(bits ^ (bits - 1)) - 1


def _lanes_where(conditions: list[Value]) -> Value:
    return reduce(or_, (condition.bits() << i * condition.lanes for i, condition in enumerate(conditions)))


class Offset(NamedTuple):
    """The first parameters of the functions that work on a point's offset from a node's origin."""

    point: Address
    origin: Address
    columns: int
    scratch: Address


def _read(code: Function) -> tuple[Pointer, Pointer, Value, Pointer]:
    point, origin, columns, scratch = code.parameters.offset
    return code.pointer(point, np.float64), code.pointer(origin, np.float64), columns, code.pointer(scratch, np.float32)


class ToPointsCall(NamedTuple):
    rows: Address  # `BlockRows.address`
    numbers: Address  # int32
    size: int  # of that list
    scale: float
    corners: Address  # of the box
    points: Address  # to fill. Their padding must be zero already.


@native
def to_points_function(layout: RowLayout, isa: InstructionSet) -> Function:
    """Moves some rows into the box in which cells measure."""
    code = Function(ToPointsCall, isa)
    rows_address, numbers_address, count, scale, corners_address, points_address = code.parameters
    rows = layout.at(rows_address)
    numbers = code.pointer(numbers_address, np.int32)
    stride = _padded(rows.columns)
    low = code.pointer(corners_address, np.float64)
    points = code.pointer(points_address, np.float64)

    def one_row(place: Value) -> None:
        row = rows[(numbers + place).load().astype(np.int64)]
        upcoming = rows[(numbers + minimum(place + _ROWS_PREFETCHED_AHEAD, count - 1)).load().astype(np.int64)]

        def one_vector(first: Value) -> None:
            column = minimum(first, rows.columns - POINT_LANES)  # the last vector overlaps the one before it
            (upcoming.items + column + (POINT_LANES - 1)).prefetch()
            scaled = row.load(column, np.dtype(np.float64), POINT_LANES) * scale
            lowest, highest = ((corner + column).load(POINT_LANES) for corner in (low, low + stride))
            (points + place * stride + column).store(minimum(maximum(scaled, lowest), highest))

        upcoming.items.prefetch()
        code.for_range(0, rows.columns, POINT_LANES, one_vector)

    code.for_range(0, count, 1, one_row)
    return code.finish(count)


class AssignCall(NamedTuple):
    offset: Offset
    centres: Address
    extent: float  # of the centres
    ends: Address
    children: int


@native
def assign_function(isa: InstructionSet) -> Function:
    """Returns the number of the nearest centre, c.

    Raises ends[c, h], for every centre h, to at least the true value of the point's score for c less its score for h.
    """
    code = Function(AssignCall, isa)
    given = code.parameters
    point, origin, columns, scratch = _read(code)
    extent, children = given.extent.astype(np.float32), given.children
    centres, ends = code.pointer(given.centres, np.float32), code.pointer(given.ends, np.float32)

    square = _offset(point, origin, columns, -2, scratch)
    scores = _centre_scores(scratch, centres, columns, children)
    lowest = reduce(minimum, scores).reduce(minimum)
    lanes = _lanes_where([score.equals(lowest) for score in scores])
    nearest = minimum(_lowest_bit(lanes), children - 1)
    highest_true_score = lowest + (_allowance(columns) * (extent + square) + _UNDERFLOW)
    for i, score in enumerate(scores):
        end = ends + nearest * FANOUT + i * isa.lanes
        end.store(maximum(end.load(isa.lanes), highest_true_score - score))
    return code.finish(nearest)


class StoreRowCall(NamedTuple):
    offset: Offset
    header: Address  # the row's, in a strip


@native
def store_row_function(packed: bool, isa: InstructionSet) -> Function:
    """Stores a point in its cell."""
    code = Function(StoreRowCall, isa)
    given = code.parameters
    point, origin, columns, scratch = _read(code)
    header = code.pointer(given.header, np.float32)

    length = sqrt(_offset(point, origin, columns, 1, scratch))
    header.store(length)
    if packed:
        _pack(scratch, length, columns)

    def copy_word(word: Value) -> None:
        (header.view(np.int32) + (word + 1) * STRIP_ROWS).store((scratch.view(np.int32) + word).load())

    code.for_range(0, (columns + 1) >> 1 if packed else columns, 1, copy_word)
    return code.finish(code.integer(0))


class BoundChildrenCall(NamedTuple):
    offset: Offset
    centres: Address
    extent: float  # of the centres
    planes: Address
    children: int
    radius: float
    bounds: Address


@native
def bound_children_function(isa: InstructionSet) -> Function:
    """Fills `bounds` with the least distance that each child's rows can have from the point.

    A bound is negative if the point lies among those rows. Returns a mask of the bounds within `radius`.
    """
    code = Function(BoundChildrenCall, isa)
    given = code.parameters
    point, origin, columns, scratch = _read(code)
    children = given.children
    extent, radius = given.extent.astype(np.float32), given.radius.astype(np.float32)
    centres, planes, bounds = (code.pointer(each, np.float32) for each in (given.centres, given.planes, given.bounds))
    stored_scores = code.stack(FANOUT, np.float32)

    square = _offset(point, origin, columns, -2, scratch)
    scores = _centre_scores(scratch, centres, columns, children)
    slack = _allowance(columns) * (extent + square) + _UNDERFLOW
    for i, score in enumerate(scores):
        (stored_scores + i * isa.lanes).store(score + slack)

    def one_plane(sibling: Value, *best: Value) -> Scores:
        plane = planes + sibling * (2 * FANOUT)
        its_score = (stored_scores + sibling).load()
        following = []
        for i, score in enumerate(scores):
            end, scale = ((plane + part * FANOUT + i * isa.lanes).load(isa.lanes) for part in (0, 1))
            following.append(maximum(best[i], (score - its_score - end) * scale))
        return following

    best = code.for_range(0, children, 1, one_plane, [code.constant(-np.inf, np.float32, isa.lanes)] * len(scores))
    best = _infinite_beyond(children, best)
    for i, bound in enumerate(best):
        (bounds + i * isa.lanes).store(bound)
    return code.finish(_lanes_where([bound <= radius for bound in best]) & ((code.integer(1) << children) - 1))


class ScoreCellCall(NamedTuple):
    offset: Offset  # Its point is the first of all queries.
    queries: Address  # the numbers of those to be scored
    limits: Address
    strips: Address
    start: int
    stop: int
    survivors: Address
    scores: Address


@native
def score_cell_function(order: float, together: int, isa: InstructionSet) -> Function:
    """Returns how many pairs survive.

    Scores the rows at places start to stop for the first `together` of the listed queries. A score is a lower bound
    on the distance in the norm of that `order`, which is 1, 2 or infinity; for 2 it is squared. Each pair whose score
    is at most the query's threshold is listed, as `place << QUERY_BITS | query`.
    """
    code = Function(ScoreCellCall, isa)
    given = code.parameters
    points, origin, columns, scratch = _read(code)
    limits, listed_scores = code.pointer(given.limits, np.float64), code.pointer(given.scores, np.float64)
    query_numbers, survivors = code.pointer(given.queries, np.int64), code.pointer(given.survivors, np.int64)
    strips, start, stop = code.pointer(given.strips, np.float32), given.start, given.stop
    packed = order == 2
    lanes = isa.lanes
    stride = _padded(columns)
    words = (columns + 1) >> 1 if packed else columns
    rows_at_once = 2 * STRIP_ROWS if together == 1 else STRIP_ROWS
    offsets = [scratch + stride * i for i in range(together)]
    stored_scores = code.stack(together * rows_at_once, np.float32)
    factors, addends, thresholds = (code.stack(together, np.float32) for _ in range(3))  # of each query

    root_of_columns = sqrt(columns.astype(np.float32))
    shrink = (_allowance(columns) + root_of_columns * (1.25 / UNIT if packed else 0)) * -1 + 1

    def prepare_query(i: Value) -> None:
        query = (query_numbers + i).load()
        offset = scratch + stride * i
        square = _offset(points + query * stride, origin, columns, 1, offset)
        length = sqrt(square)
        if packed:
            _pack(offset, length, columns)
            (factors + i).store(length * (-2 / UNIT**2))
        (addends + i).store(square * shrink if packed else length * root_of_columns * -(2.0**-21))
        (thresholds + i).store((limits + query * 2 + 1).load())

    def packed_scores(vectors: list[Pointer]) -> Scores:
        """|y|² - 2 |p| |y| cos(p, y), for the query's offset p and each row's y."""
        pairs = [(offset.view(np.int32), vector.view(np.int32)) for offset in offsets for vector in vectors]
        dots = iter(_fold(add_word_dot, add, pairs, words, [code.constant(0, np.int32, lanes)] * len(pairs)))
        lengths = [vector.load(lanes) for vector in vectors]
        shrunk = [length * shrink for length in lengths]
        return [
            (next(dots).astype(np.float32) * (factors + i).load() + shrunk[j]) * lengths[j]
            for i in range(together)
            for j in range(len(vectors))
        ]

    def norms(vectors: list[Pointer]) -> Scores:
        pairs = [(offset, vector) for offset in offsets for vector in vectors]
        merge = add if order == 1 else maximum
        zeros = [code.constant(0, np.float32, lanes)] * len(pairs)
        totals = _fold(lambda total, p, y: merge(total, absolute(p - y)), merge, pairs, words, zeros)
        return [total * shrink for total in totals]

    def list_survivors(first: Value, scores: Scores, count: Value) -> list[Value]:
        def list_one(skipped: int, passing: Value, count: Value) -> list[Value]:
            lane = _lowest_bit(passing) + skipped
            place = first + (lane & (rows_at_once - 1))
            (survivors + count).store(place << QUERY_BITS | (query_numbers + lane // rows_at_once).load())
            (listed_scores + count).store((stored_scores + lane).load())
            # The first and the last strip may also hold rows of other cells.
            return [passing & (passing - 1), count + ((start <= place) & (place < stop)).astype(np.int64)]

        conditions = []
        for i, score in enumerate(scores):
            query = i * lanes // rows_at_once
            score += (addends + query).load()
            (stored_scores + i * lanes).store(score)
            conditions.append(score <= (thresholds + query).load())
        for skipped in range(0, len(scores) * lanes, 64):
            state = [_lanes_where(conditions[skipped // lanes : (skipped + 64) // lanes]), count]
            _, count = code.repeat(lambda passing, count: passing.differs(0), partial(list_one, skipped), state)
        return [count]

    def some_rows(first: Value, count: Value) -> list[Value]:
        vectors = _vectors(strips + first * (words + 1), words, rows_at_once)
        scores = packed_scores(vectors) if packed else norms(vectors)
        # Few strips have a survivor, and each query's lowest score is enough to show that.
        # Padding comes last, and the order of each minimum's operands drops a NaN that it may give.
        lowest = [reduce(minimum, scores[i : i + len(vectors)][::-1]) for i in range(0, len(scores), len(vectors))]
        passing = [score + (addends + i).load() <= (thresholds + i).load() for i, score in enumerate(lowest)]
        return code.when(reduce(or_, passing).bits().differs(0), partial(list_survivors, first, scores, count), [count])

    code.for_range(0, code.integer(together), 1, prepare_query)
    return code.finish(*code.for_range(start & -STRIP_ROWS, stop, rows_at_once, some_rows, [code.integer(0)]))


def scoring_order(metric_order: float) -> float:
    """The norm in which cells are scored. Minkowski's powers are slow, so the Euclidean norm stands in for them."""
    return metric_order if metric_order in (1, np.inf) else 2


class SetLimitsCall(NamedTuple):
    bound: float
    scale: float
    widening: float  # the most that the scoring norm can be over the metric's
    limits: Address


@native
def set_limits_function(metric: Metric, order: float, isa: InstructionSet) -> Function:
    """Stores the query's two limits: its radius, for `bound_children_function`, and its threshold for scores."""
    code = Function(SetLimitsCall, isa)
    bound, scale, widening, limits_address = code.parameters
    assert metric.bounds & (Bound.NORM | Bound.POWER_NORM)
    # No two points are 2⁵⁰ apart, and the cap keeps the square within float32's range.
    radius = minimum((true_radius(bound, metric) * scale + 2.0**-37) * (1 + 2.0**-20), 2.0**50)
    scored = radius * widening
    for i, limit in enumerate([radius, scored * scored if scoring_order(order) == 2 else scored]):
        (code.pointer(limits_address, np.float64) + i).store(where(bound > 0, limit, -np.inf))
    return code.finish(code.integer(0))
