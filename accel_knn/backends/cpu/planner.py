"""Chooses a tree or screens for a block of rows, and cuts the work into tasks. No choice can change an answer."""

import math
from typing import NamedTuple

import numpy as np

from ...metrics import COSINE, HAMMING, MANHATTAN, Metric
from ...runtime.job import Job
from ...runtime.memory import MB, spans
from ...runtime.threads import threads_for
from ...runtime.tuning import tuning
from .codegen.formulas import FORMULAS
from .codegen.isa import InstructionSet
from .codegen.tiles import WIDEST_PANEL
from .kernels.collectors import inbox_size
from .screens import codes
from .screens import pca as rotation
from .screens.base import Float32Screen, Float64Screen, Int8Screen, NoScreen, PopcountScreen, Rows, Screen
from .screens.components import best_rotation
from .screens.popcount import NibbleScreen, ShortNibbleScreen
from .screens.uint8 import LevelScreen
from .sources import tree_build as tree
from .sources.scan_group import REFINEMENT_OVERHEAD
from .sources.tree_walk import Walker

WIDEST_SCREENED = codes.MAX_COLUMNS
NARROWEST_FOR_INT8 = 5  # below this, unpacking a dot product costs more than float32 differences do

LONGEST_REGROUPED = 256  # k; regrouped queries' lists are copied

_WORK_PER_NEIGHBOUR = 12_000
_WORK_PER_WALKING_TASK = 2e8
_WORK_TO_SET_A_SCAN_UP = 1.2e8

_PANEL_BYTES_PER_COLUMN = 24  # of a query: its panels for all three screens, and copies made while packing
_COLLECTOR_BYTES = 2**14  # of a query: a radius search's list of pairs, and the copies made of it


class Plan(NamedTuple):
    """A scan has a task for each group of queries and each part of the rows, and a walk one for each group."""

    groups: list[slice]
    parts: list[slice]
    max_threads: int
    work: float


def walker_for(rows: Rows, expected_queries: float, isa: InstructionSet, job: Job) -> Walker | None:
    count, columns = rows.values.shape
    repaying = (
        tuning.queries_that_repay_a_tree if columns < NARROWEST_FOR_INT8 else tuning.queries_that_repay_a_wide_tree
    )
    pays = (
        columns <= tuning.most_columns_for_a_tree
        and count >= tuning.fewest_rows_for_a_tree
        and expected_queries >= repaying
    )
    if rows.metric == HAMMING or count > tree.MAX_ROWS or not pays:
        return None
    with np.errstate(under="ignore"):
        points = rows.values * rows.factors[:, None] if rows.metric == COSINE else rows.values
    return Walker.of(tree.grow(points, job), rows.metric, isa)


class Screens:
    """A block's screens. A rotation is looked for once, when the queries that have come would have repaid it."""

    def __init__(self, rows: Rows, expected_queries: float, isa: InstructionSet, job: Job) -> None:
        self._rows, self._isa, self._screens = rows, isa, _screens_for(rows, expected_queries, isa, job)
        count, columns = rows.values.shape
        fits = tuning.fewest_columns_for_pca <= columns <= rotation.MAX_COLUMNS and count >= tuning.fewest_rows_for_pca
        repaying = max(tuning.queries_that_repay_pca, tuning.work_that_repays_pca / rows.values.size)
        self._queries_to_go = repaying if fits and isinstance(self._screens[0], Int8Screen) else math.inf

    def for_more_queries(self, queries: float, job: Job) -> list[Screen]:
        self._queries_to_go -= queries  # no lock: at worst, two threads find the same rotation
        if self._queries_to_go <= 0 and (dot := self._isa.int8_dot):
            self._queries_to_go, plain = math.inf, self._screens[-3:]
            with np.errstate(under="ignore"):
                if found := best_rotation(self._rows, self._isa, job):
                    self._screens = [rotation.RotatedScreen(self._rows, found, dot, job), *plain]
        return self._screens


