"""Rows that stay on the disk until they are needed, and are checked as they are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, cast

import numpy as np

from ..runtime.memory import MB, spans
from .bad_rows import BadRowError, counting_from
from .sparse_rows import SparseRows, starts_from, starts_of

LONGEST_GAP_READ_THROUGH = 2**16  # bytes between listed rows of a file; a longer gap repays another read


class StoredRows(ABC):
    """Stands in for a matrix. It has a shape and a type, and indexing it with a slice or an array reads those rows."""

    ndim = 2
    starts: np.ndarray | None = None  # If given, rows are read as `SparseRows`, and these are the starts of them all.

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = shape
        self.dtype = dtype
        self.size = shape[0] * shape[1]
        self.itemsize = dtype.itemsize
        self.nbytes = self.size * dtype.itemsize

    @abstractmethod
    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        """The rows of each cut in turn. The cuts are consecutive, and none of them is empty."""

    def read_apart(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        """`read` for cuts with gaps between them."""
        return (self[cut] for cut in cuts)

    def take(self, positions: np.ndarray) -> np.ndarray:
        """The rows at these positions. Those that lie close together are read together."""
        rows = np.empty((len(positions), self.shape[1]), self.dtype)
        order = np.argsort(positions, kind="stable")
        ascending = positions[order]
        row_bytes = max(1, self.shape[1] * self.itemsize)
        # A read ends at a long gap, and at each multiple of its greatest length.
        is_far = np.diff(ascending) > 1 + LONGEST_GAP_READ_THROUGH // row_bytes
        ends = np.flatnonzero(is_far | (np.diff(ascending // max(1, MB // row_bytes)) > 0)) + 1
        groups = [slice(*pair) for pair in pairwise([0, *ends.tolist(), len(order)] if len(order) else [])]
        cuts = [slice(ascending.item(group.start), ascending.item(group.stop - 1) + 1) for group in groups]
        for group, cut, piece in zip(groups, cuts, self.read_apart(cuts), strict=True):
            rows[order[group]] = piece[ascending[group] - cut.start]
        return rows

    def cuts(self, most: int) -> list[slice]:
        """Spans that cover all the rows, have at most `most` rows each, and are cheap to read."""
        return spans(len(self), most)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if not isinstance(rows, slice):
            return self.take(rows)
        start, stop, _ = rows.indices(len(self))
        if start < stop:
            return next(self.read([slice(start, stop)]))
        none = np.empty((0, self.shape[1]), self.dtype)
        return none if self.starts is None else SparseRows.of(none).as_matrix()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype, copy=copy)

    def as_matrix(self) -> np.ndarray:
        """This object, annotated as an array. The engine annotates every kind of matrix so, CuPy's too."""
        return cast(np.ndarray, self)


def cuts_of(rows: np.ndarray | StoredRows, most: int) -> list[slice]:
    return rows.cuts(max(1, most)) if isinstance(rows, StoredRows) else spans(len(rows), most)


def cuts_within(rows: np.ndarray | StoredRows, budget: int, row_bytes: int) -> list[slice]:
    """Spans that cover the rows. Each takes at most `budget` bytes at `row_bytes` a row, or has only one row."""
    return cuts_of(rows, budget // row_bytes)


def read_in_order(rows: np.ndarray | StoredRows, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
    return rows.read(cuts) if isinstance(rows, StoredRows) else (rows[cut] for cut in cuts)


class CheckedWhenRead(StoredRows):
    """Checks rows as they are first read, which spares a separate pass over rows that do not fit in memory."""

    def __init__(self, rows: np.ndarray | StoredRows, check: Callable[[np.ndarray], None]) -> None:
        super().__init__(rows.shape, rows.dtype)
        self._rows = rows
        self.starts = starts_of(rows)
        self._check = check
        self._passed = 0  # The rows before this one have passed. A race between threads can only lower it.
        check(rows[:0])  # A wrong type or width raises at once.

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return map(self._checked, cuts, read_in_order(self._rows, cuts))

    def take(self, positions: np.ndarray) -> np.ndarray:
        rows = self._rows[positions]
        try:
            self._check(rows)
        except BadRowError as error:
            raise BadRowError(int(positions[error.args[0]]), error.args[1]) from None
        return rows

    def cuts(self, most: int) -> list[slice]:
        return cuts_of(self._rows, most)

    def _checked(self, cut: slice, block: np.ndarray) -> np.ndarray:
        if cut.stop > self._passed:
            with counting_from(cut.start):
                self._check(block)
            if cut.start <= self._passed:
                self._passed = cut.stop
        return block


class SelectedRows(StoredRows):
    """Some rows of a matrix, copied out of it only as they are read."""

    def __init__(self, rows: np.ndarray, positions: np.ndarray) -> None:
        super().__init__((len(positions), rows.shape[1]), rows.dtype)
        self._rows: np.ndarray = rows._rows if isinstance(rows, SelectedRows) else rows
        self._positions: np.ndarray = rows._positions[positions] if isinstance(rows, SelectedRows) else positions
        if (starts := starts_of(rows)) is not None:
            self.starts = starts_from(starts[positions + 1] - starts[positions])

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return map(self.take, cuts)

    def take(self, positions: np.ndarray | slice) -> np.ndarray:
        return self._rows[self._positions[positions]]
