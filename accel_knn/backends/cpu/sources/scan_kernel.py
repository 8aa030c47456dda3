"""The scan: sweep a screen over the rows, refine its survivors, and offer the near ones to a collector."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ..codegen.compiler import call, helper, kernel
from ..kernels.collectors import Collector, bound_of, offer, room


class Sweep(NamedTuple):
    """A screen made ready for one group of queries."""

    function: int  # from `sweep_function`
    rows: int  # the address of the screen's rows
    row_items: int
    factors: int
    scale: float
    queries: int
    panels: np.ndarray  # bytes, a row per panel
    bounds: np.ndarray  # (panel, lane); 0 where the lane has no query
    hits: np.ndarray  # (row, mask of lanes), up to the first mask of 0


class Sieve(NamedTuple):
    """A coarser sweep before the main one, which then reads only the rows that some query of a panel needs."""

    sweep: Sweep
    passed: np.ndarray  # room for a chunk's row numbers; empty if there is no sieve
    toll: float  # what each of them takes from the patience


class Refinement(NamedTuple):
    function: int  # from `exact_distances`
    queries: int  # addresses
    rows: int
    factors: int
    columns: int
    row_bytes: int
    first_row: int  # the number of the block's first row in the whole data
    own_rows: np.ndarray  # the number of the row that each query leaves out, or -1
    survivors: np.ndarray  # room for the (query, row) pairs of one pause,
    distances: np.ndarray  # and for their distances


class Pace(NamedTuple):
    first_chunk: int  # rows; short at first, so that a defeated screen is noticed early
    longest_chunk: int  # what stays in the cache while every panel passes over it
    futile_per_row: float  # what each row adds to the patience
    patience: np.ndarray  # of one entry: how many more futile refinements the screen is allowed
    cancelled: np.ndarray


@kernel
def scan(
    sieve: Sieve, sweep: Sweep, exact: Refinement, collector: Collector, pace: Pace, listed: int, start: int, stop: int
) -> tuple[int, int]:
    """Scan range(start, stop) of the rows, or of the list of rows at address `listed` if the sweep reads one.

    Ends early if the patience or the collector's room runs out. Returns the place reached and the pairs refined.
    """
    lanes, refined, chunk = sweep.bounds.shape[1], 0, pace.first_chunk
    while start < stop and pace.patience[0] >= 0 and room(collector) >= pace.first_chunk * sweep.queries:
        if pace.cancelled[0]:
            return stop, refined
        end = min(stop, start + min(chunk, room(collector) // sweep.queries))
        for panel in range(len(sweep.panels)):
            numbers, place, last = listed, start, end
            if len(sieve.passed):
                numbers, place = int(np.int64(sieve.passed.ctypes.data)), 0
                last = _sift(sieve, sweep, panel, listed, start, end)
                pace.patience[0] -= sieve.toll * last
            while place < last:
                if pace.cancelled[0]:
                    return stop, refined
                place = _until_pause(sweep, sweep.bounds, panel, numbers, place, last, exact.rows, exact.row_bytes)
                count = _refine(exact, sweep.hits, panel * lanes)
                pace.patience[0] -= count - _collect(collector, exact, count, sweep.bounds[panel], panel * lanes)
                refined += count
        pace.patience[0] += pace.futile_per_row * (end - start)
        start, chunk = end, min(2 * chunk, pace.longest_chunk)
    return start, refined


@helper
def _until_pause(
    sweep: Sweep, bounds: np.ndarray, panel: int, listed: int, start: int, stop: int, fetched: int, row_bytes: int
) -> int:
    """Sweep, and start fetching what will be read next of each surviving row."""
    rows = (sweep.rows, sweep.row_items, sweep.factors, listed, start, stop)
    queries = (sweep.panels[panel].ctypes.data, bounds[panel].ctypes.data, sweep.scale)
    return call(sweep.function, (*rows, *queries, sweep.hits.ctypes.data, fetched, row_bytes))


@helper
def _sift(sieve: Sieve, main: Sweep, panel: int, listed: int, place: int, stop: int) -> int:
    """List the rows that pass the sieve, and return their number."""
    count = 0
    while place < stop:
        place = _until_pause(sieve.sweep, main.bounds, panel, listed, place, stop, main.rows, 4 * main.row_items)
        hit = 0
        while sieve.sweep.hits[hit, 1]:
            sieve.passed[count] = sieve.sweep.hits[hit, 0]
            count, hit = count + 1, hit + 1
    return count


@helper
def _refine(exact: Refinement, hits: np.ndarray, first_query: int) -> int:
    """List the survivors, give each its exact distance, and return their number."""
    count = hit = 0
    while hits[hit, 1]:
        row, mask = hits[hit, 0], hits[hit, 1]
        while mask:
            exact.survivors[count, 0], exact.survivors[count, 1] = first_query + trailing_zeros(mask), row
            mask &= mask - 1
            count += 1
        hit += 1
    listed = (exact.survivors.ctypes.data, count, exact.distances.ctypes.data)
    return call(exact.function, (exact.queries, exact.rows, exact.factors, exact.columns, *listed))


@helper
def _collect(collector: Collector, exact: Refinement, count: int, bounds: np.ndarray, first_query: int) -> int:
    """Offer the survivors that are below their bounds, and return how many were."""
    offered = 0
    for i in range(count):
        query, row = exact.survivors[i, 0], exact.first_row + exact.survivors[i, 1]
        # Rows come in order, so one that ties with a query's farthest neighbour loses.
        if exact.distances[i] < bounds[query - first_query] and row != exact.own_rows[query]:
            offer(collector, query, row, exact.distances[i])
            bounds[query - first_query] = bound_of(collector, query)
            offered += 1
    return offered
