"""A matrix of Euclidean or cosine distances from centred products. docs/bounds.md derives its error.

An entry whose proved error is beyond the contract, as between nearly equal rows, comes from direct differences instead.
"""

from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from ....metrics import Bound, Metric
from ....runtime.job import Job
from ..codegen.arguments import Address
from ..codegen.compiler import Native, native
from ..codegen.formulas import emit
from ..codegen.isa import InstructionSet
from ..codegen.matrix_loop import LoopCall, MatrixLoop
from ..codegen.rows import BlockRows, Row, RowLayout
from ..codegen.vectors import Function, Pointer, Value, minimum, multiply_add, where
from . import products
from .exact import ListedPairs
from .packing import PackedSides, PackedTile, for_each_packed_tile, widest_shape
from .space import Space

MAX_SHARE_OF_DIRECT_ENTRIES = 0.04  # If more products are refused, direct differences throughout are quicker.

# The contract's 1e-5, and a fifth of its 1e-12: a metric that transforms its rows first needs the rest.
_TOLERANCES = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 2e-13}
_SAMPLED_ROWS = 64
_PAIRS_MENDED_TOGETHER = 16
# Within these limits a float32 sum of squared differences keeps the contract's error.
_SMALLEST_FLOAT32_SQUARE = 2.0**-90
_FLOAT32_MAX_COLUMNS = 2**13


@dataclass(frozen=True)
class ProductMatrix:
    """A packed row holds its centred values, its squared length and its margin.

    A product's squared distance is used if it is above the sum of the two rows' margins.
    """

    x: BlockRows
    y: BlockRows
    sides: PackedSides
    function: Native

    @classmethod
    def if_it_pays(
        cls, x: np.ndarray, y: np.ndarray, metric: Metric, dtype: np.dtype, isa: InstructionSet, job: Job
    ) -> "ProductMatrix | None":
        """Swapping `x` and `y` changes neither this choice nor the centre, so mirrored pieces get the same bits."""
        columns = x.shape[1]
        if not (margin_per_error := _margin_per_error(metric, columns, dtype)):
            return None
        x_rows = Space.of(x, metric, isa, job).rows
        y_rows = x_rows if y is x else Space.of(y, metric, isa, job).rows
        x_sample, y_sample = _spaced_sample(x_rows), _spaced_sample(y_rows)
        values = np.concatenate([x_sample.values, y_sample.values])
        centre = np.zeros(columns) if metric.unit_length else products.central_values(values)
        centre = centre.astype(np.result_type(centre, dtype))
        weights = margin_per_error * products.column_error_factors(columns, dtype)[::-1]
        floor = margin_per_error * products.error_floor(dtype)

        def encode(rows: BlockRows, span: slice, words: np.ndarray) -> None:
            function = _encoding_function(rows.layout, centre.dtype, dtype, isa)
            function.call(_EncodingCall(rows.address, span.start, len(words), centre, weights, words, floor))

        def matrix_of(x: BlockRows, y: BlockRows) -> ProductMatrix:
            encoders = (partial(encode, x), len(x)), (partial(encode, y), len(y))
            sides = PackedSides.of(*encoders, columns + 2, dtype, isa, job)
            return cls(x, y, sides, _fill_function(metric, x.layout, y.layout, dtype, isa))

        trial = np.empty((len(x_sample), len(y_sample)), dtype)
        refused = matrix_of(x_sample, y_sample).fill(slice(0, len(x_sample)), slice(0, len(y_sample)), trial)
        refused -= int((trial.diagonal() == 0).sum())  # In the whole matrix the diagonal hardly counts.
        return matrix_of(x_rows, y_rows) if refused <= MAX_SHARE_OF_DIRECT_ENTRIES * trial.size else None

    @property
    def panels(self) -> np.ndarray:
        return self.sides.y

    def fill(self, x_span: slice, y_span: slice, out: np.ndarray) -> int:
        """Returns the number of products that were refused."""
        loop = self.sides.loop(x_span, y_span, out)
        refused = self.function.call(_FillCall(loop, self.x.address, x_span.start, self.y.address, y_span.start))
        if refused < 0:
            raise OverflowError
        return refused


