"""`Rows`, and its kinds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..runtime.gpu_arrays import lies_on_gpu
from ..runtime.memory import COPIED_BYTES, MB, spans
from .bad_rows import BadRowError, counting_from
from .columns import ColumnNames
from .mapped import WatchedFile
from .sparse_rows import SparseRows, starts_from

# Some rows that have been read, as back ends take them: a NumPy array, `SparseRows` or a CuPy array.
Piece = Any

MAX_READ_GAP_BYTES = 2**16  # bytes between listed rows of a file; a longer gap repays another read


class Rows(ABC):
    """A matrix of real numbers, wherever it lies. Indexing it with a slice or with positions reads a `Piece`."""

    ndim = 2
    column_names: ColumnNames = None
    card: int | None = None  # the GPU that holds the rows
    file: WatchedFile | None = None  # the file that they are mapped from
    starts: np.ndarray | None = None  # If given, pieces are `SparseRows`, and these are the starts of all the rows.

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = shape
        self.leading_shape = shape[:1]  # as the user gave them: () for one 1-D row, and (clouds, rows) for a 3-D array
        self.dtype = dtype
        self.size = shape[0] * shape[1]
        self.itemsize = dtype.itemsize
        self.nbytes = self.size * dtype.itemsize

    @abstractmethod
    def __getitem__(self, rows: slice | np.ndarray) -> Piece: ...

    @abstractmethod
    def read(self, cuts: Sequence[slice]) -> Iterator[Piece]:
        """The rows of each cut in turn. The cuts are consecutive, and none of them is empty."""

    def cuts(self, most: int) -> list[slice]:
        """Spans that cover all the rows, have at most `most` rows each (or one), and are cheap to read."""
        return spans(len(self), most)

    def part(self, span: slice) -> "Rows":
        """Those rows, none of which is read or copied yet."""
        return SelectedRows(self, np.arange(*span.indices(len(self))))

    def on_host(self) -> "Rows":
        return self

    @property
    def unwrapped(self) -> Any:
        """The one piece that holds all the rows, if there is one, and otherwise these rows."""
        return self

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype, copy=copy)


class MemoryRows(Rows):
    """Rows that are one piece already. A slice of them is a view."""

    def __init__(self, values: Piece) -> None:
        super().__init__(values.shape, values.dtype)
        self.values = values

    def __getitem__(self, rows: slice | np.ndarray) -> Piece:
        return self.values[rows]

    def read(self, cuts: Sequence[slice]) -> Iterator[Piece]:
        return map(self.values.__getitem__, cuts)

    def part(self, span: slice) -> Rows:
        return type(self)(self.values[span])

    @property
    def unwrapped(self) -> Piece:
        return self.values


class DenseRows(MemoryRows):
    """A NumPy array, in any layout."""

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        # `take` is several times as fast on narrow rows, but would first copy an array of any other layout.
        is_plain = isinstance(rows, np.ndarray) and rows.dtype.kind == "i" and self.values.flags.carray
        return self.values.take(rows, axis=0) if is_plain else self.values[rows]


class CsrRows(MemoryRows):
    def __init__(self, values: SparseRows) -> None:
        super().__init__(values)
        self.starts = values.starts
        self.size, self.nbytes = values.size, values.nbytes


class GpuRows(MemoryRows):
    def __init__(self, values: Piece) -> None:
        super().__init__(values)
        self.card = values.device.id

    def on_host(self) -> Rows:
        rows = DenseRows(self.values.get())
        rows.leading_shape = self.leading_shape
        return rows


def wrap(values: Piece | Rows) -> Rows:
    """A piece as rows. It is for our own pieces; the user's go through `as_rows`."""
    if isinstance(values, np.ndarray):
        return DenseRows(values)
    return values if isinstance(values, Rows) else GpuRows(values) if lies_on_gpu(values) else CsrRows(values)


