"""Cosine distance as scikit-learn has it: a zero vector is at distance 1 from every vector, even from another zero.

The engine refuses zero vectors, which have no direction. So it searches the others, and the zeros are merged in here.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...corpus import Corpus
from ...corpus.checks import check_values
from ...engine.driver import Search
from ...engine.radius import TooManyPairsError
from ...inputs.bad_rows import BadRowError
from ...inputs.rows import Piece, Rows, wrap
from ...inputs.sparse_rows import SparseRows
from ...metrics import EUCLIDEAN, Metric
from ...neighbors import Neighbors, RadiusNeighbors
from ...runtime.gpu_arrays import to_host
from ...runtime.job import Job
from ...runtime.memory import COPIED_BYTES, check_fits
from ...voting.neighborhoods import NEIGHBOURS_PER_VOTE
from .base import Lookup, first_of_each, sorted_lists
from .indexed import IndexedRows

_SORTING_BYTES_PER_PAIR = 80


@dataclass(frozen=True, eq=False)
class CosineRows(IndexedRows):
    """The corpus holds only the rows that have a direction."""

    zeros: np.ndarray  # The numbers of the other rows, ascending.

    @classmethod
    def fit(cls, rows: Rows, metric: Metric, backend: str, job: Job) -> Self:
        try:
            return cls(Corpus.index(rows, "X", metric, backend, None, job), np.empty(0, np.int64))
        except BadRowError:
            rows = _checked_but_for_zeros(rows)
        is_zero = _is_zero(rows)
        directed = wrap(rows[np.flatnonzero(~is_zero)])
        return cls(Corpus.index(directed, "X", metric, backend, None, job), np.flatnonzero(is_zero))

    @property
    def shape(self) -> tuple[int, ...]:
        rows, columns = self.corpus.rows.shape
        return rows + len(self.zeros), columns

    def checked(self, queries: Rows) -> Rows:
        try:
            return super().checked(queries.on_host() if len(self.zeros) else queries)
        except BadRowError:
            return _checked_but_for_zeros(queries)

    def take(self, numbers: np.ndarray) -> Piece:
        directed = ~np.isin(numbers, self.zeros)
        rows = super().take((numbers - np.searchsorted(self.zeros, numbers))[directed])
        if isinstance(rows, SparseRows):
            return replace(rows, starts=rows.starts[np.append(0, np.cumsum(directed))])
        with_zeros = np.zeros((len(numbers), rows.shape[1]), rows.dtype)
        with_zeros[directed] = rows
        return with_zeros

    def batch_length(self, lookup: Lookup, k: int) -> int:
        if not len(self.zeros) and not self._zero_queries(lookup).any():
            return len(lookup)
        queries = lookup.queries_from(self.corpus.rows)
        row_bytes = max(1, queries.nbytes // max(1, len(queries)))
        return min(NEIGHBOURS_PER_VOTE // k, COPIED_BYTES // row_bytes)

    def nearest(self, lookup: Lookup, k: int, job: Job) -> Neighbors:
        is_zero = self._zero_queries(lookup)
        if not len(self.zeros) and not is_zero.any():
            return super().nearest(lookup, k, job)
        directed = np.flatnonzero(~is_zero)
        # Of the rows at distance 1, only the first k can be among the nearest, or one more if a query skips itself.
        pairs = self._pairs_with_a_zero(lookup, is_zero, k + 1)
        directed_k = min(k, len(self.corpus.rows) - lookup.leaves_self_out)
        if len(directed) and directed_k:
            distances, positions = map(to_host, self._search_of(lookup, directed).nearest(directed_k, job))
            pairs.append((directed.repeat(directed_k), self._row_numbers(positions.ravel()), distances.ravel()))
        job.advance(lookup.pairs - len(directed) * len(self.corpus.rows))
        return first_of_each(sorted_lists(len(lookup), *map(np.concatenate, zip(*pairs, strict=True))), k)

    def within(self, lookup: Lookup, radius: float, job: Job, most: float) -> RadiusNeighbors:
        is_zero = self._zero_queries(lookup)
        if not len(self.zeros) and not is_zero.any():
            return super().within(lookup, radius, job, most)
        directed = np.flatnonzero(~is_zero)
        with_a_zero = lookup.pairs - len(directed) * len(self.corpus.rows)
        if radius >= 1:
            if with_a_zero - len(lookup) > most:
                raise TooManyPairsError
            what = f"A result of at least {with_a_zero:,} neighbours"
            check_fits(_SORTING_BYTES_PER_PAIR * with_a_zero, what, "Zero vectors are at distance 1: lower the radius.")
        pairs = self._pairs_with_a_zero(lookup, is_zero, self.shape[0] if radius >= 1 else 0)
        if len(directed) and len(self.corpus.rows):
            offsets, distances, positions = self._search_of(lookup, directed).within(radius, job, most_pairs=most)
            pairs.append((directed.repeat(np.diff(offsets)), self._row_numbers(positions), distances))
        job.advance(with_a_zero)
        return sorted_lists(len(lookup), *map(np.concatenate, zip(*pairs, strict=True)))

    def _zero_queries(self, lookup: Lookup) -> np.ndarray:
        if isinstance(lookup.queries, range):
            return np.isin(np.arange(lookup.queries.start, lookup.queries.stop), self.zeros)
        queries = wrap(lookup.queries)
        if queries.card is not None:  # `checked` would have moved them to the host, had it found a zero.
            return np.zeros(len(lookup), bool)
        return _is_zero(queries)

    def _search_of(self, lookup: Lookup, directed: np.ndarray) -> Search:
        """The search of the corpus for those of the queries that have a direction."""
        if not isinstance(lookup.queries, range):
            return Search(self.corpus, wrap(lookup.queries[directed]))
        first = lookup.queries.start - int(np.searchsorted(self.zeros, lookup.queries.start))
        queries = self.corpus.rows.part(slice(first, first + len(directed)))
        return Search(self.corpus, queries, first if lookup.leaves_self_out else None)

    def _row_numbers(self, positions: np.ndarray) -> np.ndarray:
        """Each position in the corpus, plus the number of zero rows that stand before it."""
        directed_before_each_zero = self.zeros - np.arange(len(self.zeros))
        return positions + np.searchsorted(directed_before_each_zero, positions, "right")

    def _pairs_with_a_zero(self, lookup: Lookup, is_zero: np.ndarray, each: int) -> list[tuple[np.ndarray, ...]]:
        """Lots of (query, row, distance), with the first `each` rows that a zero vector puts at 1 from each query."""
        lots: list[tuple[np.ndarray, ...]] = []
        for asked, rows in [(is_zero, np.arange(min(each, self.shape[0]))), (~is_zero, self.zeros[:each])]:
            query = np.flatnonzero(asked).repeat(len(rows))
            row = np.tile(rows, np.count_nonzero(asked))
            kept = slice(None) if lookup.own_row is None else row != lookup.own_row + query
            lots.append((query[kept], row[kept], np.ones(len(row))[kept]))
        return lots


def _checked_but_for_zeros(rows: Rows) -> Rows:
    rows = rows.on_host()
    check_values(rows, "X", EUCLIDEAN)
    return rows


def _is_zero(rows: Rows) -> np.ndarray:
    if rows.starts is not None:
        return np.diff(rows.starts) == 0
    cuts = rows.cuts(COPIED_BYTES // (8 * rows.shape[1]))
    return np.concatenate([np.empty(0, bool), *(~rows[cut].any(axis=1) for cut in cuts)])
