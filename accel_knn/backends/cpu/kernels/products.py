"""Squared distances as |a|² + |b|² - 2 a·b, where a and b are the two rows less a common centre.

This takes one instruction a column where direct differences take two, but it cancels when two rows are much nearer
to each other than to the centre. So each result comes with a proved error: see "Centred products" in docs/bounds.md.
"""

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ..codegen import matrix_loop
from ..codegen.compiler import native
from ..codegen.isa import InstructionSet
from ..codegen.matrix_loop import MatrixLoop
from ..codegen.rows import RowLayout, Rows
from ..codegen.tiles import PanelShape, Tile, Totals
from ..codegen.vectors import Function, Value, minimum, multiply_add, where

PRODUCT_PARAMETERS = [*matrix_loop.PARAMETERS, np.int64, np.int64]  # the last two: each side's squared lengths

_SECTION_COLUMNS = 64  # Each section is summed on its own, so that no term passes through many roundings.
_COLUMNS_PER_STEP = 4
_CENTRING_LANES = 8


def error_factor(columns: int, dtype: np.dtype) -> float:
    """A squared distance is off by at most this times |a|² + |b|², plus `error_floor`."""
    roundings = min(columns, _SECTION_COLUMNS) + columns // _SECTION_COLUMNS + 11
    return 1.01 * (roundings * float(np.finfo(dtype).eps) / 2 + (columns // _CENTRING_LANES + 11) * 2.0**-53)


def error_floor(dtype: np.dtype) -> float:
    """Covers underflow."""
    return 2.0**-100 if dtype == np.float32 else 2.0**-1000


def tile_rows(isa: InstructionSet) -> int:
    """A fused product needs no spare register, so it has room for more rows than other tiles."""
    return max(isa.tile_rows, 6) if "fma" in isa.features else isa.tile_rows


def panel_shape(rows: int, dtype: np.dtype, isa: InstructionSet) -> PanelShape:
    """The widest that the registers hold, or one or two vectors if those hold all the rows."""
    lanes = isa.vector_bytes // dtype.itemsize
    return PanelShape(lanes, 1 if rows <= lanes else 2 if rows <= 2 * lanes else isa.tile_vectors)


def central_values(sample: np.ndarray) -> np.ndarray:
    """In each column, the value nearest to the mean of all but the extremes. The order of the rows does not matter.

    Outliers hardly move such a centre, and whole numbers stay whole when it is subtracted.
    """
    ordered = np.sort(sample.T.copy())
    trimmed = len(sample) // 16
    with np.errstate(all="ignore"):
        means = ordered[:, trimmed : len(sample) - trimmed].mean(axis=1, dtype=np.float64)
        nearest = np.abs(ordered - means[:, None]).argmin(axis=1)
    return ordered[np.arange(len(ordered)), nearest]


@dataclass(frozen=True)
class Centred:
    """Rows less the centre."""

    values: np.ndarray
    lengths: np.ndarray  # squared; NaN if a product with this row might overflow, which makes its results NaN


@dataclass(frozen=True)
class Panels:
    """Centred rows, packed for the tiles. Lanes beyond the last row have infinite lengths."""

    values: np.ndarray
    lengths: np.ndarray
    shape: PanelShape
    isa: InstructionSet

    @property
    def width(self) -> int:
        return len(self.lengths)

    def arguments(self, x: Centred, out: np.ndarray, first: int = 0) -> tuple[int, ...]:
        """The values of `PRODUCT_PARAMETERS` that fill `out` with `x` against these rows, from row `first` on."""
        loop = matrix_loop.loop_arguments(x.values, self.values[first // self.shape.queries :], out, self.shape)
        return *loop, x.lengths.ctypes.data, self.lengths[first:].ctypes.data

    def squared_distances(self, x: Centred) -> np.ndarray:
        """A row for each row of `x`, and a column for each lane."""
        out = np.empty((len(x.values), self.width), self.values.dtype)
        product_function(out.dtype, self.shape, self.isa).call(*self.arguments(x, out))
        return out


@dataclass(frozen=True)
class Centring:
    """Subtracts `centre` from rows, and rounds to `dtype`.

    The centre must be float64 if any rows are, or are scaled as they load.
    """

    centre: np.ndarray
    dtype: np.dtype
    isa: InstructionSet

    def of(self, rows: Rows, span: slice) -> Centred:
        count = span.stop - span.start
        centred = Centred(np.empty((count, len(self.centre)), self.dtype), np.empty(count, self.dtype))
        function = centring_function(rows.layout, self.centre.dtype, self.dtype, self.isa)
        function.call(span.start, count, *self.arguments(rows, centred))
        return centred

    def arguments(self, rows: Rows, out: Centred) -> tuple[int, ...]:
        """Those of `centring_function`, from the third on."""
        addresses = self.centre.ctypes.data, out.values.ctypes.data, out.lengths.ctypes.data
        return rows.address, 0, rows.columns, *addresses

    def packed(self, rows: Rows, job: Job) -> Panels:
        shape = panel_shape(len(rows), self.dtype, self.isa)
        values = shape.empty(len(rows), len(self.centre), self.dtype)
        lengths = np.full(len(values) * shape.queries, np.inf, self.dtype)

        def pack(span: slice) -> None:
            centred = self.of(rows, span)
            shape.pack(centred.values, values[span.start // shape.queries :])
            lengths[span] = centred.lengths

        step = matrix_loop.chunk_width(len(self.centre), self.dtype, shape)
        run_all(pack, spans(len(rows), step), job, 128 * values.size)
        return Panels(values, lengths, shape, self.isa)


@native
def centring_function(layout: RowLayout, centre_dtype: np.dtype, dtype: np.dtype, isa: InstructionSet) -> Function:
    """f(first row, rows to do, `Rows.address`, first column, columns to do, centre, values to fill, lengths to fill)"""
    code = Function(np.int64, [np.int64] * 8, isa)
    first_row, count, rows_address, first_column, columns, *addresses = code.parameters
    centre, values, lengths = map(code.pointer, addresses, (centre_dtype, dtype, dtype))
    rows = layout.at(rows_address)
    tail = columns - (columns & (_CENTRING_LANES - 1))

    def one_row(i: Value) -> None:
        row = rows[first_row + i]
        following = row.items + rows.stride + first_column  # the hardware would fetch it too late

        def step(column: Value, total: Value) -> list[Value]:
            (following + column).prefetch()
            items = row.load(first_column + column, centre_dtype, total.lanes)
            centred = (items - (centre + column).load(total.lanes)).astype(dtype)
            (values + i * columns + column).store(centred)
            wide = centred.astype(np.float64)
            return [total + wide * wide]

        (sums,) = code.for_range(0, tail, _CENTRING_LANES, step, [code.constant(0, np.float64, _CENTRING_LANES)])
        (length,) = code.for_range(tail, columns, 1, step, [sums.reduce(add)])
        (lengths + i).store(where(length < float(np.finfo(dtype).max) / 8, length, np.nan))

    code.for_range(0, count, 1, one_row)
    return code.finish(count)


def squared_distances(tile: Tile, row: Value, first: Value) -> tuple[Totals, Totals]:
    """Emit a tile's squared distances, and its |a|² + |b|², in a function that has `PRODUCT_PARAMETERS`."""
    code = row.code
    lanes = tile.shape.lanes
    addresses = code.parameters[len(matrix_loop.PARAMETERS) : len(PRODUCT_PARAMETERS)]
    x_lengths, y_lengths = (code.pointer(address, tile.panel.dtype) for address in addresses)
    dots = _dot_products(tile)
    sums = [
        (x_lengths + row + i).load() + (y_lengths + first + vector * lanes).load(lanes)
        for i in range(len(tile.rows))
        for vector in range(tile.shape.vectors)
    ]
    minus_two = code.constant(-2, tile.panel.dtype)
    return [multiply_add(dot, minus_two, both) for dot, both in zip(dots, sums, strict=True)], sums


def _dot_products(tile: Tile) -> Totals:
    code = tile.panel.code
    lanes = tile.shape.lanes

    def steps(count: int, column: Value, *totals: Value) -> Totals:
        sums = list(totals)
        for i in range(count):
            packed = tile.panel + column * tile.shape.queries + i * tile.shape.queries
            vectors = [(packed + lanes * vector).load(lanes) for vector in range(tile.shape.vectors)]
            items = ((row.items + column + i).load().broadcast(lanes) for row in tile.rows)
            factors = ((vector, item) for item in items for vector in vectors)
            sums = [multiply_add(*pair, total) for pair, total in zip(factors, sums, strict=True)]
        return sums

    def section(start: Value) -> Totals:
        stop = minimum(start + _SECTION_COLUMNS, tile.columns)
        tail = stop - (stop & (_COLUMNS_PER_STEP - 1))
        sums = code.for_range(start, tail, _COLUMNS_PER_STEP, partial(steps, _COLUMNS_PER_STEP), tile.zeros())
        return code.for_range(tail, stop, 1, partial(steps, 1), sums)

    def add_section(start: Value, *totals: Value) -> Totals:
        return list(map(add, totals, section(start)))

    first = section(code.integer(0))
    return code.for_range(_SECTION_COLUMNS, tile.columns, _SECTION_COLUMNS, add_section, first)


@native
def product_function(dtype: np.dtype, shape: PanelShape, isa: InstructionSet) -> Function:
    """f(*`Panels.arguments`) fills a matrix with squared distances."""
    code = Function(np.int64, PRODUCT_PARAMETERS, isa)
    loop = MatrixLoop.of(code, dtype, dtype, dtype, shape)
    loop.for_each_tile(tile_rows(isa), lambda tile, *place: loop.store(squared_distances(tile, *place)[0], *place))
    return code.finish(code.integer(0))
