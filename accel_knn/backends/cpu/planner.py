"""Chooses the screens for a block of rows, and cuts a scan into tasks. No choice here can change an answer."""

import math
from typing import NamedTuple

from ...job import Job
from ...memory import MB, spans
from ...metrics import HAMMING
from . import codes
from .formulas import FORMULAS
from .group import REFINEMENT_OVERHEAD
from .isa import InstructionSet
from .nibbles import NibbleScreen
from .screens import Float32Screen, Float64Screen, Int8Screen, NoScreen, PopcountScreen, Rows, Screen
from .threads import threads_for
from .tiles import WIDEST_PANEL

WIDEST_SCREENED = codes.MAX_COLUMNS
NARROWEST_FOR_INT8 = 5  # below this, unpacking a dot product costs more than float32 differences do
QUERIES_THAT_REPAY_CODES = 48

TASK_QUERIES = 256  # enough to share each fetch of the rows
SCRATCH_BYTES = 80 * MB  # for all threads together
_PANEL_BYTES_PER_COLUMN = 24  # of a query: its panels for all three screens, and copies made while packing
_COLLECTOR_BYTES = 2**14  # of a query: a radius search's list of pairs, and the copies made of it
_ROWS_PER_NEIGHBOUR_IN_A_PART = 64  # each part of the rows must fill its heaps anew


class Plan(NamedTuple):
    """A scan has a task for each group of queries and each part of the rows."""

    groups: list[slice]
    parts: list[slice]
    max_threads: int
    work: float


def screens_for(rows: Rows, expected_queries: float, isa: InstructionSet, job: Job) -> list[Screen]:
    """The screens to try, cheapest first. The last is never given up."""
    columns = rows.values.shape[1]
    if columns > WIDEST_SCREENED:
        return [NoScreen(rows)]
    if rows.metric == HAMMING:
        by_lookup = isa.byte_lookup and columns <= NibbleScreen.MAX_WORDS
        return [NibbleScreen(rows) if by_lookup else PopcountScreen(rows)]
    if rows.metric.p:
        return [Float64Screen(rows)]
    screens = [Float32Screen(rows), Float64Screen(rows)]
    codes_pay = columns >= NARROWEST_FOR_INT8 and expected_queries >= QUERIES_THAT_REPAY_CODES
    if isa.int8_dot and FORMULAS[rows.metric.name].squared and codes_pay:
        return [Int8Screen(rows, isa.int8_dot, job), *screens]
    return screens


def plan_scan(queries: int, rows: Rows, k: int, isa: InstructionSet, job: Job) -> Plan:
    count, columns = rows.values.shape
    sweeping = max(queries, isa.lanes) * count * (columns + 16) * FORMULAS[rows.metric.name].work
    refining = queries * min(8 * k, count) * 64 * (columns + REFINEMENT_OVERHEAD)
    threads = threads_for(sweeping + refining, job)
    groups, max_threads = _query_groups(queries, columns, threads, isa)
    return Plan(groups, _row_parts(count, queries, len(groups), k, threads), max_threads, sweeping + refining)


def _query_groups(queries: int, columns: int, threads: int, isa: InstructionSet) -> tuple[list[slice], int]:
    """Spans of queries to scan together, and how many such scans may run at once within the memory limit."""
    affordable = SCRATCH_BYTES // (_PANEL_BYTES_PER_COLUMN * min(columns, WIDEST_SCREENED) + _COLLECTOR_BYTES)
    unit = WIDEST_PANEL if affordable >= WIDEST_PANEL * threads else isa.lanes
    largest = max(unit, min(TASK_QUERIES, affordable // threads) // unit * unit)
    groups, start = [], 0
    while left := queries - start:
        # Groups shrink towards the end, so that the threads finish together.
        share = left // (2 * threads) if threads > 1 else left
        size = min(left, largest, max(unit, share // unit * unit))
        groups.append(slice(start, start + size))
        start += size
    return groups, max(1, affordable // largest)


def _row_parts(rows: int, queries: int, groups: int, k: int, threads: int) -> list[slice]:
    """Spans of rows to scan apart and merge, when the query groups alone would leave threads idle."""
    wanted = threads // math.gcd(groups, threads) if groups < 2 * threads else 1
    affordable = 8 * MB // (16 * queries * k)
    parts = max(1, min(wanted, affordable, rows // (_ROWS_PER_NEIGHBOUR_IN_A_PART * k)))
    return spans(rows, -(-rows // parts))
