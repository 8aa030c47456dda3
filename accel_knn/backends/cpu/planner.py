"""Chooses the screens for a block of rows, and cuts a scan into tasks. No choice here can change an answer."""

import math

import numpy as np

from ...job import Job
from ...memory import MB, spans
from ...metrics import HAMMING, Metric
from . import codes
from .isa import InstructionSet
from .screens import Float32Screen, Float64Screen, Int8Screen, NoScreen, PopcountScreen, Screen

WIDEST_SCREENED = codes.MAX_COLUMNS
NARROWEST_FOR_INT8 = 5  # below this, unpacking a dot product costs more than float32 differences do
QUERIES_THAT_REPAY_CODES = 48

TASK_QUERIES = 256  # enough to share each fetch of the rows
SCRATCH_BYTES = 80 * MB  # for all threads together
_PANEL_BYTES_PER_COLUMN = 24  # of a query: its panels for all three screens, and copies made while packing
_ROWS_PER_NEIGHBOUR_IN_A_PART = 64  # each part of the rows must fill its heaps anew


def screens_for(
    rows: np.ndarray, metric: Metric, expected_queries: float, isa: InstructionSet, job: Job
) -> list[Screen]:
    """The screens to try, cheapest first. The last is never given up."""
    columns = rows.shape[1]
    if columns > WIDEST_SCREENED:
        return [NoScreen(rows)]
    if metric is HAMMING:
        return [PopcountScreen(rows)]
    screens = [Float32Screen(rows), Float64Screen(rows)]
    if isa.int8_dot and columns >= NARROWEST_FOR_INT8 and expected_queries >= QUERIES_THAT_REPAY_CODES:
        return [Int8Screen(rows, job), *screens]
    return screens


def query_groups(queries: int, columns: int, threads: int, isa: InstructionSet) -> tuple[list[slice], int]:
    """Spans of queries to scan together, and how many such scans may run at once within the memory limit."""
    lanes, panel = isa.lanes, isa.panel_queries
    query_bytes = _PANEL_BYTES_PER_COLUMN * (min(columns, WIDEST_SCREENED) + codes.HEADER_WORDS)
    affordable = SCRATCH_BYTES // query_bytes
    # Several groups per thread even out the threads' speeds.
    wanted = min(TASK_QUERIES, queries // (4 * threads) if threads > 1 else queries + panel - 1)
    size = max(panel, min(wanted, affordable // threads) // panel * panel) if affordable >= panel * threads else lanes
    return spans(queries, size), max(1, affordable // size)


def row_parts(rows: int, queries: int, groups: int, k: int, threads: int) -> list[slice]:
    """Spans of rows to scan apart and merge, when the query groups alone would leave threads idle."""
    wanted = threads // math.gcd(groups, threads) if groups < 2 * threads else 1
    affordable = 8 * MB // (16 * queries * k)
    parts = max(1, min(wanted, affordable, rows // (_ROWS_PER_NEIGHBOUR_IN_A_PART * k)))
    return spans(rows, -(-rows // parts))
