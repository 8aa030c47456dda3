"""One task of a scan: a group of queries on its way down the rows, changing screen when one is defeated."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.tuning import tuning
from ...protocol import Scope
from ..codegen.isa import InstructionSet
from ..codegen.tiles import SIFTED_PANEL, WIDEST_PANEL, PanelShape
from ..kernels.collectors import Collector
from ..kernels.exact import exact_distances
from ..screens.base import Rows, Screen
from ..screens.loop import most_hits, sweep_function
from .scan_kernel import Pace, Refinement, Sieve, Sweep, scan

FIRST_CHUNK_TILES = 8

REFINEMENT_OVERHEAD = 128  # the fixed cost of refining a pair, in columns


@dataclass
class Trip:
    """One pass down some rows."""

    collector: Collector
    pause: Callable[[], None]
    tally: bool  # each pair counts once, however many passes meet it
    rows_seen: int


@dataclass
class GroupScan:
    rows: Rows
    screens: list[Screen]
    isa: InstructionSet
    queries: np.ndarray
    own_rows: np.ndarray
    scope: Scope
    cancelled: np.ndarray
    job: Job
    refined: int = 0
    _sweeps: dict[tuple[int, PanelShape], Sweep] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rows, most_survivors = self.rows, most_hits(self.isa) * WIDEST_PANEL
        self._refinement = Refinement(
            function=exact_distances(rows.metric, self.queries.dtype, rows.values.dtype, self.isa).address,
            queries=self.queries.ctypes.data,
            rows=rows.values.ctypes.data,
            factors=rows.factors.ctypes.data,
            columns=rows.values.shape[1],
            row_bytes=rows.values[0].nbytes,
            first_row=self.scope.first_row,
            own_rows=self.own_rows,
            survivors=np.empty((most_survivors, 2), np.int64),
            distances=np.empty(most_survivors),
        )

    def run(self, part: slice, collector: Collector, pause: Callable[[], None], tally: bool = True) -> None:
        """Offer `collector` the rows of `part`. `pause` is called last, and whenever the collector needs room."""
        trip = Trip(collector, pause, tally, self.scope.first_row)
        if self.scope.mask is None:
            self._scan(trip, 0, 0, part.start, part.stop)
            return
        # The sweep reads only the listed rows, so a mask saves time in proportion to what it leaves out.
        mask = self.scope.mask[part]
        for span in spans(len(mask), tuning.mask_rows_at_once):
            listed = np.flatnonzero(mask[span]).astype(np.int64, copy=False)
            listed += part.start + span.start
            self._scan(trip, 0, listed.ctypes.data, 0, len(listed))

    def run_sample(self, numbers: np.ndarray, collector: Collector, pause: Callable[[], None]) -> None:
        """Offer it the rows with these numbers. Out of order, they may break ties in any way."""
        listed = (numbers if self.scope.mask is None else numbers[self.scope.mask[numbers]]).astype(np.int64)
        self._scan(Trip(collector, pause, False, 0), 0, listed.ctypes.data, 0, len(listed))

    def _scan(self, trip: Trip, level: int, listed: int, place: int, stop: int) -> None:
        """Scan with the screen at `level`, and with finer ones over the stretches where it is defeated."""
        pace = self._pace(level)
        while place < stop and not self.cancelled[0]:
            sieve, sweep = self._stages(level, listed != 0, pace.longest_chunk)
            sweep.bounds.reshape(-1)[: len(self.queries)] = trip.collector.bounds()
            reached, refined = scan(sieve, sweep, self._refinement, trip.collector, pace, listed, place, stop)
            self.job.tally(self.screens[level].name, trip.tally * (reached - place) * len(self.queries), refined)
            self.refined += refined
            trip.pause()
            trip.rows_seen += reached - place
            place = reached
            if pace.patience[0] < 0:
                # Bounds tighten as rows go by, so the screen gets another try each time their number has tripled.
                place = min(stop, reached + max(tuning.shortest_detour, 2 * trip.rows_seen))
                self._scan(trip, level + 1, listed, reached, place)
                pace = self._pace(level)

    def _stages(self, level: int, listed: bool, chunk: int) -> tuple[Sieve, Sweep]:
        if not self.screens[level].is_sieve:
            sweep = self._sweep(level, listed, WIDEST_PANEL)
            return Sieve(sweep, np.empty(0, np.int64), 0.0), sweep
        sweep = self._sweep(level, listed, SIFTED_PANEL)
        toll = min(sweep.bounds.shape[1], len(self.queries)) * self._in_refinements(self.screens[level + 1].cost)
        return Sieve(sweep, np.empty(chunk, np.int64), toll), self._sweep(level + 1, True, SIFTED_PANEL)

    def _in_refinements(self, cost: float) -> float:
        columns = self.rows.values.shape[1]
        return cost * columns / (columns + REFINEMENT_OVERHEAD)

    def _sweep(self, level: int, listed: bool, widest: int) -> Sweep:
        screen, metric = self.screens[level], self.rows.metric
        shape = PanelShape.fitting(len(self.queries), screen.lane_dtype, metric, self.isa, widest)
        function = sweep_function(type(screen), metric, screen.items.dtype, shape, listed, self.isa).address
        if (level, shape) not in self._sweeps:
            encoded = screen.encode(self.queries)
            panels = shape.pack(encoded, shape.empty(len(encoded), encoded.shape[1], screen.lane_dtype))
            self._sweeps[level, shape] = Sweep(
                function=function,
                rows=screen.items.ctypes.data,
                row_items=screen.items.shape[1],
                factors=self._refinement.factors,
                scale=screen.scale,
                queries=len(encoded),
                panels=panels.reshape(len(panels), panels[0].size).view(np.uint8),
                bounds=np.zeros((len(panels), shape.queries)),
                hits=np.zeros((most_hits(self.isa), 2), np.int64),
            )
        return self._sweeps[level, shape]._replace(function=function)

    def _pace(self, level: int) -> Pace:
        screen, tile = self.screens[level], self.isa.tile_rows
        longest = max(1, tuning.chunk_bytes // (screen.items[0].nbytes * tile * (2 if screen.is_sieve else 1))) * tile
        first, queries = min(longest, FIRST_CHUNK_TILES * tile), len(self.queries)
        if screen is self.screens[-1]:
            return Pace(first, longest, 0.0, np.array([np.inf]), self.cancelled)
        # The share of futile refinements at which the next screen becomes the cheaper way.
        share = self._in_refinements(self.screens[level + 1].cost - screen.cost)
        return Pace(
            first, longest, share * queries, np.array([tuning.first_budget_per_query * queries], float), self.cancelled
        )
