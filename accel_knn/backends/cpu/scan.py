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
    hits: np.ndarray


class Refinement(NamedTuple):
    function: int  # from `exact_distance`
    queries: np.ndarray  # bytes, a row per query
    rows: np.ndarray  # likewise
    columns: int
    first_row: int  # the number of rows[0] in the whole data
    own_row: int  # query i leaves out the row numbered own_row + i
    distances: np.ndarray  # a heap per query
    indices: np.ndarray


class Pace(NamedTuple):
    first_chunk: int  # rows; short at first, so that a defeated screen is noticed early
    longest_chunk: int  # what stays in the cache while every panel passes over it
    futile_per_row: float  # the screen is given up past this many refinements that changed nothing,
    futile_at_first: float  # plus this many
    cancelled: np.ndarray


@kernel
def scan(sweep: Sweep, refinement: Refinement, pace: Pace, start: int, stop: int) -> tuple[int, int]:
    """Returns the row reached, which is short of `stop` if the screen was given up, and the pairs refined."""
    lanes = sweep.bounds.shape[1]
    for query in range(len(refinement.queries)):
        sweep.bounds[query // lanes, query % lanes] = refinement.distances[query, 0]

    refined, chunk, patience = 0, pace.first_chunk, pace.futile_at_first
    while start < stop and patience >= 0:
        end = min(stop, start + chunk)
        for panel in range(len(sweep.panels)):
            row = start
            while row < end:
                if pace.cancelled[0]:
                    return stop, refined
                row = _sweep_until_pause(sweep, panel, row, end)
                survivors, kept = _refine(refinement, sweep.hits, sweep.bounds[panel], panel * lanes)
                refined += survivors
                patience -= survivors - kept
        patience += pace.futile_per_row * (end - start)
        start, chunk = end, min(2 * chunk, pace.longest_chunk)
    return start, refined


@helper
def _sweep_until_pause(sweep: Sweep, panel: int, start: int, stop: int) -> int:
    addresses = (sweep.panels[panel].ctypes.data, sweep.bounds[panel].ctypes.data, sweep.hits.ctypes.data)
    return _call(
        sweep.function, (sweep.rows, sweep.row_items, start, stop, *addresses, sweep.scale), np.int64
    )


@helper
def _refine(
    refinement: Refinement, hits: np.ndarray, bounds: np.ndarray, first_query: int
) -> tuple[int, int]:
    """Give each survivor its exact distance. Returns how many there were, and how many entered a heap."""
    survivors = kept = 0
    for hit in range(len(hits)):
        row, mask = hits[hit, 0], hits[hit, 1]
        if mask == 0:
            break
        number = refinement.first_row + row
        while mask:
            lane = trailing_zeros(mask)
            mask &= mask - 1
            query = first_query + lane
            pair = (
                refinement.queries[query].ctypes.data,
                refinement.rows[row].ctypes.data,
                refinement.columns,
            )
            distance = _call(refinement.function, pair, np.float64)
            survivors += 1
            # Rows come in order, so one that ties with the worst neighbour loses.
            if distance < bounds[lane] and number != refinement.own_row + query:
                heap = refinement.distances[query]
                sink(heap, refinement.indices[query], len(heap), np.int64(0), distance, number)
                bounds[lane] = heap[0]
                kept += 1
    return survivors, kept


@intrinsic
def _call(typing: Any, address: Any, arguments: Any, result: Any) -> Any:
    """Call the C function at `address`. One compiled scan thus serves every screen, type and instruction set."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        values = [builder.extract_value(operands[1], i) for i in range(len(arguments))]
        function = ir.FunctionType(context.get_value_type(signature.return_type), [v.type for v in values])
        return builder.call(builder.inttoptr(operands[0], function.as_pointer()), values)

    return result.instance_type(types.int64, arguments, result), emit
