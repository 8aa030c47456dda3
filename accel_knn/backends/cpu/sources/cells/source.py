"""Cells as a source. They take a search only if a few of its queries show that they beat the next source."""

import math
from dataclasses import replace

import numpy as np

from .....neighbors import Neighbors, empty_lists
from .....runtime.job import Job
from ....protocol import REORDERED_MAX_COLUMNS, Scope
from ...kernels.filters import Filter
from ...kernels.result_sets import LARGEST_BUFFER, KNearest
from ..base import TRIAL_QUERIES, WORK_PER_NEIGHBOUR, Demand, Shortcut
from ..batch import Batch
from ..scan.duplicates import MANY_COPIES, copies_needed
from ..scan.source import PROBE_K
from . import layout
from .cells import WORK_PER_CELL_QUERY, Cells, work_of_building, work_per_row
from .estimate import share_read

# Fewer rows are not worth an estimate. On a table of 15 columns, cells gain nothing up to 16,000 rows and 2.2 times at
# 32,000 (Zen 3); tight clusters leave more to prune, so from here the planner decides.
CELLS_MIN_ROWS = 4096
MIN_CELLS_SPEEDUP = 1.1  # Their trial is only a sample, so they need this margin to take a search.
TINY_CELLS_MAX_WORK = 1e8  # A larger search is shared among threads.

_HOPED_SHARE_READ = 0.01  # of the rows, before a sample has shown better. Real tables have 0.002 to 0.03
_WORK_PER_NEIGHBOUR_SQUARED = 3  # A list is merged after each of the first cells, whose number grows with k too.
_MEASURED_PER_NEIGHBOUR = 5  # 3.4 to 5.1 on normal values, at k = 100 to 1,000
_WORK_TO_ESTIMATE = 1e9
_ESTIMATE_TO_WHOLE_WORK = 2  # A query's whole work is about this many times that of scoring the estimated rows.


class CellSource(Shortcut):
    name = "cells"

    _share_read: float | None = None
    _cells: Cells | None = None
    _in_cells: np.ndarray | None = None  # a mask, if they do not hold every row
    _usual_work = math.inf  # of a query for `PROBE_K` neighbours, once they are built

    def fits(self) -> bool:
        rows = self.space.rows
        widest = layout.MAX_COLUMNS if self.scan.is_index else REORDERED_MAX_COLUMNS
        return (
            layout.norm_order(self.space.metric) is not None
            and layout.MIN_COLUMNS <= rows.columns <= widest
            and CELLS_MIN_ROWS <= len(rows) <= layout.MAX_ROWS
        )

    def query_work(self, demand: Demand) -> float:
        if self._cells:
            finding = self._usual_work
        else:
            rows_read = len(self.space.rows) * (self._share_read or _HOPED_SHARE_READ)
            finding = rows_read * work_per_row(self.space) * _ESTIMATE_TO_WHOLE_WORK + WORK_PER_CELL_QUERY
        return finding + self._work_of_keeping(demand.k)

    def setup_work(self) -> float:
        if self._cells:
            return 0
        estimating = 0 if self._share_read else _WORK_TO_ESTIMATE
        return self.scan.setup_work() + estimating + work_of_building(self.space)

    def set_up(self, job: Job) -> None:
        probe = self.scan.probe(job)
        if self._share_read is None:
            self._share_read = max(share_read(self.space, probe.queries, probe.radii, job), 1e-9)
            return
        # A row's later copies are left to the scan. Few searches need them, and they would make one endless cell.
        duplicates = self.scan.parts(job).duplicates
        self._in_cells = duplicates.first_copies(MANY_COPIES) if duplicates else None
        rows = np.arange(len(self.space.rows), dtype=np.int32)
        cells = Cells(self.space, rows if self._in_cells is None else rows[self._in_cells], job)
        shape = len(probe.queries), min(PROBE_K, len(rows))
        lists = KNearest.over(empty_lists(*shape))
        self._usual_work = cells.trial_work(probe.queries, lists, Filter.of(Scope(), slice(0, shape[0])), shape[1])
        self._cells = cells

    def search(self, batch: Batch, work_limit: float) -> None:
        assert self._cells is not None
        pending, k = batch.pending, batch.collector.k
        work, keeping = self._work_for(self._cells, batch, pending), self._work_of_keeping(k)
        if work * MIN_CELLS_SPEEDUP + keeping > work_limit:
            return
        later_copies = replace(batch, job=batch.job.uncounted(), finished=batch.finished.copy())
        self._cells.search(batch, pending, work + keeping)
        if self._in_cells is not None and self._needs_later_copies(batch.scope, len(batch.queries), k):
            mask = ~self._in_cells if batch.scope.mask is None else batch.scope.mask & ~self._in_cells
            self.scan.search(replace(later_copies, scope=replace(batch.scope, mask=mask)), math.inf)

    def work_at_once(self) -> float:
        return self._usual_work if self._cells else math.inf

    def search_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None
    ) -> bool:
        assert self._cells is not None
        count, k = best.indices.shape
        if k > layout.CELL_ROWS or count * self._usual_work > TINY_CELLS_MAX_WORK:
            return False
        if self._in_cells is not None and self._needs_later_copies(scope, count, k):
            return False
        self._cells.search_at_once(queries, KNearest.over(best), Filter.of(scope, slice(0, count)), job)
        return added is None or self.scan.parts(job).tiny.nearest_added(added, queries, scope, best, job)

    def _work_of_keeping(self, k: int) -> float:
        """Of measuring one query's survivors, and keeping its list in order."""
        return k * (
            _MEASURED_PER_NEIGHBOUR * self.space.exact_work + WORK_PER_NEIGHBOUR + k * _WORK_PER_NEIGHBOUR_SQUARED
        )

    def _work_for(self, cells: Cells, batch: Batch, pending: np.ndarray) -> float:
        """What finding the neighbours of one of these queries will cost."""
        k = batch.collector.k
        if len(pending) < 4 * TRIAL_QUERIES and batch.scope.mask is None and 0 < k <= layout.CELL_ROWS:
            return self._usual_work  # A trial would take a good part of so small a search.
        count = min(len(pending), TRIAL_QUERIES, max(1, LARGEST_BUFFER // max(k, 1)))
        trial = batch.task(pending[np.arange(count) * len(pending) // count])
        return cells.trial_work(trial.queries, trial.results, trial.row_filter, k)

    @staticmethod
    def _needs_later_copies(scope: Scope, queries: int, k: int) -> bool:
        return k == 0 or scope.mask is not None or copies_needed(scope, queries, k) > MANY_COPIES
