"""One task of a scan: a group of queries on its way down the rows, changing to a finer screen where one fails."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .....metrics import Metric
from .....runtime.cached import cached_property
from .....runtime.memory import spans
from ...codegen.rows import BlockRows
from ...codegen.tiles import CHUNK_BYTES, SHORT_ROW_COLUMNS, WIDEST_PANEL, PanelShape
from ...kernels.exact import EXACT_OVERHEAD_COLUMNS
from ...kernels.filters import Filter
from ...kernels.lengths import MASK_ROWS_AT_ONCE, Lengths, LongestFirst, Polar
from ...kernels.listed import PairList
from ...kernels.result_sets import ResultSet
from ...screens.base import Screen
from ...screens.components import RECHECK_SLOWNESS
from ...screens.floats import NoScreen
from ...screens.int8 import Int8Screen, padded_for_recheck, recheck_function
from ...screens.loop import most_hits, screen_function
from ..batch import Batch
from .kernel import PAIRS_MEASURED_AT_ONCE, Pace, Recheck, Screening, scan

FIRST_BUDGET_PER_QUERY = 96  # wasted exact distances allowed at the start, while bounds are still loose
FINER_SCREEN_MIN_ROWS = 1024  # rows that a finer screen takes over before the coarser one is tried again

FIRST_CHUNK_TILES = 8
_NOT_LISTED = np.zeros(0, np.int64)


@dataclass
class _Pass:
    """The state of one pass down some rows."""

    results: ResultSet
    flush: Callable[[], None]
    tallied: bool  # a pair is tallied only once, however many passes meet it
    rows_seen: int


class GroupScan:
    def __init__(
        self,
        batch: Batch,
        screens: list[Screen],
        queries: np.ndarray,
        row_filter: Filter,
        by_length: LongestFirst | None,
    ) -> None:
        self.measured = 0
        self._space = space = batch.space
        self._screens = screens if len(queries) >= screens[0].fewest_queries else [NoScreen(space)]
        self._queries = queries
        self._row_filter = row_filter
        self._cancelled = batch.cancelled
        self._job = batch.job
        self._by_length = by_length
        self._prepared: dict[int, tuple[Screening, Recheck]] = {}
        self._query_codes: BlockRows | None = None  # kept alive here, since a `Recheck` holds only their address
        most_survivors = most_hits(space.isa) * WIDEST_PANEL + PAIRS_MEASURED_AT_ONCE
        self._exact = PairList.empty(space, queries, most_survivors)

    def run(self, part: slice, results: ResultSet, flush: Callable[[], None], tallied: bool = True) -> None:
        """Offer `results` the rows of `part`. `flush` is called whenever the result set needs room, and at the end."""
        state = _Pass(results, flush, tallied, self._row_filter.first_row)
        if self._by_length and self._by_length.order is not None:
            for listed in self._by_length.listed(part, self._row_filter.mask):
                self._scan(state, 0, listed, 0, len(listed))
            return
        if len(self._row_filter.mask) == 0:
            self._scan(state, 0, _NOT_LISTED, part.start, part.stop)
            return
        # The screens read only the listed rows, so a mask saves time in proportion to what it leaves out.
        mask = self._row_filter.mask[part]
        for span in spans(len(mask), MASK_ROWS_AT_ONCE):
            listed = np.flatnonzero(mask[span]).astype(np.int64, copy=False)
            listed += part.start + span.start
            self._scan(state, 0, listed, 0, len(listed))

    def run_sample(self, numbers: np.ndarray, results: ResultSet, flush: Callable[[], None]) -> None:
        """Offer it the rows with these numbers. If they are not ascending, only the distances found are reliable."""
        mask = self._row_filter.mask
        listed = (numbers[mask[numbers]] if len(mask) else numbers).astype(np.int64)
        if self._by_length:
            listed = self._by_length.sorted(listed)
        self._scan(_Pass(results, flush, False, 0), 0, listed, 0, len(listed))

    def _scan(self, state: _Pass, stage: int, listed: np.ndarray, place: int, stop: int) -> None:
        """Scan with the screen numbered `stage`, and with finer ones over the stretches where it fails."""
        pace = self._pace(stage)
        while place < stop and not self._cancelled[0]:
            screen, recheck = self._prepare(stage, len(listed) > 0)
            reached, measured = scan(
                screen, recheck, self._exact, state.results, self._row_filter, pace, listed, place, stop
            )
            pairs = (reached - place) * len(self._queries) if state.tallied else 0
            self._job.tally(self._screens[stage].name, pairs, measured)
            self.measured += measured
            state.flush()
            state.rows_seen += reached - place
            place = reached
            if pace.budget[0] < 0:
                # Bounds tighten as rows go by, so the screen gets another try each time their number has tripled.
                place = min(stop, reached + max(FINER_SCREEN_MIN_ROWS, 2 * state.rows_seen))
                self._scan(state, stage + 1, listed, reached, place)
                pace = self._pace(stage)

    def _prepare(self, stage: int, listed: bool) -> tuple[Screening, Recheck]:
        screen = self._screens[stage]
        isa = self._space.isa
        metric, queries, lengths = self._as_seen_by(screen)
        shape = PanelShape.fitting(len(self._queries), screen.lane_dtype, metric, isa)
        is_short = screen.rows.columns <= SHORT_ROW_COLUMNS
        function = screen_function(type(screen), metric, screen.rows.layout, shape, listed, is_short, isa).address
        if stage not in self._prepared:
            encoded = screen.encode(queries)
            panels = shape.pack(encoded, shape.empty(len(encoded), encoded.shape[1], screen.lane_dtype))
            next_rows = self._screens[stage + 1].rows if screen.is_prefilter else self._space.rows
            screening = Screening(
                function=function,
                rows=screen.rows.address,
                scale=screen.scale,
                next_rows=next_rows.values_address,
                next_row_bytes=next_rows.row_bytes,
                panels=panels.reshape(len(panels), panels[0].size).view(np.uint8),
                lanes=shape.queries,
                bounds=np.full(len(panels) * shape.queries, -np.inf),
                hits=np.zeros((most_hits(isa), 2), np.int64),
                lengths=lengths,
            )
            self._prepared[stage] = screening, self._recheck(stage + 1) if screen.is_prefilter else Recheck()
        screening, recheck = self._prepared[stage]
        return screening._replace(function=function), recheck

    def _recheck(self, stage: int) -> Recheck:
        screen = self._screens[stage]
        isa = self._space.isa
        metric, queries, _ = self._as_seen_by(screen)
        self._query_codes = BlockRows(padded_for_recheck(screen.encode(queries), isa))
        function = recheck_function(metric, screen.rows.layout, isa).address
        cost = self._in_exact_distances(screen.cost * RECHECK_SLOWNESS)
        return Recheck(function, self._query_codes.address, screen.rows.address, screen.scale, cost)

    def _as_seen_by(self, screen: Screen) -> tuple[Metric, np.ndarray, Lengths]:
        """The metric and the queries that a screen works with. Under inner product, the int8 screens get cosine's."""
        if self._by_length is None:
            return self._space.metric, self._queries, Lengths()
        directions = isinstance(screen, Int8Screen)
        lengths = Lengths(self._by_length.rows.lengths, self._polar_queries.lengths, np.zeros(2), directions)
        if directions:
            return self._polar_queries.directions.metric, self._unit_queries, lengths
        return self._space.metric, self._queries, lengths

    @cached_property
    def _polar_queries(self) -> Polar:
        return Polar.of(self._queries, self._space.isa, None)

    @cached_property
    def _unit_queries(self) -> np.ndarray:
        return self._polar_queries.directions.rows.points(slice(None))

    def _pace(self, stage: int) -> Pace:
        screen = self._screens[stage]
        tile_rows = self._space.isa.tile_rows
        queries = len(self._queries)
        row_bytes = screen.rows.row_bytes + (self._screens[stage + 1].rows.row_bytes if screen.is_prefilter else 0)
        longest = max(1, CHUNK_BYTES // (row_bytes * tile_rows)) * tile_rows
        first = min(longest, FIRST_CHUNK_TILES * tile_rows)
        if screen is self._screens[-1]:
            return Pace(first, longest, 0.0, np.array([np.inf]), self._cancelled)
        # Once this share of the pairs is measured in vain, the next screen would be the cheaper way.
        break_even = self._in_exact_distances(self._screens[stage + 1].cost - screen.cost)
        # Among wide rows distances differ less, so even a good screen passes more while the bounds are loose.
        wideness = max(1, self._space.rows.columns / EXACT_OVERHEAD_COLUMNS)
        budget = np.array([FIRST_BUDGET_PER_QUERY * wideness * queries], float)
        return Pace(first, longest, break_even * queries, budget, self._cancelled)

    def _in_exact_distances(self, cost_per_column: float) -> float:
        columns = self._space.rows.columns
        return cost_per_column * columns / (columns + EXACT_OVERHEAD_COLUMNS)
