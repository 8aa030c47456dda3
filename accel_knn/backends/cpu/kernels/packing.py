"""Matrices whose two sides are both packed in panels, so that a tile reads just two streams of memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ..codegen.arguments import Address
from ..codegen.compiler import native
from ..codegen.isa import InstructionSet
from ..codegen.matrix_loop import LoopCall, MatrixLoop, loop_arguments
from ..codegen.tiles import PanelShape, Totals, aligned
from ..codegen.vectors import Function, Pointer, Value, minimum
from .products import tile_rows

WORK_PER_PACKED_VALUE = 128
PACKED_BYTES_PER_TASK = 2**21  # a huge page, so that two threads seldom fault on the same one
_COLUMNS_AHEAD = 16  # how early a transposed column's memory is fetched
_BLOCK = 4  # rows and columns that are transposed in registers

# Fills an array with the words that a tile reads of a span of rows: a row of the array for each.
Encode = Callable[[slice, np.ndarray], None]


def widest_shape(dtype: np.dtype, isa: InstructionSet) -> PanelShape:
    return PanelShape(isa.vector_bytes // dtype.itemsize, isa.tile_vectors)


def packed(
    encode: Encode, rows: int, words: int, dtype: np.dtype, lanes: int, isa: InstructionSet, job: Job
) -> np.ndarray:
    """Panels with the axes (panel, word, lane). Spare lanes repeat the last row.

    The words are in reverse order. The terms that are added last are rounded least often, and the first columns are
    often the largest, as with principal components.
    """
    panels = aligned(np.empty, (-(-rows // lanes), words, lanes), dtype)
    transpose = _transposing_function(dtype.itemsize, lanes, isa)

    def pack(span: slice) -> None:
        encoded = np.empty((span.stop - span.start, words), dtype)
        encode(span, encoded)
        last_word = panels[span.start // lanes, -1]
        transpose.call(_TransposingCall(encoded, len(encoded), words, words, last_word, -lanes, words * lanes))

    step = max(1, PACKED_BYTES_PER_TASK // panels[0].nbytes) * lanes
    run_all(pack, spans(rows, step), job, WORK_PER_PACKED_VALUE * panels.size)
    return panels


def copy_transposed(source: np.ndarray, target: np.ndarray, isa: InstructionSet) -> None:
    """`target[:] = source.T`, several times faster. In both, a row's entries must be adjacent and aligned."""
    size = source.itemsize
    lanes = 64 // size  # so that a cache line is written at once
    whole = len(source) // lanes * lanes
    stride, column_stride = source.strides[0] // size, target.strides[0] // size
    arguments = _TransposingCall(source, whole, source.shape[1], stride, target, column_stride, lanes)
    _transposing_function(size, lanes, isa).call(arguments)
    target[:, whole:] = source[whole:].T


@dataclass(frozen=True)
class PackedSides:
    x: np.ndarray  # in panels as high as a tile
    y: np.ndarray
    shape: PanelShape

    @classmethod
    def of(
        cls, x: tuple[Encode, int], y: tuple[Encode, int], words: int, dtype: np.dtype, isa: InstructionSet, job: Job
    ) -> "PackedSides":
        """Each side comes with its number of rows."""
        shape = widest_shape(dtype, isa)
        x_panels = packed(*x, words, dtype, tile_rows(isa), isa, job)
        return cls(x_panels, packed(*y, words, dtype, shape.queries, isa, job), shape)

    def loop(self, x_span: slice, y_span: slice, out: np.ndarray) -> LoopCall:
        """Each span must start at the edge of a panel."""
        x = self.x[x_span.start // self.x.shape[2] :]
        y = self.y[y_span.start // self.shape.queries :]
        return loop_arguments(x, y, out, self.shape)


def for_each_packed_tile(loop: MatrixLoop, body: Callable[["PackedTile"], None]) -> None:
    # The tiles that pass a panel each fetch a slice of the panel one chunk on. That gains 8% on Zen 3.
    word_bytes = loop.shape.queries * loop.x.dtype.itemsize
    tiles = (loop.height + (loop.tile_rows - 1)) // loop.tile_rows
    pace = (tiles + (word_bytes - 1)) // tiles

    def one_tile(top: Value, left: Value) -> None:
        x, y = loop.x + top * loop.columns, loop.panels + left * loop.columns
        upcoming = (y + loop.chunk * loop.columns).view(np.uint8) + top // loop.tile_rows * pace * loop.columns
        body(PackedTile(top, left, x, y, loop.tile_rows, loop.shape, upcoming, pace))

    loop.for_each_tile(one_tile)


@dataclass(frozen=True)
class PackedTile:
    top: Value
    left: Value
    x: Pointer
    y: Pointer
    rows: int
    shape: PanelShape
    upcoming: Pointer
    upcoming_bytes_per_word: Value

    def zeros(self) -> Totals:
        return [self.x.code.constant(0, self.x.dtype, self.shape.lanes)] * (self.rows * self.shape.vectors)

    def pairs(self, word: Value | int) -> Iterator[tuple[Value, Value]]:
        """That word of a vector of `y`'s rows and of one row of `x`, for each of the tile's totals in turn."""
        lanes, queries = self.shape.lanes, self.shape.queries
        vectors = [(self.y + word * queries + lane).load(lanes) for lane in range(0, queries, lanes)]
        items = ((self.x + word * self.rows + i).load().broadcast(lanes) for i in range(self.rows))
        return ((vector, item) for item in items for vector in vectors)

    def prefetch(self, word: Value) -> None:
        (self.upcoming + word * self.upcoming_bytes_per_word).prefetch()


class _TransposingCall(NamedTuple):
    source: Address
    height: int
    width: int
    stride: int
    target: Address
    column_stride: int
    group_stride: int  # between groups of rows in the target


@native
def _transposing_function(itemsize: int, lanes: int, isa: InstructionSet) -> Function:
    """Copies each column of each group of `lanes` rows to adjacent items. A short last group repeats its last row."""
    code = Function(_TransposingCall, isa)
    source_address, height, width, stride, target_address, column_stride, group_stride = code.parameters
    source, target = (code.pointer(address, f"f{itemsize}") for address in (source_address, target_address))
    tail = width & -_BLOCK

    def one_group(top: Value) -> None:
        rows = [source + minimum(top + i, height - 1) * stride for i in range(lanes)]
        group = target + top // lanes * group_stride

        def block_of_columns(left: Value) -> None:
            for i in range(_BLOCK):
                (group + (left + (i + _COLUMNS_AHEAD)) * column_stride + (lanes - 1)).prefetch()
            for first in (min(first, lanes - _BLOCK) for first in range(0, lanes, _BLOCK)):  # The last may overlap.
                block = [(row + left).load(_BLOCK) for row in rows[first : first + _BLOCK]]
                for i, column in enumerate(_transposed(*block)):
                    (group + (left + i) * column_stride + first).store(column)

        def one_column(column: Value) -> None:
            for lane, row in enumerate(rows):
                (group + column * column_stride + lane).store((row + column).load())

        code.for_range(0, tail, _BLOCK, block_of_columns)
        code.for_range(tail, width, 1, one_column)

    code.for_range(0, height, lanes, one_group)
    return code.finish(height)


def _transposed(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    """The columns of four rows of four."""
    halves = [(a.take(lanes, b), c.take(lanes, d)) for lanes in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [upper.take(lanes, lower) for upper, lower in halves for lanes in ((0, 1, 4, 5), (2, 3, 6, 7))]
