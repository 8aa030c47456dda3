"""Neighbours read off a matrix of distances: one that the user gives, or one that scikit-learn computes in pieces."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.utils import check_array

from ...inputs import as_rows
from ...inputs.bad_rows import BadRowError, refuse_rows
from ...matrix import top_k
from ...neighbors import Neighbors, RadiusNeighbors
from ...runtime.job import Job
from ...runtime.memory import check_fits
from .base import MAX_BATCH_DISTANCES, FittedRows, Lookup, first_of_each, sorted_lists

_NOT_A_DISTANCE = "NaN or infinity, or is negative. Negative values in data cannot be precomputed distances"


@dataclass(frozen=True, eq=False)
class Csr:
    """A SciPy CSR matrix that has a length. Unlike the engine's sparse rows, it keeps its stored zeros."""

    matrix: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: slice) -> "Csr":
        return Csr(self.matrix[span])


@dataclass(frozen=True, eq=False)
class MatrixRows(FittedRows):
    rows: Any  # An array or a `Csr`.
    backend: str

    @abstractmethod
    def distances(self, queries: Any) -> Any:
        """Queries × fitted rows: an array, or a `Csr` whose absent entries are too far to count."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    def on(self, backend: str) -> Self:
        return replace(self, backend=backend)

    def checked(self, queries: Any) -> Any:
        return queries  # `convert` has checked the values.

    def take(self, numbers: np.ndarray) -> Any:
        return self.rows[numbers]

    def batch_length(self, lookup: Lookup, k: int) -> int:
        return MAX_BATCH_DISTANCES // self.shape[0]

    def nearest(self, lookup: Lookup, k: int, job: Job) -> Neighbors:
        matrix = self._measure(lookup, job)
        if isinstance(matrix, Csr):
            lists = _lists(lookup, *_stored_pairs(matrix))
            if (fewest := np.diff(lists.offsets).min(initial=k)) < k:
                raise ValueError(
                    f"{k} neighbors per samples are required, but some samples have only {fewest} neighbors in the "
                    "precomputed graph. Lower n_neighbors, or compute the graph with more neighbors."
                )
            return first_of_each(lists, k)
        wanted = k + lookup.leaves_self_out
        distances, rows = top_k(matrix, wanted, backend=self.backend, n_jobs=job.threads)
        query = np.arange(len(lookup)).repeat(wanted)
        return first_of_each(_lists(lookup, query, rows.ravel(), distances.ravel()), k)

    def within(self, lookup: Lookup, radius: float, job: Job, most: float) -> RadiusNeighbors:
        matrix = self._measure(lookup, job)
        bound = np.float64(radius)  # A Python float would be rounded to the matrix's type.
        if isinstance(matrix, Csr):
            pairs = _stored_pairs(matrix)
            return _lists(lookup, *(part[pairs[2] <= bound] for part in pairs))
        query, rows = np.nonzero(matrix <= bound)
        return _lists(lookup, query, rows, matrix[query, rows])

    def _measure(self, lookup: Lookup, job: Job) -> Any:
        matrix = self.distances(lookup.queries_from(self.rows)) if len(lookup) else np.empty((0, self.shape[0]))
        job.advance(lookup.pairs)
        return matrix


class PrecomputedRows(MatrixRows):
    """A query is its distances to all the fitted rows."""

    @classmethod
    def fit(cls, X: Any, backend: str) -> Self:
        rows = _checked_distances(_as_distances(X, may_be_empty=False))
        if rows.shape[0] != rows.shape[1]:
            raise ValueError(f"Precomputed matrix must be square. X is a {rows.shape[0]}x{rows.shape[1]} matrix.")
        return cls(_copy_of(rows), backend)

    @property
    def effective_metric(self) -> tuple[Any, dict[str, Any]]:
        return "precomputed", {}

    def convert(self, X: Any) -> Any:
        return _checked_distances(_as_distances(X, may_be_empty=True))

    def batch_length(self, lookup: Lookup, k: int) -> int:
        queries = self.rows if isinstance(lookup.queries, range) else lookup.queries
        if isinstance(queries, Csr):
            return MAX_BATCH_DISTANCES // np.diff(queries.matrix.indptr).max(initial=1)
        return super().batch_length(lookup, k)

    def distances(self, queries: Any) -> Any:
        return queries if isinstance(queries, Csr) else queries[:]


@dataclass(frozen=True, eq=False)
class ForeignMetricRows(MatrixRows):
    """A function, a `DistanceMetric`, or a metric for which we have no kernel. It runs at scikit-learn's speed."""

    metric: Any
    params: dict[str, Any]

    @classmethod
    def fit(cls, X: Any, metric: Any, params: dict[str, Any], backend: str) -> Self:
        fitted = cls(_copy_of(_as_points(X, may_be_empty=False)), backend, metric, params)
        if isinstance(metric, str):
            fitted.distances(fitted.rows[:1])  # Wrong parameters raise now, and not at the first prediction.
        return fitted

    @property
    def effective_metric(self) -> tuple[Any, dict[str, Any]]:
        return self.metric, dict(self.params)

    def convert(self, X: Any) -> Any:
        return _as_points(X, may_be_empty=True)

    def distances(self, queries: Any) -> np.ndarray:
        # scikit-learn assumes symmetry and a diagonal of zeros when both sides are one object, so a slice is passed.
        sides = [each.matrix if isinstance(each, Csr) else each for each in (queries[:], self.rows)]
        if isinstance(self.metric, DistanceMetric):
            matrix = self.metric.pairwise(*sides)
        else:
            matrix = pairwise_distances(*sides, metric=self.metric, **self.params)
        if np.isnan(matrix).any():
            raise ValueError(f"The metric {self.metric!r} gave NaN for some pair of rows, so they have no order.")
        return matrix


