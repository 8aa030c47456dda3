"""The reference behind a matrix product, for metrics that sum squared differences or products. It has the same bits.

BLAS estimates every pair, and the reference measures those that the estimates cannot rule out. "Shortlists" in
docs/bounds.md proves that no neighbour is lost.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...metrics import Bound, Metric
from ...neighbors import Neighbors
from ...runtime.blas import single_threaded_blas
from ...runtime.job import Job
from ...runtime.memory import spans
from ...runtime.threads import run_all, threads_for
from ..protocol import Collect, Scope
from ..reference import ReferenceBlock, by_column, leave_out
from ..shortlists import merge_pairs, shortlist_limit

SCREENED_PAIRS_AT_ONCE = 2**19  # With a quarter as many, two threads wait for the GIL so long that they gain nothing.
SCREENED_VALUES_AT_ONCE = 2**19  # of either side
_QUERIES_AT_ONCE = 512
_MERGED_PAIRS = 2**16
_MAX_THREADS = 8  # More would wait for the GIL, and take too much memory.
_SAMPLED_ROWS = 15
_FLOAT32_COLUMNS = 4096  # The proof needs an error below 2⁻⁸.
_FLOAT32_LENGTH = 2.0**120  # squared; nothing overflows below it

_Pieces = Iterator[tuple[slice, "_Estimates"]]  # some rows, and the estimates for them


@dataclass(frozen=True)
class ScreenedReferenceBlock(ReferenceBlock):
    @staticmethod
    def serves(rows: object, metric: Metric) -> bool:
        return bool(metric.bounds & (Bound.L2 | Bound.PRODUCT)) and isinstance(rows, np.ndarray)

    def queries_at_once(self, job: Job) -> int:
        """Fewer do not repay centring the rows."""
        return _QUERIES_AT_ONCE // 2 * min(job.threads, _MAX_THREADS)

    def seconds(self, queries: int, job: Job) -> float:
        """Measured on Zen 3, with normal values of 8 to 768 columns."""
        work = self._work(queries)
        return 2e-3 + work * 1.5e-11 / min(threads_for(work, job), _MAX_THREADS)

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        k = best.indices.shape[1]

        def search(span: slice, pieces: _Pieces) -> None:
            lists, group = best.of(span), queries[span]
            waiting: list[tuple[np.ndarray, np.ndarray]] = []
            next_merge = 0
            for rows, estimates in pieces:
                limits = estimates.limits(lists.distances[:, -1])
                near = estimates.within(limits)
                if np.count_nonzero(near) > 3 * k * len(group):
                    near = estimates.within(np.fmin(limits, estimates.limits_for_nearest(k)))
                query, row = np.divmod(np.flatnonzero(near), near.shape[1])
                waiting.append((query, rows.start + row))
                # Bounds tighten slowly, so pairs wait until the rows that have been seen have doubled.
                if rows.stop >= min(next_merge, len(self.rows)) or sum(len(row) for _, row in waiting) > _MERGED_PAIRS:
                    query, row = map(np.concatenate, zip(*waiting, strict=True))
                    self._merge(lists, group, query, row, scope, job)
                    waiting, next_merge = [], 2 * rows.stop

        self._for_each_group(search, queries, scope, k, job)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        def search(span: slice, pieces: _Pieces) -> None:
            for rows, estimates in pieces:
                query, row = np.nonzero(estimates.within(estimates.limits(np.array([bound]))))
                distances = self._measure(queries[span], query, rows.start + row, job)
                near = distances < bound
                collect(span.start + query[near], scope.first_row + rows.start + row[near], distances[near])

        self._for_each_group(search, queries, scope, 1, job)

    def _work(self, queries: int) -> float:
        rows, columns = self.rows.shape
        return rows * (300 * columns + queries * (3 * columns + 60)) + queries * 30_000 * (60 + columns)

    def _for_each_group(
        self, search: Callable[[slice, _Pieces], None], queries: np.ndarray, scope: Scope, k: int, job: Job
    ) -> None:
        cancelled = np.zeros(1, bool)
        longest = SCREENED_VALUES_AT_ONCE // self.rows.shape[1]
        sample = self.rows[:: -(-len(self.rows) // max(1, min(_SAMPLED_ROWS, longest)))]

        def pieces(group: slice) -> _Pieces:
            estimates = _Estimates(queries[group], sample, self.metric)
            step = min(SCREENED_PAIRS_AT_ONCE // max(group.stop - group.start, 16), longest)
            rows = slice(0, 0)
            while rows.stop < len(self.rows) and not cancelled[0]:
                # The first pieces are short, since all their pairs pass until there is a bound.
                length = max(1, min(step, max(rows.stop, 256, 2 * k)))
                rows = slice(rows.stop, min(len(self.rows), rows.stop + length))
                estimates.move_to(self.rows[rows])
                leave_out(estimates.values, scope, group, rows)
                yield rows, estimates
                job.tally("reference", estimates.values.size, 0)
                job.advance(estimates.values.size)

        def search_group(group: slice) -> None:
            search(group, pieces(group))

        work = self._work(len(queries))
        threads = min(threads_for(work, job), _MAX_THREADS)
        largest = max(1, min(_QUERIES_AT_ONCE, 2 * _MERGED_PAIRS // k, longest))
        count = threads * math.ceil(len(queries) / (largest * threads))  # so that the threads finish together
        groups = spans(len(queries), math.ceil(len(queries) / max(1, count)))
        with single_threaded_blas():
            run_all(search_group, groups, job, work, max_threads=threads, cancelled=cancelled)

    def _merge(
        self, lists: Neighbors, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, scope: Scope, job: Job
    ) -> None:
        order = np.argsort(query, kind="stable")
        # `merge_pairs` gives every query as much room as the one with the most pairs, so those come in instalments.
        rank = np.arange(len(query)) - np.searchsorted(query[order], query[order])
        instalment = rank // max(lists.indices.shape[1], _MERGED_PAIRS // len(queries))
        for number in range(instalment.max(initial=0) + 1):
            pairs = order[instalment == number]
            distances = self._measure(queries, query[pairs], rows[pairs], job)
            merge_pairs(lists, query[pairs], scope.first_row + rows[pairs], distances)

    def _measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        job.tally("reference", 0, len(rows))
        return self.measure(queries, query, rows, Job(1))


class _Estimates:
    """For queries a and rows b, both less a centre: |b|² - 2 a·b. Under the inner product: -a·b, with no centre."""

    def __init__(self, queries: np.ndarray, sample: np.ndarray, metric: Metric) -> None:
        self._metric = metric
        self._is_product = Bound.PRODUCT in metric.bounds
        self._queries = queries
        middle = np.sort(self._points(sample), axis=0)[len(sample) // 2]
        # Subtracting in this type rounds each difference once at most, even if it is then stored as float32.
        self._centre = (middle * (not self._is_product)).astype(np.result_type(middle.dtype, np.float32))
        self._use(np.float32 if queries.shape[1] <= _FLOAT32_COLUMNS else np.float64)

    def move_to(self, rows: np.ndarray) -> None:
        b = self._centred(rows)
        if self._dtype is np.float32 and not max(b[:, -1].max(), self._lengths.max()) < _FLOAT32_LENGTH:
            self._use(np.float64)
            b = self._centred(rows)
        self._longest_row = float(b[:, -1].max())
        with np.errstate(under="ignore"):
            self.values = self._a @ b.T

    def within(self, limits: np.ndarray) -> np.ndarray:
        """The pairs in scope that those limits do not rule out."""
        with np.errstate(all="ignore"):
            rounded_up = np.nextafter(limits.astype(self._dtype), self._dtype(np.inf))
        return self.values <= np.fmin(rounded_up, np.finfo(self._dtype).max)[:, None]

    def limits(self, bounds: np.ndarray) -> np.ndarray:
        """For each query, the highest estimate of a row whose distance is at most its bound."""
        with np.errstate(all="ignore"):
            return self._widened(bounds if self._is_product else np.square(self._metric.norm(bounds)))

    def limits_for_nearest(self, k: int) -> np.ndarray:
        """For each query, the highest estimate of a row that is among the k nearest of these rows."""
        if k > self.values.shape[1]:
            return np.full(len(self.values), np.inf)
        kth = np.partition(self.values, k - 1, axis=1)[:, k - 1].astype(np.float64)
        with np.errstate(all="ignore"):
            return self._widened(kth if self._is_product else kth + self._lengths)

    def _widened(self, estimates: np.ndarray) -> np.ndarray:
        if self._is_product:
            sizes = np.sqrt(self._lengths + 2.0**-100) * np.sqrt(self._longest_row + 2.0**-100)
            return estimates + 2 * self._error * sizes + 2.0**-100
        return shortlist_limit(estimates, self._lengths, self._error) - self._lengths

    def _use(self, dtype: type[np.floating]) -> None:
        self._dtype = dtype
        self._error = 1.01 * (3 * self._queries.shape[1] + 14) * float(np.finfo(dtype).epsneg) + 2.0**-29
        self._a = self._centred(self._queries)
        self._lengths = self._a[:, -1].astype(np.float64)
        with np.errstate(over="ignore"):
            self._a *= -1 if self._is_product else -2
        self._a[:, -1] = not self._is_product

    def _centred(self, rows: np.ndarray) -> np.ndarray:
        """Each row is followed by its squared length."""
        centred = np.empty((len(rows), rows.shape[1] + 1), self._dtype)
        values = centred[:, :-1]
        centre = self._centre.astype(np.result_type(self._centre, self._dtype), copy=False)
        with np.errstate(all="ignore"):
            np.subtract(self._points(rows), centre, out=values, casting="same_kind")
            np.einsum("rc,rc->r", values, values, out=centred[:, -1])
        return centred

    def _points(self, rows: np.ndarray) -> np.ndarray:
        is_plain = rows.dtype.char in "fd" and not self._metric.unit_length
        return rows if is_plain else by_column(rows, self._metric).T
