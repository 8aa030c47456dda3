"""What every kind of fitted rows does, and the batching that they share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...engine.radius import check_pair_count
from ...inputs import Rows
from ...neighbors import Neighbors, RadiusNeighbors
from ...runtime.job import Job
from ...runtime.memory import allocate_result, spans

MAX_BATCH_DISTANCES = 2**20  # of a precomputed matrix, or of one that scikit-learn computes

_WAY_OUT = "Search fewer queries at a time."


class FittedRows(ABC):
    """Results follow the contract: they are ordered by distance, and then by row number."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of the `X` that was fitted."""

    @property
    @abstractmethod
    def effective_metric(self) -> tuple[Any, dict[str, Any]]:
        """scikit-learn's `effective_metric_` and `effective_metric_params_`."""

    @abstractmethod
    def on(self, backend: str) -> Self:
        """The same rows, to be searched by that back end."""

    @abstractmethod
    def convert(self, X: Any) -> Any:
        """Queries as a matrix: something with a `shape`, a length and slices."""

    @abstractmethod
    def checked(self, queries: Any) -> Any:
        """Converted queries of the right width, once their values have passed."""

    @abstractmethod
    def take(self, numbers: np.ndarray) -> Any:
        """The fitted rows with these numbers, on the host, as checked queries."""

    def subset(self, numbers: np.ndarray, job: Job) -> "FittedRows":
        """Only these rows, under the same metric. A matrix of distances has no use for it."""
        raise NotImplementedError

    @abstractmethod
    def batch_length(self, lookup: "Lookup", k: int) -> int:
        """The most queries that `nearest` or `within` can take at once in bounded scratch memory."""

    @abstractmethod
    def nearest(self, lookup: "Lookup", k: int, job: Job) -> Neighbors: ...

    @abstractmethod
    def within(self, lookup: "Lookup", radius: float, job: Job, most: float) -> RadiusNeighbors:
        """May raise `TooManyPairsError` as soon as it has found more than `most` pairs."""


@dataclass(frozen=True)
class Lookup:
    """Checked queries, and the rows to search."""

    fitted: FittedRows
    queries: Any  # A matrix, or a `range` of row numbers when the fitted rows are their own queries.
    leaves_self_out: bool = False

    def __len__(self) -> int:
        return len(self.queries)

    @property
    def pairs(self) -> int:
        return len(self) * self.fitted.shape[0]

    @property
    def own_row(self) -> int | None:
        """If given, query i leaves out the row numbered own_row + i."""
        return self.queries.start if self.leaves_self_out else None

    def part(self, span: slice) -> "Lookup":
        return replace(self, queries=_rows_in(self.queries, span))

    def queries_from(self, fitted_matrix: Any) -> Any:
        """The queries as a matrix. Fitted rows that are their own queries are taken from `fitted_matrix`."""
        if not isinstance(self.queries, range):
            return self.queries
        if len(self) == len(fitted_matrix):
            return fitted_matrix
        return _rows_in(fitted_matrix, slice(self.queries.start, self.queries.stop))

    def nearest(self, k: int, job: Job) -> Neighbors:
        batches = spans(len(self), self.fitted.batch_length(self, k))
        if len(batches) <= 1:
            return self.fitted.nearest(self, k, job)
        result = None
        for batch in batches:
            found = self.fitted.nearest(self.part(batch), k, job)
            if result is None:
                result = Neighbors(*allocate_result((len(self), k), found.distances.dtype, np.int64, way_out=_WAY_OUT))
            result.distances[batch], result.indices[batch] = found
        assert result is not None
        return result

    def within(self, radius: float, job: Job, most: float = math.inf) -> RadiusNeighbors:
        """Raises `TooManyPairsError` if there are more than `most` pairs."""
        batches = spans(len(self), self.fitted.batch_length(self, 1))
        parts = [self] if len(batches) <= 1 else map(self.part, batches)
        return joined((self.fitted.within(part, radius, job, most) for part in parts), most)


def _rows_in(matrix: Any, span: slice) -> Any:
    """A slice. Rows that are read on demand stay so, since a batch of wide ones may not fit in scratch memory."""
    return matrix.part(span) if isinstance(matrix, Rows) else matrix[span]


def joined(parts: Iterable[RadiusNeighbors], most: float = math.inf) -> RadiusNeighbors:
    """The lists of consecutive batches of queries, as one result."""
    kept: list[RadiusNeighbors] = []
    pairs = 0
    for part in parts:
        kept.append(part)
        pairs += len(part.indices)
        if pairs > most or len(kept) > 1:  # A single part needs no copy.
            check_pair_count(pairs, most)
    if len(kept) == 1:
        return kept[0]
    offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in kept)]))
    distances = np.concatenate([part.distances for part in kept])
    return RadiusNeighbors(offsets, distances, np.concatenate([part.indices for part in kept]))


def sorted_lists(queries: int, query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> RadiusNeighbors:
    """Pairs in any order, as a list for each of that many queries."""
    order = np.lexsort((rows, distances, query))
    offsets = np.searchsorted(query[order], np.arange(queries + 1))
    return RadiusNeighbors(offsets, distances[order].astype(np.float64), rows[order].astype(np.int64))


def first_of_each(lists: RadiusNeighbors, k: int) -> Neighbors:
    """The first `k` entries of lists that all have as many."""
    places = lists.offsets[:-1, None] + np.arange(k)
    return Neighbors(lists.distances[places], lists.indices[places])
