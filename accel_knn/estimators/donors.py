"""Finds the donors for each gap in a table: the k nearest rows that have a value in that column.

A search for each column would measure a row once for each of its gaps. Instead, each row gets one search for a few
more than k neighbours, which nearly always holds k donors for all its gaps. Only the other gaps are searched again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import pairwise_distances

from ..corpus import Corpus
from ..engine.driver import Search
from ..inputs.rows import wrap
from ..metrics.gaps import NOTHING_IN_COMMON
from ..neighbors import Neighbors
from ..runtime.job import Job
from ..runtime.memory import COPIED_BYTES
from ..voting.neighborhoods import NEIGHBOURS_PER_VOTE
from .fitted.base import MAX_BATCH_DISTANCES

SPARE_DONORS = 6  # The imputer's first search asks for 2k neighbours, plus this many.


@dataclass(frozen=True)
class Donors:
    corpus: Corpus
    k: int
    job: Job

    @property
    def rows(self) -> np.ndarray:
        """The fitted rows as an array, even where joblib has opened them as a memory map."""
        return np.asarray(self.corpus.rows)

    @property
    def batch_length(self) -> int:
        """The most queries to pass at once."""
        return min(NEIGHBOURS_PER_VOTE // self._first_k, COPIED_BYTES // (16 * self.rows.shape[1]))

    def for_each_gap(self, queries: np.ndarray, gaps: np.ndarray) -> Iterator[tuple[int, np.ndarray, Neighbors]]:
        """A column, the numbers of some queries with a gap in it, and their donors: k, or all if there are fewer."""
        if not len(queries):
            return
        first = self._nearest(queries, self._first_k, None)
        for column in np.flatnonzero(gaps.any(axis=0)).tolist():
            has_value = ~np.isnan(self.rows[:, column])
            k = min(self.k, int(np.count_nonzero(has_value)))
            asking = np.flatnonzero(gaps[:, column])
            is_donor = has_value[first.indices[asking]]
            served = np.count_nonzero(is_donor, axis=1) >= k
            places = np.argsort(~is_donor[served], axis=1, kind="stable")[:, :k]
            yield column, asking[served], Neighbors(*(part[asking[served, None], places] for part in first))
            if not served.all():
                yield column, asking[~served], self._nearest(queries[asking[~served]], k, has_value)

    @property
    def _first_k(self) -> int:
        return min(len(self.corpus.rows), 2 * self.k + SPARE_DONORS)

    def _nearest(self, queries: np.ndarray, k: int, mask: np.ndarray | None) -> Neighbors:
        return Search(self.corpus, wrap(queries), mask=mask).nearest(k, self.job)


@dataclass(frozen=True)
class DonorsByFunction(Donors):
    """For a metric that the user wrote. It sees gaps under the user's mark, and gives NaN for nothing in common."""

    metric: Callable[..., float]
    mark: float

    @property
    def batch_length(self) -> int:
        return MAX_BATCH_DISTANCES // len(self.corpus.rows)

    @property
    def _first_k(self) -> int:
        return len(self.corpus.rows)  # Every pair is measured anyway, so no gap is left for a second search.

    def _nearest(self, queries: np.ndarray, k: int, mask: np.ndarray | None) -> Neighbors:
        sides = [np.where(np.isnan(rows), self.mark, rows) for rows in (queries, self.rows)]
        matrix = pairwise_distances(*sides, metric=self.metric, missing_values=self.mark, ensure_all_finite=False)
        matrix = np.where(np.isnan(matrix), NOTHING_IN_COMMON, matrix.astype(np.float64))
        order = np.argsort(matrix, axis=1, kind="stable")
        return Neighbors(np.take_along_axis(matrix, order, axis=1), order)
