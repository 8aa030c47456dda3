"""A matrix of Euclidean or cosine distances from centred products. docs/bounds.md derives its error.

An entry whose proved error is beyond the contract, as between nearly equal rows, comes from direct differences instead.
"""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add, or_

import numpy as np

from ....metrics import Bound, Metric
from ....runtime.job import Job
from ..codegen.compiler import Native, native
from ..codegen.formulas import emit
from ..codegen.isa import InstructionSet
from ..codegen.matrix_loop import MatrixLoop, chunk_width
from ..codegen.rows import Row, RowLayout, Rows
from ..codegen.tiles import PanelShape, Tile
from ..codegen.vectors import Function, Value, multiply_add
from . import products
from .exact import ListedPairs
from .products import Centring, Panels
from .space import Space

FEWEST_COLUMNS_FOR_A_PRODUCT = 16  # in a narrower matrix, roots and stores take most of the time anyway
FEWEST_ROWS_FOR_A_PRODUCT = 128  # on each side of a matrix, to repay centring the other side
LARGEST_SHARE_OF_EXACT_ENTRIES = 0.04  # if more need their exact distance, direct differences are quicker

# The contract's 1e-5, and a fifth of its 1e-12: a metric that transforms its rows first needs the rest.
_TOLERANCES = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 2e-13}
_SAMPLED_ROWS = 64
# Within these limits a float32 sum of squared differences keeps the contract's error.
_SMALLEST_FLOAT32_SQUARE = 2.0**-90
_MOST_FLOAT32_COLUMNS = 2**13


@dataclass(frozen=True)
class Acceptance:
    """A product's squared distance is used if it is above `share` × (|a|² + |b|²) + `floor`."""

    share: float
    floor: float

    @classmethod
    def proved(cls, metric: Metric, columns: int, dtype: np.dtype) -> "Acceptance | None":
        """None if there is no proof for this metric and width."""
        if Bound.L2 not in metric.bounds or metric.total_exponent is None:
            return None
        error = products.error_factor(columns, dtype)
        floor = products.error_floor(dtype)
        tolerance = _TOLERANCES[dtype]
        if metric.unit_length:
            # The error is absolute, so every entry is near enough. Only those that might be 0 need more.
            return cls(2 * error, floor) if error <= 0.8 * tolerance else None
        allowed = 0.95 * tolerance / metric.total_exponent  # a root halves the error
        return cls(error / allowed, floor / allowed) if error < allowed else None


@dataclass(frozen=True)
class ProductMatrix:
    x: Rows
    y: Rows
    centring: Centring
    panels: Panels
    acceptance: Acceptance
    function: Native

    @classmethod
    def if_it_pays(
        cls, x: np.ndarray, y: np.ndarray, metric: Metric, dtype: np.dtype, isa: InstructionSet, job: Job
    ) -> "ProductMatrix | None":
        """Swapping `x` and `y` changes neither this choice nor the centre, so mirrored pieces get the same bits."""
        columns = x.shape[1]
        if columns < FEWEST_COLUMNS_FOR_A_PRODUCT or min(len(x), len(y)) < FEWEST_ROWS_FOR_A_PRODUCT:
            return None
        if not (acceptance := Acceptance.proved(metric, columns, dtype)):
            return None
        x_rows, y_rows = (Space.of(side, metric, isa, job).rows for side in (x, y))
        samples = x_rows.spaced_sample(_SAMPLED_ROWS), y_rows.spaced_sample(_SAMPLED_ROWS)
        centre = np.zeros(columns) if metric.unit_length else products.central_values(np.concatenate(samples))
        centring = Centring(centre.astype(np.result_type(centre, dtype)), dtype, isa)
        if _share_refused(*samples, centring, acceptance) > LARGEST_SHARE_OF_EXACT_ENTRIES:
            return None
        panels = centring.packed(y_rows, job)
        function = _fill_function(metric, x_rows.layout, y_rows.layout, dtype, panels.shape, isa)
        return cls(x_rows, y_rows, centring, panels, acceptance, function)

    @property
    def chunk(self) -> int:
        return chunk_width(self.y.columns, self.centring.dtype, self.panels.shape)

    def fill(self, x_span: slice, y_span: slice, out: np.ndarray) -> None:
        centred = self.centring.of(self.x, x_span)
        originals = self.x.address, x_span.start, self.y.address, y_span.start
        limits = self.acceptance.share, self.acceptance.floor
        if self.function.call(*self.panels.arguments(centred, out, y_span.start), *originals, *limits):
            raise OverflowError


