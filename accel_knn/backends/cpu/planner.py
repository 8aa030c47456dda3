"""Chooses the candidate sources for a block, from the metric's bounds and the costs in the tuning.

No choice can change an answer. Cells and the PCA prefilter cost more to build than a few queries save. So the planner
counts the queries that it has served, and considers building each once they would have repaid it. A search of only a
few queries never stops to build anything.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...metrics import Bound
from ...neighbors import Neighbors
from ...runtime.job import Job
from ...runtime.tuning import tuning
from ..protocol import WIDEST_REORDERED, Scope
from .kernels.lengths import LongestFirst
from .kernels.space import Space
from .screens import pca
from .screens.choice import screens_for
from .screens.components import best_projection
from .screens.int8 import Int8Screen
from .sources import tree_build
from .sources.base import Source
from .sources.cells import layout
from .sources.cells.estimate import share_read
from .sources.cells.groups import work_of_building, work_per_row
from .sources.cells.source import CellSource
from .sources.duplicates import Duplicates
from .sources.few_rows import FewRows
from .sources.scan import Scan
from .sources.tiny_scan import TinyScan
from .sources.tree import Tree
from .sources.wide_rows import WideRows


class _Estimate(NamedTuple):
    """The work of one query, by each of the two sources."""

    with_scan: float
    with_cells: float


class Planner:
    """Holds what has been built for one block. It takes no lock: at worst, two threads build the same thing."""

    def __init__(self, space: Space, expected_queries: float, job: Job) -> None:
        screens = screens_for(space, expected_queries, job)
        self.tiny_scan = TinyScan(space, screens)
        self._space = space
        self._few_rows = FewRows(space)
        self._encoded = space  # what the int8 screens are made from
        by_length = duplicates = None
        if expected_queries >= tuning.queries_that_repay_codes:
            duplicates = Duplicates.among(space.rows, job)
            if Bound.PRODUCT in space.metric.bounds:
                by_length = LongestFirst(space, job)
                self._encoded = by_length.rows.directions
                for_cosine = screens_for(self._encoded, expected_queries, job)
                screens = [*(screen for screen in for_cosine if isinstance(screen, Int8Screen)), *screens]
        self._scan = Scan(space, screens, by_length, duplicates)
        is_index = expected_queries == math.inf
        self._may_build_cells = _cells_fit(space, is_index)
        # Cells beat the tree wherever both fit. An index still gets a tree, to serve it until it has cells.
        wants_tree = _tree_pays(space, expected_queries) and (is_index or not self._may_build_cells)
        self.tree = Tree(space, job) if wants_tree else None
        self.cells: CellSource | None = None
        self._queries_seen = 0.0
        self._queries_announced = 0 if is_index else expected_queries  # all of one search, though they come in batches
        self._estimate: _Estimate | None = None
        self._may_build_prefilter = _prefilter_fits(self._encoded) and isinstance(screens[0], Int8Screen)

    def sources(self, queries: float, job: Job) -> list[Source]:
        """The sources to try in turn for that many queries. The scan comes last, since it never gives up."""
        self._queries_seen += queries
        if queries >= tuning.fewest_queries_that_wait:
            self._build_what_pays(max(self._queries_seen, self._queries_announced), job)
        return [*self._for_few_rows(queries), *filter(None, [self.cells, self.tree]), self._scan]

    def prepare_all(self, job: Job) -> None:
        self._build_what_pays(math.inf, job)

    def _for_few_rows(self, queries: float) -> list[Source]:
        """The sources that estimate all of a query's distances before they measure any."""
        rows = self._space.rows
        if Bound.L2 not in self._space.metric.bounds:
            return []
        if rows.columns >= tuning.fewest_wide_columns:
            pays = len(rows) <= tuning.most_wide_rows and queries >= tuning.fewest_queries_for_wide_rows
            return [WideRows(self._space)] if pays else []
        fits = len(rows) <= tuning.most_rows_to_stream_past and rows.values.size <= tuning.most_values_to_stream_past
        return [self._few_rows] if fits and queries >= tuning.queries_that_repay_packed_rows else []

    def _build_what_pays(self, queries: float, job: Job) -> None:
        work = queries * self._space.rows.values.size * self._space.metric.column_work
        if self._may_build_cells and work >= tuning.work_that_repays_an_estimate:
            self._consider_cells(queries, tuning.cells_surely_pay_below, job)
        if self._may_build_prefilter and not self.cells:
            self._consider_prefilter(queries, job)
        # Cells that save less are built only where no prefilter does better.
        has_prefilter = self._scan.screens[0].is_prefilter
        if self._may_build_cells and self._estimate and not (self._may_build_prefilter or has_prefilter):
            self._consider_cells(queries, tuning.cells_may_pay_below, job)

    def _consider_cells(self, queries: float, highest_share: float, job: Job) -> None:
        """Build them if they would take at most that share of the scan's time, and so many queries repay them."""
        if queries * self._space.metric.column_work < tuning.queries_that_repay_an_estimate:
            return
        if self._estimate is None:
            self._estimate = self._estimated(job)
        with_scan, with_cells = self._estimate
        saving = queries * (with_scan - with_cells)
        if with_cells < highest_share * with_scan and saving > work_of_building(self._space):
            self.cells = CellSource(self._scan, with_scan, job)
            self.tiny_scan.single_query_allowance = 1  # Cells read few rows, even for one query.
            self._may_build_cells = False

    def _consider_prefilter(self, queries: float, job: Job) -> None:
        to_project = tuning.queries_that_repay_pca * self._space.isa.float32_work
        if queries < max(to_project, tuning.work_that_repays_pca / self._space.rows.values.size):
            return
        if projection := best_projection(self._encoded, job):
            plain = [screen for screen in self._scan.screens if not screen.is_prefilter]
            self._scan = replace(self._scan, screens=[pca.PcaScreen(self._encoded, projection, job), *plain])
        self._may_build_prefilter = False

    def _estimated(self, job: Job) -> _Estimate:
        """Scan with a few rows as queries. That shows what a scan costs, and how far away neighbours usually are."""
        rows = self._space.rows
        trial = job.uncounted()
        probes = np.ascontiguousarray(rows.spaced_sample(tuning.probe_rows))
        shape = len(probes), min(1 + tuning.neighbours_per_probe, len(rows))
        found = Neighbors(np.full(shape, np.inf), np.full(shape, -1, np.int64))
        self._scan.nearest(probes, Scope(), found, trial)
        rows_read = len(rows) * share_read(self._space, probes, found.distances[:, -1])
        with_cells = rows_read * work_per_row(self._space) * tuning.cells_overhead + tuning.work_per_cell_query
        return _Estimate(self._scan.work_done(trial) / len(probes), with_cells)


def _cells_fit(space: Space, is_index: bool) -> bool:
    widest = layout.MAX_COLUMNS if is_index else WIDEST_REORDERED
    return (
        layout.norm_order(space.metric) is not None
        and max(layout.MIN_COLUMNS, tuning.fewest_columns_for_cells) <= space.rows.columns <= widest
        and tuning.fewest_rows_for_cells <= len(space.rows) <= layout.MAX_ROWS
    )


def _prefilter_fits(space: Space) -> bool:
    return (
        Bound.L2 in space.metric.bounds
        and tuning.fewest_columns_for_pca <= space.rows.columns <= pca.MAX_COLUMNS
        and len(space.rows) >= tuning.fewest_rows_for_pca
    )


def _tree_pays(space: Space, expected_queries: float) -> bool:
    rows, columns = len(space.rows), space.rows.columns
    int8_competes = columns >= tuning.fewest_columns_for_codes
    return (
        Bound.BOX in space.metric.bounds
        and columns <= tuning.most_columns_for_a_tree
        and tuning.fewest_rows_for_a_tree <= rows <= tree_build.MAX_ROWS
        and expected_queries
        >= (tuning.queries_that_repay_a_wide_tree if int8_competes else tuning.queries_that_repay_a_tree)
    )
