"""The kernels' structs, field for field. `CardRows` here is `Rows` there, and so on; the fields are explained there.

Every field takes eight bytes, so neither side has any padding. None stands for a null pointer.
"""

import struct
from typing import Any, NamedTuple

import numpy as np

from ...runtime.gpu_arrays import GpuArray

# In the order of the enum in arrays.cuh.
_TYPES = "float32 float64 float16 bfloat16 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905

# The sizes of structs that only the kernels read.
SUMMARY_BYTES = 16
ENTRY_BYTES = 16
PROGRESS_BYTES = 32


class CardMatrix(NamedTuple):
    data: GpuArray
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    type: int
    item_bytes: int

    @classmethod
    def of(cls, array: GpuArray) -> "CardMatrix":
        rows, columns = array.shape
        row_stride, column_stride = array.strides
        return cls(array, rows, columns, row_stride, column_stride, _TYPES.index(array.dtype.name), array.itemsize)


class CardRows(NamedTuple):
    values: CardMatrix
    units: GpuArray | None = None


class CardCodes(NamedTuple):
    items: GpuArray
    summaries: GpuArray
    rows: int
    width: int


class CardFrame(NamedTuple):
    centre: GpuArray
    scale: float


class CardQueryExtras(NamedTuple):
    fine: CardCodes
    values: GpuArray
    shifts: GpuArray | None


class CardPanels(NamedTuple):
    values: GpuArray
    floors: GpuArray
    columns: int


class CardStripes(NamedTuple):
    first: int
    length: int
    step: int
    total: int


class CardBest(NamedTuple):
    distances: GpuArray
    rows: GpuArray
    k: int
    first_row: int


class CardScope(NamedTuple):
    first_row: int = 0
    own_row: int = -(2**62)  # so far below row 0 that no query has an own row
    mask: GpuArray | None = None
    excluded_offsets: GpuArray | None = None
    excluded_rows: GpuArray | None = None


class CardCollector(NamedTuple):
    scope: CardScope
    best: CardBest
    bounds: GpuArray
    counts: GpuArray
    keys: GpuArray
    rows: GpuArray
    capacity: int


class CardChosen(NamedTuple):
    numbers: GpuArray | None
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
