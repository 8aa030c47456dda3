"""Plain NumPy. It defines the answer: each metric's formula on every pair, with no bound and no compiled code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...inputs.sparse_rows import SparseRows
from ...metrics import Metric
from ...metrics.base import PARTIAL_SUMS, SECTION_COLUMNS
from ...neighbors import Neighbors, merge_into
from ...runtime.job import Job
from ...runtime.memory import spans
from ..protocol import Collect, FoundNaNError, QueryGroups, Scope
from .sparse import REFERENCE_TERMS, sparse_measure, sparse_pieces

PIECE_QUERIES = 16  # to share the cost of converting a piece's rows


def ordered_sum(terms: np.ndarray) -> np.ndarray:
    """The sum over the first axis, which holds the columns.

    Within a section of 4,096 columns, partial sum i adds the terms of columns i, i + 8, i + 16, ... in turn.
    The upper half of the partial sums is then added to the lower half until one is left. Sections are added
    in order; they keep the rounding error of the widest rows under 1e-12.
    """
    total = np.zeros(terms.shape[1:])
    for section in spans(len(terms), SECTION_COLUMNS):
        partial = np.zeros((PARTIAL_SUMS, *total.shape))
        for start in range(section.start, section.stop, PARTIAL_SUMS):
            group = terms[start : start + PARTIAL_SUMS]
            partial[: len(group)] += group
        while (half := len(partial) // 2) > 0:
            partial = partial[:half] + partial[half:]
        total += partial[0]
    return total


@dataclass(frozen=True)
class AllPairs:
    """Every query with every row. Both arrays have the axes (column, query, row), and broadcast against each other."""

    queries: np.ndarray
    rows: np.ndarray

    @property
    def width(self) -> int:
        return len(self.rows)

    def sum(self, term: Callable[..., np.ndarray], *constants: np.ndarray) -> np.ndarray:
        return ordered_sum(term(self.queries, self.rows, *constants))

    def largest(self, term: Callable[..., np.ndarray], *constants: np.ndarray) -> np.ndarray:
        return term(self.queries, self.rows, *constants).max(axis=0)


def distances(queries: np.ndarray, rows: np.ndarray, metric: Metric) -> np.ndarray:
    """From every query to every row, in float64."""
    q, x = (by_column(side, metric) for side in (queries, rows))
    with np.errstate(under="ignore"):
        return metric.distance(metric.total(AllPairs(q[:, :, None], x[:, None, :])))


def paired_distances(queries: np.ndarray, rows: np.ndarray, metric: Metric) -> np.ndarray:
    """From each query to the row in the same place, in float64."""
    q, x = (by_column(side, metric) for side in (queries, rows))
    with np.errstate(under="ignore"):
        return metric.distance(metric.total(AllPairs(q[:, :, None], x[:, :, None])))[:, 0]


def by_column(rows: np.ndarray, metric: Metric) -> np.ndarray:
    """The values that the formula reads, with the columns on the first axis."""
    packed_bits = rows.dtype == np.uint32
    values = rows.T.astype(rows.dtype if packed_bits else np.float64, order="C")
    if not metric.unit_length:
        return values
    with np.errstate(under="ignore"):
        return values * (1 / np.sqrt(ordered_sum(values * values)))


def _pieces(
    queries: np.ndarray, rows: np.ndarray, metric: Metric, job: Job, k: int = 0
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """The distance matrix, piece by piece. Pieces are at least `k` rows long, to keep merges few."""
    if isinstance(rows, SparseRows):
        yield from sparse_pieces(queries, rows, metric, job)
        return
    step = max(1, REFERENCE_TERMS // max(rows.shape[1], PARTIAL_SUMS))
    for row_span in spans(len(rows), max(step // min(len(queries), PIECE_QUERIES), min(k, REFERENCE_TERMS))):
        some_rows = rows[row_span]
        for query_span in spans(len(queries), step // max(len(some_rows), k)):
            parts = [distances(queries[query_span], some_rows[s], metric) for s in spans(len(some_rows), step)]
            piece = np.concatenate(parts, axis=1)
            yield query_span, row_span, piece
            job.advance(piece.size)


@dataclass(frozen=True)
class ReferenceBlock:
    rows: np.ndarray
    metric: Metric

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        for span, numbers, piece in self._pieces_in_scope(queries, scope, job, best.indices.shape[1]):
            job.tally("reference", piece.size, piece.size)
            near = (piece <= best.distances[span, -1:]).any(axis=0)  # no list would take any other row
            distances = piece[:, near]
            merge_into(best.of(span), Neighbors(distances, np.broadcast_to(numbers[near], distances.shape)))

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        for span, numbers, piece in self._pieces_in_scope(queries, scope, job):
            query, row = np.nonzero(piece < bound)
            collect(span.start + query, numbers[row], piece[query, row])

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        found = np.empty(len(rows))
        if isinstance(self.rows, SparseRows):
            sparse_measure(queries, self.rows, query, rows, self.metric, found)
        else:
            for span in spans(len(rows), REFERENCE_TERMS // max(queries.shape[1], PARTIAL_SUMS)):
                found[span] = paired_distances(queries[query[span]], self.rows[rows[span]], self.metric)
        job.tally("listed", len(rows), len(rows))
        job.advance(len(rows))
        return found

    def nearest_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None = None
    ) -> bool:
        return False

    def prepare_all(self, job: Job) -> None:
        """The reference builds nothing."""

    def _pieces_in_scope(
        self, queries: np.ndarray, scope: Scope, job: Job, k: int = 0
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Queries, row numbers and their distances, which are infinite for the pairs left out."""
        for query_span, row_span, piece in _pieces(queries, self.rows, self.metric, job, k):
            leave_out(piece, scope, query_span, row_span)
            yield query_span, scope.first_row + np.arange(row_span.start, row_span.stop), piece


