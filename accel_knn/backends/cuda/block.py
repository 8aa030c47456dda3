"""A block of rows, kept on the card if it fits and otherwise passed through it in pieces."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...metrics import Metric
from ...neighbors import Neighbors
from ...runtime.gpu_arrays import card_of, lies_on_gpu
from ...runtime.job import Job
from ..protocol import Collect, Scope
from . import operands, screens
from .arrays import fill_result
from .device import GPU_PASSING_SHARE, CardFullError, Device, groups
from .operands import CardOperand
from .pieces import Extent, cover
from .rounds import MOST_ROWS, Rounds
from .scan import CardScan
from .source import TEAM
from .structs import CardBest, CardMatrix, CardScope

GPU_KEPT_SHARE = 0.8  # of the card's memory, the most that one block of rows may keep
GPU_NEIGHBOURS_EXPECTED_IN_A_RADIUS = 256


class _Piece(NamedTuple):
    """Some rows and some queries, ready on the card."""

    queries: slice
    plan: Rounds
    scope: CardScope
    exact: screens.CardScreen
    screen: screens.CardScreen | None


class CudaBlock:
    def __init__(self, rows: np.ndarray, metric: Metric, device: Device) -> None:
        self._rows = rows
        self._metric = metric
        self._device = device
        self._bound = operands.screen_bound(rows, metric, device.can_screen)
        if self._bound and not device.trusts("bit screen" if metric.compares_bits else "int8 screen"):
            self._bound = None
        self._row_bytes = operands.bytes_per_row(rows, metric)
        self._kept: CardOperand | None = None
        if len(rows) <= self._most_rows(GPU_KEPT_SHARE):
            with device.active(), contextlib.suppress(CardFullError):
                self._kept = operands.prepare_rows(rows, metric, device, self._bound)
                device.wait()  # Other threads may search on other streams.

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        k = best.indices.shape[1]

        def scan_piece(piece: _Piece) -> None:
            part = best.of(piece.queries)
            on_card = part if lies_on_gpu(part.indices) else self._upload(part)
            result = CardBest(on_card.distances, on_card.indices, k, piece.scope.first_row)
            CardScan(self._device, piece.plan, piece.scope, result, job).nearest(piece.exact, piece.screen)
            if on_card is not part:
                self._device.get_into(part.distances, on_card.distances)
                self._device.get_into(part.indices, on_card.indices)

        self._cover(queries, scope, k, scan_piece)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        def scan_piece(piece: _Piece) -> None:
            def renumber(query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
                collect(piece.queries.start + query, piece.scope.first_row + rows, distances)

            # The bound stands where a k-th neighbour would, as row -1, which wins every tie.
            fixed = self._empty_result((piece.queries.stop - piece.queries.start, 1), bound)
            result = CardBest(fixed.distances, fixed.indices, 1, piece.scope.first_row)
            CardScan(self._device, piece.plan, piece.scope, result, job).within(renumber, piece.exact, piece.screen)

        self._cover(queries, scope, GPU_NEIGHBOURS_EXPECTED_IN_A_RADIUS, scan_piece)

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        device = self._device
        distances = np.empty(len(rows))

        def measure_piece(row_span: slice, on_card: CardOperand, pair_span: slice) -> None:
            inside = pair_span.start + np.flatnonzero(
                (rows[pair_span] >= row_span.start) & (rows[pair_span] < row_span.stop)
            )
            if not len(inside):
                return
            first, last = query[inside[[0, -1]]]
            asked = operands.prepare_rows(queries[first : last + 1], self._metric, device)
            pairs = device.put(np.stack([query[inside] - first, rows[inside] - row_span.start], axis=1, dtype=np.int64))
            found = device.empty(len(inside), np.float64)
            arguments = asked.rows, on_card.rows, CardMatrix.of(pairs), found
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
        """A search on the GPU builds nothing that it keeps."""

    def _cover(self, queries: np.ndarray, scope: Scope, k: int, scan_piece: Callable[[_Piece], None]) -> None:
        device = self._device
        metric = self._metric
        if card_of(queries) not in (None, device.card):
            raise ValueError(f"The index is on GPU {device.card} and the queries are on GPU {card_of(queries)}.")
        survivors = screens.survivors_per_neighbour(self._rows.shape[1], metric, self._bound)

        def work(row_span: slice, rows: CardOperand, query_span: slice) -> None:
            piece_scope = self._upload_scope(scope, row_span, query_span)
            batch = operands.prepare_queries(queries[query_span], metric, device, self._bound, rows.frame)
            exact = screens.ExactCardScreen(batch, rows, metric, device)
            screen = self._bound and screens.tensor_screen(batch, rows, metric, self._bound, device)
            scan_piece(_Piece(query_span, Rounds(len(rows), k, survivors), piece_scope, exact, screen))

        plan = Rounds(len(self._rows), k, survivors)
        query_bytes = operands.bytes_per_query(queries, metric)
        self._for_each_piece(
            Extent(len(queries), plan.batch_size(query_bytes), plan.bytes_per_query + query_bytes), work
        )

    def _for_each_piece(self, others: Extent, work: Callable[[slice, CardOperand, slice], None]) -> None:
        """Call `work` with each piece of the rows, as a span and on the card, and each piece of the other side."""
        count = len(self._rows)
        passing: dict[tuple[int, int], CardOperand] = {}  # the latest piece, which serves all of the other side

        def rows_on_card(span: slice) -> CardOperand:
            if (kept := self._kept) and span == slice(0, count):
                return kept
            self._kept = None  # It leaves no room for a scan.
            if (span.start, span.stop) not in passing:
                passing.clear()
                piece = operands.prepare_rows(self._rows[span], self._metric, self._device, self._bound)
                passing[span.start, span.stop] = piece
            return passing[span.start, span.stop]

        is_kept = self._kept is not None
        rows = Extent(count, count if is_kept else self._most_rows(GPU_PASSING_SHARE), self._row_bytes, is_kept)
        with self._device.active():
            cover(rows, others, lambda row_span, other_span: work(row_span, rows_on_card(row_span), other_span))

    def _most_rows(self, share_of_memory: float) -> int:
        return min(MOST_ROWS, int(share_of_memory * self._device.memory_bytes) // self._row_bytes)

    def _upload(self, best: Neighbors) -> Neighbors:
        """A result that holds no row yet is made on the card instead of being copied there."""
        bound = best.distances[0, 0]
        if (best.indices[:, 0] < 0).all() and (best.distances[:, [0, -1]] == bound).all():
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
