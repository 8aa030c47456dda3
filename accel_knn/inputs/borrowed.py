"""The caller's rows, read a piece at a time where it would be unsafe or wasteful to use them as one array."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.memory import COPIED_BYTES, MB, spans
from .frames import FrameReader, is_frame, plain_view
from .mapped import WatchedFile, check_not_truncated, memory_map
from .rows import StoredRows
from .sparse_rows import is_sparse
from .validation import as_array, as_rows

MAPPED_BYTES_COPIED_AT_ONCE = MB  # fewer mapped queries are copied, which is quicker than watching their file


class _CopiedWhenRead(StoredRows):
    def cuts(self, most: int) -> list[slice]:
        """Each piece is a copy, which the caller's budget for converting it does not cover."""
        return spans(len(self), min(most, COPIED_BYTES // (self.shape[1] * self.dtype.itemsize)))


class MappedRows(_CopiedWhenRead):
    """A view of a read-only memory map, read from its file. If the file shrinks, that raises instead of crashing."""

    def __init__(self, view: np.ndarray, whole: np.memmap, file: WatchedFile) -> None:
        super().__init__(view.shape, view.dtype)
        self._view = np.asarray(view)
        self._whole = whole
        self._file = file

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return (self._file.read(self._view[cut], self._whole) for cut in cuts)

    def read_apart(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return self._file.read_each((self._view[cut] for cut in cuts), self._whole)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """The map itself, since all the rows may not fit in memory. joblib pickles it as the name of its file."""
        self._file.check_unchanged()
        return np.asarray(self._view, dtype, copy=copy)


class FrameRows(_CopiedWhenRead):
    """A large table, converted as it is read."""

    def __init__(self, reader: FrameReader) -> None:
        super().__init__(reader.shape, reader.dtype)
        self._reader = reader

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return map(self._reader.read, cuts)


def array_in_place(given: ArrayLike, name: str, *, gaps: bool = False) -> np.ndarray:
    """`as_array`, but a large table becomes `FrameRows` and not a second copy in memory."""
    if not is_frame(given) or plain_view(given) is not None:
        return as_array(given, name, gaps=gaps)
    reader = FrameReader(given, name, gaps)
    if len(reader.shape) == 2 and reader.shape[0] * reader.shape[1] * reader.dtype.itemsize > COPIED_BYTES:
        return FrameRows(reader).as_matrix()
    return reader.read(slice(0, reader.shape[0]))


def rows_in_place(given: ArrayLike, name: str, *, may_be_empty: bool = False, gaps: bool = False) -> np.ndarray:
    """`as_rows`, but a large table becomes `FrameRows` and not a second copy in memory."""
    array = given if isinstance(given, StoredRows) or is_sparse(given) else array_in_place(given, name, gaps=gaps)
    return array.as_matrix() if isinstance(array, StoredRows) else as_rows(array, name, may_be_empty=may_be_empty)


def through_file(rows: np.ndarray, file: WatchedFile | None) -> np.ndarray:
    """`rows`, which show `file` if there is one, as `MappedRows` where the system confirms that they do."""
    whole = memory_map(rows)
    if file is None or whole is None:
        return rows
    check_not_truncated(whole)
    return MappedRows(rows, whole, file).as_matrix() if file.is_mapped_by(whole) else rows


def safe_to_read(rows: np.ndarray) -> np.ndarray:
    """`rows`, in a form that outlasts a change to the file, if they are a read-only map. A few are simply copied."""
    whole = memory_map(rows)
    if whole is None or whole.mode != "r":
        return rows
    if rows.nbytes > MAPPED_BYTES_COPIED_AT_ONCE:
        return through_file(rows, WatchedFile.under(rows))
    check_not_truncated(whole)
    return np.array(rows)
