"""The reference behind a screen in plain NumPy, for metrics that sum squared differences. It has the same bits.

It is what stands in while Numba compiles. It does a third of the reference's arithmetic, and above all it makes few
NumPy calls, each of which must win the GIL back from the compiler.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..neighbors import Neighbors
from ..runtime.job import Job
from ..runtime.memory import spans
from .protocol import Collect, Scope
from .reference import REFERENCE_TERMS, ReferenceBlock, by_column, leave_out
from .shortlists import Estimates, merge_pairs

SCREENED_VALUES_AT_ONCE = 2**16  # of the rows, when a NumPy screen spares the reference most pairs

_SAMPLED_ROWS = 15


@dataclass(frozen=True)
class ScreenedReferenceBlock(ReferenceBlock):
    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        for query_span, row_span, estimates in self._estimates(queries, scope, job):
            lists = best.of(query_span)
            squares = self._square_at(lists.distances[:, -1])
            if np.isinf(squares).any():
                squares = np.fmin(squares, estimates.kth_smallest(lists.indices.shape[1]))
            query, row, distances = self._shortlisted(queries[query_span], row_span, estimates, squares, job)
            merge_pairs(lists, query, scope.first_row + row, distances)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        square = self._square_at(np.array(bound))
        for query_span, row_span, estimates in self._estimates(queries, scope, job):
            query, row, distances = self._shortlisted(queries[query_span], row_span, estimates, square, job)
            near = distances < bound
            collect(query_span.start + query[near], scope.first_row + row[near], distances[near])

    def _square_at(self, distances: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.square(self.metric.norm(distances))

    def _estimates(self, queries: np.ndarray, scope: Scope, job: Job) -> Iterator[tuple[slice, slice, Estimates]]:
        """|a|² + |b|² - 2 a·b for the queries a and the rows b less a centre, piece by piece, in float64."""
        columns = self.rows.shape[1]
        sample = by_column(self.rows[:: -(-len(self.rows) // _SAMPLED_ROWS)], self.metric)
        centre = np.sort(sample)[:, sample.shape[1] // 2, None]
        error = 1.01 * (2 * columns + 11) * 2.0**-53 + 2.0**-29
        row_spans = spans(len(self.rows), SCREENED_VALUES_AT_ONCE // columns)
        query_step = REFERENCE_TERMS // max(row_spans[0].stop, columns)
        for row_span in row_spans:
            b = by_column(self.rows[row_span], self.metric)
            b -= centre
            row_lengths = _sum_products("cr,cr->r", b, b)
            for query_span in spans(len(queries), query_step):
                a = by_column(queries[query_span], self.metric) - centre
                query_lengths = _sum_products("cq,cq->q", a, a)
                squares = _sum_products("qc,cr->qr", np.ascontiguousarray(a.T * -2), b)
                squares += row_lengths
                squares += query_lengths[:, None]
                leave_out(squares, scope, query_span, row_span)
                yield query_span, row_span, Estimates(squares, query_lengths, error)
                job.advance(squares.size)

    def _shortlisted(
        self, queries: np.ndarray, row_span: slice, estimates: Estimates, squares: np.ndarray, job: Job
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs that the estimates cannot rule out, and their exact distances."""
        query, row = estimates.shortlist(squares)
        row += row_span.start
        job.tally("reference", estimates.squares.size, len(row))
        return query, row, self.measure(queries, query, row, Job(1))


def _sum_products(subscripts: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Not by a BLAS, whose threads would ignore `n_jobs`."""
    with np.errstate(under="ignore"):
        return np.einsum(subscripts, first, second)
