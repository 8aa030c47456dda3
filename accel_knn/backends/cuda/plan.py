"""Plans a scan: the sample and the rank from which a query's bound is guessed, and the room for what then passes."""

import math
from typing import NamedTuple

from .source import TILE_ROWS

GPU_ROWS_PER_SAMPLED_ROW = 16
GPU_GUESS_DEVIATIONS = 4.3  # of the number of neighbours in the sample; one guess in 100,000 is then too low
GPU_LARGEST_CAPACITY = 2**21  # of one query's candidates, which keeps its buffers within the memory limit
GPU_NEIGHBOURS_EXPECTED_IN_A_RADIUS = 256

SLOT_BYTES = 12
LOG_ENTRY_BYTES = 36

_COARSE, _FINE = 32, 8  # rows for each of the sample's minima: a thread's part of a tile, or a quarter of that
_FULLEST_MINIMA = 0.8


class ScanPlan(NamedTuple):
    capacity: int  # each query's slots for candidates
    log_entries: int = 0  # for each query, on average
    within: float = 0  # the rows that should lie within a query's bound
    sample_rows: int = 0  # none if there is no guess
    rows_per_minimum: int = _COARSE
    rank: int = 0

    @property
    def minima(self) -> int:
        return self.sample_rows // self.rows_per_minimum


def sample_rows(rows: int, fewest: int) -> int:
    return min(rows, max(fewest, rows // GPU_ROWS_PER_SAMPLED_ROW)) // TILE_ROWS * TILE_ROWS


def guess_rank(k: int, share: float) -> int:
    """More of the k nearest than a sample of that share is likely to hold: a binomial quantile, with its skew."""
    spread = GPU_GUESS_DEVIATIONS * math.sqrt(k * share * (1 - share))
    return min(k, math.ceil(k * share + spread + 2.5 * (1 - share)))


def plan_nearest(rows: int, k: int, survivors: float, fewest_sampled: int, caution: int = 1) -> ScanPlan:
    """`survivors` pass the screen for each row within a bound. `caution` multiplies the rank."""
    sampled = sample_rows(rows, fewest_sampled)
    rank = min(k, caution * guess_rank(k, 1 / (rows // sampled))) if sampled else k
    rows_per_minimum = _COARSE if sampled // _COARSE >= 64 * rank else _FINE
    minima = sampled // rows_per_minimum
    if rank >= _FULLEST_MINIMA * minima:
        return _with_room(rows, rows, rows, 1)
    usual = -minima * math.log1p(-rank / minima)  # rows of the sample, since near ones may share a minimum
    most = usual + 6 * math.sqrt(usual) + 6
    plan = _with_room(rows, usual * rows / sampled, most * rows / sampled, survivors)
    return plan._replace(sample_rows=sampled, rows_per_minimum=rows_per_minimum, rank=rank)


def plan_within(rows: int, survivors: float) -> ScanPlan:
    return _with_room(rows, GPU_NEIGHBOURS_EXPECTED_IN_A_RADIUS, 4 * GPU_NEIGHBOURS_EXPECTED_IN_A_RADIUS, survivors)


def _with_room(rows: int, usual: float, most: float, survivors: float) -> ScanPlan:
    """Sixteen queries share a log, which therefore needs less to spare than one query's slots do."""
    beside_outliers = min(2 * TILE_ROWS, rows // 32)  # These rows have coarse codes, and pass for every query.
    capacity = min(rows, GPU_LARGEST_CAPACITY, math.ceil(most * survivors) + beside_outliers)
    spare = min(2, 1.25 + 8 / math.sqrt(usual))  # Larger counts vary less.
    log_entries = min((rows + TILE_ROWS) // 8, GPU_LARGEST_CAPACITY, math.ceil(spare * usual * survivors))
    return ScanPlan(capacity, log_entries, usual)