def _margin_per_error(metric: Metric, columns: int, dtype: np.dtype) -> float | None:
    """A squared distance is accurate enough if it is so many times its error. None if there is no such proof."""
    if Bound.L2 not in metric.bounds or metric.total_exponent is None:
        return None
    error = products.error_factor(columns, dtype)
    if metric.unit_length:
        # The error is absolute, so every entry is near enough. Only those that might be 0 need more.
        return 2 if error <= 0.8 * _TOLERANCES[dtype] else None
    allowed = 0.95 * _TOLERANCES[dtype] / metric.total_exponent  # A root halves a relative error.
    return 1 / allowed if error < allowed else None


def _spaced_sample(rows: BlockRows) -> BlockRows:
    count = min(_SAMPLED_ROWS, len(rows))
    chosen = np.arange(count) * len(rows) // count
    return BlockRows(rows.values[chosen], None if rows.factors is None else rows.factors[chosen])


class _EncodingCall(NamedTuple):
    rows: Address  # `BlockRows.address`
    first_row: int
    size: int
    centre: Address
    weights: Address  # of the columns, in a margin
    words: Address  # to fill
    floor: float  # of a margin


@native
def _encoding_function(layout: RowLayout, centre_dtype: np.dtype, dtype: np.dtype, isa: InstructionSet) -> Function:
    """Centres some rows, and gives each its squared length and its margin."""
    code = Function(_EncodingCall, isa)
    rows_address, first, count, *addresses, floor = code.parameters
    centre, weights, words = map(code.pointer, addresses, (centre_dtype, np.dtype(np.float64), dtype))
    rows = layout.at(rows_address)

    def one_row(i: Value) -> None:
        values = words + i * (rows.columns + 2)
        length, margin = products.centre_row(rows[first + i], rows.stride, rows.columns, centre, values, weights)
        (values + rows.columns).store(length)
        (values + rows.columns + 1).store(margin + floor)

    code.for_range(0, count, 1, one_row)
    return code.finish(count)


def _float32_square(x: Row, y: Row, columns: Value) -> Value:
    """One pair's squared distance from direct differences. Wide vectors keep each chain of additions short."""
    code = columns.code

    def add_squares(lanes: int, column: Value, total: Value) -> list[Value]:
        difference = x.load(column, total.dtype, lanes) - y.load(column, total.dtype, lanes)
        return [multiply_add(difference, difference, total)]

    start = code.integer(0)
    square = code.constant(0, np.float32)
    for lanes in (64, 8, 1):
        stop = columns & -lanes
        (sums,) = code.for_range(start, stop, lanes, partial(add_squares, lanes), [code.constant(0, np.float32, lanes)])
        square = square + sums.reduce(add)
        start = stop
    return square


class _FillCall(NamedTuple):
    loop: LoopCall
    x: Address  # `BlockRows.address`
    x_first_row: int
    y: Address
    y_first_row: int