def _as_distances(X: Any, may_be_empty: bool) -> Any:
    if not scipy.sparse.issparse(X):
        return as_rows(X, "X", may_be_empty=may_be_empty).on_host().unwrapped
    if X.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(f"Sparse matrix in {X.format!r} format is not supported due to its handling of explicit zeros.")
    return Csr(check_array(X, accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=not may_be_empty))


def _checked_distances(matrix: Any) -> Any:
    def is_bad(distances: np.ndarray) -> np.ndarray:
        return ~(np.isfinite(distances) & (distances >= 0))

    if not isinstance(matrix, Csr):
        refuse_rows(matrix, "X", f"a distance that is {_NOT_A_DISTANCE}", is_bad)
    elif len(bad := np.flatnonzero(is_bad(matrix.matrix.data))):
        row = np.searchsorted(matrix.matrix.indptr, bad[0], "right") - 1
        raise BadRowError(row, f"X holds a distance that is {_NOT_A_DISTANCE}.")
    return matrix


def _as_points(X: Any, may_be_empty: bool) -> Any:
    given = X if scipy.sparse.issparse(X) else as_rows(X, "X", may_be_empty=may_be_empty).on_host()[:]
    points = check_array(given, accept_sparse="csr", dtype=None, ensure_min_samples=not may_be_empty, input_name="X")
    return Csr(points) if scipy.sparse.issparse(points) else points


def _copy_of(rows: Any) -> Any:
    if isinstance(rows, Csr):
        return Csr(rows.matrix.copy())
    check_fits(rows.nbytes, "A copy of X", "Fit fewer rows.")
    return np.array(rows) if isinstance(rows, np.ndarray) else rows[:]


def _stored_pairs(graph: Csr) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    entries = graph.matrix.tocoo()
    return entries.row, entries.col, entries.data


def _lists(lookup: Lookup, query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> RadiusNeighbors:
    kept = slice(None) if lookup.own_row is None else rows != lookup.own_row + query
    return sorted_lists(len(lookup), query[kept], rows[kept], distances[kept])
