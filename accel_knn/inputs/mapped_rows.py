"""The caller's memory maps, as rows that outlast a change to their file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..runtime.memory import MB
from .mapped import WatchedFile, check_not_truncated, memory_map
from .rows import CopiedRows, DenseRows, Rows

MAX_COPIED_MAP_BYTES = MB  # fewer mapped queries are copied, which is quicker than watching their file


class MappedRows(CopiedRows):
    """A view of a read-only memory map, read from its file. If the file shrinks, that raises instead of crashing."""

    def __init__(self, view: np.ndarray, whole: np.memmap, file: WatchedFile) -> None:
        super().__init__(view.shape, view.dtype)
        self._view = np.asarray(view)
        self._whole = whole
        self.file = self._file = file

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return (self._file.read(self._view[cut], self._whole) for cut in cuts)

    def read_apart(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return self._file.read_each((self._view[cut] for cut in cuts), self._whole)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """The map itself, since all the rows may not fit in memory. joblib pickles it as the name of its file."""
        self._file.check_unchanged()
        return np.asarray(self._view, dtype, copy=copy)


def safe_to_read(rows: Rows, kept: bool) -> Rows:
    """Rows in a read-only map get their `file`, and are read from it where the system confirms that they show it."""
    view = rows.unwrapped
    whole = memory_map(view)
    if whole is None or whole.mode != "r":
        return rows
    check_not_truncated(whole)
    safe: Rows
    if kept or rows.nbytes > MAX_COPIED_MAP_BYTES:
        file = WatchedFile(Path(str(whole.filename)))
        safe = MappedRows(view, whole, file) if file.is_mapped_by(whole) else rows
        safe.file = file
    else:
        safe = DenseRows(np.array(view))
    safe.leading_shape = rows.leading_shape
    return safe
