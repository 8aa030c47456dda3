"""Cells as a candidate source. They take a search only if a few of its queries show that they beat the scan."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .....neighbors import Neighbors
from .....runtime.job import Job
from ....protocol import Collect, Scope
from ...kernels.collectors import LARGEST_BUFFER, Collector, InRadius, KNearest
from ...kernels.filters import Filter
from ..base import TRIAL_QUERIES, WORK_TO_SET_UP_A_SCAN
from ..scan.duplicates import MANY_COPIES, copies_needed
from ..scan.source import Scan
from .cells import Cells
from .layout import CELL_ROWS

# The cells' estimated time, as a share of the scan's. Below the first they are built without trying the prefilter.
# Below the second they are built if there is no prefilter.
CELLS_SURELY_PAY_BELOW = 0.15
CELLS_HANDICAP = 1.1  # once they are built, they take a search if they are quicker by this factor


class CellSource:
    def __init__(self, scan: Scan, scan_work: float, job: Job) -> None:
        """`scan_work` is what the scan costs a query."""
        self._scan = scan
        self.scan_work = scan_work
        self._row_count = len(scan.space.rows)
        # A row's later copies are left to the scan. Few searches need them, and they would make one endless cell.
        self._in_cells = scan.duplicates.first_copies(MANY_COPIES) if scan.duplicates else None
        rows = np.arange(self._row_count, dtype=np.int32)
        self.cells = Cells(scan.space, rows if self._in_cells is None else rows[self._in_cells], job)

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> list[slice]:
        k = best.indices.shape[1]
        work = self._work_if_quicker(queries, scope, k, lambda some: KNearest.over(best.of(some)))
        if work is None:
            return [slice(0, len(queries))]
        self.cells.nearest(queries, scope, best, job, work)
        if scope.mask is not None or copies_needed(scope, len(queries), k) > MANY_COPIES:
            self._scan_later_copies(lambda scope, job: self._scan.nearest(queries, scope, best, job), scope, job)
        return []

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> list[slice]:
        work = self._work_if_quicker(queries, scope, 0, lambda some: InRadius.empty(0, bound))
        if work is None:
            return [slice(0, len(queries))]
        self.cells.within(queries, scope, bound, collect, job, work)
        self._scan_later_copies(lambda scope, job: self._scan.within(queries, scope, bound, collect, job), scope, job)
        return []

    def _work_if_quicker(
        self, queries: np.ndarray, scope: Scope, k: int, collector_for: Callable[[np.ndarray], Collector]
    ) -> float | None:
        """What a query will cost, or None if the scan would cost less."""
        count = len(queries)
        if count < 4 * TRIAL_QUERIES and scope.mask is None and k <= CELL_ROWS:
            # A scan reads every row however few its queries are, so cells cannot lose by much.
            return self.scan_work * CELLS_SURELY_PAY_BELOW
        trial = min(count, TRIAL_QUERIES, max(1, LARGEST_BUFFER // max(k, 1)))
        some = np.arange(trial) * count // trial
        work = self.cells.work_for(queries[some], Filter.of(scope, some), collector_for(some), k)
        share = 1 if scope.mask is None else np.count_nonzero(scope.mask) / self._row_count
        scan_work = self.scan_work * share * max(1, 16 / count) + WORK_TO_SET_UP_A_SCAN / count
        return work if work * CELLS_HANDICAP < scan_work else None

    def _scan_later_copies(self, scan: Callable[[Scope, Job], object], scope: Scope, job: Job) -> None:
        if self._in_cells is not None:
            mask = ~self._in_cells if scope.mask is None else scope.mask & ~self._in_cells
            scan(replace(scope, mask=mask), job.uncounted())  # the cells have reported the progress of all rows
