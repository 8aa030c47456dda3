"""Chooses the candidate sources and screens for a block, from the metric's bounds and the costs in the tuning.

No choice can change an answer. A metric that declares no bounds gets the scan with the float64 screen.
"""

import math

from ...metrics import Bound
from ...runtime.job import Job
from ...runtime.tuning import tuning
from .. import quantisation
from .kernels.lengths import LongestFirst
from .kernels.space import Space
from .screens import pca
from .screens.base import Screen
from .screens.components import best_projection
from .screens.float_products import Float32ProductScreen
from .screens.floats import Float32Screen, Float64Screen, NoScreen, WordScreen
from .screens.int8 import Int8Screen
from .screens.overlap import CountedOverlapScreen, ListedOverlapScreen, NibbleOverlapScreen
from .screens.partial import PartialScreen
from .screens.popcount import NibbleScreen, PopcountScreen, ShortNibbleScreen
from .screens.uint8 import Uint8Screen
from .sources import tree_build
from .sources.base import Source
from .sources.few_rows import FewRows
from .sources.scan import Scan
from .sources.tiny_scan import TinyScan
from .sources.tree import Tree
from .sources.wide_rows import WideRows


class Planner:
    """Holds what has been built for one block, and builds more once enough queries have come to repay it."""

    def __init__(self, space: Space, expected_queries: float, job: Job) -> None:
        self._space = space
        self.tree = Tree(space, job) if _tree_pays(space, expected_queries) else None
        self._few_rows = FewRows(space)
        self._screens = _screens_for(space, expected_queries, job)
        self.tiny_scan = TinyScan(space, self._screens)
        self._by_length = None
        self._encoded = space  # what the int8 screens are made from
        if Bound.PRODUCT in space.metric.bounds and expected_queries >= tuning.queries_that_repay_codes:
            self._by_length = LongestFirst(space, job)
            self._encoded = self._by_length.rows.directions
            for_cosine = _screens_for(self._encoded, expected_queries, job)
            self._screens = [*(screen for screen in for_cosine if isinstance(screen, Int8Screen)), *self._screens]
        self._queries_until_pca = _queries_that_repay_pca(self._encoded, self._screens)

    def sources(self, queries: float, job: Job) -> list[Source]:
        """The sources to try in turn. The last one, the scan, gives up on no query."""
        self._queries_until_pca -= queries  # no lock: at worst, two threads find the same projection
        if self._queries_until_pca <= 0:
            self._add_prefilter(job)
        scan = Scan(self._space, self._screens, self._by_length)
        return [*self._for_few_rows(queries), *([self.tree] if self.tree else []), scan]

    def prepare_all(self, job: Job) -> None:
        if self._queries_until_pca < math.inf:
            self._add_prefilter(job)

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

    def _add_prefilter(self, job: Job) -> None:
        self._queries_until_pca = math.inf
        plain = [screen for screen in self._screens if not screen.is_prefilter]
        if projection := best_projection(self._encoded, job):
            self._screens = [pca.PcaScreen(self._encoded, projection, job), *plain]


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


def _screens_for(space: Space, expected_queries: float, job: Job) -> list[Screen]:
    """The screens to try, cheapest first. The last is never given up."""
    columns, bounds, isa = space.rows.columns, space.metric.bounds, space.isa
    if columns > quantisation.MAX_COLUMNS:
        return [NoScreen(space)]
    if Bound.BIT_COUNT in bounds:
        if not isa.byte_lookup or columns > NibbleScreen.MAX_WORDS:
            return [PopcountScreen(space)]
        return [ShortNibbleScreen(space) if columns <= ShortNibbleScreen.MAX_WORDS else NibbleScreen(space)]
    if Bound.OVERLAP in bounds:
        return [_overlap_screen(space, expected_queries, job), WordScreen(space)]
    if space.metric.compares_bits:
        return [WordScreen(space)]
    screens: list[Screen] = []
    codes_pay = columns >= tuning.fewest_columns_for_codes and expected_queries >= tuning.queries_that_repay_codes
    if Bound.L2 in bounds and isa.int8_dot and codes_pay:
        screens.append(Int8Screen(space, job))
    if Bound.L1 in bounds and isa.byte_differences and codes_pay:
        screens.append(Uint8Screen(space, job))
    if Bound.NORM in bounds:
        screens.append(Float32Screen(space))
    if Bound.PRODUCT in bounds:
        screens.append(Float32ProductScreen(space))
    if Bound.PARTIAL_L2 in bounds:
        screens.append(PartialScreen(space))
    return [*screens, Float64Screen(space)]


def _overlap_screen(space: Space, expected_queries: float, job: Job) -> Screen:
    if expected_queries >= tuning.queries_that_repay_codes and (room := ListedOverlapScreen.room_for(space.rows)):
        return ListedOverlapScreen(space, room, job)
    by_lookup = space.isa.byte_lookup and space.rows.columns <= NibbleScreen.MAX_WORDS
    return NibbleOverlapScreen(space, job) if by_lookup else CountedOverlapScreen(space, job)


def _queries_that_repay_pca(space: Space, screens: list[Screen]) -> float:
    rows = space.rows
    fits = tuning.fewest_columns_for_pca <= rows.columns <= pca.MAX_COLUMNS and len(rows) >= tuning.fewest_rows_for_pca
    if not fits or Bound.L2 not in space.metric.bounds or not isinstance(screens[0], Int8Screen):
        return math.inf
    return max(tuning.queries_that_repay_pca, tuning.work_that_repays_pca / rows.values.size)