def _share_refused(x: np.ndarray, y: np.ndarray, centring: Centring, acceptance: Acceptance) -> float:
    """The share of two samples' pairs whose product is not accurate enough.

    The diagonal is left out, since it is a far smaller share of the whole matrix than of the samples'.
    """
    centred = centring.of(Rows(x), slice(0, len(x)))
    panels = centring.packed(Rows(y), Job(1))
    with np.errstate(all="ignore"):
        limits = np.add.outer(centred.lengths, panels.lengths[: len(y)]) * acceptance.share + acceptance.floor
        refused = ~(panels.squared_distances(centred)[:, : len(y)] > limits)
    np.fill_diagonal(refused, False)
    return float(refused.mean())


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


@native
def _fill_function(
    metric: Metric, x_layout: RowLayout, y_layout: RowLayout, dtype: np.dtype, shape: PanelShape, isa: InstructionSet
) -> Function:
    """f(*`Panels.arguments`, x's `Rows.address`, its first row, the same two of y, share, floor)

    Returns 1 if a distance is too large for `dtype`.
    """
    code = Function(np.int64, [*products.PRODUCT_PARAMETERS, *[np.int64] * 4, dtype, dtype], isa)
    x_address, x_first, y_address, y_first, share, floor = code.parameters[len(products.PRODUCT_PARAMETERS) :]
    loop = MatrixLoop.of(code, dtype, dtype, dtype, shape)
    tile_rows = products.tile_rows(isa)
    refused_lanes = code.stack(tile_rows, np.int64)  # for each row of a tile, a bit for each lane
    every_lane = 2**shape.queries - 1 if shape.queries < 64 else -1
    overflowed = code.stack(1, np.int64)
    overflowed.store(code.integer(0))

    def store_direct(row: Value, column: Value) -> list[Value]:
        x, y = x_layout.at(x_address), y_layout.at(y_address)
        pair = x[x_first + row], y[y_first + column]
        target = loop.out + row * loop.stride + column

        def store_exact() -> list[Value]:
            entry = ListedPairs([pair], x.columns, np.dtype(np.float64)).distances(metric)[0].astype(dtype)
            target.store(entry)
            overflowed.store(overflowed.load() | entry.equals(np.inf).astype(np.int64))
            return []

        if dtype == np.float64 or metric.unit_length:
            return store_exact()
        square = _float32_square(*pair, x.columns)
        target.store(emit(metric.distance, square))
        in_range = (square > _SMALLEST_FLOAT32_SQUARE) & (square < np.inf) & (x.columns <= _MOST_FLOAT32_COLUMNS)
        return code.when(in_range ^ True, store_exact, [])

    def mend_row(row: Value, first: Value, i: Value) -> None:
        def mend_entry(lane: Value) -> list[Value]:
            return code.when(first + lane < loop.width, partial(store_direct, row + i, first + lane), [])

        code.for_each_bit((refused_lanes + i).load(), mend_entry)

    def one_tile(tile: Tile, row: Value, first: Value) -> None:
        squares, lengths = products.squared_distances(tile, row, first)
        accepted = [square > multiply_add(both, share, floor) for square, both in zip(squares, lengths, strict=True)]
        refused = []
        for i in range(len(tile.rows)):
            vectors = accepted[i * shape.vectors : (i + 1) * shape.vectors]
            masks = [vector.bits() << place * shape.lanes for place, vector in enumerate(vectors)]
            refused.append(reduce(or_, masks) ^ every_lane)
            (refused_lanes + i).store(refused[-1])
        loop.store([emit(metric.distance, square) for square in squares], row, first)

        def mend() -> list[Value]:
            return code.for_range(0, code.integer(len(tile.rows)), 1, partial(mend_row, row, first))

        code.when(reduce(or_, refused).differs(0), mend, [])

    loop.for_each_tile(tile_rows, one_tile)
    return code.finish(overflowed.load())
