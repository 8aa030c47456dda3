"""A block of rows on the CPU, which hands its scans out to threads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from ...job import Job
from ...metrics import COSINE
from ...neighbors import Neighbors, merge_into
from ..protocol import Collect, Scope
from . import planner
from .collectors import Ball, Heaps
from .exact import unit_vectors
from .group import FIRST_CHUNK_TILES, GroupScan
from .isa import InstructionSet
from .screens import Rows, Screen
from .selection import heaps_from_sorted, sort_heaps
from .threads import run_all

BALL_ROWS = 2**8  # a task's list of pairs has room for this many rows of each query

# Scans a task's rows for its queries. Takes the collector, and `make_room` if that can fill up.
ScanInto = Callable[..., None]


@dataclass(frozen=True)
class CpuBlock:
    rows: Rows
    screens: list[Screen]
    isa: InstructionSet

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        plan = planner.plan_scan(len(queries), self.rows, best.indices.shape[1], self.isa, job)
        found = [best, *(_placeholders(best) for _ in plan.parts[1:])]

        def task(group: slice, part: int, scan_into: ScanInto) -> None:
            heaps = Heaps(*found[part].of(group))
            heaps_from_sorted(*heaps)
            scan_into(heaps)
            sort_heaps(*heaps)

        self._run(plan, task, queries, scope, job)
        for later in found[1:]:
            merge_into(best, later)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        def task(group: slice, part: int, scan_into: ScanInto) -> None:
            room = (group.stop - group.start) * max(BALL_ROWS, FIRST_CHUNK_TILES * self.isa.tile_rows)
            ball = Ball(
                np.empty(room, np.int32), np.empty(room, np.int64), np.empty(room), np.zeros(1, np.int64), bound
            )

            def hand_over() -> None:
                found, ball.length[0] = slice(int(ball.length[0])), 0
                collect(ball.queries[found] + np.int64(group.start), ball.rows[found], ball.distances[found])

            scan_into(ball, hand_over)

        self._run(planner.plan_scan(len(queries), self.rows, 1, self.isa, job), task, queries, scope, job)

    def _run(
        self,
        plan: planner.Plan,
        task: Callable[[slice, int, ScanInto], None],
        queries: np.ndarray,
        scope: Scope,
        job: Job,
    ) -> None:
        if self.rows.metric == COSINE:
            queries = unit_vectors(queries, self.isa, job)
        cancelled = np.zeros(1, bool)

        def scan_into(
            group: slice, part: slice, collector: Heaps | Ball, make_room: Callable[[], None] = lambda: None
        ) -> None:
            own = replace(scope, own_row=None if scope.own_row is None else scope.own_row + group.start)
            GroupScan(self.rows, self.screens, self.isa, queries[group], own, collector, cancelled, job, make_room).run(
                part
            )
            job.advance((group.stop - group.start) * (part.stop - part.start))

        def run_task(pair: tuple[slice, int]) -> None:
            group, part = pair
            task(group, part, partial(scan_into, group, plan.parts[part]))

        tasks = list(product(plan.groups, range(len(plan.parts))))
        run_all(run_task, tasks, job, plan.work, max_threads=plan.max_threads, cancelled=cancelled)


def _placeholders(best: Neighbors) -> Neighbors:
    """Heaps that admit only what would enter `best`. Their entries lose every tie in the merge."""
    return Neighbors(np.repeat(best.distances[:, -1:], best.distances.shape[1], axis=1), np.full_like(best.indices, -1))
