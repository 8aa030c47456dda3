"""One task of a scan: a group of queries on its way down the rows, changing screen when one is defeated."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ...job import Job
from ...memory import spans
from ..protocol import Scope
from .collectors import Collector
from .exact import exact_distances
from .isa import InstructionSet
from .scan import Pace, Refinement, Sweep, scan
from .screens import Rows, Screen
from .sweep import most_hits, sweep_function
from .tiles import WIDEST_PANEL, PanelShape

CHUNK_BYTES = 2**18  # of a screen's rows, to stay in the L2 cache
FIRST_CHUNK_TILES = 8
FUTILE_PER_QUERY_AT_FIRST = 96  # bounds start loose, so even a good screen begins with futile refinements
SHORTEST_DETOUR = 1024  # rows left to the finer screen before the coarser one is tried again
MASK_ROWS_AT_ONCE = 2**16

REFINEMENT_OVERHEAD = 128  # the fixed cost of refining a pair, in columns
_NO_OWN_ROW = -(2**62)


@dataclass
class GroupScan:
    rows: Rows
    screens: list[Screen]
    isa: InstructionSet
    queries: np.ndarray
    scope: Scope
    collector: Collector
    cancelled: np.ndarray
    job: Job
    make_room: Callable[[], None]  # empties the collector, if it is one that can fill up
    _sweeps: dict[int, Sweep] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rows, most_survivors = self.rows, most_hits(self.isa) * WIDEST_PANEL
        self._rows_seen = self.scope.first_row
        self._refinement = Refinement(
            function=exact_distances(rows.metric, self.queries.dtype, rows.values.dtype, self.isa).address,
            queries=self.queries.ctypes.data,
            rows=rows.values.ctypes.data,
            factors=rows.factors.ctypes.data,
            columns=rows.values.shape[1],
            row_bytes=rows.values[0].nbytes,
            first_row=self.scope.first_row,
            own_row=_NO_OWN_ROW if self.scope.own_row is None else self.scope.own_row,
            survivors=np.empty((most_survivors, 2), np.int64),
            distances=np.empty(most_survivors),
        )

    def run(self, part: slice) -> None:
        if self.scope.mask is None:
            self._scan(0, 0, part.start, part.stop)
            return
        # The sweep reads only the listed rows, so a mask saves time in proportion to what it leaves out.
        mask = self.scope.mask[part]
        for span in spans(len(mask), MASK_ROWS_AT_ONCE):
            listed = np.flatnonzero(mask[span]).astype(np.int64, copy=False)
            listed += part.start + span.start
            self._scan(0, listed.ctypes.data, 0, len(listed))

    def _scan(self, level: int, listed: int, place: int, stop: int) -> None:
        """Scan with the screen at `level`, and with finer ones over the stretches where it is defeated."""
        pace = self._pace(level)
        while place < stop and not self.cancelled[0]:
            sweep = self._sweep(level)
            sweep.bounds.reshape(-1)[: len(self.queries)] = self.collector.bounds()
            reached, refined = scan(sweep, self._refinement, self.collector, pace, listed, place, stop)
            self.job.tally(self.screens[level].name, (reached - place) * len(self.queries), refined)
            self.make_room()
            self._rows_seen += reached - place
            place = reached
            if pace.patience[0] < 0:
                # Bounds tighten as rows go by, so the screen gets another try each time their number has tripled.
                place = min(stop, reached + max(SHORTEST_DETOUR, 2 * self._rows_seen))
                self._scan(level + 1, listed, reached, place)
                pace = self._pace(level)

    def _sweep(self, level: int) -> Sweep:
        if level not in self._sweeps:
            screen, metric, masked = self.screens[level], self.rows.metric, self.scope.mask is not None
            encoded = screen.encode(self.queries)
            shape = PanelShape.fitting(len(encoded), screen.lane_dtype, metric, self.isa)
            panels = shape.pack(encoded, shape.empty(len(encoded), encoded.shape[1], screen.lane_dtype))
            self._sweeps[level] = Sweep(
                function=sweep_function(type(screen), metric, screen.items.dtype, shape, masked, self.isa).address,
                rows=screen.items.ctypes.data,
                row_items=screen.items.shape[1],
                scale=screen.scale,
                queries=len(encoded),
                panels=panels.reshape(len(panels), panels[0].size).view(np.uint8),
                bounds=np.zeros((len(panels), shape.queries)),
                hits=np.zeros((most_hits(self.isa), 2), np.int64),
            )
        return self._sweeps[level]

    def _pace(self, level: int) -> Pace:
        screen, columns, tile = self.screens[level], self.rows.values.shape[1], self.isa.tile_rows
        longest = max(1, CHUNK_BYTES // (screen.items[0].nbytes * tile)) * tile
        first, queries = min(longest, FIRST_CHUNK_TILES * tile), len(self.queries)
        if screen is self.screens[-1]:
            return Pace(first, longest, 0.0, np.array([np.inf]), self.cancelled)
        # The share of futile refinements at which the next screen becomes the cheaper way.
        share = (self.screens[level + 1].cost - screen.cost) * columns / (columns + REFINEMENT_OVERHEAD)
        return Pace(
            first, longest, share * queries, np.array([FUTILE_PER_QUERY_AT_FIRST * queries], float), self.cancelled
        )
