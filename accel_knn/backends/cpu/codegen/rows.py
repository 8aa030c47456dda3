"""Rows in memory, and how generated code loads them. No kernel needs to know their type or their extras."""

from dataclasses import dataclass
from random import Random

import numpy as np

from ....runtime.cached import cached_property
from ....runtime.dtypes import is_narrow
from .vectors import Pointer, Value


@dataclass(frozen=True, eq=False)
class BlockRows:
    """A block's rows, or a screen's codes for them."""

    values: np.ndarray  # C-ordered. A block's may be of a narrow type, which only generated code and `points` read.
    factors: np.ndarray | None = None  # if given, each row is multiplied by its factor as it is loaded
    header: int = 0  # items of each row that stand before its first column

    def __len__(self) -> int:
        return len(self.values)

    @property
    def columns(self) -> int:
        return self.values.shape[1] - self.header

    @property
    def row_bytes(self) -> int:
        return self.values.shape[1] * self.values.itemsize

    @cached_property
    def layout(self) -> "RowLayout":
        return RowLayout(self.values.dtype, self.factors is not None, self.header)

    @cached_property
    def address(self) -> int:
        """The one argument by which generated code finds these rows: see `RowLayout.at`."""
        return self._record.ctypes.data

    @cached_property
    def values_address(self) -> int:
        return self.values.ctypes.data

    @cached_property
    def _record(self) -> np.ndarray:
        factors = 0 if self.factors is None else self.factors.ctypes.data
        return np.array([self.values_address, self.values.shape[1], factors], np.int64)

    def is_followed_by(self, more: np.ndarray) -> bool:
        """Whether generated code that reads on past the last row would find `more`, and load it rightly."""
        values = self.values
        end = self.values_address + values.nbytes
        return self.factors is None and more.dtype == values.dtype and more.ctypes.data == end

    def points(self, chosen: slice | np.ndarray) -> np.ndarray:
        """Some rows with exactly the values that a kernel loads, as float32 or float64. May be a view."""
        values = self.unscaled(chosen)
        if self.factors is None:
            return values
        with np.errstate(under="ignore"):
            return values * self.factors[chosen, None]

    def unscaled(self, chosen: slice | np.ndarray) -> np.ndarray:
        """`points`, before they are multiplied by their factors."""
        values = self.values[chosen]
        return values.astype(np.float32) if is_narrow(values.dtype) else values

    def spaced_sample(self, count: int) -> np.ndarray:
        """The points of up to `count` evenly spaced rows."""
        count = min(count, len(self))
        return self.points(np.arange(count) * len(self) // count)

    def random_numbers(self, count: int, seed: int = 0) -> np.ndarray:
        """The numbers of up to `count` different rows. NumPy's generator takes longer to import than many searches."""
        drawn = np.frombuffer(Random(seed).randbytes(8 * count), np.uint64) % len(self)
        return np.array([*dict.fromkeys(drawn.tolist())])


@dataclass(frozen=True)
class RowLayout:
    """All that generated code must know about `BlockRows` when it is compiled."""

    dtype: np.dtype
    scaled: bool = False
    header: int = 0

    def at(self, address: Value) -> "RowTable":
        """Emit the code that finds the rows whose `address` this is."""
        code = address.code
        values, stride, factors = ((code.pointer(address, np.int64) + field).load() for field in range(3))
        first = code.pointer(values, self.dtype) + self.header
        return RowTable(first, stride, stride - self.header, code.pointer(factors, np.float64) if self.scaled else None)


@dataclass(frozen=True)
class RowTable:
    """`BlockRows`, inside generated code."""

    first: Pointer  # the first row's first column
    stride: Value
    columns: Value
    factors: Pointer | None = None

    def __getitem__(self, number: Value) -> "Row":
        return Row(self.first + number * self.stride, None if self.factors is None else (self.factors + number).load())


@dataclass(frozen=True)
class Row:
    """One row, inside generated code."""

    items: Pointer
    factor: Value | None = None

    def load(self, column: Value, dtype: np.dtype, lanes: int = 1) -> Value:
        items = (self.items + column).load(lanes).astype(dtype)
        return items if self.factor is None else items * self.factor.astype(dtype)