def _screens_for(rows: Rows, expected_queries: float, isa: InstructionSet, job: Job) -> list[Screen]:
    """The screens to try, cheapest first. The last is never given up."""
    columns = rows.values.shape[1]
    if columns > WIDEST_SCREENED:
        return [NoScreen(rows)]
    if rows.metric == HAMMING:
        if not isa.byte_lookup or columns > NibbleScreen.MAX_WORDS:
            return [PopcountScreen(rows)]
        return [ShortNibbleScreen(rows) if columns <= ShortNibbleScreen.MAX_WORDS else NibbleScreen(rows)]
    if rows.metric.p:
        return [Float64Screen(rows)]
    screens = [Float32Screen(rows), Float64Screen(rows)]
    codes_pay = columns >= NARROWEST_FOR_INT8 and expected_queries >= tuning.queries_that_repay_codes
    if isa.int8_dot and FORMULAS[rows.metric.name].squared and codes_pay:
        return [Int8Screen(rows, isa.int8_dot, job), *screens]
    if isa.byte_differences and rows.metric == MANHATTAN and codes_pay:
        return [LevelScreen(rows, job), *screens]
    return screens


def is_small(queries: int, rows: int, columns: int, k: int, metric: Metric, has_tree: bool) -> bool:
    if has_tree:
        return queries <= 64 and queries * k <= 4096
    return queries * rows * (columns + 32) * (512 if metric.p else 32) <= tuning.fast_path_work


def walk_work(walker: Walker, steps: float, k: int) -> float:
    """Of one query, in the unit of threads.py."""
    return steps * (walker.tree.leaves.shape[1] * (2000 + 64 * walker.work) + 16_000) + k * _WORK_PER_NEIGHBOUR


def steps_worth_a_scan(walker: Walker, queries: int, rows: int, k: int) -> float:
    """How many steps of a walk take as long as one query's share of a scan."""
    sweeping = rows * (walker.tree.leaves.shape[1] * walker.work + 20) * max(1, 16 / queries)
    return (sweeping + k * _WORK_PER_NEIGHBOUR + _WORK_TO_SET_A_SCAN_UP / queries) / walk_work(walker, 1, 0)


def plan_walk(walker: Walker, start: int, stop: int, steps: float, k: int, job: Job) -> Plan:
    work, query_bytes = (stop - start) * walk_work(walker, steps, k), 256 + 16 * inbox_size(k)
    threads = threads_for(work, job)
    tasks = threads * math.ceil(work / (threads * _WORK_PER_WALKING_TASK) + 1e-9)
    size = max(1, min(MB * 4 // query_bytes, -(-(stop - start) // tasks)))
    groups = [slice(start + span.start, start + span.stop) for span in spans(stop - start, size)]
    return Plan(groups, [], tuning.scratch_bytes // max(6 * MB, (size + 2) * query_bytes), work)


def plan_scan(queries: int, rows: Rows, k: int, isa: InstructionSet, job: Job) -> Plan:
    count, columns = rows.values.shape
    sweeping = max(queries, isa.lanes) * count * (columns + 16) * FORMULAS[rows.metric.name].work
    refining = queries * min(8 * k, count) * 64 * (columns + REFINEMENT_OVERHEAD)
    threads = threads_for(sweeping + refining, job)
    groups, max_threads = _query_groups(queries, columns, k, threads, isa)
    return Plan(groups, _row_parts(count, queries, len(groups), k, threads), max_threads, sweeping + refining)


def _query_groups(queries: int, columns: int, k: int, threads: int, isa: InstructionSet) -> tuple[list[slice], int]:
    """Spans of queries to scan together, and how many such scans may run at once within the memory limit."""
    collector_bytes = max(_COLLECTOR_BYTES, 20 * inbox_size(k))
    affordable = tuning.scratch_bytes // (_PANEL_BYTES_PER_COLUMN * min(columns, WIDEST_SCREENED) + collector_bytes)
    unit = WIDEST_PANEL if affordable >= WIDEST_PANEL * threads else isa.lanes
    largest = max(unit, min(tuning.queries_per_task, affordable // threads) // unit * unit)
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
    parts = max(1, min(wanted, affordable, rows // (tuning.rows_per_neighbour_in_a_part * k)))
    return spans(rows, -(-rows // parts))
