"""The tree as a candidate source: it hands walks out to threads, and gives up where a scan would be quicker."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .....neighbors import Neighbors
from .....runtime.job import Job
from .....runtime.memory import MB, SCRATCH_BYTES, spans
from .....runtime.threads import run_all, threads_for
from ....protocol import Collect, Scope
from ...kernels.collectors import RADIUS_ROOM_PER_QUERY, Collector, InRadius, KNearest, buffer_size, forget_rows
from ...kernels.filters import Filter
from ...kernels.space import Space
from ..base import QUERIES_PER_TASK, TRIAL_QUERIES, WORK_PER_NEIGHBOUR, WORK_TO_SET_UP_A_SCAN, joined
from .build import LEAF_ROWS, grow
from .walk import Budget, Walker, walk

MOST_TINY_WALKS = 64  # queries that walk down the tree without being shared among threads
MOST_NEIGHBOURS_OF_TINY_WALKS = 4096  # of all those queries together
WORK_PER_TREE_TASK = 2e8

_NEVER_CANCELLED = np.zeros(1, bool)


class Tree:
    def __init__(self, space: Space, job: Job) -> None:
        self.rows, self.columns = len(space.rows), space.rows.columns
        self._column_work = space.metric.column_work
        self.walker = Walker.of(grow(space.rows.points(slice(None)), job), space.metric, space.isa)

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> list[slice]:
        walks = _Walks(self, queries, scope, best.indices.shape[1], job)

        def serve(group: slice) -> int:
            stop = group.start + walks.walk(group, KNearest.over(best.of(group)))
            if stop < group.stop:
                forget_rows(best.of(slice(stop, stop + 1)), scope.first_row, self.rows)
            return stop

        return walks.run(serve)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> list[slice]:
        walks = _Walks(self, queries, scope, 1, job)

        def serve(group: slice) -> int:
            pairs = InRadius.empty(QUERIES_PER_TASK * RADIUS_ROOM_PER_QUERY + LEAF_ROWS, bound)
            start = group.start
            while True:
                finished = walks.walk(slice(start, group.stop), pairs)
                query, rows, distances = pairs.take()
                whole = query < finished
                collect(start + query[whole], rows[whole], distances[whole])
                start += finished
                was_full = len(pairs.rows) - len(rows) < LEAF_ROWS
                if not (finished and was_full and start < group.stop):
                    return start

        return walks.run(serve)

    def nearest_at_once(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None) -> bool:
        """Walk on this thread with no preparation. Returns False if more threads, or a scan, would be quicker."""
        if len(queries) > MOST_TINY_WALKS or best.indices.size > MOST_NEIGHBOURS_OF_TINY_WALKS:
            return False
        allowed = self.leaves_worth_a_scan(len(queries), self.rows, best.indices.shape[1])
        everyone = Filter.of(scope, slice(0, len(queries)))
        finished, leaves = self.walk(queries, everyone, KNearest.over(best), allowed, _NEVER_CANCELLED)
        if job:
            _tally(job, len(queries) * self.rows, leaves)
        return finished == len(queries)

    def walk(
        self, queries: np.ndarray, scope: Filter, collector: Collector, leaves_per_query: float, cancelled: np.ndarray
    ) -> tuple[int, int]:
        budget = Budget(leaves_per_query * len(queries) / 4, leaves_per_query, cancelled)
        return walk(self.walker, queries.astype(np.float64), collector, scope, budget)

    def work(self, leaves: float, k: int) -> float:
        """The work of one query that reads so many leaves."""
        per_leaf = self.columns * (2000 + 64 * self._column_work) + 16_000
        return leaves * per_leaf + k * WORK_PER_NEIGHBOUR

    def leaves_worth_a_scan(self, queries: int, rows: int, k: int) -> float:
        """How many leaves a query can read in the time that its share of a scan would take."""
        screening = rows * (self.columns * self._column_work + 20) * max(1, 16 / queries)
        return (screening + k * WORK_PER_NEIGHBOUR + WORK_TO_SET_UP_A_SCAN / queries) / self.work(1, 0)


@dataclass
class _Walks:
    """The walks of one search."""

    tree: Tree
    queries: np.ndarray
    scope: Scope
    k: int
    job: Job

    def __post_init__(self) -> None:
        self._allowed_rows = self.tree.rows if self.scope.mask is None else int(np.count_nonzero(self.scope.mask))
        self._cancelled = np.zeros(1, bool)
        self._leaves_read = 0  # by the latest walk

    def run(self, serve: Callable[[slice], int]) -> list[slice]:
        """`serve` takes a group of queries, and returns the number of the first that it did not finish."""
        count = len(self.queries)
        left = []

        def task(group: slice) -> None:
            if (stop := serve(group)) < group.stop:
                left.append(slice(stop, group.stop))

        # The first few queries show whether the tree pays, and how much work it is.
        trial = min(count, TRIAL_QUERIES)
        at_worst = self.tree.work(self.tree.rows / LEAF_ROWS, self.k)
        run_all(task, [slice(0, trial)], self.job, at_worst, cancelled=self._cancelled)
        if left:
            return [slice(left[0].start, count)]

        work = (count - trial) * self.tree.work(self._leaves_read / trial, self.k)
        threads = threads_for(work, self.job)
        tasks = threads * math.ceil(work / (threads * WORK_PER_TREE_TASK) + 1e-9)
        query_bytes = 256 + 16 * buffer_size(self.k)
        size = max(1, min(4 * MB // query_bytes, -(-(count - trial) // tasks)))
        groups = [slice(trial + span.start, trial + span.stop) for span in spans(count - trial, size)]
        max_threads = SCRATCH_BYTES // max(6 * MB, (size + 2) * query_bytes)
        run_all(task, groups, self.job, work, max_threads=max_threads, cancelled=self._cancelled)
        return joined(left)

    def walk(self, span: slice, collector: Collector) -> int:
        """Returns how many of those queries were finished."""
        leaves = self.tree.leaves_worth_a_scan(len(self.queries), self._allowed_rows, self.k)
        scope = Filter.of(self.scope, span)
        finished, self._leaves_read = self.tree.walk(self.queries[span], scope, collector, leaves, self._cancelled)
        _tally(self.job, finished * self._allowed_rows, self._leaves_read)
        self.job.advance(finished * self.tree.rows)
        return finished


def _tally(job: Job, pairs: int, leaves: int) -> None:
    job.tally("tree", pairs, leaves * LEAF_ROWS, max(0, pairs - leaves * LEAF_ROWS))
