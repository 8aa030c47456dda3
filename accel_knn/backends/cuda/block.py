"""A block of rows, kept on the card if it fits and otherwise streamed through it, and the two collectors."""

import contextlib
from collections.abc import Callable

import numpy as np

from ...metrics import Metric
from ...neighbors import Neighbors
from ...runtime.gpu_arrays import card_of, lies_on_gpu
from ...runtime.job import Job
from ...runtime.memory import MB, spans
from ..protocol import Collect, Scope
from . import operands, scan, sieves
from .device import CardFullError, Device
from .pieces import Axis, cover
from .scan import Scan
from .structs import Best, CardScope, Collector

KEPT_SHARE = 0.8  # of the card's memory, at most, for one block of an index
STREAMED_BYTES = 1024 * MB
PAIRS_PER_LOT = 2**19
NEIGHBOURS_EXPECTED_IN_A_RADIUS = 256

_NO_OWN_ROW = -(2**62)

# Scans some rows for some queries, given the sieves and the scope in the piece's own numbering.
_ScanPiece = Callable[[slice, int, CardScope, sieves.Sieve, sieves.Sieve | None], None]


class CudaBlock:
    def __init__(self, rows: np.ndarray, metric: Metric, device: Device, lasting: bool) -> None:
        self._rows, self._metric, self._device = rows, metric, device
        self._screened = operands.has_screen(rows, metric, device.can_screen)
        self._row_bytes = operands.bytes_per_row(rows, metric)
        self._kept: operands.Operand | None = None
        room = KEPT_SHARE * device.memory_bytes if lasting else STREAMED_BYTES
        if len(rows) <= min(scan.MOST_ROWS, room // self._row_bytes):
            with device.active(), contextlib.suppress(CardFullError):
                self._kept = self._prepare(rows)

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        k = best.indices.shape[1]

        def scan_piece(
            span: slice, rows: int, scope: CardScope, exact: sieves.Sieve, screen: sieves.Sieve | None
        ) -> None:
            on_card = Best(self._device.put(best.distances[span]), self._device.put(best.indices[span]), k)
            piece = Scan(self._device, rows, scope, on_card, job, scan.capacity_for(k, rows))
            piece.run(exact, screen, piece.merge)
            if not lies_on_gpu(best.indices):
                best.distances[span] = on_card.keys.get()
                best.indices[span] = on_card.rows.get()

        self._cover(queries, scope, k, scan_piece)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        def scan_piece(
            span: slice, rows: int, scope: CardScope, exact: sieves.Sieve, screen: sieves.Sieve | None
        ) -> None:
            def hand_over(collector: Collector, counts: np.ndarray) -> None:
                for slots in spans(int(counts.max()), PAIRS_PER_LOT // len(counts)):
                    distances, numbers = collector.found.keys[slots].get(), collector.found.rows[slots].get()
                    slot, query = np.nonzero(np.arange(slots.start, slots.stop)[:, None] < counts)
                    inside = distances[slot, query] < bound
                    slot, query = slot[inside], query[inside]
                    collect(
                        span.start + query, np.int64(scope.first_row) + numbers[slot, query], distances[slot, query]
                    )

            # The bound stands where the k-th neighbour would, as row 0, which wins every tie.
            shape = (span.stop - span.start, 1)
            fixed = Best(self._device.put(np.full(shape, bound)), self._device.put(np.zeros(shape, np.int64)), 1)
            capacity = scan.capacity_for(NEIGHBOURS_EXPECTED_IN_A_RADIUS, rows)
            Scan(self._device, rows, scope, fixed, job, capacity).run(exact, screen, hand_over)

        self._cover(queries, scope, NEIGHBOURS_EXPECTED_IN_A_RADIUS, scan_piece)

    def _cover(self, queries: np.ndarray, scope: Scope, k: int, scan_piece: _ScanPiece) -> None:
        device, metric, count = self._device, self._metric, len(self._rows)
        if card_of(queries) not in (None, device.card):
            raise ValueError(f"The index is on GPU {device.card} and the queries are on GPU {card_of(queries)}.")
        streamed: dict[tuple[int, int], operands.Operand] = {}  # the latest piece, for every batch of queries

        def rows_on_card(span: slice) -> operands.Operand:
            if (kept := self._kept) and span == slice(0, count):
                return kept
            self._kept = None  # it leaves no room for a scan
            if (span.start, span.stop) not in streamed:
                streamed.clear()
                streamed[span.start, span.stop] = self._prepare(self._rows[span])
            return streamed[span.start, span.stop]

        def work(row_span: slice, query_span: slice) -> None:
            rows = rows_on_card(row_span)
            batch = self._prepare(queries[query_span], rows.frame)
            own_row = _NO_OWN_ROW if scope.own_row is None else scope.own_row + query_span.start
            mask = None if scope.mask is None else device.put(scope.mask[row_span])
            screen = sieves.screen(batch, rows, metric, device) if self._screened else None
            piece_scope = CardScope(scope.first_row + row_span.start, own_row, mask)
            scan_piece(query_span, len(rows), piece_scope, sieves.exact(batch, rows, metric, device), screen)

        step = count if self._kept else min(scan.MOST_ROWS, STREAMED_BYTES // self._row_bytes)
        query_bytes = scan.bytes_per_query(k, count) + operands.bytes_per_row(queries, metric)
        row_axis = Axis(count, step, self._row_bytes, held=self._kept is not None)
        with device.active():
            cover(row_axis, Axis(len(queries), scan.batch_size(k, count), query_bytes), work)

    def _prepare(self, rows: np.ndarray, frame: operands.Frame | None = None) -> operands.Operand:
        return operands.prepare(rows, self._metric, self._device, self._screened, frame)
