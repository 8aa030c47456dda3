"""One scan of some rows for a batch of queries: six launches and one wait.

A query fails if its guessed bound proves too low, or if more rows pass than it has room for. Its result is then
untouched, and it is scanned again: with more room and a more cautious guess, then by a finer screen, then exactly,
and at last in pieces so short that every row has room.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from ...runtime.job import Job
from ...runtime.memory import spans
from ..protocol import Collect
from .batch import QUERY_STATE_BYTES, CardBatch, CardBest, CardChosen, CardGuessing, CardSample, CardScope
from .device import CardFullError, groups
from .ladder import Ladder
from .operands import CardOperand
from .pieces import Extent, cover
from .plan import GPU_LARGEST_CAPACITY, SLOT_BYTES, ScanPlan, plan_nearest, plan_within
from .screens import GpuScreen, Launch
from .source import TEAM
from .structs import Packed
from .tree import TreeScreen

GPU_PAIRS_PER_LOT = 2**19  # that a radius search hands to the host at once

# On an H100, a warp for each query took 1,000,000 queries on 1,024 × 128 from 15.6 ms to 3.8. On an H200 it finishes
# rows of 384 columns in 0.7 of a block's time, and rows of 768 in the same.
GPU_FEWEST_QUERIES_BY_WARP = 2000
_MOST_BY_WARP = 16  # search.cu

_PAIR = np.dtype([("distance", np.float64), ("query", np.int32), ("row", np.int32)])  # batch.cuh
_FEWEST_QUERIES_TO_RECORD = 16
_QUERY_MULTIPLES = 256, 16, 1  # that fill the kernels' blocks, or at least their warps and logs


class Goal(NamedTuple):
    """What a search wants for each query."""

    k: int  # 0 for all the rows within a radius
    left_out: int = 0  # the most rows that a query excludes, which may be its nearest

    def plan(self, screen: GpuScreen, queries: int, again: bool = False) -> ScanPlan:
        survivors = screen.survivors(self.k, queries) * (1 + again)
        if not self.k:
            return plan_within(screen.length, survivors)
        if isinstance(screen, TreeScreen):
            return ScanPlan(capacity=1)
        # One query with a long list of exclusions is not to slow all the others.
        wanted = self.k + (self.left_out if again else min(self.left_out, 4 * self.k + 256))
        return plan_nearest(screen.length, wanted, survivors, screen.fewest_sampled, 1 + again)

    def front(self, screen: GpuScreen, plan: ScanPlan) -> int:
        """The slots in which `finish` sets the likeliest candidates aside."""
        return self.k if screen.estimates and self.k < plan.capacity else 0

    def query_bytes(self, screen: GpuScreen, plan: ScanPlan) -> int:
        slots = SLOT_BYTES * (plan.capacity + self.front(screen, plan))
        pairs = 0 if self.k else _PAIR.itemsize * plan.capacity
        return QUERY_STATE_BYTES + 8 + slots + pairs + 4 * plan.minima + screen.scratch_bytes(plan)


def batch_size(screen: GpuScreen, query_bytes: int, budget: int) -> int:
    """As many queries as fit and keep a launch short. An eighth of the memory is for what does not grow with them."""
    size = min(budget * 7 // 8 // query_bytes, max(64, screen.pairs_per_launch // screen.length))
    return next((size - size % multiple for multiple in _QUERY_MULTIPLES if size >= multiple), 1)


class CardScan(NamedTuple):
    ladder: Ladder
    queries: CardOperand
    scope: CardScope
    best: CardBest
    goal: Goal
    collect: Collect | None  # for a radius search; it gets the pairs as they are numbered within this scan
    job: Job

    def run(self, screen: GpuScreen, plan: ScanPlan, budget: int) -> None:
        """If this raises CardFullError, it has changed no result. `budget` is the memory for rescans."""
        failed = self._attempt(screen, plan)
        if not len(failed):
            return
        # If most queries fail, the screen is too coarse for these rows, and more room would not help.
        if not (2 * len(failed) > self.queries.given.rows and self.ladder.finer(len(failed))):
            failed = self._retry(screen, failed, budget)
        if len(failed) and (finer := self.ladder.finer(len(failed))):
            failed = self._retry(finer, failed, budget)
        if len(failed) and screen is not self.ladder.exact:
            failed = self._retry(self.ladder.exact, failed, budget)
        if len(failed):
            self._scan_in_pieces(failed, budget)

    def _retry(self, screen: GpuScreen, queries: np.ndarray, budget: int) -> np.ndarray:
        plan = self.goal.plan(screen, len(queries), again=True)
        failed = []
        for span in spans(len(queries), batch_size(screen, self.goal.query_bytes(screen, plan), budget)):
            failed.append(queries[span])
            with contextlib.suppress(CardFullError):
                failed[-1] = self._attempt(screen, plan, queries[span])
        return np.concatenate(failed)

    def _scan_in_pieces(self, queries: np.ndarray, budget: int) -> None:
        """No query can fail here: its bound is proved, and it has room for every row of a piece."""
        exact = self.ladder.exact
        slot_bytes = SLOT_BYTES + (0 if self.goal.k else _PAIR.itemsize)
        rows = min(exact.length, GPU_LARGEST_CAPACITY, max(1024, budget // 2 // slot_bytes // len(queries)))
        query_bytes = self.goal.query_bytes(exact, ScanPlan(rows))

        def work(row_span: slice, query_span: slice) -> None:
            piece = exact.only(row_span)
            if len(self._attempt(piece, ScanPlan(piece.length), queries[query_span])):
                raise RuntimeError(f"A kernel on {exact.device.name} has lost count of its rows. Please report this.")

        try:
            cover(
                Extent(exact.length, rows, slot_bytes),
                Extent(len(queries), budget * 7 // 8 // query_bytes, slot_bytes),
                work,
            )
        except CardFullError as error:  # Some results have changed, so the whole scan must not be tried again.
            raise MemoryError(*error.args) from None

    def _attempt(self, screen: GpuScreen, plan: ScanPlan, queries: np.ndarray | None = None) -> np.ndarray:
        """Scan for all the queries, or again for some. Returns those that failed. It allocates before it launches."""
        batch = self._allocate(screen, plan, queries)
        count, device, k = batch.chosen.length, screen.device, self.goal.k
        launch = Launch(batch, Packed(batch), plan)
        by_warp = count >= GPU_FEWEST_QUERIES_BY_WARP and 0 < k <= _MOST_BY_WARP

        def for_each_query(kernel: str, by_warp: bool) -> None:
            name, blocks = (f"{kernel}_by_warp", groups(32 * count)) if by_warp else (kernel, count)
            device.launch(screen.search_module, name, blocks, launch.packed)

        mask_words = 0 if batch.screen.in_mask is None else len(batch.screen.in_mask)
        device.launch(
            screen.search_module, "start", groups(max(count * TEAM, mask_words)), launch.packed, self.queries.given
        )
        if k and isinstance(screen, TreeScreen):
            screen.walk_to_nearest(launch)
        else:
            if plan.sample_rows:
                screen.scan_sample(launch)
                for_each_query("guess", by_warp and plan.rank <= _MOST_BY_WARP)
            screen.scan(launch)
            for_each_query("finish", by_warp)
        failures, logged, held, measured, pairs = batch.totals.get().tolist()
        if plan.within and count >= _FEWEST_QUERIES_TO_RECORD:
            screen.record(k, plan, max(logged, held) / count, 2 * failures > count)

        if self.collect and batch.pairs is not None:
            for span in spans(pairs, GPU_PAIRS_PER_LOT):
                lot = batch.pairs[span].get().view(_PAIR)[:, 0]
                self.collect(lot["query"].astype(np.int64), lot["row"].astype(np.int64), lot["distance"].copy())
        done = (count - failures) * screen.length
        measured = count * screen.length if screen.measures_all else measured
        unread = max(0, done - measured) if isinstance(screen, TreeScreen) else 0
        self.job.tally(screen.name if queries is None else f"{screen.name} rescan", done, measured, unread)
        self.job.advance(done)
        return np.sort(batch.failed[:failures].get()) if failures else np.empty(0, np.int32)

    def _allocate(self, screen: GpuScreen, plan: ScanPlan, queries: np.ndarray | None) -> CardBatch:
        device = screen.device
        if queries is None:
            chosen, margin = CardChosen(None, self.queries.given.rows), screen.margin
        else:
            chosen, margin = CardChosen(device.put(queries), len(queries)), min(1.0, 2 * screen.margin)
        count, front = chosen.length, self.goal.front(screen, plan)
        minima = device.empty(count * plan.minima, np.uint32) if plan.sample_rows else None
        sample = CardSample(screen.length, plan.sample_rows)
        return CardBatch(
            self.queries.rows,
            screen.rows,
            chosen,
            self.scope,
            self.best,
            states=device.empty(count * QUERY_STATE_BYTES, np.int8),
            keys=device.empty(count * (front + plan.capacity), np.uint64),
            candidate_rows=device.empty(count * (front + plan.capacity), np.int32),
            capacity=plan.capacity,
            front=front,
            totals=device.empty(5, np.int64),
            failed=device.empty(count, np.int32),
            pairs=None if self.goal.k else device.empty((count * plan.capacity, 2), np.int64),
            guessing=CardGuessing(sample, minima, plan.rows_per_minimum, plan.rank, margin),
            screen=screen.allocate(plan, count, self.scope.mask is not None),
        )
