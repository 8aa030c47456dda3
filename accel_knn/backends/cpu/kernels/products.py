"""Squared distances as |a|² + |b|² - 2 a·b, where a and b are the two rows less a common centre.

This takes one instruction a column where direct differences take two, but it cancels when two rows are much nearer
to each other than to the centre. So each result comes with a proved error: see "Centred products" in docs/bounds.md.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ..codegen import matrix_loop
from ..codegen.arguments import Address
from ..codegen.compiler import native
from ..codegen.isa import InstructionSet
from ..codegen.matrix_loop import LoopCall, MatrixLoop
from ..codegen.rows import BlockRows, Row, RowLayout
from ..codegen.tiles import PanelShape, Totals
from ..codegen.vectors import Function, Pointer, Value, multiply_add, where

_SECTION_COLUMNS = 64  # Each section is summed on its own, so that no term passes through many roundings.
_COLUMNS_PER_STEP = 4
_CENTRING_LANES = 8


def error_factor(columns: int, dtype: np.dtype) -> float:
    """A squared distance is off by at most this times |a|² + |b|², plus `error_floor`."""
    return _error_factor(min(columns, _SECTION_COLUMNS) + columns // _SECTION_COLUMNS + 1, columns, dtype)


def column_error_factors(columns: int, dtype: np.dtype) -> np.ndarray:
    """A bound about half as large: the sum over the columns of these times a² + b², plus `error_floor`.

    A term is rounded only by the additions that follow it, in its section and among the sections.
    """
    column = np.arange(columns)
    section = column // _SECTION_COLUMNS
    in_section = np.minimum((section + 1) * _SECTION_COLUMNS, columns) - column
    return _error_factor(in_section + section[-1] + 1 - np.maximum(section, 1) + 1, columns, dtype)


def _error_factor(roundings: Any, columns: int, dtype: np.dtype) -> Any:
    """For a term of the dot product that is rounded so many times."""
    return 1.01 * ((roundings + 10) * float(np.finfo(dtype).eps) / 2 + (columns // _CENTRING_LANES + 11) * 2.0**-53)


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

    @property
    def width(self) -> int:
        return len(self.lengths)


@dataclass(frozen=True)
class Centring:
    """Subtracts `centre` from rows, and rounds to `dtype`.

    The centre must be float64 if any rows are, or are scaled as they load.
    """

    centre: np.ndarray
    dtype: np.dtype
    isa: InstructionSet

    def of(self, rows: BlockRows, span: slice) -> Centred:
        count = span.stop - span.start
        centred = Centred(np.empty((count, len(self.centre)), self.dtype), np.empty(count, self.dtype))
        function = centring_function(rows.layout, self.centre.dtype, self.dtype, self.isa)
        function.call(
            CentringCall(span.start, count, rows.address, 0, rows.columns, self.centre, centred.values, centred.lengths)
        )
        return centred

    def packed(self, rows: BlockRows, job: Job) -> Panels:
        shape = panel_shape(len(rows), self.dtype, self.isa)
        values = shape.empty(len(rows), len(self.centre), self.dtype)
        lengths = np.full(len(values) * shape.queries, np.inf, self.dtype)

        def pack(span: slice) -> None:
            centred = self.of(rows, span)
            shape.pack(centred.values, values[span.start // shape.queries :])
            lengths[span] = centred.lengths

        step = matrix_loop.chunk_width(len(self.centre), self.dtype, shape)
        run_all(pack, spans(len(rows), step), job, 128 * values.size)
        return Panels(values, lengths, shape)


class CentringCall(NamedTuple):
    first_row: int
    size: int
    rows: Address  # `BlockRows.address`
    first_column: int
    columns: int
    centre: Address
    values: Address  # to fill
    lengths: Address  # to fill


@native
def centring_function(layout: RowLayout, centre_dtype: np.dtype, dtype: np.dtype, isa: InstructionSet) -> Function:
    """Centres some columns of some rows."""
    code = Function(CentringCall, isa)
    first_row, count, rows_address, first_column, columns, *addresses = code.parameters
    centre, values, lengths = map(code.pointer, addresses, (centre_dtype, dtype, dtype))
    rows = layout.at(rows_address)

    def one_row(i: Value) -> None:
        row = rows[first_row + i]
        part = Row(row.items + first_column, row.factor)
        (lengths + i).store(centre_row(part, rows.stride, columns, centre, values + i * columns)[0])

    code.for_range(0, count, 1, one_row)
    return code.finish(count)


def centre_row(
    row: Row, stride: Value, columns: Value, centre: Pointer, values: Pointer, *weights: Pointer
) -> list[Value]:
    """Emit the centring of a row into `values`. Gives its `Centred.lengths`, and its squares summed with `weights`."""
    code = columns.code
    following = row.items + stride  # the hardware would fetch it too late
    tail = columns & -_CENTRING_LANES

    def step(column: Value, length: Value, *weighted: Value) -> list[Value]:
        lanes = length.lanes
        (following + column).prefetch()
        centred = (row.load(column, centre.dtype, lanes) - (centre + column).load(lanes)).astype(values.dtype)
        (values + column).store(centred)
        wide = centred.astype(np.float64)
        square = wide * wide
        terms = [square, *(square * (each + column).load(lanes) for each in weights)]
        return list(map(add, (length, *weighted), terms))

    zeros = [code.constant(0, np.float64, _CENTRING_LANES)] * (1 + len(weights))
    sums = code.for_range(0, tail, _CENTRING_LANES, step, zeros)
    length, *weighted = code.for_range(tail, columns, 1, step, [each.reduce(add) for each in sums])
    return [where(length < float(np.finfo(values.dtype).max) / 8, length, np.nan), *weighted]


def dot_products(
    pairs: Callable[[Value], Iterable[tuple[Value, Value]]],
    columns: Value,
    zeros: Totals,
    scratch: Pointer,
    prefetch: Callable[[Value], None] = lambda column: None,
) -> Totals:
    """Emit a tile's dot products, summed as the error factors assume. `pairs` gives each one's factors in a column.

    A section's sums fill the registers, so those of the earlier sections wait in `scratch`.
    """
    code = columns.code

    def steps(count: int, column: Value, *totals: Value) -> Totals:
        prefetch(column)
        sums = list(totals)
        for i in range(count):
            sums = [multiply_add(*pair, total) for pair, total in zip(pairs(column + i), sums, strict=True)]
        return sums

    def add_section(start: Value) -> None:
        def step(column: Value, *totals: Value) -> Totals:
            return steps(_COLUMNS_PER_STEP, start + column, *totals)

        sums = code.for_range(0, code.integer(_SECTION_COLUMNS), _COLUMNS_PER_STEP, step, zeros)
        for place, total in zip(places, sums, strict=True):
            place.store(place.load(total.lanes) + total)

    def earlier_sections() -> Totals:
        for place, zero in zip(places, zeros, strict=True):
            place.store(zero)
        return code.for_range(0, last, _SECTION_COLUMNS, add_section)

    def plus_earlier(sums: Totals) -> Totals:
        return [place.load(each.lanes) + each for place, each in zip(places, sums, strict=True)]

    places = [scratch + i * zero.lanes for i, zero in enumerate(zeros)]
    last = (columns - 1) & -_SECTION_COLUMNS  # the start of the last section
    tail = columns & -_COLUMNS_PER_STEP
    code.when(last > 0, earlier_sections, [])
    sums = code.for_range(last, tail, _COLUMNS_PER_STEP, partial(steps, _COLUMNS_PER_STEP), zeros)
    sums = code.for_range(tail, columns, 1, partial(steps, 1), sums)
    return code.when(last > 0, partial(plus_earlier, sums), sums)


def squared_distance(dot: Value, x_length: Value, y_length: Value) -> Value:
    return multiply_add(dot, dot.code.constant(-2, dot.dtype), x_length + y_length)


class ProductCall(NamedTuple):
    loop: LoopCall
    x_lengths: Address  # squared
    y_lengths: Address


@native
def product_function(dtype: np.dtype, shape: PanelShape, isa: InstructionSet) -> Function:
    """Fills a matrix with squared distances."""
    code = Function(ProductCall, isa)
    loop = MatrixLoop.of(code, dtype, dtype, dtype, shape, tile_rows(isa))
    x_lengths, y_lengths = (
        code.pointer(code.parameters.x_lengths, dtype),
        code.pointer(code.parameters.y_lengths, dtype),
    )

    def vectors_at(start: Pointer) -> list[Value]:
        return [(start + vector * shape.lanes).load(shape.lanes) for vector in range(shape.vectors)]

    def one_tile(top: Value, left: Value) -> None:
        tile = loop.tile(top, left)

        def pairs(column: Value) -> Iterable[tuple[Value, Value]]:
            vectors = vectors_at(tile.panel + column * shape.queries)
            items = ((row.items + column).load() for row in tile.rows)
            return ((vector, item) for item in items for vector in vectors)

        dots = dot_products(pairs, loop.columns, tile.zeros(), loop.spare_tile)
        lengths = product([(x_lengths + row).load() for row in loop.rows(top)], vectors_at(y_lengths + left))
        loop.store((squared_distance(dot, *pair) for dot, pair in zip(dots, lengths, strict=True)), top, left)

    loop.for_each_tile(one_tile)
    return code.finish(code.integer(0))
