"""Sparse rows in a saved index. Each "row" of the container (storage.py) is one entry: a column and its value."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..inputs.rows import Piece, Rows, StoredRows, wrap
from ..inputs.sparse_rows import MAX_SPARSE_COLUMNS, SparseRows, locate
from . import storage

_VALUE_TYPES = {
    "bool",
    "float32",
    "float64",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
}


def _entry_type(value_type: np.dtype) -> np.dtype:
    return np.dtype([("column", "<i4"), ("value", value_type.newbyteorder("<"))])


class _Entries(StoredRows):
    """The entries of sparse rows, as a matrix of bytes that is made as it is read."""

    def __init__(self, rows: Rows, starts: np.ndarray, value_type: np.dtype) -> None:
        self._type = _entry_type(value_type)
        super().__init__((int(starts[-1]), self._type.itemsize), np.dtype(np.uint8))
        self._rows = rows
        self._starts = starts

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        for cut in cuts:
            first, last = np.searchsorted(self._starts, [cut.start, cut.stop - 1], "right") - 1
            rows = self._rows[first : last + 1]
            own = slice(cut.start - self._starts[first], cut.stop - self._starts[first])
            entries = np.empty(cut.stop - cut.start, self._type)
            entries["column"] = rows.columns[own]
            entries["value"] = rows.values[own]
            yield entries.view(np.uint8).reshape(len(entries), -1)


class SavedSparseRows(StoredRows):
    """Sparse rows, put together from a file's entries as they are read."""

    starts: np.ndarray

    def __init__(self, contents: storage.Contents, name: str) -> None:
        header = contents.header
        self._name = name
        self._entries = wrap(contents.rows)
        self.file = self._entries.file
        self.starts = starts = contents.extras["sparse_starts"]
        width = int(header["sparse_columns"])
        if header["sparse_type"] not in _VALUE_TYPES or not 0 < width <= MAX_SPARSE_COLUMNS:
            raise self._damage()
        super().__init__((len(starts) - 1, width), np.dtype(header["sparse_type"]))
        self._type = _entry_type(self.dtype)
        self.size = len(self._entries)
        self.nbytes = self._entries.nbytes + starts.nbytes
        if starts[0] != 0 or (starts[-1], self._type.itemsize) != self._entries.shape or (np.diff(starts) < 0).any():
            raise self._damage()

    def read(self, cuts: Sequence[slice]) -> Iterator[Piece]:
        return map(self.take, cuts)

    def take(self, positions: np.ndarray | slice) -> Piece:
        starts, places = locate(self.starts, positions)
        entries = self._entries[places].reshape(-1).view(self._type)
        rows = SparseRows(
            starts, entries["column"].astype(np.int32), entries["value"].astype(self.dtype), self.shape[1]
        )
        if not rows.is_well_formed():
            raise self._damage()
        return rows

    def _damage(self) -> ValueError:
        return ValueError(f"{self._name} is damaged: its sparse rows do not fit together.")


def as_entries(contents: storage.Contents, value_type: np.dtype) -> storage.Contents:
    """Contents with sparse rows, in the form that the container holds."""
    starts = contents.rows.starts
    if value_type.name not in _VALUE_TYPES:
        value_type = np.dtype(np.float32)  # for the half floats, which SciPy lacks
    header = {"sparse_columns": str(contents.rows.shape[1]), "sparse_type": value_type.name}
    entries = _Entries(contents.rows, starts, value_type)
    return storage.Contents(contents.header | header, entries, contents.extras | {"sparse_starts": starts})


def rows_in(contents: storage.Contents, name: str) -> Rows:
    """The rows that a saved index stands for, be they dense or sparse."""
    return SavedSparseRows(contents, name) if "sparse_columns" in contents.header else wrap(contents.rows)
