"""The scan: sweep a screen over the rows, refine its survivors, and keep each query's nearest."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from .compiler import helper, kernel
from .selection import sink


class Sweep(NamedTuple):
    """A screen made ready for one group of queries."""

    function: int  # from `sweep_function`
    rows: int  # the address of the screen's rows
    row_items: int
    scale: float
    panels: np.ndarray  # bytes, a row per panel
    bounds: np.ndarray  # (panel, lane); 0 where the lane has no query
    hits: np.ndarray  # (row, mask of lanes), up to the first mask of 0


class Refinement(NamedTuple):
    function: int  # from `exact_distances`
    queries: int  # addresses
    rows: int
    columns: int
    row_bytes: int
    survivors: np.ndarray  # room for the (query, row) pairs of one pause,
    distances: np.ndarray  # and for their distances


class Heaps(NamedTuple):
    """Each query's nearest rows so far, the farthest of them first."""

    distances: np.ndarray
    indices: np.ndarray
    first_row: int  # the number of the block's first row in the whole data
    own_row: int  # query i leaves out the row numbered own_row + i


class Pace(NamedTuple):
    first_chunk: int  # rows; short at first, so that a defeated screen is noticed early
    longest_chunk: int  # what stays in the cache while every panel passes over it
    futile_per_row: float  # the screen is given up past this many refinements that changed nothing,
    futile_at_first: float  # plus this many
    cancelled: np.ndarray


@kernel
def scan(sweep: Sweep, exact: Refinement, heaps: Heaps, pace: Pace, start: int, stop: int) -> tuple[int, int]:
    """Returns the row reached, which is short of `stop` if the screen was given up, and the pairs refined."""
    lanes = sweep.bounds.shape[1]
    for query in range(len(heaps.distances)):
        sweep.bounds[query // lanes, query % lanes] = heaps.distances[query, 0]

    refined, chunk, patience = 0, pace.first_chunk, pace.futile_at_first
    while start < stop and patience >= 0:
        end = min(stop, start + chunk)
        for panel in range(len(sweep.panels)):
            row = start
            while row < end:
                if pace.cancelled[0]:
                    return stop, refined
                row = _sweep_until_pause(sweep, exact, panel, row, end)
                count = _refine(exact, sweep.hits, panel * lanes)
                kept = _keep_nearest(heaps, exact, count, sweep.bounds[panel], panel * lanes)
                refined += count
                patience -= count - kept
        patience += pace.futile_per_row * (end - start)
        start, chunk = end, min(2 * chunk, pace.longest_chunk)
    return start, refined


@helper
def _sweep_until_pause(sweep: Sweep, exact: Refinement, panel: int, start: int, stop: int) -> int:
    rows = (sweep.rows, sweep.row_items, start, stop)
    queries = (sweep.panels[panel].ctypes.data, sweep.bounds[panel].ctypes.data, sweep.scale)
    return _call(sweep.function, (*rows, *queries, sweep.hits.ctypes.data, exact.rows, exact.row_bytes))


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
    return _call(exact.function, (exact.queries, exact.rows, exact.columns, *listed))


@helper
def _keep_nearest(heaps: Heaps, exact: Refinement, count: int, bounds: np.ndarray, first_query: int) -> int:
    """Offer each survivor to its query's heap, and return how many entered."""
    kept = 0
    for i in range(count):
        query, row = exact.survivors[i, 0], heaps.first_row + exact.survivors[i, 1]
        heap = heaps.distances[query]
        # Rows come in order, so one that ties with the farthest neighbour loses.
        if exact.distances[i] < heap[0] and row != heaps.own_row + query:
            sink(heap, heaps.indices[query], len(heap), np.int64(0), exact.distances[i], row)
            bounds[query - first_query] = heap[0]
            kept += 1
    return kept


@intrinsic
def _call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address`. One compiled scan thus serves every screen, type and instruction set."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        values = [builder.extract_value(operands[1], i) for i in range(len(arguments))]
        function = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(operands[0], function.as_pointer()), values)

    return types.int64(types.int64, arguments), emit
