"""Rows that stay on the disk until they are needed, and are checked as they are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from ..runtime.memory import spans


class StoredRows(ABC):
    """It has a matrix's shape and type, and a slice of it reads those rows. That is all that a search needs."""

    ndim = 2

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self.size = shape[0] * shape[1]
        self.nbytes = self.size * dtype.itemsize

    @abstractmethod
    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        """The rows of each cut. None is empty, and each starts where the one before it stops."""

    def cuts(self, most: int) -> list[slice]:
        """Spans of at most that many rows that cover them all, and are cheap to read."""
        return spans(len(self), most)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(len(self))
        return next(self.read([slice(start, stop)])) if start < stop else np.empty((0, self.shape[1]), self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype, copy=copy)

    def as_matrix(self) -> np.ndarray:
        """Itself, under the type that the driver knows, as a CuPy array also travels."""
        return cast(np.ndarray, self)


def cuts_of(rows: np.ndarray | StoredRows, most: int) -> list[slice]:
    return rows.cuts(max(1, most)) if isinstance(rows, StoredRows) else spans(len(rows), most)


def read_in_order(rows: np.ndarray | StoredRows, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
    return rows.read(cuts) if isinstance(rows, StoredRows) else (rows[cut] for cut in cuts)


class CheckedWhenRead(StoredRows):
    """Spares a pass over rows that do not fit in memory. `check` gets some of them, and the first one's number."""

    def __init__(self, rows: np.ndarray | StoredRows, check: Callable[[np.ndarray, int], None]) -> None:
        super().__init__(rows.shape, rows.dtype)
        self._rows, self._check = rows, check
        self._passed = 0  # all rows before this one; threads that race can only set it back
        check(rows[:0], 0)  # for the type and the width

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return map(self._checked, cuts, read_in_order(self._rows, cuts))

    def cuts(self, most: int) -> list[slice]:
        return cuts_of(self._rows, most)

    def _checked(self, cut: slice, block: np.ndarray) -> np.ndarray:
        if cut.stop > self._passed:
            self._check(block, cut.start)
            if cut.start <= self._passed:
                self._passed = cut.stop
        return block
