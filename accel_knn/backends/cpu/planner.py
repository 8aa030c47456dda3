"""Chooses the candidate sources for a block, from the metric's bounds and their costs.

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
from ..protocol import QUERIES_THAT_REPAY_A_TREE, WIDEST_REORDERED, Scope
from .kernels.lengths import LongestFirst
from .kernels.space import Space
from .screens import pca
from .screens.choice import FEWEST_COLUMNS_FOR_CODES, QUERIES_THAT_REPAY_CODES, screens_for
from .screens.components import best_projection
from .screens.int8 import Int8Screen
from .sources.base import Source
from .sources.cells import layout
from .sources.cells.estimate import share_read
from .sources.cells.cells import WORK_PER_CELL_QUERY, work_of_building, work_per_row
from .sources.cells.source import CELLS_SURELY_PAY_BELOW, CellSource
from .sources.scan.duplicates import Duplicates
from .sources.few_rows import FewRows
from .sources.scan.source import Scan
from .sources.scan.tiny import TinyScan
from .sources.tree import build as tree_build
from .sources.tree.source import Tree
from .sources.wide_rows import WideRows

MOST_ROWS_TO_STREAM_PAST = 1024  # with up to this many rows, the queries stream past the rows
MOST_VALUES_TO_STREAM_PAST = 2**20  # the rows are then kept a second time, as float32
QUERIES_THAT_REPAY_PACKED_ROWS = 256
FEWEST_WIDE_COLUMNS = 4096  # from this width on, all pairs are estimated before any is measured
MOST_WIDE_ROWS = 2048  # with more, a scan measures too small a share of them for that to pay
FEWEST_QUERIES_FOR_WIDE_ROWS = 8
FEWEST_QUERIES_THAT_WAIT = 64  # a smaller search never waits for cells or a prefilter to be built
FEWEST_COLUMNS_FOR_PCA = 96
FEWEST_ROWS_FOR_PCA = 4096
QUERIES_THAT_REPAY_PCA = 250  # times the CPU's `float32_work`, since rows are projected in float32
WORK_THAT_REPAYS_PCA = 3e10  # the cost of finding the components, which hardly depends on the rows
FEWEST_COLUMNS_FOR_CELLS = 8
FEWEST_ROWS_FOR_CELLS = 4096
QUERIES_THAT_REPAY_AN_ESTIMATE = 600  # Estimating what cells would save costs a scan for a few queries.
WORK_THAT_REPAYS_AN_ESTIMATE = 4e9
PROBE_ROWS = 16  # rows that stand in for queries in that estimate
NEIGHBOURS_PER_PROBE = 10
CELLS_OVERHEAD = 1.5  # a query's whole work, as a multiple of the work of scoring its rows
CELLS_MAY_PAY_BELOW = 0.7
MOST_COLUMNS_FOR_A_TREE = 12
FEWEST_ROWS_FOR_A_TREE = 256
QUERIES_THAT_REPAY_A_WIDE_TREE = 8000  # from 5 columns walks are longer, and the int8 screen competes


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
        if expected_queries >= QUERIES_THAT_REPAY_CODES:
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
        if queries >= FEWEST_QUERIES_THAT_WAIT:
            self._build_what_pays(max(self._queries_seen, self._queries_announced), job)
        return [*self._for_few_rows(queries), *filter(None, [self.cells, self.tree]), self._scan]

    def prepare_all(self, job: Job) -> None:
        self._build_what_pays(math.inf, job)

    def _for_few_rows(self, queries: float) -> list[Source]:
        """The sources that estimate all of a query's distances before they measure any."""
        rows = self._space.rows
        if Bound.L2 not in self._space.metric.bounds:
            return []
        if rows.columns >= FEWEST_WIDE_COLUMNS:
            pays = len(rows) <= MOST_WIDE_ROWS and queries >= FEWEST_QUERIES_FOR_WIDE_ROWS
            return [WideRows(self._space)] if pays else []
        fits = len(rows) <= MOST_ROWS_TO_STREAM_PAST and rows.values.size <= MOST_VALUES_TO_STREAM_PAST
        return [self._few_rows] if fits and queries >= QUERIES_THAT_REPAY_PACKED_ROWS else []

    def _build_what_pays(self, queries: float, job: Job) -> None:
        work = queries * self._space.rows.values.size * self._space.metric.column_work
        if self._may_build_cells and work >= WORK_THAT_REPAYS_AN_ESTIMATE:
            self._consider_cells(queries, CELLS_SURELY_PAY_BELOW, job)
        if self._may_build_prefilter and not self.cells:
            self._consider_prefilter(queries, job)
        # Cells that save less are built only where no prefilter does better.
        has_prefilter = self._scan.screens[0].is_prefilter
        if self._may_build_cells and self._estimate and not (self._may_build_prefilter or has_prefilter):
            self._consider_cells(queries, CELLS_MAY_PAY_BELOW, job)

    def _consider_cells(self, queries: float, highest_share: float, job: Job) -> None:
        """Build them if they would take at most that share of the scan's time, and so many queries repay them."""
        if queries * self._space.metric.column_work < QUERIES_THAT_REPAY_AN_ESTIMATE:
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
        to_project = QUERIES_THAT_REPAY_PCA * self._space.isa.float32_work
        if queries < max(to_project, WORK_THAT_REPAYS_PCA / self._space.rows.values.size):
            return
        if projection := best_projection(self._encoded, job):
            plain = [screen for screen in self._scan.screens if not screen.is_prefilter]
            self._scan = replace(self._scan, screens=[pca.PcaScreen(self._encoded, projection, job), *plain])
        self._may_build_prefilter = False

    def _estimated(self, job: Job) -> _Estimate:
        """Scan with a few rows as queries. That shows what a scan costs, and how far away neighbours usually are."""
        rows = self._space.rows
        trial = job.uncounted()
        probes = np.ascontiguousarray(rows.spaced_sample(PROBE_ROWS))
        shape = len(probes), min(1 + NEIGHBOURS_PER_PROBE, len(rows))
        found = Neighbors(np.full(shape, np.inf), np.full(shape, -1, np.int64))
        self._scan.nearest(probes, Scope(), found, trial)
        rows_read = len(rows) * share_read(self._space, probes, found.distances[:, -1])
        with_cells = rows_read * work_per_row(self._space) * CELLS_OVERHEAD + WORK_PER_CELL_QUERY
        return _Estimate(self._scan.work_done(trial) / len(probes), with_cells)


