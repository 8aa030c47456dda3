"""Fitted rows that the engine searches as they are."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...corpus import Corpus, places
from ...engine.driver import Search
from ...inputs.borrowed import rows_in_place, safe_to_read
from ...inputs.sparse_rows import SparseRows
from ...metrics import EUCLIDEAN, Metric
from ...neighbors import Neighbors, RadiusNeighbors
from ...runtime.gpu_arrays import to_host
from ...runtime.job import Job
from ...runtime.memory import COPIED_BYTES, allocate_result, spans
from .base import FittedRows, Lookup


@dataclass(frozen=True, eq=False)
class IndexedRows(FittedRows):
    corpus: Corpus

    @classmethod
    def fit(cls, rows: np.ndarray, metric: Metric, backend: str, job: Job) -> Self:
        return cls(Corpus.index(rows, "X", metric, backend, None, job))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.corpus.rows.shape

    @property
    def effective_metric(self) -> tuple[Any, dict[str, Any]]:
        metric = self.corpus.metric
        return metric.name, metric.params | ({} if metric.p is None else {"p": metric.p})

    def on(self, backend: str) -> Self:
        return replace(self, corpus=replace(self.corpus, backend=backend).reachable())

    def convert(self, X: Any) -> np.ndarray:
        return rows_in_place(X, "X", may_be_empty=True, gaps=self.corpus.metric.allows_nan)

    def checked(self, queries: np.ndarray) -> np.ndarray:
        return Search.checked(self.corpus, queries, "X").queries

    def take(self, numbers: np.ndarray) -> np.ndarray:
        return to_host(self.corpus.take(numbers))

    def subset(self, numbers: np.ndarray, job: Job) -> Self:
        return self.fit(self.take(numbers), self.corpus.metric, self.corpus.backend, job)

    def batch_length(self, lookup: Lookup, k: int) -> int:
        return len(lookup)  # The engine cuts its own batches.

    def nearest(self, lookup: Lookup, k: int, job: Job) -> Neighbors:
        return self._search(lookup).nearest(k, job)

    def within(self, lookup: Lookup, radius: float, job: Job, most: float) -> RadiusNeighbors:
        return self._search(lookup).within(radius, job, most_pairs=most)

    def _search(self, lookup: Lookup) -> Search:
        return Search(self.corpus, lookup.queries_from(self.corpus.rows), lookup.own_row)


class SetRows(IndexedRows):
    """Under Jaccard and Dice distance, scikit-learn takes any value but 0 for a member, and knows no packed bits."""

    @classmethod
    def fit(cls, rows: np.ndarray, metric: Metric, backend: str, job: Job) -> Self:
        return cls(Corpus.index(_members(rows), "X", metric, backend, None, job))

    def checked(self, queries: np.ndarray) -> np.ndarray:
        return super().checked(_members(queries))


def _members(rows: np.ndarray) -> np.ndarray:
    if rows.dtype == bool:
        return rows
    rows = safe_to_read(to_host(rows))
    places.check(rows, "X", EUCLIDEAN)  # It refuses NaN and infinity.
    if isinstance(rows, SparseRows):
        return rows.with_values(np.ones(rows.nnz, bool)).as_matrix()
    (members,) = allocate_result(rows.shape, bool, way_out="Pass fewer rows at a time.")
    for span in spans(len(rows), COPIED_BYTES // (8 * rows.shape[1])):
        members[span] = rows[span] != 0
    return members
