"""Hands a scan out to threads: a task for each group of queries and each part of the rows."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from ....neighbors import Neighbors, merge_into
from ....runtime.job import Job
from ....runtime.threads import run_all
from ....runtime.tuning import tuning
from ...protocol import Collect, Scope
from .. import planner
from ..codegen.isa import InstructionSet
from ..codegen.tiles import SIFTED_PANEL
from ..kernels.collectors import Ball, Lists
from ..screens.base import Rows, Screen
from ..screens.pca import RotatedScreen
from .guess import scan_from_guess
from .scan_group import FIRST_CHUNK_TILES, GroupScan

Members = slice | np.ndarray  # of a group of queries
ScanOf = Callable[[slice], GroupScan]  # sets up the scan of a span of them


@dataclass(frozen=True)
class Scans:
    rows: Rows
    screens: list[Screen]
    isa: InstructionSet
    queries: np.ndarray
    scope: Scope
    job: Job

    def nearest(self, best: Neighbors) -> None:
        k = best.indices.shape[1]
        plan = planner.plan_scan(len(self.queries), self.rows, k, self.isa, self.job)
        found = [best, *(_placeholders(best) for _ in plan.parts[1:])]

        def task(members: Members, part: int, scan_of: ScanOf) -> None:
            mine = found[part].of(members)
            scan_from_guess(scan_of, Lists.over(mine), plan.parts[part])
            if not isinstance(members, slice):
                found[part].distances[members], found[part].indices[members] = mine

        self._run(plan, task, regroup=k <= planner.LONGEST_REGROUPED)
        for later in found[1:]:
            merge_into(best, later)

    def within(self, bound: float, collect: Collect, first_query: int) -> None:
        plan = planner.plan_scan(len(self.queries), self.rows, 1, self.isa, self.job)
        numbers = first_query + np.arange(len(self.queries))

        def task(members: Members, part: int, scan_of: ScanOf) -> None:
            mine = numbers[members]
            ball = Ball.empty(
                len(mine) * max(tuning.radius_room_per_query, FIRST_CHUNK_TILES * self.isa.tile_rows), bound
            )

            def hand_over() -> None:
                query, rows, distances = ball.take()
                collect(mine[query], rows, distances)

            scan_of(slice(None)).run(plan.parts[part], ball, hand_over)

        self._run(plan, task, regroup=True)

    def _run(self, plan: planner.Plan, task: Callable[[Members, int, ScanOf], None], regroup: bool) -> None:
        count, first, cancelled, order = len(self.queries), self.screens[0], np.zeros(1, bool), None
        if regroup and isinstance(first, RotatedScreen) and count > SIFTED_PANEL:
            order = first.order(self.queries, self.job)
        own_rows = np.full(count, -1) if self.scope.own_row is None else self.scope.own_row + np.arange(count)

        def run_task(pair: tuple[slice, int]) -> None:
            group, part = pair
            members = group if order is None else order[group]

            def scan_of(span: slice) -> GroupScan:
                queries, own = self.queries[members][span], own_rows[members][span]
                return GroupScan(self.rows, self.screens, self.isa, queries, own, self.scope, cancelled, self.job)

            task(members, part, scan_of)
            self.job.advance((group.stop - group.start) * (plan.parts[part].stop - plan.parts[part].start))

        tasks = list(product(plan.groups, range(len(plan.parts))))
        run_all(run_task, tasks, self.job, plan.work, max_threads=plan.max_threads, cancelled=cancelled)


def _placeholders(best: Neighbors) -> Neighbors:
    """Lists that admit only what would enter `best`. Their entries lose every tie in the merge."""
    return Neighbors(np.repeat(best.distances[:, -1:], best.distances.shape[1], axis=1), np.full_like(best.indices, -1))
