"""Fitted rows that the engine searches as they are."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ...corpus import Corpus
from ...corpus.checks import check_values
from ...engine.driver import Search
from ...inputs import as_rows
from ...inputs.rows import Piece, Rows, wrap
from ...inputs.sparse_rows import made_dense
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
    def fit(cls, rows: Rows, metric: Metric, backend: str, job: Job) -> Self:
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

    def convert(self, X: Any) -> Rows:
        return as_rows(X, "X", may_be_empty=True, gaps=self.corpus.metric.allows_nan)

    def checked(self, queries: Rows) -> Rows:
        return Search.checked(self.corpus, queries, "X").queries

    def take(self, numbers: np.ndarray) -> Piece:
        return to_host(self.corpus.take(numbers))

    def subset(self, numbers: np.ndarray, job: Job) -> Self:
        return self.fit(wrap(self.take(numbers)), self.corpus.metric, self.corpus.backend, job)

    def batch_length(self, lookup: Lookup, k: int) -> int:
        return len(lookup)  # The engine cuts its own batches.

    def nearest(self, lookup: Lookup, k: int, job: Job) -> Neighbors:
        return self._search(lookup).nearest(k, job)

    def within(self, lookup: Lookup, radius: float, job: Job, most: float) -> RadiusNeighbors:
        return self._search(lookup).within(radius, job, most_pairs=most)

    def _search(self, lookup: Lookup) -> Search:
        return Search(self.corpus, wrap(lookup.queries_from(self.corpus.rows)), lookup.own_row)


class LongitudeFirstRows(IndexedRows):
    """Places from a table whose names put the longitude first. As in scikit-learn, queries have the fitted order."""

    def checked(self, queries: Rows) -> Rows:
        return super().checked(wrap(made_dense(queries[:])[:, ::-1]))


class SetRows(IndexedRows):
    """Under Jaccard and Dice distance, scikit-learn takes any value but 0 for a member, and knows no packed bits."""

    @classmethod
    def fit(cls, rows: Rows, metric: Metric, backend: str, job: Job) -> Self:
        return cls(Corpus.index(_members(rows), "X", metric, backend, None, job))

    def checked(self, queries: Rows) -> Rows:
        return super().checked(_members(queries))


def _members(rows: Rows) -> Rows:
    if rows.dtype == bool:
        return rows
    rows = rows.on_host()
    check_values(rows, "X", EUCLIDEAN)  # It refuses NaN and infinity.
    if rows.starts is not None:
        return wrap(rows[:].with_values(np.ones(rows.size, bool)))
    (members,) = allocate_result(rows.shape, bool, way_out="Pass fewer rows at a time.")
    for span in spans(len(rows), COPIED_BYTES // (8 * rows.shape[1])):
        members[span] = rows[span] != 0
    return wrap(members)
