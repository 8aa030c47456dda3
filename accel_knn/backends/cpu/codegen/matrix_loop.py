"""The loops that fill a matrix tile by tile. What a tile computes is up to the caller."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from .rows import Row
from .tiles import CHUNK_BYTES, PanelShape, Tile, Totals
from .vectors import Function, Pointer, Value, minimum

PARAMETERS = [np.int64] * 8  # the first ones of a function that has a `MatrixLoop`


def chunk_width(columns: int, dtype: np.dtype, shape: PanelShape) -> int:
    """How many packed rows stay in the cache while all rows of the other side pass them. Whole panels only."""
    return max(1, CHUNK_BYTES // (columns * dtype.itemsize * shape.queries)) * shape.queries


def loop_arguments(x: np.ndarray, panels: np.ndarray, out: np.ndarray, shape: PanelShape) -> tuple[int, ...]:
    """The values of `PARAMETERS`. `out` has a row for each row of `x`, and its entries in a row are adjacent."""
    addresses = x.ctypes.data, panels.ctypes.data, out.ctypes.data
    columns = x.shape[1]
    return *addresses, *out.shape, out.strides[0] // out.itemsize, columns, chunk_width(columns, panels.dtype, shape)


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
    spare_row: Pointer

    @classmethod
    def of(
        cls, code: Function, x_dtype: np.dtype, lane_dtype: np.dtype, out_dtype: np.dtype, shape: PanelShape
    ) -> "MatrixLoop":
        x, panels, out, height, width, stride, columns, chunk = code.parameters[: len(PARAMETERS)]
        pointers = code.pointer(x, x_dtype), code.pointer(panels, lane_dtype), code.pointer(out, out_dtype)
        return cls(*pointers, height, width, stride, columns, chunk, shape, code.stack(shape.queries, out_dtype))

    def for_each_tile(self, tile_rows: int, body: Callable[[Tile, Value, Value], None]) -> None:
        """Emit `body(tile, its first row in out, its first column in out)` for every tile."""
        code = self.x.code

        def one_tile(rows: int, row: Value, first: Value) -> None:
            tile_of_x = [Row(self.x + (row + i) * self.columns) for i in range(rows)]
            body(Tile(tile_of_x, self.panels + first * self.columns, self.shape, self.columns), row, first)

        def one_chunk(start: Value) -> list[Value]:
            stop = minimum(start + self.chunk, self.width)

            def across(rows: int, row: Value) -> list[Value]:
                code.for_range(start, stop, self.shape.queries, partial(one_tile, rows, row))
                return [row + rows]

            def fit(rows: int, row: Value) -> Value:
                return row + rows <= self.height

            state = [code.integer(0)]
            for rows in (tile_rows, 1):  # the rows that fill no whole tile go one by one
                state = code.repeat(partial(fit, rows), partial(across, rows), state)
            return [stop]

        code.repeat(lambda start: start < self.width, one_chunk, [code.integer(0)])

    def store(self, entries: Totals, row: Value, first: Value) -> None:
        """Write a tile's entries to `out`."""
        code = self.x.code
        lanes = self.shape.lanes
        vectors = self.shape.vectors
        targets = [self.out + (row + i) * self.stride + first for i in range(len(entries) // vectors)]
        count = self.width - first

        def store_row(i: int, target: Pointer) -> None:
            for vector in range(vectors):
                (target + vector * lanes).store(entries[i * vectors + vector])

        def store_whole() -> list[Value]:
            for i, target in enumerate(targets):
                store_row(i, target)
            return []

        def copy_one(target: Pointer, lane: Value) -> None:
            (target + lane).store((self.spare_row + lane).load())

        def store_part() -> list[Value]:
            """The last panel's unused lanes have no place in `out`."""
            for i, target in enumerate(targets):
                store_row(i, self.spare_row)
                code.for_range(0, count, 1, partial(copy_one, target))
            return []

        code.when(count > self.shape.queries - 1, store_whole, [])
        code.when(count < self.shape.queries, store_part, [])
