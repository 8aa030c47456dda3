"""The kernels' structs, field for field. `CardRows` here is `Rows` there, and so on; the fields are explained there.

Every field takes eight bytes, so neither side has any padding. None stands for a null pointer. The tests compare
each field's name, offset and kind with what the compiler made of it.
"""

import struct
from array import array
from functools import cache
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from ...runtime.gpu_arrays import GpuArray

# In the order of the enum in arrays.cuh.
_TYPES = "float32 float64 float16 bfloat16 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()  # noqa: SIM905
_INTEGERS_AND_NONE = (int, NoneType, np.integer)
_NUMBERS_AND_NONE = (float, *_INTEGERS_AND_NONE)


class CardMatrix(NamedTuple):
    data: GpuArray
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    type: int
    item_bytes: int

    @classmethod
    def of(cls, matrix: GpuArray) -> "CardMatrix":
        return cls._make((matrix, *matrix.shape, *matrix.strides, _type_number(matrix.dtype), matrix.itemsize))


class CardRows(NamedTuple):
    values: CardMatrix
    units: GpuArray | None = None


class CardPanels(NamedTuple):
    values: GpuArray
    floors: GpuArray
    columns: int
    height: int


class CardSlices(NamedTuple):
    fragments: GpuArray
    steps: int


class CardEncoded(NamedTuple):
    slices: CardSlices
    summaries: GpuArray


class CardTileList(NamedTuple):
    numbers: GpuArray | None
    length: int


class Packed:
    """A struct that is packed once, for several launches or as a field of others. It keeps its arrays alive."""

    __slots__ = ("fields", "value", "words")

    def __init__(self, fields: tuple[Any, ...]) -> None:
        self.fields = fields
        self.words: list[int] = []
        _flatten(fields, self.words)
        self.value = np.frombuffer(array("q", self.words), _struct_dtype(len(self.words)))


def by_value(argument: Any) -> Any:
    """A struct, number or array as CuPy hands it to a kernel, in eight-byte words. An array gives its address."""
    if type(argument) is Packed:
        return argument.value
    if isinstance(argument, tuple):
        return Packed(argument).value
    if isinstance(argument, float):
        return np.float64(argument)
    return np.int64(argument or 0 if isinstance(argument, _INTEGERS_AND_NONE) else argument.data.ptr)


def _flatten(fields: tuple[Any, ...], words: list[int]) -> None:
    """A small search spends much of its time here, so the commonest kinds come first."""
    for field in fields:
        kind = type(field)
        if kind is int:
            words.append(field)
        elif kind is Packed:
            words += field.words
        elif isinstance(field, tuple):
            _flatten(field, words)
        elif not isinstance(field, _NUMBERS_AND_NONE):
            words.append(field.data.ptr)
        elif isinstance(field, float):
            words += struct.unpack("q", struct.pack("d", field))
        else:
            words.append(int(field or 0))


@cache
def _struct_dtype(words: int) -> np.dtype:
    """CuPy passes an array of one item by value, and takes less than half the time if its type has no fields."""
    return np.dtype((np.void, 8 * words))


@cache  # A type's name takes microseconds to look up.
def _type_number(dtype: np.dtype) -> int:
    return _TYPES.index(dtype.name)
