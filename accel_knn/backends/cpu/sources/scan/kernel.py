"""The scan's kernel: run a screen down the rows, measure its survivors exactly, and offer them to a result set."""

from typing import NamedTuple

import numpy as np

from ...codegen.compiler import call, helper, inlined, kernel, trailing_zeros
from ...kernels.filters import Filter
from ...kernels.lengths import Lengths, screen_bound, start_chunk
from ...kernels.listed import PairList, measure_and_offer, prefetch_row
from ...kernels.result_sets import ResultSet, room
from ...screens.int8 import RecheckCall
from ...screens.loop import ScreenCall

# Survivors wait until there are this many, which gives their rows time to arrive from memory.
PAIRS_MEASURED_AT_ONCE = 24


class Screening(NamedTuple):
    """A screen, made ready for one group of queries."""

    function: int  # from `screen_function`
    rows: int  # `BlockRows.address`
    scale: float
    next_rows: int  # where the values that are read next of a survivor start,
    next_row_bytes: int  # and how far apart they are
    panels: np.ndarray  # bytes, a row for each panel
    lanes: int  # the queries of a panel
    bounds: np.ndarray  # of each query; minus infinity for the last panel's spare lanes
    hits: np.ndarray
    lengths: Lengths = Lengths()


class Recheck(NamedTuple):
    """The int8 screen on whole rows, for the pairs that survive a prefilter."""

    function: int = 0  # from `recheck_function`, or 0 if there is no prefilter
    queries: int = 0  # `BlockRows.address`, of their codes
    rows: int = 0
    scale: float = 1.0
    cost: float = 0.0  # of one pair, in exact distances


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
    exact: PairList,
    results: ResultSet,
    row_filter: Filter,
    pace: Pace,
    listed: np.ndarray,
    start: int,
    stop: int,
) -> tuple[int, int]:
    """Scan the rows in range(start, stop), or if `listed` is not empty, those at these places in it.

    Ends early if the budget or the result set's room runs out. Returns the place reached and the pairs measured.
    """
    queries = len(row_filter.numbers)
    lanes = screen.lanes
    measured = 0
    chunk = pace.first_chunk
    while start < stop and pace.budget[0] >= 0 and room(results) >= pace.first_chunk * queries:
        end = min(stop, start + min(chunk, room(results) // queries))
        waiting = 0
        if len(screen.lengths.rows):
            start_chunk(screen.lengths, listed, start, end)
        first_row = row_filter.first_row + (listed[start] if len(listed) else start)
        for panel in range(len(screen.panels)):
            place = end
            first_query = panel * lanes
            for query in range(first_query, min(first_query + lanes, queries)):
                screen.bounds[query] = screen_bound(screen.lengths, results, query, first_row)
                if screen.bounds[query] > -np.inf:  # Otherwise the chunk has nothing for this query.
                    place = start
            while place < end:
                if pace.cancelled[0]:
                    return stop, measured
                place = _run_screen(screen, panel, listed, place, end)
                count = _list_survivors(
                    screen.hits, first_query, min(lanes, queries - first_query), exact.pairs[waiting:]
                )
                if recheck.function:
                    pace.budget[0] -= count * recheck.cost
                    count = _run_recheck(recheck, exact, waiting, count, screen.bounds)
                waiting += count
                measured += count
                if waiting >= PAIRS_MEASURED_AT_ONCE:
                    pace.budget[0] -= _measure(screen, exact, waiting, results, row_filter)
                    waiting = 0
        if waiting:
            pace.budget[0] -= _measure(screen, exact, waiting, results, row_filter)
        pace.budget[0] += pace.budget_per_row * (end - start)
        start = end
        chunk = min(2 * chunk, pace.longest_chunk)
    return start, measured


@inlined
def _run_screen(screen: Screening, panel: int, listed: np.ndarray, start: int, stop: int) -> int:
    arguments = ScreenCall(
        rows=screen.rows,
        listed=listed,
        start=start,
        stop=stop,
        panel=screen.panels[panel],
        bounds=screen.bounds[panel * screen.lanes :],
        scale=screen.scale,
        hits=screen.hits,
        next_rows=screen.next_rows,
        next_row_bytes=screen.next_row_bytes,
        prefetch_stop=stop if panel == 0 else 0,  # Later panels find the rows in the cache.
    )
    return call(screen.function, arguments)


@inlined
def _list_survivors(hits: np.ndarray, first_query: int, queries: int, pairs: np.ndarray) -> int:
    """The lanes beyond so many `queries` are padding, and are never listed, whatever the screen made of them."""
    count = hit = 0
    in_use = (2 << (queries - 1)) - 1
    while hits[hit, 1]:
        row, bits = hits[hit, 0], hits[hit, 1] & in_use
        while bits:
            pairs[count, 0], pairs[count, 1] = first_query + trailing_zeros(bits), row
            bits &= bits - 1
            count += 1
        hit += 1
    return count


@inlined
def _run_recheck(recheck: Recheck, exact: PairList, first: int, count: int, bounds: np.ndarray) -> int:
    """Of so many pairs from `first` on, keep those that pass, and return their number."""
    pairs = exact.pairs[first:]
    their_bounds = exact.distances
    for i in range(count):
        their_bounds[i] = bounds[pairs[i, 0]]
    passed = call(
        recheck.function, RecheckCall(recheck.queries, recheck.rows, recheck.scale, pairs, their_bounds, count)
    )
    for i in range(passed):
        prefetch_row(exact, pairs[i, 1])
    return passed


@helper
def _measure(
    screen: Screening,
    exact: PairList,
    count: int,
    results: ResultSet,
    row_filter: Filter,
) -> int:
    """Measure the pairs that wait, offer them, and tighten the bounds. Returns how many were measured in vain."""
    kept = measure_and_offer(exact, count, results, row_filter)
    for i in range(kept):
        # Later rows have higher numbers, so the screen need not pass those that only tie with this one.
        query, next_row = exact.pairs[i, 0], row_filter.first_row + exact.pairs[i, 1] + 1
        screen.bounds[query] = screen_bound(screen.lengths, results, query, next_row)
    return count - kept