def leave_out(piece: np.ndarray, scope: Scope, query_span: slice, row_span: slice) -> None:
    """In the matrix of these queries and rows, make the entries of the pairs that are out of scope infinite."""
    numbers = scope.first_row + np.arange(row_span.start, row_span.stop)
    if scope.own_row is not None:
        own = scope.own_row + np.arange(query_span.start, query_span.stop)
        piece[own[:, None] == numbers] = np.inf
    if scope.excluded is not None:
        query, row = scope.excluded.pairs(query_span)
        inside = (row >= numbers[0]) & (row <= numbers[-1])
        piece[query[inside], row[inside] - numbers[0]] = np.inf
    if scope.mask is not None:
        piece[:, ~scope.mask[row_span]] = np.inf


class ReferenceBackend:
    name = "numpy"

    def describe(self) -> str:
        return f"NumPy {np.__version__}, one thread"

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> ReferenceBlock:
        return ReferenceBlock(rows, metric)

    def nearest_in_groups(
        self, rows: np.ndarray, queries: np.ndarray, groups: QueryGroups, metric: Metric, best: Neighbors, job: Job
    ) -> None:
        k = best.indices.shape[1]
        block = ReferenceBlock(rows, metric)
        for span in spans(len(queries), REFERENCE_TERMS // max(k, int(groups.sizes.max()))):
            starts, sizes, left_out, first_numbers = (field[:, None] for field in groups.of(span))
            places = np.arange(max(k, sizes.max()))
            query, place = np.nonzero((places < sizes) & (places != left_out))
            piece = np.full((len(sizes), len(places)), np.inf)
            piece[query, place] = block.measure(queries[span], query, starts[query, 0] + place, Job(1))
            nearest = np.argsort(piece, axis=1, kind="stable")[:, :k]
            best.distances[span] = np.take_along_axis(piece, nearest, axis=1)
            best.indices[span] = np.where(best.distances[span] < np.inf, first_numbers + nearest, -1)

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        for x_span, y_span, piece in _pieces(x, y, metric, job):
            with np.errstate(over="ignore", under="ignore"):
                out[x_span, y_span] = piece
            if np.isinf(out[x_span, y_span]).any():
                raise OverflowError

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        for span in spans(len(matrix), REFERENCE_TERMS // matrix.shape[1]):
            if np.isnan(matrix[span]).any():
                raise FoundNaNError
            columns[span] = np.argsort(matrix[span], axis=1, kind="stable")[:, : columns.shape[1]]
            job.advance(matrix[span].size)
