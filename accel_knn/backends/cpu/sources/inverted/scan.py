"""A scan of sparse rows, for queries that hold the commonest words and so have long lists.

A panel of queries is spread out into a table, with a line for each column that any of them has. Each value of a row
then adds to all the panel's overlaps with a few vector instructions. The bounds are those of bounds.py.
"""

import math
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from .....inputs.sparse_rows import SparseRows
from .....metrics.base import Overlap
from .....runtime.job import Job
from ...codegen.arguments import Address
from ...codegen.compiler import call, kernel, native
from ...codegen.isa import InstructionSet
from ...codegen.rows import RowLayout
from ...codegen.tiles import aligned_zeros
from ...codegen.vectors import Function, Value, absolute, maximum, minimum, multiply_add
from ...kernels.filters import Filter
from ...kernels.listed import PairList, measure_and_offer
from ...kernels.result_sets import ResultSet, bound_of, room
from ...kernels.sparse_exact import SparseRow, SparseSpace
from ..base import TRIAL_QUERIES, Demand, Source
from ..batch import Batch, Task
from .bounds import partial_norm_of, rounding_allowance, sizes_of, threshold
from .source import WORK_PER_LIST_ENTRY, InvertedSource, pair_list

SPARSE_SCAN_MIN_QUERIES = 32  # Fewer would leave most lanes idle.
# A panel takes as long as reading this many list entries, for each value and for each row (Zen 3).
LIST_ENTRIES_PER_SCANNED_VALUE = 2.5
LIST_ENTRIES_PER_SCANNED_ROW = 8
# A query whose lists hold a smaller share of the rows would start by measuring many rows that it ties with.
SPARSE_SCAN_MIN_LISTED_SHARE = 1 / 4

_MAX_COLUMNS = 2**22  # since each task has a line number for every column
_MAX_QUERY_VALUES = 1000  # so that line numbers fit in 16 bits
_VECTORS = 8  # of overlaps, which stay in registers
_MAX_CHUNK_ROWS = 256  # between two updates of the thresholds


class OverlapScreenCall(NamedTuple):
    rows: Address  # `SparseSpace.address`
    start: int
    stop: int
    lines: Address  # for each column, its line of the table
    table: Address  # (line, query)
    thresholds: Address  # a line of slopes, and one of offsets
    queries: int
    pairs: Address  # to fill with the (query, row) numbers of the pairs that reach their threshold


class Panel(NamedTuple):
    lines: np.ndarray
    table: np.ndarray
    thresholds: np.ndarray
    sizes: np.ndarray  # of each query
    most_overlaps: np.ndarray  # of each query with any row
    values_in_a_pair: int  # at most