def _cells_fit(space: Space, is_index: bool) -> bool:
    widest = layout.MAX_COLUMNS if is_index else WIDEST_REORDERED
    return (
        layout.norm_order(space.metric) is not None
        and max(layout.MIN_COLUMNS, FEWEST_COLUMNS_FOR_CELLS) <= space.rows.columns <= widest
        and FEWEST_ROWS_FOR_CELLS <= len(space.rows) <= layout.MAX_ROWS
    )


def _prefilter_fits(space: Space) -> bool:
    return (
        Bound.L2 in space.metric.bounds
        and FEWEST_COLUMNS_FOR_PCA <= space.rows.columns <= pca.MAX_COLUMNS
        and len(space.rows) >= FEWEST_ROWS_FOR_PCA
    )


def _tree_pays(space: Space, expected_queries: float) -> bool:
    rows, columns = len(space.rows), space.rows.columns
    int8_competes = columns >= FEWEST_COLUMNS_FOR_CODES
    return (
        Bound.BOX in space.metric.bounds
        and columns <= MOST_COLUMNS_FOR_A_TREE
        and FEWEST_ROWS_FOR_A_TREE <= rows <= tree_build.MAX_ROWS
        and expected_queries >= (QUERIES_THAT_REPAY_A_WIDE_TREE if int8_competes else QUERIES_THAT_REPAY_A_TREE)
    )
