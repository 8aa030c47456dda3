"""A block of rows, kept on the card if it fits and otherwise passed through it in pieces."""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from ...metrics import Metric
from ...neighbors import Neighbors
from ...runtime.gpu_arrays import card_of, lies_on_gpu
from ...runtime.job import Job
from ..protocol import Collect, Scope
from . import operands, screens
from .arrays import fill_result
from .batch import CardBest, CardScope
from .device import GPU_PASSING_SHARE, CardFullError, Device, groups
from .downloads import Downloads
from .ladder import Ladder
from .pieces import Extent, cover
from .scan import CardScan, Goal, batch_size
from .source import TEAM
from .structs import CardMatrix

GPU_KEPT_SHARE = 0.8  # of the card's memory, the most that one block of rows may keep

# Scans for some queries, given the result on the card and, for a radius search, what takes the pairs.
_RunScan = Callable[[Neighbors, Collect | None], None]


class CudaBlock:
    def __init__(self, rows: np.ndarray, metric: Metric, device: Device) -> None:
        self._rows = rows
        self._metric = metric
        self._device = device
        self._bound = operands.screen_bound(rows, metric, device.can_screen)
        if self._bound and not device.trusts("bit screen" if metric.compares_bits else "int8 screen"):
            self._bound = None
        self._row_bytes = operands.bytes_per_row(rows, metric)
        self._kept: Ladder | None = None
        if len(rows) <= self._most_rows(GPU_KEPT_SHARE):
            with device.active(), contextlib.suppress(CardFullError):
                self._kept = Ladder(rows, metric, device, self._bound)
                device.wait()  # Other threads may search on other streams.

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        done = 0

        def scan_piece(span: slice, first_row: int, run: _RunScan) -> None:
            nonlocal done
            if span.start < done:
                downloads.finish()  # These queries come again, for other rows, and start from their result so far.
            part = best if span.stop - span.start == len(queries) else best.of(span)
            on_card = part if lies_on_gpu(part.indices) else self._upload(part)
            run(on_card, None)
            if on_card is not part:
                downloads.start(*zip(part, on_card, strict=True))
                done = span.stop

        with Downloads(self._device) as downloads:
            self._cover(queries, scope, best.indices.shape[1], scan_piece, job)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        def scan_piece(span: slice, first_row: int, run: _RunScan) -> None:
            def renumber(query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
                collect(span.start + query, first_row + rows, distances)

            # The bound stands where a k-th neighbour would, as row -1, which wins every tie.
            run(self._empty_result((span.stop - span.start, 1), bound), renumber)

        self._cover(queries, scope, 0, scan_piece, job)

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        device = self._device
        distances = np.empty(len(rows))

        def measure_piece(row_span: slice, ladder: Ladder, pair_span: slice) -> None:
            inside = pair_span.start + np.flatnonzero(
                (rows[pair_span] >= row_span.start) & (rows[pair_span] < row_span.stop)
            )
            if not len(inside):
                return
            first, last = query[inside[[0, -1]]]
            asked = operands.prepare_rows(queries[first : last + 1], self._metric, device)
            pairs = device.put(np.stack([query[inside] - first, rows[inside] - row_span.start], axis=1, dtype=np.int64))
            found = device.empty(len(inside), np.float64)
            arguments = asked.rows, ladder.exact.rows, CardMatrix.of(pairs), found
            device.launch(screens.exact_module(self._metric), "measure_pairs", groups(len(inside) * TEAM), *arguments)
            distances[inside] = found.get()

        # A team of threads for each pair shares no loads, and so does less in a launch than a tile would.
        step = screens.exact_pairs_per_launch(self._rows.shape[1], self._metric) // TEAM
        self._for_each_piece(Extent(len(rows), step, item_bytes=24), measure_piece)
        job.advance(len(rows))
        job.tally("listed", len(rows), len(rows))
        return distances

    def nearest_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None = None
    ) -> bool:
        return False  # A tiny search spends its time on launches, and has no shorter way.

    def prepare_all(self, job: Job) -> None:
        if kept := self._kept:
            with self._device.active():
                kept.first(math.inf, k=1)

    def _cover(
        self, queries: np.ndarray, scope: Scope, k: int, scan_piece: Callable[[slice, int, _RunScan], None], job: Job
    ) -> None:
        """Call `scan_piece` with each span of the queries, for each piece of the rows and the number of its first."""
        device, metric, count = self._device, self._metric, len(queries)
        if card_of(queries) not in (None, device.card):
            raise ValueError(f"The index is on GPU {device.card} and the queries are on GPU {card_of(queries)}.")
        goal = Goal(k, scope.most_left_out(count))
        own_bytes = operands.operand_bytes(queries, metric) + 16 * max(k, 1)  # of a query and its result

        def work(row_span: slice, ladder: Ladder, offered: slice) -> int:
            screen = ladder.first(count, k)
            plan = goal.plan(screen, count)
            most = batch_size(screen, own_bytes + goal.query_bytes(screen, plan), device.batch_bytes)
            length = min(most, offered.stop - offered.start)
            span = slice(offered.start, offered.start + length)
            piece_scope = self._upload_scope(scope, row_span, span)
            asked = operands.put_rows(queries if length == count else queries[span], metric, device)

            def run(result: Neighbors, collect: Collect | None) -> None:
                best = CardBest(*result, max(k, 1), piece_scope.first_row)
                scan = CardScan(ladder, asked, piece_scope, best, goal, collect, job)
                scan.run(screen, plan, device.batch_bytes - length * own_bytes)

            scan_piece(span, piece_scope.first_row, run)
            return length

        buffer_bytes = min(17 * len(self._rows), 4096 * (k + 8))  # roughly
        self._for_each_piece(Extent(count, count, own_bytes + buffer_bytes), work)

    def _for_each_piece(self, others: Extent, work: Callable[[slice, Ladder, slice], int | None]) -> None:
        """Call `work` with each piece of the rows, as a span and on the card, and each piece of the other side."""
        count = len(self._rows)
        passing: dict[tuple[int, int], Ladder] = {}  # the latest piece, which serves all of the other side

        def rows_on_card(span: slice) -> Ladder:
            if (kept := self._kept) and span == slice(0, count):
                return kept
            self._kept = None  # It leaves no room for a scan.
            if (span.start, span.stop) not in passing:
                passing.clear()
                passing[span.start, span.stop] = Ladder(self._rows[span], self._metric, self._device, self._bound)
            return passing[span.start, span.stop]

        is_kept = self._kept is not None
        rows = Extent(count, count if is_kept else self._most_rows(GPU_PASSING_SHARE), self._row_bytes, is_kept)
        with self._device.active():
            cover(rows, others, lambda row_span, other_span: work(row_span, rows_on_card(row_span), other_span))

    def _most_rows(self, share_of_memory: float) -> int:
        return min(operands.MOST_ROWS, int(share_of_memory * self._device.memory_bytes) // self._row_bytes)

    def _upload(self, best: Neighbors) -> Neighbors:
        """A result that holds no row yet is made on the card instead of being copied there."""
        bound = best.distances[0, 0]
        if best.indices[:, 0].max() < 0 and (best.distances == bound).all():
            return self._empty_result(best.indices.shape, bound)
        return Neighbors(*map(self._device.put, best))

    def _empty_result(self, shape: tuple[int, ...], bound: float) -> Neighbors:
        result = Neighbors(self._device.empty(shape, np.float64), self._device.empty(shape, np.int64))
        fill_result(result, float(bound), -1, self._device)
        return result

    def _upload_scope(self, scope: Scope, rows: slice, queries: slice) -> CardScope:
        on_card = CardScope(scope.first_row + rows.start)
        if scope.own_row is not None:
            on_card = on_card._replace(own_row=scope.own_row + queries.start)
        if scope.mask is not None:
            on_card = on_card._replace(mask=self._device.put(scope.mask[rows]))
        if scope.excluded is not None:
            offsets = scope.excluded.offsets[queries.start : queries.stop + 1]
            on_card = on_card._replace(
                excluded_offsets=self._device.put(offsets - offsets[0]),
                excluded_rows=self._device.put(scope.excluded.rows[offsets[0] : offsets[-1]]),
            )
        return on_card