class SparseScan(Source):
    name = "sparse scan"

    def __init__(self, inverted: InvertedSource) -> None:
        self._inverted = inverted
        self._space = space = inverted.space
        self._lanes = _VECTORS * space.isa.vector_bytes // 8

    def query_work(self, demand: Demand) -> float:
        fits = self._space.metric.overlap and self._space.rows.width <= _MAX_COLUMNS
        return self._work if fits and demand.queries >= SPARSE_SCAN_MIN_QUERIES else math.inf

    def setup_work(self) -> float:
        return self._inverted.setup_work()

    def set_up(self, job: Job) -> None:
        self._inverted.set_up(job)

    def search(self, batch: Batch, work_limit: float) -> None:
        queries, rows = SparseRows.of(batch.queries), self._space.rows
        is_common = self._inverted.entries_listed(queries) >= SPARSE_SCAN_MIN_LISTED_SHARE * len(rows)
        chosen = np.flatnonzero(is_common & (queries.lengths <= _MAX_QUERY_VALUES) & ~batch.finished)
        if len(chosen) < SPARSE_SCAN_MIN_QUERIES:
            return
        # Where near neighbours are found early the long lists are skipped, and only a trial can tell.
        trial = chosen[:: -(-len(chosen) // TRIAL_QUERIES)]
        if self._inverted.search_some(batch, trial) > self._work * len(trial):
            pairs = _MAX_CHUNK_ROWS * self._lanes
            scratch = 2 * rows.width + 24 * pairs + 8 * self._lanes**2 * int(queries.lengths[chosen].max())
            others = chosen[~batch.finished[chosen]]
            shape = {"max_queries": self._lanes, "multiple": self._lanes}
            batch.run(self._serve, self._work, others, task_bytes=scratch, room=pairs, splits_rows=True, **shape)

    @property
    def _work(self) -> float:
        rows = self._space.rows
        entries = LIST_ENTRIES_PER_SCANNED_VALUE * rows.nnz + LIST_ENTRIES_PER_SCANNED_ROW * len(rows)
        return entries * WORK_PER_LIST_ENTRY / self._lanes

    def _serve(self, task: Task) -> None:
        space, kind = self._space, self._inverted.kind
        asked = SparseSpace.of(SparseRows.of(task.queries), space.metric, space.isa, Job(1))
        panel = self._panel(asked.points(slice(None)))
        listed = pair_list(space, asked, _MAX_CHUNK_ROWS * self._lanes)
        screen = _screen_function(kind == Overlap.MANHATTAN, space.layout, space.isa).address
        row, measured = task.rows.start, 0
        while row < task.rows.stop and not task.batch.cancelled[0]:
            span = task.rows.start, row, task.rows.stop
            row, more = _scan(screen, kind, panel, *span, listed, task.results, task.row_filter, task.batch.cancelled)
            measured += more
            task.flush()
        task.batch.job.tally(self.name, len(task.queries) * (task.rows.stop - task.rows.start), measured)

    def _panel(self, points: SparseRows) -> Panel:
        indexes, kind = self._inverted.indexes, self._inverted.kind
        columns, places = np.unique(points.columns, return_inverse=True)
        lines = np.zeros(points.width, np.uint16)  # Line 0 holds zeros.
        lines[columns] = np.arange(1, len(columns) + 1)
        table = aligned_zeros((len(columns) + 1, self._lanes), np.float64)
        table[places + 1, points.row_of_each_value()] = points.values
        sizes = sizes_of(kind, points)
        largest_norm = partial_norm_of(Overlap.EUCLIDEAN, np.max([index.largest_size for index in indexes]))
        most_overlaps = partial_norm_of(Overlap.EUCLIDEAN, sizes) * largest_norm  # Only the inner product reads it.
        values_in_a_pair = int(points.lengths.max()) + max(index.most_values for index in indexes)
        return Panel(lines, table, np.zeros((2, self._lanes)), sizes, most_overlaps, values_in_a_pair)


@kernel
def _scan(
    screen: int,
    kind: int,
    panel: Panel,
    first: int,
    row: int,
    stop: int,
    listed: PairList,
    results: ResultSet,
    row_filter: Filter,
    cancelled: np.ndarray,
) -> tuple[int, int]:
    """Go on from `row` while the result set has room. Returns the next row, and the number of pairs measured."""
    allowance = rounding_allowance(panel.values_in_a_pair)
    queries = len(panel.sizes)
    measured = 0
    while row < stop and room(results) >= len(listed.pairs) and not cancelled[0]:
        for query in range(queries):
            bound = bound_of(results, query, row_filter.first_row + row)
            slope, offset = threshold(kind, bound, panel.sizes[query], panel.most_overlaps[query], allowance)
            panel.thresholds[0, query], panel.thresholds[1, query] = slope, offset
        end = min(stop, row + min(1 + (row - first) // 8, _MAX_CHUNK_ROWS))  # Bounds fall fastest at first.
        arguments = OverlapScreenCall(
            listed.rows, row, end, panel.lines, panel.table, panel.thresholds, queries, listed.pairs
        )
        count = call(screen, arguments)
        measure_and_offer(listed, count, results, row_filter)
        measured += count
        row = end
    return row, measured


@native
def _screen_function(is_manhattan: bool, layout: RowLayout, isa: InstructionSet) -> Function:
    """Returns the number of pairs that it has listed."""
    code = Function(OverlapScreenCall, isa)
    given = code.parameters
    lines, pairs = code.pointer(given.lines, np.uint16), code.pointer(given.pairs, np.int64)
    table, thresholds = code.pointer(given.table, np.float64), code.pointer(given.thresholds, np.float64)
    lanes = isa.vector_bytes // 8
    width = _VECTORS * lanes
    firsts = range(0, width, lanes)
    used_lanes = (code.integer(2) << (given.queries - 1)) - 1

    def add_term(total: Value, q: Value, x: Value) -> Value:
        """`overlap_term`"""
        if is_manhattan:
            return total + absolute(minimum(maximum(q, minimum(x, 0)), maximum(x, 0)))  # q, clipped to between 0 and x
        return multiply_add(q, x, total)

    def list_pair(row: Value, query: Value, count: Value) -> list[Value]:
        (pairs + count * 2).store(query)
        (pairs + count * 2 + 1).store(row)
        return [count + 1]

    def one_row(number: Value, count: Value) -> list[Value]:
        row = SparseRow.at(given.rows, layout, number)

        def one_value(place: Value, size: Value, *overlaps: Value) -> list[Value]:
            x = row.values.load(place, np.dtype(np.float64))
            line = table + (lines + row.column(place)).load().astype(np.int64) * width
            queries = ((line + first).load(lanes) for first in firsts)
            return [add_term(size, x, x), *(add_term(*pair, x) for pair in zip(overlaps, queries, strict=True))]

        zeros = [code.constant(0, np.float64), *[code.constant(0, np.float64, lanes)] * _VECTORS]
        size, *overlaps = code.for_range(row.start, row.stop, 1, one_value, zeros)
        passed = []
        for first, overlap in zip(firsts, overlaps, strict=True):
            slopes, offsets = ((thresholds + line * width + first).load(lanes) for line in (0, 1))
            passed.append((multiply_add(slopes, size, offsets) <= overlap).bits() << first)
        return code.for_each_bit(reduce(or_, passed) & used_lanes, partial(list_pair, number), [count])

    return code.finish(*code.for_range(given.start, given.stop, 1, one_row, [code.integer(0)]))
