"""Starts a scan from a guess at each query's bound, made on a sample of the rows. A wrong guess costs only time.

Without one, bounds start infinite and tighten slowly: rows sorted from far to near would all enter the lists.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from .....neighbors import Neighbors, empty_lists
from ...kernels.result_sets import KNearest
from .group import GroupScan

# On 2,000 rows a guess costs 15%. From here on it costs nothing, and gains 11% if the longest rows come first (Zen 3).
GUESS_MIN_ROWS = 4096
GUESS_MIN_NEIGHBOURS = 48  # queries × k; with fewer, we guess only if the rows look sorted
# Rows for each sampled row, at a large k and at a small one. Half or twice as many change the time by 3% (Zen 3).
GUESS_STRIDES = (16, 64)
GUESS_SAMPLE_MAX_ROWS = 200_000  # the sample stops growing at this many rows
GUESS_DEVIATIONS = 4  # a margin that leaves about one guess in 20,000 too low

GOLDEN_RATIO = (5**0.5 - 1) / 2


def scan_from_guess(scan_of: Callable[[slice], GroupScan], lists: KNearest, part: slice) -> None:
    """Offer `lists` the rows of `part`. `scan_of` sets up a scan for a span of its queries."""
    queries, k = lists.indices.shape
    rows = part.stop - part.start
    scan = scan_of(slice(0, len(lists.indices)))
    pays = rows >= max(GUESS_MIN_ROWS, 4 * k)
    if pays and queries * k < GUESS_MIN_NEIGHBOURS:
        # A small search needs a guess only on sorted rows, so it tries the first few without one.
        first = slice(part.start, part.start + rows // 64)
        part = slice(part.start + rows // 64, part.stop)
        scan.run(first, lists, lists.flush)
        pays = scan.measured > queries * max(rows // 256, 8 * k)  # Then the rows look sorted.
    if not pays:
        scan.run(part, lists, lists.flush)
        return
    lists.window[:, 1] = guesses = _guess(scan, lists, part)
    scan.run(part, lists, lists.flush)
    if len(wrong := np.flatnonzero((lists.distances[:, -1] >= guesses) & (guesses < np.inf))):
        # These queries have every row below the guess, and need the rest. Even a row at the guess might win a tie.
        span = slice(int(wrong[0]), int(wrong[-1]) + 1)
        again = KNearest.over(Neighbors(lists.distances[span], lists.indices[span]))
        again.window[:, 0] = guesses[span]
        scan_of(span).run(part, again, again.flush, tallied=False)


def _guess(scan: GroupScan, lists: KNearest, part: slice) -> np.ndarray:
    """For each query, a distance that very likely reaches its k-th neighbour.

    A sample is expected to hold its share of the k nearest rows. The guess is the distance of the sampled row whose
    rank is that number plus a safety margin.
    """
    queries, k = lists.indices.shape
    rows = part.stop - part.start
    stride = max(GUESS_STRIDES[0], min(GUESS_STRIDES[1], int(200 / math.sqrt(k))))
    count = min(rows, GUESS_SAMPLE_MAX_ROWS) // stride
    expected = k * count / rows
    rank = max(1, min(k, math.ceil(expected + GUESS_DEVIATIONS * (math.sqrt(expected) + 0.5))))
    nearest = KNearest.over(empty_lists(queries, rank))
    nearest.window[:, 1] = lists.distances[:, -1]
    scan.run_sample(_scattered(count, part.start, rows), nearest, nearest.flush)
    with np.errstate(under="ignore"):
        return np.nextafter(nearest.distances[:, -1], np.inf)


@lru_cache(64)  # Every task of a search takes the same sample.
def _scattered(count: int, first: int, rows: int) -> np.ndarray:
    """Row numbers that cover a span evenly from the first on, and follow no period that the rows may have."""
    return first + (np.arange(count) * GOLDEN_RATIO % 1 * rows).astype(np.int64)
