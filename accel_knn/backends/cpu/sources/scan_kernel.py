"""The scan's kernel: run a screen down the rows, measure its survivors exactly, and offer them to a collector."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ..codegen.compiler import call, helper, inlined, kernel
from ..kernels.collectors import Collector, offer, room
from ..kernels.filters import Filter
from ..kernels.lengths import Lengths, screen_bound, start_chunk


class Screening(NamedTuple):
    """A screen, made ready for one group of queries."""

    function: int  # from `screen_function`
    rows: int  # `Rows.address`
    scale: float
    next_rows: int  # where the values that are read next of a survivor start,
    next_row_bytes: int  # and how far apart they are
    panels: np.ndarray  # bytes, a row for each panel
    bounds: np.ndarray  # (panel, lane); minus infinity where the lane has no query
    hits: np.ndarray
    lengths: Lengths = Lengths()


class Recheck(NamedTuple):
    """The int8 screen on whole rows, for the pairs that survive a prefilter."""

    function: int = 0  # from `recheck_function`, or 0 if there is no prefilter
    queries: int = 0  # `Rows.address`, of their codes
    rows: int = 0
    scale: float = 1.0
    cost: float = 0.0  # of one pair, in exact distances


class Measuring(NamedTuple):
    function: int  # from `exact_distances`
    queries: int  # the address of their values
    rows: int  # `Rows.address`
    pairs: np.ndarray  # room for the surviving (query, row) pairs of one call to the screen
    distances: np.ndarray  # and for their distances


class Pace(NamedTuple):
    """How many rows to take at a time, and when to give a screen up."""

    first_chunk: int  # short, so that a screen that fails is noticed early
    longest_chunk: int  # the rows that stay in the cache while every panel passes over them
    budget_per_row: float  # what each row adds to the budget
    budget: np.ndarray  # one entry: how many more exact distances the screen may waste
    cancelled: np.ndarray


@kernel
def scan(
    screen: Screening,
    recheck: Recheck,
    exact: Measuring,
    collector: Collector,
    scope: Filter,
    pace: Pace,
    listed: np.ndarray,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """Scan the rows in range(start, stop), or if `listed` is not empty, those at these places in it.

    Ends early if the budget or the collector's room runs out. Returns the place reached and the pairs measured.
    """
    queries, lanes = len(scope.numbers), screen.bounds.shape[1]
    measured, chunk = 0, pace.first_chunk
    while start < stop and pace.budget[0] >= 0 and room(collector) >= pace.first_chunk * queries:
        end = min(stop, start + min(chunk, room(collector) // queries))
        first_row = scope.first_row + (listed[start] if len(listed) else start)
        if len(screen.lengths.rows):
            start_chunk(screen.lengths, listed, start, end)
        for panel in range(len(screen.panels)):
            place, bounds, first_query = end, screen.bounds[panel], panel * lanes
            for lane in range(min(lanes, queries - first_query)):
                bounds[lane] = screen_bound(screen.lengths, collector, first_query + lane, first_row)
                if bounds[lane] > -np.inf:  # Otherwise the chunk has nothing for this query.
                    place = start
            while place < end:
                if pace.cancelled[0]:
                    return stop, measured
                place = run_screen(screen, panel, listed, place, end)
                count = list_survivors(screen.hits, first_query, exact.pairs)
                if recheck.function:
                    pace.budget[0] -= count * recheck.cost
                    for i in range(count):
                        exact.distances[i] = bounds[exact.pairs[i, 0] - first_query]
                    count = run_recheck(recheck, exact, count)
                measure(exact, count)
                pace.budget[0] -= count - _collect(collector, scope, screen.lengths, exact, count, bounds, first_query)
                measured += count
        pace.budget[0] += pace.budget_per_row * (end - start)
        start, chunk = end, min(2 * chunk, pace.longest_chunk)
    return start, measured


@inlined
def run_screen(screen: Screening, panel: int, listed: np.ndarray, start: int, stop: int) -> int:
    rows = (screen.rows, listed.ctypes.data, start, stop)
    queries = (screen.panels[panel].ctypes.data, screen.bounds[panel].ctypes.data, screen.scale)
    return call(screen.function, (*rows, *queries, screen.hits.ctypes.data, screen.next_rows, screen.next_row_bytes))


@inlined
def list_survivors(hits: np.ndarray, first_query: int, pairs: np.ndarray) -> int:
    count = hit = 0
    while hits[hit, 1]:
        row, bits = hits[hit, 0], hits[hit, 1]
        while bits:
            pairs[count, 0], pairs[count, 1] = first_query + trailing_zeros(bits), row
            bits &= bits - 1
            count += 1
        hit += 1
    return count


@inlined
def run_recheck(recheck: Recheck, exact: Measuring, count: int) -> int:
    """Keep the listed pairs that pass, and return their number. Their bounds must be in `exact.distances`."""
    pairs = (exact.pairs.ctypes.data, exact.distances.ctypes.data, count)
    return call(recheck.function, (recheck.queries, recheck.rows, recheck.scale, *pairs))


@inlined
def measure(exact: Measuring, count: int) -> None:
    call(exact.function, (exact.queries, exact.rows, exact.pairs.ctypes.data, count, exact.distances.ctypes.data))


@helper
def _collect(
    collector: Collector,
    scope: Filter,
    lengths: Lengths,
    exact: Measuring,
    count: int,
    bounds: np.ndarray,
    first_query: int,
) -> int:
    """Offer the measured pairs, tighten the panel's `bounds`, and return how many pairs were kept."""
    kept = 0
    for i in range(count):
        query, row = exact.pairs[i, 0], scope.first_row + exact.pairs[i, 1]
        if offer(collector, scope, query, row, exact.distances[i]):
            # The scan's later rows have higher numbers, so the screen need not pass those that only tie with this one.
            bounds[query - first_query] = screen_bound(lengths, collector, query, row + 1)
            kept += 1
    return kept
