"""A block of rows on the CPU: hands its scan out to threads, and moves to a finer screen when one is defeated."""

from dataclasses import dataclass

import numpy as np

from ...job import Job
from ...metrics import Metric
from ...neighbors import Neighbors, merge_into
from . import planner
from .exact import exact_distances
from .isa import InstructionSet
from .scan import Heaps, Pace, Refinement, Sweep, scan
from .screens import Screen
from .selection import heaps_from_sorted, sort_heaps
from .sweep import most_hits, sweep_function
from .threads import run_all, threads_for
from .tiles import PanelShape

CHUNK_BYTES = 2**18  # of a screen's rows, to stay in the L2 cache
FIRST_CHUNK_TILES = 8
FUTILE_PER_QUERY_AT_FIRST = 96  # bounds start loose, so even a good screen begins with futile refinements
SHORTEST_DETOUR = 1024  # rows left to the finer screen before the coarser one is tried again

_REFINEMENT_OVERHEAD = 128  # the fixed cost of refining a pair, in columns
_NO_OWN_ROW = -(2**62)


@dataclass(frozen=True)
class CpuBlock:
    rows: np.ndarray
    metric: Metric
    isa: InstructionSet
    screens: list[Screen]

    def scan(self, queries: np.ndarray, best: Neighbors, first_row: int, own_row: int | None, job: Job) -> None:
        (count, columns), k = self.rows.shape, best.indices.shape[1]
        work = _estimate_work(len(queries), count, columns, k)
        threads = threads_for(work, job)
        groups, max_threads = planner.query_groups(len(queries), columns, threads, self.isa)
        parts = planner.row_parts(count, len(queries), len(groups), k, threads)
        found = [best, *(_placeholders(best) for _ in parts[1:])]
        cancelled = np.zeros(1, bool)

        def scan_task(task: tuple[slice, slice, Neighbors]) -> None:
            group, part, neighbors = task
            heaps = Heaps(*neighbors.of(group), first_row, _NO_OWN_ROW if own_row is None else own_row + group.start)
            heaps_from_sorted(heaps.distances, heaps.indices)
            _GroupScan(self, queries[group], heaps, cancelled, job).run(0, part.start, part.stop)
            if not cancelled[0]:
                sort_heaps(heaps.distances, heaps.indices)
                job.advance((group.stop - group.start) * (part.stop - part.start))

        tasks = [(group, part, neighbors) for group in groups for part, neighbors in zip(parts, found, strict=True)]
        run_all(scan_task, tasks, job, work, max_threads=max_threads, cancelled=cancelled)
        for later in found[1:]:
            merge_into(best, later)


def _estimate_work(queries: int, rows: int, columns: int, k: int) -> float:
    """A tile has 16 lanes however few the queries, and each neighbour costs several refinements."""
    return max(queries, 16) * rows * (columns + 16) + queries * min(8 * k, rows) * 64 * (columns + _REFINEMENT_OVERHEAD)


def _placeholders(best: Neighbors) -> Neighbors:
    """Heaps that admit only what would enter `best`. Their entries lose every tie in the merge."""
    return Neighbors(np.repeat(best.distances[:, -1:], best.distances.shape[1], axis=1), np.full_like(best.indices, -1))


class _GroupScan:
    """One group of queries on its way down the rows."""

    def __init__(self, block: CpuBlock, queries: np.ndarray, heaps: Heaps, cancelled: np.ndarray, job: Job) -> None:
        self._block, self._queries, self._heaps = block, queries, heaps
        self._cancelled, self._job = cancelled, job
        self._ready: dict[int, tuple[Sweep, Pace]] = {}
        rows, most_survivors = block.rows, most_hits(block.isa) * block.isa.panel_queries
        self._refinement = Refinement(
            function=exact_distances(block.metric, queries.dtype, rows.dtype, block.isa).address,
            queries=queries.ctypes.data,
            rows=rows.ctypes.data,
            columns=rows.shape[1],
            row_bytes=rows[0].nbytes,
            survivors=np.empty((most_survivors, 2), np.int64),
            distances=np.empty(most_survivors),
        )

    def run(self, level: int, row: int, stop: int) -> None:
        """Scan with the screen at `level`, and with finer ones over the stretches where it is defeated."""
        screen = self._block.screens[level]
        if level not in self._ready:
            self._ready[level] = self._sweep(screen), self._pace(level)
        sweep, pace = self._ready[level]
        while row < stop:
            reached, refined = scan(sweep, self._refinement, self._heaps, pace, row, stop)
            self._job.tally(screen.name, (reached - row) * len(self._queries), refined)
            if reached == stop:
                return
            # Bounds tighten as rows go by, so the screen gets another try each time their number has tripled.
            row = min(stop, reached + max(SHORTEST_DETOUR, 2 * (self._heaps.first_row + reached)))
            self.run(level + 1, reached, row)

    def _sweep(self, screen: Screen) -> Sweep:
        isa, rows, encoded = self._block.isa, screen.rows, screen.encode(self._queries)
        shape = PanelShape.fitting(len(encoded), screen.lane_dtype, isa)
        panels = shape.pack(encoded, shape.empty(len(encoded), encoded.shape[1], screen.lane_dtype))
        return Sweep(
            function=sweep_function(type(screen), rows.dtype, shape, isa).address,
            rows=rows.ctypes.data,
            row_items=rows.shape[1],
            scale=screen.scale,
            panels=panels.reshape(len(panels), panels[0].size).view(np.uint8),
            bounds=np.zeros((len(panels), shape.queries)),
            hits=np.zeros((most_hits(isa), 2), np.int64),
        )

    def _pace(self, level: int) -> Pace:
        block, queries = self._block, len(self._queries)
        screen, columns = block.screens[level], block.rows.shape[1]
        longest = max(1, CHUNK_BYTES // (screen.rows[0].nbytes * block.isa.tile_rows)) * block.isa.tile_rows
        first = min(longest, FIRST_CHUNK_TILES * block.isa.tile_rows)
        if screen is block.screens[-1]:
            return Pace(first, longest, 0.0, np.inf, self._cancelled)
        # The share of futile refinements at which the next screen becomes the cheaper way.
        share = (block.screens[level + 1].cost - screen.cost) * columns / (columns + _REFINEMENT_OVERHEAD)
        return Pace(first, longest, share * queries, float(FUTILE_PER_QUERY_AT_FIRST * queries), self._cancelled)
