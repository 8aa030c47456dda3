"""One scan of some rows for a batch of queries.

The quick way launches all its rounds without waiting for any, and sorts each query's neighbours once at the end. A
query fails if its buffer overflows or a guessed bound proves too low. Its result is then untouched, and it is scanned
again the careful way: round by round, with bounds from exact distances, and at the worst with no screen.
"""

from collections.abc import Callable

import numpy as np

from ...runtime.job import Job
from ...runtime.memory import spans
from ..protocol import Collect
from .device import Device
from .rounds import Rounds
from .screens import CardScreen
from .source import SELECT, STRIPE
from .structs import ENTRY_BYTES, CardBest, CardChosen, CardCollector, CardScope, CardStripes

GPU_PAIRS_PER_LOT = 2**19  # that a radius search hands to the host at once

_PAIR = np.dtype([("distance", np.float64), ("query", np.int32), ("row", np.int32)])  # select.cu

# Runs some rounds of a screen for the listed queries, takes what they found, and returns the queries that failed.
_Attempt = Callable[[CardScreen, list[CardStripes], np.ndarray], np.ndarray]


class CardScan:
    """It allocates all that it needs before it changes a result, so it can be tried again if the card is full."""

    def __init__(self, device: Device, plan: Rounds, scope: CardScope, best: CardBest, job: Job) -> None:
        queries = len(best.rows)
        self._device = device
        self._plan = plan
        self._job = job
        self._everyone = np.arange(queries, dtype=np.int32)
        self._listed = device.empty(queries, np.int32)
        self._capacity = plan.capacity(queries)
        self._collector = CardCollector(
            scope,
            best,
            bounds=device.empty((queries, ENTRY_BYTES), np.int8),
            counts=device.empty((queries, 2), np.uint32),
            keys=device.empty((queries, self._capacity), np.uint64),
            rows=device.empty((queries, self._capacity), np.int32),
            capacity=self._capacity,
        )

    def nearest(self, exact: CardScreen, screen: CardScreen | None = None) -> None:
        """Merge each query's nearest rows into its result."""

        def attempt(
            screen: CardScreen, rounds: list[CardStripes], queries: np.ndarray, quick: bool = False
        ) -> np.ndarray:
            chosen = self._find(screen, rounds, queries, quick)
            self._device.launch(SELECT, "merge", chosen.length, chosen, self._collector)
            return queries[self._counts(screen, rounds, queries) > self._capacity]

        first = screen or exact
        rounds = self._plan.fewest(self._capacity, self._longest_round(first, self._everyone))
        failed = attempt(first, rounds, self._everyone, quick=True) if rounds else self._everyone
        if len(failed):
            self._scan_carefully(attempt, exact, screen, failed, reports_progress=not rounds)

    def within(self, collect: Collect, exact: CardScreen, screen: CardScreen | None) -> None:
        """Hand `collect` the pairs that beat their query's bound, numbered within this scan."""
        offsets_on_card = self._device.empty(len(self._everyone) + 1, np.int64)
        lot = self._device.empty((min(GPU_PAIRS_PER_LOT, self._collector.keys.size), 2), np.int64)

        def attempt(screen: CardScreen, rounds: list[CardStripes], queries: np.ndarray) -> np.ndarray:
            chosen = self._find(screen, rounds, queries, quick=False)
            counts = self._counts(screen, rounds, queries)
            has_failed = counts > self._capacity
            offsets = np.r_[0, np.cumsum(np.where(has_failed, 0, counts), dtype=np.int64)]
            offsets_on_card[: len(offsets)].set(offsets)
            for span in spans(int(offsets[-1]), len(lot)):
                length = span.stop - span.start
                arguments = chosen, self._collector, offsets_on_card, span.start, length, lot
                self._device.launch(SELECT, "list_pairs", chosen.length, *arguments)
                pairs = lot[:length].get().view(_PAIR)[:, 0]
                collect(pairs["query"].astype(np.int64), pairs["row"].astype(np.int64), pairs["distance"].copy())
            return queries[has_failed]

        self._scan_carefully(attempt, exact, screen, self._everyone, reports_progress=True)

    def _scan_carefully(
        self,
        attempt: _Attempt,
        exact: CardScreen,
        screen: CardScreen | None,
        queries: np.ndarray,
        reports_progress: bool,
    ) -> None:
        for stripes in self._plan.gentle(self._capacity, self._longest_round(screen or exact, queries)):
            failed = attempt(screen, [stripes], queries) if screen else queries
            if len(failed):
                self._scan_exactly(attempt, exact, stripes, failed)
            if 2 * len(failed) > len(queries):
                screen = None  # These data defeat it.
            if reports_progress:
                self._job.advance(len(queries) * self._plan.rows_in(stripes))

    def _scan_exactly(self, attempt: _Attempt, exact: CardScreen, stripes: CardStripes, queries: np.ndarray) -> None:
        """Halves the stripes for as long as a buffer overflows, or the launch would be too long."""
        if stripes.length <= self._longest_round(exact, queries):
            queries = attempt(exact, [stripes], queries)
        if len(queries):
            half = stripes.length // 2
            for first, length in [(stripes.first, half), (stripes.first + half, stripes.length - half)]:
                self._scan_exactly(attempt, exact, stripes._replace(first=first, length=length), queries)

    def _find(self, screen: CardScreen, rounds: list[CardStripes], queries: np.ndarray, quick: bool) -> CardChosen:
        """Fill the buffers of these queries."""
        chosen = CardChosen(None, len(queries))
        if len(queries) < len(self._everyone):
            self._listed[: len(queries)].set(queries)
            chosen = CardChosen(self._listed, len(queries))
        screen.start(chosen, self._collector)
        queued_pairs = 0
        for number, stripes in enumerate(rounds):
            pairs = len(queries) * self._plan.rows_in(stripes)
            if number:
                screen.tighten(chosen, self._collector)
            if queued_pairs >= screen.pairs_per_launch:
                self._device.wait()  # Ctrl-C and the progress bar need the host to keep pace with the card.
                queued_pairs = 0
            screen.run(stripes, chosen, self._collector)
            queued_pairs += pairs
            if quick:
                self._job.advance(pairs)
        screen.finish(chosen, self._collector, may_guess=quick)
        return chosen

    def _counts(self, screen: CardScreen, rounds: list[CardStripes], queries: np.ndarray) -> np.ndarray:
        """Wait for the card, and return how many candidates each of these queries holds."""
        held, measured = self._collector.counts.get()[queries].astype(np.int64).T
        pairs = len(queries) * sum(map(self._plan.rows_in, rounds))
        self._job.tally(screen.name, pairs, pairs if screen.is_exact else int(measured.sum()))
        return held

    @staticmethod
    def _longest_round(screen: CardScreen, queries: np.ndarray) -> int:
        return max(1, screen.pairs_per_launch // (len(queries) * STRIPE))
