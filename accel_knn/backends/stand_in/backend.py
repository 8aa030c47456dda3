"""Under "auto", NumPy stands in for the Numba back end while another process compiles what a search needs.

It also does the searches that are over sooner than that back end could be loaded. The two give the same bits, so a
search can change over between any two queries.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from ...metrics import Metric
from ...neighbors import Neighbors, empty_lists
from ...runtime import background
from ...runtime.background import Attempt, NotReadyError, Work
from ...runtime.job import Job
from ...runtime.memory import MB, spans
from ..choice.request import Provider, Request
from ..protocol import Backend, BackendUnavailableError, Block, Collect, QueryGroups, Scope, SelfJoining
from ..reference import ReferenceBlock
from .screened import ScreenedReferenceBlock

STAND_IN_TURN_SECONDS = 0.1  # how long NumPy works before it looks whether the compiler is done

# The most that the compiling process searches. It is enough for the planner to choose as it would for the whole job.
_REHEARSED_ROWS, _REHEARSED_QUERIES, _REHEARSED_VALUES = 2**17, 2**11, 2**22

Result = TypeVar("Result")


@dataclass
class StandInBackend:
    """The Numba back end, with blocks that do not wait for the compiler."""

    compiled: Provider
    reference: Provider
    prepares_at_once: bool  # An index prepares its blocks when it is built, and a search as part of its work.
    name: str

    seconds_stood_in = 0.0  # by all blocks of this process

    def describe(self) -> str:
        return self.compiled.load().describe()

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> "StandInBlock":
        block = StandInBlock(self, rows, metric, expected_queries)
        if self.prepares_at_once:
            with suppress(NotReadyError):
                Attempt(partial(block.rehearsal, rows, 1)).run(block.compiled, job)
        return block

    def nearest_in_groups(
        self, rows: np.ndarray, queries: np.ndarray, groups: QueryGroups, metric: Metric, best: Neighbors, job: Job
    ) -> None:
        backend = _tried(Attempt(), self.compiled.load) or self.reference.load()
        backend.nearest_in_groups(rows, queries, groups, metric, best, job)

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        self.compiled.load().pairwise(x, y, metric, out, job)

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        try:
            Attempt().run(lambda: self.compiled.load().top_k(matrix, columns, job))
        except (NotReadyError, BackendUnavailableError):
            self.reference.load().top_k(matrix, columns, job)


class StandInBlock:
    def __init__(self, backend: StandInBackend, rows: np.ndarray, metric: Metric, expected_queries: float) -> None:
        self._backend = backend
        self._rows = rows
        self._metric = metric
        self._expected_queries = expected_queries
        self._compiled: Block | None = None
        self._screened = ScreenedReferenceBlock(rows, metric) if ScreenedReferenceBlock.serves(rows, metric) else None
        self._reference = self._screened or ReferenceBlock(rows, metric)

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
        def search(block: Block, span: slice, attempt: Attempt) -> None:
            lists = best.of(span)
            try:
                block.nearest(queries[span], scope.from_query(span.start), lists, job)
            except NotReadyError:
                _forget(lists, range(scope.first_row, scope.first_row + len(self._rows)))
                raise

        self._share_out(search, queries, best.indices.shape[1], job)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        def search(block: Block, span: slice, attempt: Attempt) -> None:
            block.within(queries[span], scope.from_query(span.start), bound, _final(collect, attempt, span.start), job)

        self._share_out(search, queries, bound, job)

    def join(self, bound: float, collect: Collect, job: Job) -> bool:
        attempt = Attempt()

        def join() -> bool:
            block = self.compiled(job)
            return isinstance(block, SelfJoining) and block.join(bound, _final(collect, attempt, 0), job)

        return _tried(attempt, join) or False

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        found = _tried(Attempt(), lambda: self.compiled(job).measure(queries, query, rows, job))
        return self._reference.measure(queries, query, rows, job) if found is None else found

    def nearest_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None = None
    ) -> bool:
        block = self._compiled
        return bool(block and _tried(Attempt(), block.nearest_at_once, queries, scope, best, job, added))

    def rehearsal(self, queries: np.ndarray, wanted: int | float) -> Work:
        """A small search like this one. `wanted` is k, or a radius search's bound."""
        most = 1 + _REHEARSED_VALUES // Request("keep", self._metric, self._rows).columns
        rows, queries = self._rows[: min(most, _REHEARSED_ROWS)], queries[: min(most, _REHEARSED_QUERIES)]
        provider = type(self._backend.compiled)
        return partial(_rehearse, provider, rows, self._metric, self._expected_queries, queries, wanted)

    def _share_out(
        self, search: Callable[[Block, slice, Attempt], None], queries: np.ndarray, wanted: int | float, job: Job
    ) -> None:
        """NumPy takes some queries at a time, until the compiled block can take all the others."""
        count = len(queries)
        start = 0
        awaited: Path | None = None
        seconds_per_query = 0.0
        while start < count:
            attempt = Attempt(partial(self.rehearsal, queries, wanted))
            to_load = self._backend.compiled.seconds_to_load(None)
            if to_load:
                seconds_per_query = seconds_per_query or self._seconds_per_query(queries, job)
            # The time that NumPy has taken so far counts too, so that many small searches end up loading it.
            is_worth_loading = StandInBackend.seconds_stood_in + (count - start) * seconds_per_query >= to_load
            if attempt.is_committed or (is_worth_loading and not (awaited and background.is_pending(awaited))):
                try:
                    return attempt.run(search, attempt.run(self.compiled, job), slice(start, count), attempt)
                except NotReadyError as error:
                    awaited = error.path
            seconds_per_query = seconds_per_query or self._seconds_per_query(queries, job)
            fewest = self._screened.queries_at_once(job) if self._screened else 1
            turn = slice(start, min(count, start + max(fewest, int(STAND_IN_TURN_SECONDS / seconds_per_query))))
            began = time.perf_counter()
            search(self._reference, turn, Attempt())
            seconds = max(time.perf_counter() - began, 1e-6)
            StandInBackend.seconds_stood_in += seconds
            seconds_per_query = seconds / (turn.stop - start)
            start = turn.stop

    def _seconds_per_query(self, queries: np.ndarray, job: Job) -> float:
        if self._screened:
            return self._screened.seconds(len(queries), job) / len(queries)
        return self._backend.reference.seconds(Request("nearest", self._metric, self._rows, queries)) / len(queries)


