"""Sparse rows in one canonical form, whatever SciPy format they came in."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ..runtime.memory import MB, check_fits

MAX_SPARSE_COLUMNS = 2**31 - 1
_VALUES_AT_ONCE = MB  # in one piece of a pass, whose temporary arrays would otherwise be as long as the input
_PAIR_OVERHEAD = 8  # what a pair costs besides its values, counted in values


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed sparse rows. In each row the columns ascend and none repeats, and no value is zero.

    It stands in for a matrix: it has a shape and a type, and indexing it with a slice or an array selects rows.
    Its arrays may be the caller's, so they are never written to.
    """

    starts: np.ndarray  # int64, from 0: row i has columns[starts[i] : starts[i + 1]], and the same part of `values`
    columns: np.ndarray
    values: np.ndarray
    width: int

    ndim = 2

    @classmethod
    def zeros(cls, count: int, width: int, dtype: np.dtype) -> "SparseRows":
        return cls(np.zeros(count + 1, np.int64), np.empty(0, np.int32), np.empty(0, dtype), width)

    @classmethod
    def of(cls, rows: "np.ndarray | SparseRows", negative_zeros: bool = False) -> "SparseRows":
        """Sparse rows as they are, or the values of a dense matrix that are not zero.

        `negative_zeros` keeps -0.0 too, which is for metrics that compare the bits of floats.
        """
        if isinstance(rows, SparseRows):
            return rows
        row, column = np.nonzero((rows != 0) | np.signbit(rows) if negative_zeros else rows)
        return cls(np.searchsorted(row, np.arange(len(rows) + 1)), column, rows[row, column], rows.shape[1])

    @classmethod
    def from_scipy(cls, matrix: Any, name: str) -> "SparseRows":
        """The rows of `matrix.toarray()`. Canonical CSR input is not copied."""
        count, width = matrix.shape
        if width > MAX_SPARSE_COLUMNS:
            raise ValueError(f"{name} has {width:,} columns; the limit for sparse rows is {MAX_SPARSE_COLUMNS:,}.")
        if matrix.format == "coo":
            # SciPy's own conversion adds repeated entries up in another order than `toarray` does.
            order = np.argsort(matrix.row, kind="stable")
            starts = np.searchsorted(matrix.row[order], np.arange(count + 1))
            rows = cls(starts, matrix.col[order], matrix.data[order], width)
        else:
            matrix = matrix.tocsr()
            stored = slice(matrix.indptr[-1])
            rows = cls(np.asarray(matrix.indptr, np.int64), matrix.indices[stored], matrix.data[stored], width)
        if len(rows) != count or not rows.is_well_formed():
            raise ValueError(f"{name} is not a valid sparse matrix: its indices do not fit its shape and its values.")
        cuts = rows.cuts(_VALUES_AT_ONCE)
        if all(rows[cut]._is_canonical() for cut in cuts):
            return rows
        return cls.concatenate([rows[cut]._made_canonical() for cut in cuts])

    @classmethod
    def concatenate(cls, parts: "list[SparseRows]") -> "SparseRows":
        starts = starts_from(np.concatenate([part.lengths for part in parts]))
        columns = np.concatenate([part.columns for part in parts], dtype=np.int32)
        return cls(starts, columns, np.concatenate([part.values for part in parts]), parts[0].width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def nnz(self) -> int:
        return len(self.values)

    @property
    def size(self) -> int:
        """The number of stored values, as in SciPy."""
        return self.nnz

    @property
    def nbytes(self) -> int:
        return self.starts.nbytes + self.columns.nbytes + self.values.nbytes

    @property
    def lengths(self) -> np.ndarray:
        """The number of values in each row."""
        return np.diff(self.starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> "SparseRows":
        starts, places = locate(self.starts, rows)
        return SparseRows(starts, self.columns[places], self.values[places], self.width)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("Sparse rows are not supported here. Pass a dense array.")

    def with_values(self, values: np.ndarray) -> "SparseRows":
        return replace(self, values=values)

    def row_of_each_value(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.lengths)

    def reduce_rows(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """`function.reduce` over each row's part of `values`, which has one entry for each value. 0 for no values."""
        result = np.zeros(len(self), values.dtype)
        filled = self.lengths > 0
        result[filled] = function.reduceat(values, self.starts[:-1][filled])
        return result

    def cuts(self, budget: int, row_cost: int = 1, value_cost: int = 1) -> list[slice]:
        return cuts_by_cost(self.starts, budget, row_cost, value_cost)

    def dense(self) -> np.ndarray:
        check_fits(len(self) * self.width * self.dtype.itemsize, "A dense copy of the rows", "Pass fewer at a time.")
        matrix = np.zeros(self.shape, self.dtype)
        for cut in self.cuts(_VALUES_AT_ONCE):
            part = self[cut]
            matrix[cut][part.row_of_each_value(), part.columns] = part.values
        return matrix

    def to_scipy(self) -> Any:
        """A `csr_array` that shares these arrays where it can."""
        from scipy.sparse import csr_array

        half_float = self.dtype.itemsize == 2 and self.dtype.kind not in "iu"  # SciPy has no such types.
        values = self.values.astype(np.float32) if half_float else self.values
        starts = self.starts.astype(np.int32) if self.nnz <= MAX_SPARSE_COLUMNS else self.starts
        return csr_array((values, self.columns, starts), self.shape)

    def is_well_formed(self) -> bool:
        """Whether every index points inside its array or the row. Kernels rely on that, and SciPy does not check it."""
        if self.starts[0] != 0 or not self.starts[-1] == len(self.columns) == self.nnz or (self.lengths < 0).any():
            return False
        return self.nnz == 0 or (self.columns.min() >= 0 and self.columns.max() < self.width)

    def _is_canonical(self) -> bool:
        ascends = np.ones(self.nnz + 1, bool)
        np.greater(self.columns[1:], self.columns[:-1], out=ascends[1:-1])
        ascends[self.starts] = True
        return bool(ascends.all() and self.values.all())

    def _made_canonical(self) -> "SparseRows":
        """Repeated entries are added up as `toarray` adds them: in their own type, in the order of storage."""
        places = self.row_of_each_value() * self.width + self.columns
        order = np.argsort(places, kind="stable")
        places = places[order]
        first = np.diff(places, prepend=-1) > 0
        values = np.zeros(np.count_nonzero(first), self.dtype)
        with np.errstate(all="ignore"):
            np.add.at(values, np.cumsum(first) - 1, self.values[order])
        kept = values != 0
        row, column = np.divmod(places[first][kept], self.width)
        starts = np.searchsorted(row, np.arange(len(self) + 1))
        return SparseRows(starts, column.astype(np.int32), values[kept], self.width)


def is_sparse(given: object) -> bool:
    """Whether this is a SciPy sparse matrix or array, or `SparseRows`."""
    if not hasattr(type(given), "nnz"):
        return False
    return isinstance(given, SparseRows) or (
        "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(given)
    )


def made_dense(rows: np.ndarray | SparseRows) -> np.ndarray:
    return rows.dense() if isinstance(rows, SparseRows) else rows


def starts_of(rows: object) -> np.ndarray | None:
    """The `starts` of a piece or of `Rows`. None where they are dense."""
    return getattr(rows, "starts", None)


def starts_from(lengths: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def locate(starts: np.ndarray, rows: slice | np.ndarray) -> tuple[np.ndarray, slice | np.ndarray]:
    """The `starts` of some rows on their own, and the places of their values among all the values."""
    if isinstance(rows, slice):
        first, stop, step = rows.indices(len(starts) - 1)
        if step == 1:
            own = starts[first : max(first, stop) + 1]
            return own - own[0] if first else own, slice(int(own[0]), int(own[-1]))
        rows = np.arange(first, stop, step)
    firsts = starts[:-1][rows]
    lengths = starts[1:][rows] - firsts
    own = starts_from(lengths)
    return own, np.repeat(firsts - own[:-1], lengths) + np.arange(own[-1])


def cuts_by_cost(starts: np.ndarray, budget: int, row_cost: int, value_cost: int) -> list[slice]:
    """Spans that cover the rows. Each costs at most `budget`, or has only one row."""
    count = len(starts) - 1
    most_rows = max(1, budget // row_cost)
    edges = [0]
    while (first := edges[-1]) < count:
        ahead = starts[first : first + most_rows + 1]
        ahead = ahead[: np.searchsorted(ahead, ahead[0] + budget // value_cost, "right")]
        costs = (ahead[1:] - ahead[0]) * value_cost + np.arange(1, len(ahead)) * row_cost
        edges.append(first + max(1, int(np.searchsorted(costs, budget, "right"))))
    return [slice(start, stop) for start, stop in pairwise(edges)]


def pair_tiles(queries: SparseRows, rows: SparseRows, budget: int) -> Iterator[tuple[slice, slice]]:
    """Rectangles that cover all (query, row) pairs. Each has one pair, or its pairs have at most `budget` values."""
    # Tiles are as wide as the budget allows, so several queries share one only if it can hold all the rows.
    for query_span in queries.cuts(budget, rows.nnz + _PAIR_OVERHEAD * len(rows), len(rows)):
        group = queries[query_span]
        for row_span in rows.cuts(budget, group.nnz + _PAIR_OVERHEAD * len(group), len(group)):
            yield query_span, row_span


def pair_runs(queries: SparseRows, rows: SparseRows, query: np.ndarray, row: np.ndarray, budget: int) -> list[slice]:
    """What `pair_tiles` does for all pairs, for the listed pairs (query[i], row[i])."""
    values = queries.starts[query + 1] - queries.starts[query] + rows.starts[row + 1] - rows.starts[row]
    return cuts_by_cost(starts_from(values), budget, _PAIR_OVERHEAD, 1)
