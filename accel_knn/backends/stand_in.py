"""Under "auto", the reference stands in for the Numba back end while a thread loads or compiles what a search needs.

The two give the same bits, so a search can change over between any two queries. Compiling takes seconds, and many
searches are over by then.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from ..metrics import Bound, Metric
from ..neighbors import Neighbors
from ..runtime import background
from ..runtime.background import Attempt, NotReadyError
from ..runtime.cached import cached_property
from ..runtime.job import Job
from ..runtime.memory import MB
from .protocol import Backend, BackendUnavailableError, Block, Collect, Scope, SelfJoining
from .reference import ReferenceBackend
from .request import Provider, Request
from .screened_reference import ScreenedReferenceBlock

LONGEST_STAND_IN_SECONDS = 20  # a search that would take the reference longer waits; with 0, all do
STAND_IN_RESULT_COPIED_FREELY = MB // 4
LARGEST_STAND_IN_RESULT = 16 * MB  # an attempt that may be given up works on a copy of its lists
SCREENED_REFERENCE_SPEEDUP = 8
STAND_IN_TURN_SECONDS = 0.03  # how long the reference works before it looks whether the compiler is done

_kinds_that_have_run: set[Hashable] = set()  # of large searches that compiled code has finished in this process


@dataclass
class StandInBackend:
    """The Numba back end, with blocks that do not wait for the compiler."""

    compiled: Provider
    reference: Provider
    prepares_at_once: bool  # Building an index is the time to wait. A search prepares its blocks as part of its work.
    name: str

    def describe(self) -> str:
        return self._loaded().describe()

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> "StandInBlock":
        block = StandInBlock(self, rows, metric, expected_queries)
        if self.prepares_at_once:
            block.compiled(job)
        return block

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        self._loaded().pairwise(x, y, metric, out, job)

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        self._loaded().top_k(matrix, columns, job)

    def _loaded(self) -> Backend:
        return self.compiled.load()


class StandInBlock:
    def __init__(self, backend: StandInBackend, rows: np.ndarray, metric: Metric, expected_queries: float) -> None:
        self._backend = backend
        self._rows = rows
        self._metric = metric
        self._expected_queries = expected_queries
        self._compiled: Block | None = None
        self._awaited: Hashable = None  # the background work that the last attempt gave up for

    def compiled(self, job: Job) -> Block:
        if self._compiled is None:  # no lock: threads that race here prepare equal blocks
            try:
                backend = self._backend.compiled.load()
            except BackendUnavailableError:  # The next choice of a back end meets this too, and reports it.
                return self._reference
            self._compiled = backend.prepare(self._rows, self._metric, self._expected_queries, job)
        return self._compiled

    def prepare_all(self, job: Job) -> None:
        self.compiled(job).prepare_all(job)

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        def search(block: Block, span: slice, attempt: Attempt | None) -> None:
            lists = best.of(span)
            # An attempt that is given up leaves its lists half done, so it gets a copy.
            found = Neighbors(lists.distances.copy(), lists.indices.copy()) if attempt else lists
            block.nearest(queries[span], scope.from_query(span.start), found, job)
            lists.distances[:], lists.indices[:] = found

        # Copying a large result would slow a quick search. Once a search of the same kind has run, its kernels exist,
        # so it needs neither an attempt nor the copy.
        result_bytes = 2 * best.indices.nbytes
        is_large = result_bytes > STAND_IN_RESULT_COPIED_FREELY
        sizes = len(self._rows).bit_length(), queries.shape[1], best.indices.shape[1]
        kind = self._metric, self._rows.dtype, queries.dtype, sizes
        if (is_large and kind in _kinds_that_have_run) or result_bytes > LARGEST_STAND_IN_RESULT:
            self.compiled(job).nearest(queries, scope, best, job)
        elif self._share_out(search, queries, job) and is_large:
            _kinds_that_have_run.add(kind)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        def search(block: Block, span: slice, attempt: Attempt | None) -> None:
            def hand_over(query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
                # Pairs cannot be taken back, so an attempt that has handed some over must finish.
                if len(query) and (attempt is None or attempt.commit()):
                    collect(span.start + query, rows, distances)

            block.within(queries[span], scope.from_query(span.start), bound, hand_over, job)

        self._share_out(search, queries, job)

    def join(self, bound: float, collect: Collect, job: Job) -> bool:
        attempt = Attempt()

        def hand_over(first: np.ndarray, second: np.ndarray, distances: np.ndarray) -> None:
            if attempt.commit():  # as in `within`
                collect(first, second, distances)

        def join_compiled() -> bool:
            block = self.compiled(job)
            return isinstance(block, SelfJoining) and block.join(bound, hand_over, job)

        try:
            return attempt.run(join_compiled)
        except NotReadyError:
            return False

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        try:
            return Attempt().run(lambda: self.compiled(job).measure(queries, query, rows, job))
        except NotReadyError:
            return self._reference.measure(queries, query, rows, job)

    def nearest_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None = None
    ) -> bool:
        if self._compiled is None:
            return False
        try:
            return Attempt().run(self._compiled.nearest_at_once, queries, scope, best, job, added)
        except NotReadyError:
            return False

    @property
    def _is_screened(self) -> bool:
        return Bound.L2 in self._metric.bounds and isinstance(self._rows, np.ndarray)

    @cached_property
    def _reference(self) -> Block:
        if self._is_screened:
            return ScreenedReferenceBlock(self._rows, self._metric)
        return ReferenceBackend().prepare(self._rows, self._metric, self._expected_queries, Job(1))

    def _seconds_in_reference(self, queries: np.ndarray, job: Job) -> float:
        return self._backend.reference.seconds(Request("nearest", self._metric, self._rows, queries, job=job))

    def _share_out(self, search: Callable[[Block, slice, Attempt | None], None], queries: np.ndarray, job: Job) -> bool:
        """The reference takes a few queries at a time, until the compiled block can take all the others.

        Returns whether it came to that.
        """
        count = len(queries)
        seconds = self._seconds_in_reference(queries, job)
        if self._is_screened and count >= SCREENED_REFERENCE_SPEEDUP:  # fewer do not repay centring the rows
            seconds /= SCREENED_REFERENCE_SPEEDUP
        if seconds > LONGEST_STAND_IN_SECONDS:
            search(self.compiled(job), slice(0, count), None)
            return True
        step = max(1, int(count * STAND_IN_TURN_SECONDS / seconds))
        # Where one query takes longer than a turn, loading a cached kernel may well be quicker than that query.
        seconds_worth_waiting = seconds / max(1, count) - STAND_IN_TURN_SECONDS
        for start in range(0, count, step):
            while background.wait_for(self._awaited, seconds_worth_waiting):
                attempt = Attempt()
                try:
                    attempt.run(search, attempt.run(self.compiled, job), slice(start, count), attempt)
                except NotReadyError as error:
                    self._awaited = error.key
                else:
                    return True
            search(self._reference, slice(start, min(count, start + step)), None)
        return False