def _tried(attempt: Attempt, call: Callable[..., Result], *arguments: object) -> Result | None:
    """None if the attempt is given up."""
    try:
        return attempt.run(call, *arguments)
    except (NotReadyError, BackendUnavailableError):
        return None


def _forget(lists: Neighbors, rows: range) -> None:
    """Take those rows out of half done lists. They are offered again, and again displace what they had displaced."""
    for span in spans(len(lists.indices), MB // lists.indices.shape[1]):
        some = lists.of(span)
        others = (some.indices < rows.start) | (some.indices >= rows.stop)
        front = np.sort(others)[:, ::-1]
        for part, empty in zip(some, (np.inf, -1), strict=True):
            part[front], part[~front] = part[others], empty


def _final(collect: Collect, attempt: Attempt, first_query: int) -> Collect:
    """Pairs cannot be taken back, so an attempt that has handed some over must finish."""

    def hand_over(query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
        if len(query) and attempt.commit():
            collect(first_query + query, rows, distances)

    return hand_over


def _rehearse(
    provider: type[Provider],
    rows: np.ndarray,
    metric: Metric,
    expected_queries: float,
    queries: np.ndarray,
    wanted: int | float,
) -> None:
    """It runs in the compiling process, for the kernels that it leaves in the cache."""
    job = Job(1)
    backend: Backend = provider().load()
    block = backend.prepare(rows, metric, expected_queries, job)
    if isinstance(wanted, float):
        block.within(queries, Scope(), wanted, lambda *pairs: None, job)
    else:
        shape = min(len(queries), 1 + MB // wanted), min(wanted, len(rows))
        block.nearest(queries[: shape[0]], Scope(), empty_lists(*shape), job)
