"""The scan as a source. It serves every metric and never gives up, so it is what the shortcuts have to beat."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .....metrics import Bound
from .....neighbors import Neighbors, empty_lists
from .....runtime.job import Job
from .....runtime.memory import SCRATCH_BYTES
from .... import quantisation
from ....protocol import CODES_MIN_QUERIES, Scope
from ...codegen.tiles import WIDEST_PANEL
from ...kernels.lengths import LongestFirst
from ...kernels.result_sets import KNearest
from ...kernels.space import Space
from ...screens.base import Screen
from ...screens.choice import first_screen_cost, screens_for
from ...screens.codes import work_of_encoding
from ...screens.int8 import Int8Screen
from ..base import WORK_PER_NEIGHBOUR, Demand, Source
from ..batch import QUERIES_PER_TASK, Batch, Task
from ..collectors import NearestCollector
from .duplicates import Duplicates, copies_needed
from .group import FIRST_CHUNK_TILES, GroupScan
from .guess import scan_from_guess
from .tiny import TinyScan

_WORK_PER_PAIR = 24  # of screening it, beside that of its columns
_WORK_PER_SEARCH = 1.2e8  # of making tasks, panels and a first guess
_MEASURED_PER_NEIGHBOUR = 5  # with those of the first guess: 4.7 to 9 on normal values, at k = 1,000 to 10
_PANEL_QUERIES = 16  # Fewer queries cost as much as this many.
_PANEL_BYTES_PER_COLUMN = 24  # for one query: its panels for all screens, and the copies made while packing them
_PROBE_ROWS = 16
PROBE_K = 11  # ten neighbours, beside the row itself


class ScanParts(NamedTuple):
    screens: list[Screen]  # cheapest first
    by_length: LongestFirst | None  # for inner products
    duplicates: Duplicates | None
    tiny: TinyScan


class Probe(NamedTuple):
    """What a scan with a few of the rows as its queries has shown."""

    queries: np.ndarray
    radii: np.ndarray  # the distances of their tenth neighbours
    slowdown: float  # its work, over what rows that suit the first screen would take


class Scan(Source):
    name = "scan"
    may_give_up = False
    built_with_index = True

    def __init__(self, space: Space, expected_queries: float, job: Job) -> None:
        self.space = space
        self.is_index = expected_queries == math.inf
        self.expected_queries = expected_queries
        self.threads = job.threads
        self.findings = {} if self.is_index else job.findings  # An index may outlive the job, and has few blocks.
        self._first_screen_cost = first_screen_cost(space, expected_queries)
        self._parts: ScanParts | None = None
        self._probe: Probe | None = None

    def query_work(self, demand: Demand) -> float:
        return self.work_with(self._first_screen_cost, demand) * (self._probe.slowdown if self._probe else 1)

    def work_with(self, screen_cost: float, demand: Demand) -> float:
        """The cost of one query, if a screen with that `cost` rules out nearly every row."""
        rows = len(self.space.rows) * demand.share
        screening = rows * self._pair_work(screen_cost) * max(1, _PANEL_QUERIES / demand.queries)
        measuring = min(rows, _MEASURED_PER_NEIGHBOUR * max(demand.k, 2)) * self.space.exact_work
        return screening + measuring + demand.k * WORK_PER_NEIGHBOUR + _WORK_PER_SEARCH / demand.queries

    def setup_work(self) -> float:
        is_encoded = self._first_screen_cost < 1 / 32
        return 0 if self._parts else 1 + work_of_encoding(self.space.rows) * is_encoded

    def set_up(self, job: Job) -> None:
        space = self.space
        screens = screens_for(space, self.expected_queries, job)
        tiny = TinyScan(space, screens)
        by_length = duplicates = None
        if self.expected_queries >= CODES_MIN_QUERIES:
            duplicates = Duplicates.among(space.rows, job)
            if Bound.PRODUCT in space.metric.bounds:
                by_length = LongestFirst(space, job)
                for_cosine = screens_for(by_length.rows.directions, self.expected_queries, job)
                screens = [*(screen for screen in for_cosine if isinstance(screen, Int8Screen)), *screens]
        self._parts = ScanParts(screens, by_length, duplicates, tiny)

    def parts(self, job: Job | None) -> ScanParts:
        """The shortcuts use these too, so they may ask before the planner has had them built."""
        if self._parts is None:
            self.set_up(job or Job(1))
        assert self._parts is not None
        return self._parts

    def probe(self, job: Job) -> Probe:
        """Shows how far away neighbours usually are, and corrects `query_work` for rows that defeat a screen."""
        if self._probe is None:
            rows, screens = self.space.rows, self.parts(job).screens
            queries = np.ascontiguousarray(rows.spaced_sample(_PROBE_ROWS))
            shape = len(queries), min(PROBE_K, len(rows))
            found = empty_lists(*shape)
            collector, trial = NearestCollector(found, range(len(rows))), job.uncounted()
            self.search(Batch(self.space, queries, Scope(), collector, trial, np.zeros(len(queries), bool)), math.inf)
            work = sum(trial.screened[screen.name] * self._pair_work(screen.cost) for screen in screens)
            work += trial.measured * self.space.exact_work
            expected = self.work_with(self._first_screen_cost, Demand(10**6, 2 * PROBE_K))
            self._probe = Probe(queries, found.distances[:, -1], max(1, work / len(queries) / expected))
        return self._probe

    def search(self, batch: Batch, work_limit: float) -> None:
        self.search_through(self.parts(batch.job).screens, batch)

    def search_through(self, screens: list[Screen], batch: Batch) -> None:
        _, by_length, duplicates, _ = self.parts(batch.job)
        k, isa = batch.collector.k, self.space.isa
        if duplicates and k:
            batch = replace(batch, scope=duplicates.narrowed(batch.scope, len(batch.queries), k))
        if Bound.PRODUCT in self.space.metric.bounds and k:
            _settle_zero_queries(batch)

        def serve(task: Task) -> None:
            def scan_of(span: slice) -> GroupScan:
                row_filter = task.row_filter._replace(numbers=task.row_filter.numbers[span])
                return GroupScan(batch, screens, task.queries[span], row_filter, by_length)

            if isinstance(task.results, KNearest):  # A radius is as good a bound as any guess.
                scan_from_guess(scan_of, task.results, task.rows)
            else:
                scan_of(slice(None)).run(task.rows, task.results, task.flush)

        if not len(pending := batch.pending):
            return
        query_bytes = _PANEL_BYTES_PER_COLUMN * min(self.space.rows.columns, quantisation.MAX_COLUMNS)
        has_room = WIDEST_PANEL * batch.job.threads * (query_bytes + 32 * k) <= SCRATCH_BYTES
        batch.run(
            serve,
            self.work_with(screens[0].cost, Demand(len(pending), k)) - _WORK_PER_SEARCH / len(pending),
            pending,
            multiple=WIDEST_PANEL if has_room else isa.lanes,
            query_bytes=query_bytes,
            room=max(QUERIES_PER_TASK, WIDEST_PANEL) * FIRST_CHUNK_TILES * isa.tile_rows,
            splits_rows=True,
        )

    def work_at_once(self) -> float:
        return self._parts.tiny.work(PROBE_K) if self._parts else math.inf

    def search_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None
    ) -> bool:
        return self.parts(job).tiny.nearest_at_once(queries, scope, best, job, added)

    def _pair_work(self, screen_cost: float) -> float:
        column_work = self.space.metric.column_work
        # A metric's own figure is for its usual screen. Only a prefilter gets below it.
        per_column = screen_cost / Int8Screen.cost
        return (
            self.space.rows.columns * (max(per_column, column_work) if per_column >= 1 else per_column) + _WORK_PER_PAIR
        )


def _settle_zero_queries(batch: Batch) -> None:
    """A query of zeros has the same product with every row, which defeats every screen. The first rows win the tie."""
    maybe = np.flatnonzero((batch.queries[:, 0] == 0) & ~batch.finished)
    if not len(zeros := maybe[~batch.queries[maybe].any(axis=1)]):
        return
    mask, count = batch.scope.mask, len(batch.space.rows)
    needed = copies_needed(batch.scope, len(batch.queries), batch.collector.k)
    first_rows = np.arange(min(count, needed)) if mask is None else np.flatnonzero(mask)[:needed]

    def serve(task: Task) -> None:
        queries = len(task.queries)
        task.measure(np.repeat(np.arange(queries), len(first_rows)), np.tile(first_rows, queries))
        batch.job.tally("listed", queries * batch.allowed_rows, queries * len(first_rows))

    batch.run(serve, needed * batch.space.exact_work, zeros, query_bytes=16 * len(first_rows))
