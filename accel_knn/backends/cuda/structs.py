"""The kernels' structs, field for field. Every field takes eight bytes, so neither side has any padding."""

import struct
from typing import Any, NamedTuple

import numpy as np

from ...runtime.gpu_arrays import GpuArray

# In the order of matrix.cuh's enum.
TYPES = [np.dtype(code) for code in ["f4", "f8", "f2", "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]]


class Matrix(NamedTuple):
    data: GpuArray
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    type: int
    item_bytes: int

    @classmethod
    def of(cls, array: GpuArray) -> "Matrix":
        (rows, columns), (row_stride, column_stride) = array.shape, array.strides
        return cls(array, rows, columns, row_stride, column_stride, TYPES.index(array.dtype), array.itemsize)


class Rows(NamedTuple):
    values: Matrix
    units: GpuArray | None = None


class Codes(NamedTuple):
    bytes: GpuArray
    summaries: GpuArray
    rows: int
    width: int


class Stripes(NamedTuple):
    first: int
    length: int
    step: int
    total: int


class Best(NamedTuple):
    keys: GpuArray
    rows: GpuArray
    k: int


class CardScope(NamedTuple):
    first_row: int
    own_row: int
    mask: GpuArray | None


class Candidates(NamedTuple):
    counts: GpuArray
    keys: GpuArray
    rows: GpuArray
    queries: int
    capacity: int


class Collector(NamedTuple):
    scope: CardScope
    best: Best
    found: Candidates


class Chosen(NamedTuple):
    numbers: GpuArray
    length: int


def by_value(argument: Any) -> np.ndarray:
    """A struct, number or address as a NumPy array of one item, whose bytes CuPy hands to the kernel."""
    words = np.frombuffer(_pack(argument), np.uint64).copy()
    return words.view([("words", np.uint64, words.shape)])


def _pack(field: Any) -> bytes:
    if isinstance(field, tuple):
        return b"".join(map(_pack, field))
    if isinstance(field, float):
        return struct.pack("d", field)
    if field is None or isinstance(field, int | np.integer):
        return struct.pack("q", field or 0)
    return struct.pack("Q", field.data.ptr)
