"""The reference's distances between sparse rows: the dense ones, to the bit, without the columns where both are 0."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...inputs.sparse_rows import SparseRows, pair_runs, pair_tiles
from ...metrics import Metric
from ...metrics.base import PARTIAL_SUMS, SECTION_COLUMNS
from ...runtime.job import Job

REFERENCE_TERMS = 2**19  # (query, row, column) terms held at once


def ordered_row_sums(terms: np.ndarray, row: np.ndarray, column: np.ndarray, count: int) -> np.ndarray:
    """What `ordered_sum` gives for each of `count` rows, whose other terms are 0. Terms are in (row, column) order.

    Adding 0 changes no sum, so each term only has to join the partial sum and the section of its column.
    """
    opens_section = (np.diff(row, prepend=-1) != 0) | (np.diff(column // SECTION_COLUMNS, prepend=-1) != 0)
    section = np.cumsum(opens_section) - 1
    partial = np.zeros((PARTIAL_SUMS, np.count_nonzero(opens_section)))
    np.add.at(partial.reshape(-1), column % PARTIAL_SUMS * partial.shape[1] + section, terms)  # one by one, in order
    while (half := len(partial) // 2) > 0:
        partial = partial[:half] + partial[half:]
    totals = np.zeros(count)
    np.add.at(totals, row[opens_section], partial[0])
    return totals


@dataclass(frozen=True)
class SparsePairs:
    """Some pairs. The arrays have an entry for each column in which a pair's query or its row has a value."""

    count: int
    width: int
    pair: np.ndarray
    column: np.ndarray
    q: np.ndarray
    x: np.ndarray

    @classmethod
    def of(cls, queries: SparseRows, rows: SparseRows) -> "SparsePairs":
        """Query i with row i, for every i."""
        places = np.concatenate([side.row_of_each_value() * side.width + side.columns for side in (queries, rows)])
        order = np.argsort(places, kind="stable")  # This sort merges two sorted runs in linear time.
        is_new = np.diff(places[order], prepend=-1) > 0
        entry = np.empty(len(places), np.int64)
        entry[order] = np.cumsum(is_new) - 1
        q, x = np.zeros((2, np.count_nonzero(is_new)), rows.dtype)
        q[entry[: queries.nnz]] = queries.values
        x[entry[queries.nnz :]] = rows.values
        pair, column = np.divmod(places[order[is_new]], rows.width)
        return cls(len(rows), rows.width, pair, column, q, x)

    def sum(self, term: Callable[..., np.ndarray], *constants: np.ndarray) -> np.ndarray:
        return ordered_row_sums(self._terms(term, constants), self.pair, self.column, self.count)

    def largest(self, term: Callable[..., np.ndarray], *constants: np.ndarray) -> np.ndarray:
        result = np.zeros(self.count)
        np.maximum.at(result, self.pair, self._terms(term, constants))
        return result

    def _terms(self, term: Callable[..., np.ndarray], constants: tuple[np.ndarray, ...]) -> np.ndarray:
        return term(self.q, self.x, *(constant[self.pair] for constant in constants)).astype(np.float64, copy=False)


def sparse_pieces(
    queries: SparseRows, rows: SparseRows, metric: Metric, job: Job
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """The distance matrix, piece by piece."""
    for query_span, row_span in pair_tiles(queries, rows, _values_at_once()):
        some_queries = _as_read(queries[query_span], metric)
        some_rows = _as_read(rows[row_span], metric)
        query, row = np.indices((len(some_queries), len(some_rows)))
        piece = _paired_distances(some_queries[query.ravel()], some_rows[row.ravel()], metric).reshape(row.shape)
        yield query_span, row_span, piece
        job.advance(piece.size)


def sparse_measure(
    queries: SparseRows, rows: SparseRows, query: np.ndarray, row: np.ndarray, metric: Metric, out: np.ndarray
) -> None:
    """Set out[i] to the distance from queries[query[i]] to rows[row[i]]."""
    for span in pair_runs(queries, rows, query, row, _values_at_once()):
        out[span] = _paired_distances(_as_read(queries[query[span]], metric), _as_read(rows[row[span]], metric), metric)


def _values_at_once() -> int:
    return REFERENCE_TERMS // 4  # Merging needs about four times the memory of a dense term.


def _paired_distances(queries: SparseRows, rows: SparseRows, metric: Metric) -> np.ndarray:
    with np.errstate(under="ignore"):
        return metric.distance(metric.total(SparsePairs.of(queries, rows)))


def _as_read(rows: SparseRows, metric: Metric) -> SparseRows:
    """With the values that the formula reads."""
    if rows.dtype == np.uint32:  # bits
        return rows
    values = rows.values.astype(np.float64)
    if metric.unit_length:
        row = rows.row_of_each_value()
        with np.errstate(under="ignore"):
            values *= (1 / np.sqrt(ordered_row_sums(values * values, row, rows.columns, len(rows))))[row]
    return rows.with_values(values)
