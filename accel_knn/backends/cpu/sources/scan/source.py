"""The scan, the source that looks at every pair. It has a task for each group of queries and each part of the rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from .....neighbors import Neighbors, merge_into
from .....runtime.job import Job
from .....runtime.memory import MB, SCRATCH_BYTES, spans
from .....runtime.threads import run_all, threads_for
from .... import quantisation
from ....protocol import Collect, Scope
from ...codegen.tiles import WIDEST_PANEL
from ...kernels.collectors import RADIUS_ROOM_PER_QUERY, InRadius, KNearest, buffer_size
from ...kernels.exact import EXACT_OVERHEAD_COLUMNS
from ...kernels.filters import Filter
from ...kernels.lengths import LongestFirst
from ...kernels.space import Space
from ...screens.base import Screen
from ..base import QUERIES_PER_TASK
from .duplicates import Duplicates
from .group import FIRST_CHUNK_TILES, GroupScan
from .guess import scan_from_guess

ROWS_PER_NEIGHBOUR_IN_A_PART = 64  # rows are split among threads only if each part has this many times k
SCREEN_OVERHEAD_COLUMNS = 24  # the fixed cost of screening a pair, as a number of columns

_PANEL_BYTES_PER_COLUMN = 24  # for one query: its panels for all screens, and the copies made while packing them
_RADIUS_BYTES_PER_QUERY = 2**14  # its share of a radius search's list of pairs, and of the copies made of that

ScanOf = Callable[[slice], GroupScan]  # sets up the scan of a span of one group's queries


class _Tasks(NamedTuple):
    groups: list[slice]  # of queries
    parts: list[slice]  # of rows
    max_threads: int
    work: float


@dataclass(frozen=True)
class Scan:
    space: Space
    screens: list[Screen]  # cheapest first
    by_length: LongestFirst | None = None  # for inner products
    duplicates: Duplicates | None = None

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> list[slice]:
        if self.duplicates:
            scope = self.duplicates.narrowed(scope, len(queries), best.indices.shape[1])
        tasks = self._tasks(len(queries), best.indices.shape[1], job)
        found = [best, *(_placeholders(best) for _ in tasks.parts[1:])]

        def task(group: slice, part: int, scan_of: ScanOf) -> None:
            scan_from_guess(scan_of, KNearest.over(found[part].of(group)), tasks.parts[part])

        self._run(tasks, task, queries, scope, job)
        for more in found[1:]:
            merge_into(best, more)
        return []

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> list[slice]:
        tasks = self._tasks(len(queries), 1, job)
        room_per_query = max(RADIUS_ROOM_PER_QUERY, FIRST_CHUNK_TILES * self.space.isa.tile_rows)

        def task(group: slice, part: int, scan_of: ScanOf) -> None:
            count = group.stop - group.start
            pairs = InRadius.empty(count * room_per_query, bound)

            def hand_over() -> None:
                query, rows, distances = pairs.take()
                collect(group.start + query, rows, distances)

            scan_of(slice(0, count)).run(tasks.parts[part], pairs, hand_over)

        self._run(tasks, task, queries, scope, job)
        return []

    def work_done(self, job: Job) -> float:
        """The work of the scans that `job` has tallied."""
        columns = self.space.rows.columns
        column_work = self.space.metric.column_work
        per_screen = (job.screened[screen.name] * max(64 * screen.cost, column_work) for screen in self.screens)
        screening = sum(per_screen) * (columns + SCREEN_OVERHEAD_COLUMNS)
        return screening + job.measured * 64 * (columns + EXACT_OVERHEAD_COLUMNS)

    def _run(
        self, tasks: _Tasks, task: Callable[[slice, int, ScanOf], None], queries: np.ndarray, scope: Scope, job: Job
    ) -> None:
        cancelled = np.zeros(1, bool)

        def run_task(group_and_part: tuple[slice, int]) -> None:
            group, part = group_and_part

            def scan_of(span: slice) -> GroupScan:
                some = slice(group.start + span.start, group.start + span.stop)
                allowed = Filter.of(scope, some)
                return GroupScan(self.space, self.screens, queries[some], allowed, cancelled, job, self.by_length)

            task(group, part, scan_of)
            job.advance((group.stop - group.start) * (tasks.parts[part].stop - tasks.parts[part].start))

        all_tasks = list(product(tasks.groups, range(len(tasks.parts))))
        run_all(run_task, all_tasks, job, tasks.work, max_threads=tasks.max_threads, cancelled=cancelled)

    def _tasks(self, queries: int, k: int, job: Job) -> _Tasks:
        rows, columns = len(self.space.rows), self.space.rows.columns
        screening = (
            max(queries, self.space.isa.lanes)
            * rows
            * (columns + SCREEN_OVERHEAD_COLUMNS)
            * self.space.metric.column_work
        )
        measuring = queries * min(8 * k, rows) * 64 * (columns + EXACT_OVERHEAD_COLUMNS)
        threads = threads_for(screening + measuring, job)
        groups, max_threads = self._query_groups(queries, k, threads)
        return _Tasks(groups, _row_parts(rows, queries, len(groups), k, threads), max_threads, screening + measuring)

    def _query_groups(self, queries: int, k: int, threads: int) -> tuple[list[slice], int]:
        """Spans of queries to scan together, and how many such scans may run at once within the memory limit."""
        panel_bytes = _PANEL_BYTES_PER_COLUMN * min(self.space.rows.columns, quantisation.MAX_COLUMNS)
        affordable = SCRATCH_BYTES // (panel_bytes + max(_RADIUS_BYTES_PER_QUERY, 20 * buffer_size(k)))
        unit = WIDEST_PANEL if affordable >= WIDEST_PANEL * threads else self.space.isa.lanes
        largest = max(unit, min(QUERIES_PER_TASK, affordable // threads) // unit * unit)
        groups = []
        start = 0
        while left := queries - start:
            # Groups shrink towards the end, so that the threads finish together.
            share = left // (2 * threads) if threads > 1 else left
            size = min(left, largest, max(unit, share // unit * unit))
            groups.append(slice(start, start + size))
            start += size
        return groups, max(1, affordable // largest)


def _row_parts(rows: int, queries: int, groups: int, k: int, threads: int) -> list[slice]:
    """Spans of rows to scan apart and merge afterwards, for when the query groups alone would leave threads idle."""
    wanted = threads // math.gcd(groups, threads) if groups < 2 * threads else 1
    affordable = 8 * MB // (16 * queries * k)
    parts = max(1, min(wanted, affordable, rows // (ROWS_PER_NEIGHBOUR_IN_A_PART * k)))
    return spans(rows, -(-rows // parts))


def _placeholders(best: Neighbors) -> Neighbors:
    """Starting lists for another part of the rows, filled with each query's farthest neighbour so far.

    They admit only rows that would enter `best`, and the filling itself adds nothing when they are merged into it.
    """
    return Neighbors(*(np.repeat(part[:, -1:], part.shape[1], axis=1) for part in best))
