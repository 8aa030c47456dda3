"""Hands the walks of many queries out to threads, and notes the queries for which a scan is quicker."""

from collections.abc import Callable

import numpy as np

from ....neighbors import Neighbors
from ....runtime.job import Job
from ....runtime.threads import run_all
from ....runtime.tuning import tuning
from ...protocol import Collect, Scope
from .. import planner
from ..codegen.compiler import read_only
from ..kernels.collectors import Ball, Collector, Lists, forget_rows_from
from .tree_build import LEAF_ROWS
from .tree_walk import Walk, Walker, walk

_NO_OWN_ROW = -(2**62)
_NO_MASK = read_only(np.zeros(0, bool))
_NEVER_CANCELLED = np.zeros(1, bool)


def walk_at_once(walker: Walker, rows: int, queries: np.ndarray, first_row: int, best: Neighbors) -> tuple[int, int]:
    """Returns the queries finished, and the steps taken."""
    steps = planner.steps_worth_a_scan(walker, len(queries), rows, best.indices.shape[1])
    state = Walk(first_row, _NO_OWN_ROW, _NO_MASK, steps, _NEVER_CANCELLED)
    return walk(walker, queries.astype(np.float64), Lists.over(best), state, steps * len(queries) / 4)


class Walks:
    """Each search returns the spans of the queries that it leaves to the scan."""

    def __init__(self, walker: Walker, rows: int, queries: np.ndarray, scope: Scope, job: Job) -> None:
        self._walker, self._rows, self._queries, self._scope, self._job = walker, rows, queries, scope, job
        self._mask = _NO_MASK if scope.mask is None else read_only(np.ascontiguousarray(scope.mask))
        self._allowed = rows if scope.mask is None else int(np.count_nonzero(self._mask))
        self._cancelled, self._latest_steps = np.zeros(1, bool), 0

    def nearest(self, best: Neighbors) -> list[slice]:
        k = best.indices.shape[1]

        def serve(group: slice) -> int:
            stop = group.start + self._walk(group, Lists.over(best.of(group)), k)
            if stop < group.stop:
                forget_rows_from(best.distances[stop], best.indices[stop], self._scope.first_row)
            return stop

        return self._run(serve, k)

    def within(self, bound: float, collect: Collect) -> list[slice]:
        def serve(group: slice) -> int:
            ball, start = (
                Ball.empty(tuning.queries_per_task * tuning.radius_room_per_query + LEAF_ROWS, bound),
                group.start,
            )
            while True:
                finished = self._walk(slice(start, group.stop), ball, 1)
                query, rows, distances = ball.take()
                whole = query < finished
                collect(start + query[whole], rows[whole], distances[whole])
                start, was_full = start + finished, len(ball.rows) - len(rows) < LEAF_ROWS
                if not (finished and was_full and start < group.stop):
                    return start

        return self._run(serve, 1)

    def _run(self, serve: Callable[[slice], int], k: int) -> list[slice]:
        """`serve` takes a group of queries, and returns the number of the first that it did not finish."""
        count, left = len(self._queries), []

        def task(group: slice) -> None:
            if (stop := serve(group)) < group.stop:
                left.append(slice(stop, group.stop))

        # The first few queries show whether the tree pays, and how much work it is.
        trial = min(count, tuning.trial_queries)
        at_worst = planner.walk_work(self._walker, self._rows / LEAF_ROWS, k)
        run_all(task, [slice(0, trial)], self._job, at_worst, cancelled=self._cancelled)
        if left:
            return [slice(left[0].start, count)]
        plan = planner.plan_walk(self._walker, trial, count, self._latest_steps / trial, k, self._job)
        run_all(task, plan.groups, self._job, plan.work, max_threads=plan.max_threads, cancelled=self._cancelled)
        return _joined(left)

    def _walk(self, span: slice, collector: Collector, k: int) -> int:
        scope = self._scope.from_query(span.start)
        steps = planner.steps_worth_a_scan(self._walker, len(self._queries), self._allowed, k)
        own_row = _NO_OWN_ROW if scope.own_row is None else scope.own_row
        state = Walk(scope.first_row, own_row, self._mask, steps, self._cancelled)
        queries = self._queries[span].astype(np.float64)
        finished, taken = walk(self._walker, queries, collector, state, steps * len(queries) / 4)
        self._latest_steps = taken
        self._job.tally("tree", finished * self._allowed, taken * LEAF_ROWS)
        self._job.advance(finished * self._rows)
        return finished


def _joined(parts: list[slice]) -> list[slice]:
    joined: list[slice] = []
    for span in sorted(parts, key=lambda span: span.start):
        joined.append(slice(joined.pop().start, span.stop) if joined and joined[-1].stop == span.start else span)
    return joined
