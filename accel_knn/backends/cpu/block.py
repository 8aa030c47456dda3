"""A block of rows on the CPU, which hands its walks and scans out to threads."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from ...cached import cached_property
from ...job import Job
from ...metrics import COSINE
from ...neighbors import Neighbors, merge_into
from ..protocol import Collect, Scope
from . import planner
from .collectors import Ball, Collector, Lists
from .compiler import read_only
from .direct import measure_all
from .exact import exact_distances, unit_vectors
from .group import FIRST_CHUNK_TILES, GroupScan
from .guess import scan_from_guess
from .isa import InstructionSet
from .rotation import RotatedScreen
from .screens import Rows
from .threads import run_all
from .tiles import WIDEST_PANEL
from .tree import LEAF_ROWS
from .walk import NO_OWN_ROW, Walk, Walker, walk

BALL_ROWS = 2**8  # a task's list of pairs has room for this many rows of each query

_NO_MASK = read_only(np.zeros(0, bool))
_NEVER_CANCELLED = np.zeros(1, bool)

Members = slice | np.ndarray  # of a group of queries

# Walks a span of the queries into a collector, and returns how many of them it finished.
WalkInto = Callable[[slice, Collector], int]


@dataclass(frozen=True)
class CpuBlock:
    rows: Rows
    screens: planner.Screens
    walker: Walker | None
    isa: InstructionSet

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        queries = self._comparable(queries, job)

        def walk_group(group: slice, walk_into: WalkInto) -> int:
            return walk_into(group, Lists.over(best.of(group)))

        for left in self._walk(walk_group, queries, scope, best.indices.shape[1], job):
            self._scan_nearest(queries[left], scope.from_query(left.start), best.of(left), job)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        queries = self._comparable(queries, job)

        def walk_group(group: slice, walk_into: WalkInto) -> int:
            ball, start = Ball.empty(planner.TASK_QUERIES * BALL_ROWS + LEAF_ROWS, bound), group.start
            while True:
                finished, full = walk_into(slice(start, group.stop), ball), len(ball.rows) - ball.length[0] < LEAF_ROWS
                query, rows, distances = ball.take()
                whole = query < finished
                collect(start + query[whole], rows[whole], distances[whole])
                start += finished
                if not (finished and full and start < group.stop):
                    return start - group.start

        for left in self._walk(walk_group, queries, scope, 1, job):
            self._scan_within(queries[left], scope.from_query(left.start), bound, collect, left.start, job)

    def nearest_at_once(self, queries: np.ndarray, first_row: int, best: Neighbors, job: Job | None) -> bool:
        """`nearest` with the least preparation, on this thread. False if the job turns out not to be small."""
        count, (rows, columns), k = len(queries), self.rows.values.shape, best.indices.shape[1]
        if not planner.is_small(count, rows, columns, k, self.rows.metric, self.walker is not None):
            return False
        if self.rows.metric is COSINE:
            queries = self._comparable(queries, Job(1))
        if self.walker is None:
            measure = exact_distances(self.rows.metric, queries.dtype, self.rows.values.dtype, self.isa)
            measure_all(measure.address, queries.ctypes.data, self._addresses, first_row, Lists.over(best))
            method, finished, refined = "none", count, count * rows
        else:
            steps = planner.steps_worth_a_scan(count, rows, columns, k) if count > 1 else 0.0
            state = Walk(first_row, NO_OWN_ROW, _NO_MASK, steps, _NEVER_CANCELLED)
            finished, taken = walk(self.walker, queries.astype(np.float64), Lists.over(best), state, 3 * steps)
            method, refined = "tree", taken * LEAF_ROWS
        if job:
            job.tally(method, count * rows, refined)
        return finished == count

    @cached_property
    def _addresses(self) -> tuple[int, ...]:
        return self.rows.values.ctypes.data, self.rows.factors.ctypes.data, *self.rows.values.shape[::-1]

    def _comparable(self, queries: np.ndarray, job: Job) -> np.ndarray:
        return unit_vectors(queries, self.isa, job) if self.rows.metric == COSINE else queries

    def _walk(
        self, walk_group: Callable[[slice, WalkInto], int], queries: np.ndarray, scope: Scope, k: int, job: Job
    ) -> list[slice]:
        """Serve the queries by the tree while it beats a scan, and return the spans of those that are left."""
        if self.walker is None:
            return [slice(0, len(queries))]
        (rows, columns), cancelled, left, steps_taken = self.rows.values.shape, np.zeros(1, bool), [], [0]
        mask = _NO_MASK if scope.mask is None else read_only(np.ascontiguousarray(scope.mask))
        scanned = rows if scope.mask is None else int(np.count_nonzero(mask))
        steps = planner.steps_worth_a_scan(len(queries), scanned, columns, k)

        def walk_into(span: slice, collector: Collector) -> int:
            own_row = NO_OWN_ROW if scope.own_row is None else scope.own_row + span.start
            state = Walk(scope.first_row, own_row, mask, steps, cancelled)
            patience = steps * (span.stop - span.start) / 4
            finished, steps_taken[0] = walk(self.walker, queries[span].astype(np.float64), collector, state, patience)
            job.tally("tree", finished * scanned, steps_taken[0] * LEAF_ROWS)
            job.advance(finished * rows)
            return finished

        def task(group: slice) -> None:
            if (stop := group.start + walk_group(group, walk_into)) < group.stop:
                left.append(slice(stop, group.stop))

        # The first few queries show whether the tree pays, and how much work it is.
        trial = slice(0, min(len(queries), planner.TRIAL_QUERIES))
        run_all(task, [trial], job, planner.walk_work(0, columns, k, trial.stop), cancelled=cancelled)
        if left:
            return [slice(left[0].start, len(queries))]
        plan = planner.plan_walk(trial.stop, len(queries), steps_taken[0] / trial.stop, columns, k, job)
        run_all(task, plan.groups, job, plan.work, max_threads=plan.max_threads, cancelled=cancelled)
        return _joined(left)

    def _scan_nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        plan = planner.plan_scan(len(queries), self.rows, best.indices.shape[1], self.isa, job)
        found = [best, *(_placeholders(best) for _ in plan.parts[1:])]

        def task(members: Members, part: int, scan_of: Callable[[slice], GroupScan]) -> None:
            mine = found[part].of(members)
            scan_from_guess(scan_of, Lists.over(mine), plan.parts[part])
            if not isinstance(members, slice):
                found[part].distances[members], found[part].indices[members] = mine

        self._scan(plan, task, queries, scope, job, regroup=best.indices.shape[1] <= planner.LONGEST_REGROUPED)
        for later in found[1:]:
            merge_into(best, later)

    def _scan_within(
        self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, first_query: int, job: Job
    ) -> None:
        plan = planner.plan_scan(len(queries), self.rows, 1, self.isa, job)

        numbers = first_query + np.arange(len(queries))

        def task(members: Members, part: int, scan_of: Callable[[slice], GroupScan]) -> None:
            count = len(numbers[members])
            ball = Ball.empty(count * max(BALL_ROWS, FIRST_CHUNK_TILES * self.isa.tile_rows), bound)

            def hand_over() -> None:
                query, rows, distances = ball.take()
                collect(numbers[members][query], rows, distances)

            scan_of(slice(0, count)).run(plan.parts[part], ball, hand_over)

        self._scan(plan, task, queries, scope, job)

    def _scan(
        self,
        plan: planner.Plan,
        task: Callable[[Members, int, Callable[[slice], GroupScan]], None],
        queries: np.ndarray,
        scope: Scope,
        job: Job,
        regroup: bool = True,
    ) -> None:
        cancelled, screens, order = np.zeros(1, bool), self.screens.for_more_queries(len(queries), job), None
        if regroup and isinstance(screens[0], RotatedScreen) and len(queries) > WIDEST_PANEL:
            order = screens[0].order(queries, job)
        own_rows = np.full(len(queries), -1) if scope.own_row is None else scope.own_row + np.arange(len(queries))

        def run_task(pair: tuple[slice, int]) -> None:
            group, part = pair
            members = group if order is None else order[group]

            def scan_of(span: slice) -> GroupScan:
                mine, own = queries[members][span], own_rows[members][span]
                return GroupScan(self.rows, screens, self.isa, mine, own, scope, cancelled, job)

            task(members, part, scan_of)
            job.advance((group.stop - group.start) * (plan.parts[part].stop - plan.parts[part].start))

        tasks = list(product(plan.groups, range(len(plan.parts))))
        run_all(run_task, tasks, job, plan.work, max_threads=plan.max_threads, cancelled=cancelled)


def _joined(parts: list[slice]) -> list[slice]:
    joined: list[slice] = []
    for span in sorted(parts, key=lambda span: span.start):
        joined.append(slice(joined.pop().start, span.stop) if joined and joined[-1].stop == span.start else span)
    return joined


def _placeholders(best: Neighbors) -> Neighbors:
    """Lists that admit only what would enter `best`. Their entries lose every tie in the merge."""
    return Neighbors(np.repeat(best.distances[:, -1:], best.distances.shape[1], axis=1), np.full_like(best.indices, -1))