@native
def _fill_function(
    metric: Metric, x_layout: RowLayout, y_layout: RowLayout, dtype: np.dtype, isa: InstructionSet
) -> Function:
    """Returns the number of refused products, or a negative one if a distance is too large for `dtype`."""
    code = Function(_FillCall, isa)
    _, x_address, x_first, y_address, y_first = code.parameters
    shape = widest_shape(dtype, isa)
    tile_rows = products.tile_rows(isa)
    loop = MatrixLoop.of(code, dtype, dtype, dtype, shape, tile_rows)
    columns = loop.columns - 2
    refused_lanes = code.stack(tile_rows, np.int64)  # for each row of a tile, a bit for each lane
    waiting = code.stack(2 * (_PAIRS_MENDED_TOGETHER + tile_rows * shape.queries), np.int64)  # (row, column) pairs
    waiting_count, result = code.stack(1, np.int64), code.stack(1, np.int64)
    for counter in waiting_count, result:
        counter.store(code.integer(0))

    def store_direct(row: Value, column: Value) -> list[Value]:
        pair = x_layout.at(x_address)[x_first + row], y_layout.at(y_address)[y_first + column]
        target = loop.out + row * loop.stride + column

        def store_exact() -> list[Value]:
            entry = ListedPairs([pair], columns, np.dtype(np.float64)).distances(metric)[0].astype(dtype)
            target.store(entry)
            result.store(result.load() | entry.equals(np.inf).astype(np.int64) << 63)
            return []

        if dtype == np.float64 or metric.unit_length:
            return store_exact()
        square = _float32_square(*pair, columns)
        target.store(emit(metric.distance, square))
        in_range = (square > _SMALLEST_FLOAT32_SQUARE) & (square < np.inf) & (columns <= _FLOAT32_MAX_COLUMNS)
        return code.when(in_range ^ True, store_exact, [])

    def mend_waiting() -> list[Value]:
        count = waiting_count.load()
        code.for_range(0, count * 2, 2, lambda i: store_direct((waiting + i).load(), (waiting + i + 1).load()))
        result.store(result.load() + count)
        waiting_count.store(code.integer(0))
        return []

    def list_refused(top: Value, left: Value, stored: Pointer, stride: Value) -> list[Value]:
        """The tile's entries that were stored as NaN. Each waits while its row of `y` is fetched."""
        used_lanes = (code.integer(2) << (minimum(loop.width - left, shape.queries) - 1)) - 1
        rows = code.integer(0)
        for i in range(tile_rows):
            lanes = code.integer(0)
            for first in range(0, shape.queries, shape.lanes):
                entries = (stored + stride * i + first).load(shape.lanes)
                lanes |= (entries.equals(entries) ^ True).bits() << first
            lanes &= used_lanes
            (refused_lanes + i).store(lanes)
            rows |= (lanes.differs(0) & (top + i < loop.height)).astype(np.int64) << i

        def list_pair(i: Value, lane: Value, count: Value) -> list[Value]:
            (waiting + count * 2).store(top + i)
            (waiting + count * 2 + 1).store(left + lane)
            items = y_layout.at(y_address)[y_first + left + lane].items
            code.for_range(0, columns + 15, 16, lambda column: (items + column).prefetch())
            return [count + 1]

        def list_row(i: Value, count: Value) -> list[Value]:
            return code.for_each_bit((refused_lanes + i).load(), partial(list_pair, i), [count])

        (count,) = code.for_each_bit(rows, list_row, [waiting_count.load()])
        waiting_count.store(count)
        return code.when(count > _PAIRS_MENDED_TOGETHER, mend_waiting, [])

    def one_tile(tile: PackedTile) -> None:
        all_accepted = code.constant(True, bool, shape.lanes)

        def entry(dot: Value, lengths: tuple[Value, Value], margins: tuple[Value, Value]) -> Value:
            nonlocal all_accepted
            square = products.squared_distance(dot, *lengths)
            distance = emit(metric.distance, square)
            accepted = square > add(*margins)
            all_accepted &= accepted
            return where(accepted, distance, np.nan)

        dots = products.dot_products(
            lambda column: tile.pairs(column + 2), columns, tile.zeros(), loop.spare_tile, tile.prefetch
        )
        stored = loop.store(map(entry, dots, tile.pairs(1), tile.pairs(0)), tile.top, tile.left)
        any_refused = all_accepted.bits().differs(2**shape.lanes - 1)
        code.when(any_refused, partial(list_refused, tile.top, tile.left, *stored), [])

    for_each_packed_tile(loop, one_tile)
    mend_waiting()
    return code.finish(result.load())
