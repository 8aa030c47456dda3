"""The one scan: in rounds, sieve some rows into capped buffers, and let the collector empty them.

Stripes of rows come in a scattered order, so each round's bounds rest on an even sample. In a round twice as long
as all before it, about 2k rows then beat a query's bound, and a few stripes more if the rows are sorted.
"""

import math
from collections.abc import Callable

import numpy as np

from ...runtime.job import Job
from ...runtime.memory import MB
from .device import Device, groups
from .sieves import SELECT, Sieve
from .source import STRIPE
from .structs import Best, Candidates, CardScope, Chosen, Collector, Stripes

BUFFER_BYTES = 256 * MB  # on the card, for all of a batch's candidates
SMALLEST_CAPACITY, LARGEST_CAPACITY = 2**11, 2**16
CAPACITY_PER_NEIGHBOUR = 32  # a screen passes several rows for each that is truly near enough
MOST_ROWS = 2**30  # of one scan, whose row numbers are 32-bit
MOST_QUERIES = 2**15

_CANDIDATE_BYTES = 12
_GOLDEN_SHARE = (math.sqrt(5) - 1) / 2

# Takes the candidates out of the buffers. It gets each query's count, which is 0 for one that overflowed.
Empty = Callable[[Collector, np.ndarray], None]


def capacity_for(k: int, rows: int) -> int:
    """At least a stripe, which therefore never overflows."""
    wanted = min(max(SMALLEST_CAPACITY, CAPACITY_PER_NEIGHBOUR * k), LARGEST_CAPACITY, rows)
    return groups(wanted, STRIPE) * STRIPE


def bytes_per_query(k: int, rows: int) -> int:
    return capacity_for(k, rows) * _CANDIDATE_BYTES + 16 * k


def batch_size(k: int, rows: int) -> int:
    return min(MOST_QUERIES, BUFFER_BYTES // bytes_per_query(k, rows))


class Scan:
    """Making one allocates all that it needs, so a scan that has begun cannot run out of memory."""

    def __init__(self, device: Device, rows: int, scope: CardScope, best: Best, job: Job, capacity: int) -> None:
        self._device, self._rows, self._job, queries = device, rows, job, len(best.keys)
        keys, numbers = (device.empty((capacity, queries), dtype) for dtype in (np.float64, np.int32))
        found = Candidates(device.empty(queries, np.uint32), keys, numbers, queries, capacity)
        self._collector, self._chosen = Collector(scope, best, found), device.empty(queries, np.int32)

    def merge(self, collector: Collector, counts: np.ndarray) -> None:
        """The `Empty` that keeps each query's k best."""
        self._device.launch(SELECT, "merge", len(counts), collector)

    def run(self, exact: Sieve, screen: Sieve | None, empty: Empty) -> None:
        everyone = np.arange(self._collector.found.queries, dtype=np.int32)
        total = groups(self._rows, STRIPE)
        stripes = Stripes(0, 0, _scattering_step(total), total)
        while (done := stripes.first + stripes.length) < total:
            stripes = stripes._replace(first=done, length=self._round_length(done, total, screen or exact))
            pending = everyone
            if screen:
                pending = self._attempt(screen, stripes, everyone, empty)
                if 2 * len(pending) > len(everyone):
                    screen = None  # these data defeat it
            if len(pending):
                self._sieve_exactly(exact, stripes, pending, empty)
            self._job.advance(len(everyone) * self._rows_in(stripes))

    def _round_length(self, done: int, total: int, sieve: Sieve) -> int:
        k, (*_, queries, capacity) = self._collector.best.k, self._collector.found
        growing = max(2 * done, groups(k, STRIPE))
        fitting = max(capacity // STRIPE, done * capacity // (2 * k))
        return max(1, min(growing, fitting, sieve.pairs_per_launch // (queries * STRIPE), total - done))

    def _sieve_exactly(self, exact: Sieve, stripes: Stripes, queries: np.ndarray, empty: Empty) -> None:
        """Halves the stripes for as long as a buffer overflows, or the launch would be too long."""
        if stripes.length == 1 or len(queries) * stripes.length * STRIPE <= exact.pairs_per_launch:
            queries = self._attempt(exact, stripes, queries, empty)
        if len(queries):
            half = stripes.length // 2
            for first, length in [(stripes.first, half), (stripes.first + half, stripes.length - half)]:
                self._sieve_exactly(exact, stripes._replace(first=first, length=length), queries, empty)

    def _attempt(self, sieve: Sieve, stripes: Stripes, queries: np.ndarray, empty: Empty) -> np.ndarray:
        """Returns the queries whose buffers overflowed, of which nothing was kept."""
        found = self._collector.found
        found.counts.set(np.zeros(found.queries, np.uint32))
        self._chosen[: len(queries)].set(queries)
        sieve.run(stripes, Chosen(self._chosen, len(queries)), self._collector)
        counts = found.counts.get()
        overflowed = np.flatnonzero(counts > found.capacity).astype(np.int32)
        counts[overflowed] = 0
        if counts.any():
            empty(self._collector, counts)
        self._job.tally(sieve.name, len(queries) * self._rows_in(stripes), int(counts.sum()))
        return overflowed

    def _rows_in(self, stripes: Stripes) -> int:
        turn_of_short_stripe = (stripes.total - 1) * pow(stripes.step, -1, stripes.total) % stripes.total
        has_short_stripe = 0 <= turn_of_short_stripe - stripes.first < stripes.length
        return stripes.length * STRIPE - has_short_stripe * (-self._rows % STRIPE)


def _scattering_step(total: int) -> int:
    """Its multiples visit every stripe once, each in one of the widest gaps that the others left."""
    step = round(total * _GOLDEN_SHARE)
    while math.gcd(step, total) != 1:
        step += 1
    return step
