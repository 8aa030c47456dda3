"""The loops that fill a matrix tile by tile. What a tile computes is up to the caller."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .arguments import Address
from .rows import Row
from .tiles import CHUNK_BYTES, PanelShape, Tile
from .vectors import Function, Pointer, Value, minimum, where

_TILES_AHEAD = 2  # how early the memory for a tile's entries is fetched


def chunk_width(columns: int, dtype: np.dtype, shape: PanelShape) -> int:
    """How many packed rows stay in the cache, beside the next as many, while the other side passes. Whole panels."""
    return max(1, CHUNK_BYTES // 2 // (columns * dtype.itemsize * shape.queries)) * shape.queries


class LoopCall(NamedTuple):
    """The parameters of a function that has a `MatrixLoop`. One that has more names these `loop`."""

    x: Address
    panels: Address
    out: Address  # a row for each row of `x`. A row's entries are adjacent.
    height: int
    width: int
    stride: int
    columns: int
    chunk: int


def loop_arguments(x: np.ndarray, panels: np.ndarray, out: np.ndarray, shape: PanelShape) -> LoopCall:
    (height, width), columns = out.shape, x.shape[1]
    stride = out.strides[0] // out.itemsize
    return LoopCall(x, panels, out, height, width, stride, columns, chunk_width(columns, panels.dtype, shape))


@dataclass(frozen=True)
class MatrixLoop:
    """Row i and column j of `out` belong to row i of `x` and to the j-th row packed in `panels`."""

    x: Pointer
    panels: Pointer
    out: Pointer
    height: Value
    width: Value
    stride: Value
    columns: Value
    chunk: Value
    shape: PanelShape
    tile_rows: int
    spare_tile: Pointer

    @classmethod
    def of(
        cls, code: Function, x_type: np.dtype, lane_type: np.dtype, out_type: np.dtype, shape: PanelShape, rows: int
    ) -> "MatrixLoop":
        x, panels, out, height, width, stride, columns, chunk = getattr(code.parameters, "loop", code.parameters)
        pointers = code.pointer(x, x_type), code.pointer(panels, lane_type), code.pointer(out, out_type)
        spare_tile = code.stack(rows * shape.queries, out_type)
        return cls(*pointers, height, width, stride, columns, chunk, shape, rows, spare_tile)

    def for_each_tile(self, body: Callable[[Value, Value], None]) -> None:
        """Emit `body(top, left)`, which are a tile's first row and column in `out`. A tile may overhang both edges."""
        code = self.x.code

        def one_chunk(start: Value) -> list[Value]:
            stop = minimum(start + self.chunk, self.width)

            def across(top: Value) -> None:
                code.for_range(start, stop, self.shape.queries, partial(body, top))

            code.for_range(0, self.height, self.tile_rows, across)
            return [stop]

        code.repeat(lambda start: start < self.width, one_chunk, [code.integer(0)])

    def rows(self, top: Value) -> list[Value]:
        """A tile's rows. Beyond the bottom edge it repeats the last."""
        return [minimum(top + i, self.height - 1) for i in range(self.tile_rows)]

    def tile(self, top: Value, left: Value) -> Tile:
        """For an `x` that lies row by row."""
        rows = [Row(self.x + row * self.columns) for row in self.rows(top)]
        return Tile(rows, self.panels + left * self.columns, self.shape, self.columns)

    def store(self, entries: Iterable[Value], top: Value, left: Value) -> tuple[Pointer, Value]:
        """Write a tile's entries to `out`. Returns where the whole tile can be read again, and the stride there."""
        code = self.x.code
        height, width = minimum(self.height - top, self.tile_rows), minimum(self.width - left, self.shape.queries)
        # A tile that overhangs goes to `out` by way of the stack.
        overhangs = (height < self.tile_rows) | (width < self.shape.queries)
        corner = self.out + top * self.stride + left
        first = Pointer(code, code.builder.select(overhangs.raw, self.spare_tile.raw, corner.raw), corner.dtype)
        stride = where(overhangs, code.integer(self.shape.queries), self.stride)
        for i, entry in enumerate(entries):
            row, vector = divmod(i, self.shape.vectors)
            target = first + stride * row + vector * self.shape.lanes
            target.store(entry)
            if vector * self.shape.lanes * target.dtype.itemsize % 64 == 0:
                (target + _TILES_AHEAD * self.shape.queries).prefetch()

        def copy_row(i: Value) -> None:
            source, target = first + i * stride, corner + i * self.stride
            code.for_range(0, width, 1, lambda lane: (target + lane).store((source + lane).load()))

        code.when(overhangs, lambda: code.for_range(0, height, 1, copy_row), [])
        return first, stride