class StoredRows(Rows):
    """Rows that stay in a file, or in a table, until they are read. A subclass needs only `read`."""

    def read_apart(self, cuts: Sequence[slice]) -> Iterator[Piece]:
        """`read` for cuts with gaps between them."""
        return (self[cut] for cut in cuts)

    def take(self, positions: np.ndarray) -> Piece:
        """The rows at these positions. Those that lie close together are read together."""
        rows = np.empty((len(positions), self.shape[1]), self.dtype)
        order = np.argsort(positions, kind="stable")
        ascending = positions[order]
        row_bytes = max(1, self.shape[1] * self.itemsize)
        # A read ends at a long gap, and at each multiple of its greatest length.
        is_far = np.diff(ascending) > 1 + MAX_READ_GAP_BYTES // row_bytes
        ends = np.flatnonzero(is_far | (np.diff(ascending // max(1, MB // row_bytes)) > 0)) + 1
        groups = [slice(*pair) for pair in pairwise([0, *ends.tolist(), len(order)] if len(order) else [])]
        cuts = [slice(ascending.item(group.start), ascending.item(group.stop - 1) + 1) for group in groups]
        for group, cut, piece in zip(groups, cuts, self.read_apart(cuts), strict=True):
            rows[order[group]] = piece[ascending[group] - cut.start]
        return rows

    def __getitem__(self, rows: slice | np.ndarray) -> Piece:
        if not isinstance(rows, slice):
            return self.take(rows)
        start, stop, _ = rows.indices(len(self))
        if start < stop:
            return next(self.read([slice(start, stop)]))
        none = np.empty((0, self.shape[1]), self.dtype)
        return none if self.starts is None else SparseRows.of(none)


class CopiedRows(StoredRows):
    """Stored rows of which each piece is a new copy, which the caller's budget for converting it does not cover."""

    def cuts(self, most: int) -> list[slice]:
        return spans(len(self), min(most, COPIED_BYTES // (self.shape[1] * self.itemsize)))


class CheckedWhenRead(StoredRows):
    """Checks rows as they are first read, which spares a separate pass over rows that do not fit in memory."""

    def __init__(self, rows: Rows, check: Callable[[Piece], None]) -> None:
        super().__init__(rows.shape, rows.dtype)
        self.starts, self.file, self.leading_shape = rows.starts, rows.file, rows.leading_shape
        self._rows = rows
        self._check = check
        self._passed = 0  # The rows before this one have passed. A race between threads can only lower it.
        check(rows[:0])  # A wrong type or width raises at once.

    def read(self, cuts: Sequence[slice]) -> Iterator[Piece]:
        return map(self._checked, cuts, self._rows.read(cuts))

    def take(self, positions: np.ndarray) -> Piece:
        rows = self._rows[positions]
        try:
            self._check(rows)
        except BadRowError as error:
            raise BadRowError(int(positions[error.args[0]]), error.args[1]) from None
        return rows

    def cuts(self, most: int) -> list[slice]:
        return self._rows.cuts(most)

    def _checked(self, cut: slice, block: Piece) -> Piece:
        if cut.stop > self._passed:
            with counting_from(cut.start):
                self._check(block)
            if cut.start <= self._passed:
                self._passed = cut.stop
        return block


class SelectedRows(StoredRows):
    """Some rows of a matrix, copied out of it only as they are read."""

    def __init__(self, rows: Rows, positions: np.ndarray) -> None:
        super().__init__((len(positions), rows.shape[1]), rows.dtype)
        self.file = rows.file
        self._rows: Rows = rows._rows if isinstance(rows, SelectedRows) else rows
        self._positions: np.ndarray = rows._positions[positions] if isinstance(rows, SelectedRows) else positions
        if (starts := rows.starts) is not None:
            self.starts = starts_from(starts[positions + 1] - starts[positions])

    def read(self, cuts: Sequence[slice]) -> Iterator[Piece]:
        return map(self.take, cuts)

    def take(self, positions: np.ndarray | slice) -> Piece:
        return self._rows[self._positions[positions]]
