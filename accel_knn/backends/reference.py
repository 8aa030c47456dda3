"""Plain NumPy. It defines the answer, and shares no arithmetic with the other back ends."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..job import Job
from ..memory import spans
from ..metrics import EUCLIDEAN, HAMMING, Metric
from ..neighbors import Neighbors, merge_into
from .protocol import FoundNaNError

# The order of summation, which every back end must follow to the bit: see `euclidean`.
PARTIAL_SUMS = 8
SECTION_COLUMNS = 4096

PIECE_TERMS = 2**19  # (query, row, column) terms held at once
PIECE_QUERIES = 16  # to share the cost of converting a piece's rows


def euclidean(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """All distances, in float64.

    Within a section of 4,096 columns, partial sum i adds the squares of columns i, i + 8, i + 16, ... in turn.
    The upper half of the partial sums is then added to the lower half until one is left. Sections are added
    in order; they keep the rounding error of the widest rows under 1e-12.
    """
    total = np.zeros((len(queries), len(rows)))
    for section in spans(rows.shape[1], SECTION_COLUMNS):
        q, x = (part[:, section].T.astype(np.float64, order="C") for part in (queries, rows))
        squares = q[:, :, None] - x[:, None, :]
        with np.errstate(under="ignore"):
            squares *= squares
        partial = np.zeros((PARTIAL_SUMS, *total.shape))
        for group in spans(len(squares), PARTIAL_SUMS):
            partial[: group.stop - group.start] += squares[group]
        while (half := len(partial) // 2) > 0:
            partial = partial[:half] + partial[half:]
        total += partial[0]
    return np.sqrt(total)


def hamming(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """All counts of differing bits, in float64."""
    return np.bitwise_count(queries[:, None, :] ^ rows[None, :, :]).sum(axis=2, dtype=np.float64)


DISTANCES = {EUCLIDEAN: euclidean, HAMMING: hamming}


def _pieces(
    queries: np.ndarray, rows: np.ndarray, metric: Metric, job: Job, k: int = 0
) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """The distance matrix, piece by piece. Pieces are at least `k` rows long, to keep merges few."""
    step = max(1, PIECE_TERMS // max(rows.shape[1], PARTIAL_SUMS))
    for row_span in spans(len(rows), max(step // min(len(queries), PIECE_QUERIES), min(k, PIECE_TERMS))):
        some_rows = rows[row_span]
        for query_span in spans(len(queries), step // max(len(some_rows), k)):
            parts = [DISTANCES[metric](queries[query_span], some_rows[s]) for s in spans(len(some_rows), step)]
            distances = np.concatenate(parts, axis=1)
            yield query_span, row_span, distances
            job.advance(distances.size)


@dataclass(frozen=True)
class ReferenceBlock:
    rows: np.ndarray
    metric: Metric

    def scan(self, queries: np.ndarray, best: Neighbors, first_row: int, own_row: int | None, job: Job) -> None:
        k = best.indices.shape[1]
        for query_span, row_span, distances in _pieces(queries, self.rows, self.metric, job, k):
            numbers = first_row + np.arange(row_span.start, row_span.stop)
            if own_row is not None:
                own = own_row + np.arange(query_span.start, query_span.stop)
                distances[own[:, None] == numbers] = np.inf
            merge_into(best.of(query_span), Neighbors(distances, np.broadcast_to(numbers, distances.shape)))


class ReferenceBackend:
    name = "numpy"

    def describe(self) -> str:
        return f"NumPy {np.__version__}, one thread"

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> ReferenceBlock:
        return ReferenceBlock(rows, metric)

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        for x_span, y_span, distances in _pieces(x, y, metric, job):
            with np.errstate(over="ignore", under="ignore"):
                out[x_span, y_span] = distances
            if np.isinf(out[x_span, y_span]).any():
                raise OverflowError

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        for span in spans(len(matrix), PIECE_TERMS // matrix.shape[1]):
            if np.isnan(matrix[span]).any():
                raise FoundNaNError
            columns[span] = np.argsort(matrix[span], axis=1, kind="stable")[:, : columns.shape[1]]
            job.advance(matrix[span].size)
