"""Many queries against a few rows, as when points are assigned to k-means centres.

A scan would spend its time preparing each query, and on the first rows, which all pass while there is no bound yet.
Here the rows are packed once and the queries stream past them. Each query gets an estimate for every row, and an exact
distance only for the rows that the estimates cannot tell from its k nearest, which are seldom more than k.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ....metrics import Bound
from ....runtime.job import Job
from ....runtime.memory import MB
from ...shortlists import shortlist_limit
from ..codegen.arguments import Address
from ..codegen.compiler import call, kernel, native
from ..codegen.formulas import emit
from ..codegen.isa import InstructionSet
from ..codegen.matrix_loop import LoopCall, chunk_width
from ..codegen.rows import BlockRows
from ..codegen.vectors import Function, Value, minimum, where
from ..kernels import products
from ..kernels.filters import Filter
from ..kernels.listed import PairList, measure_and_offer
from ..kernels.products import Centring, CentringCall, Panels, ProductCall
from ..kernels.result_sets import KNearest, finish
from .base import WORK_PER_NEIGHBOUR, Demand, Shortcut
from .batch import Batch, Task

if TYPE_CHECKING:
    from .scan.source import Scan

# At 64 columns this source gains 4.3 times on 256 rows, 1.35 on 1,024, and nothing on 2,048 (Zen 3).
FEW_ROWS_MAX_ROWS = 1024
FEW_ROWS_MAX_VALUES = 2**20  # The rows are kept a second time, as float32.
FEW_ROWS_MAX_K = 32
# Fewer do not repay packing the rows. It gains 4% for 128 queries, and 1.5 times for 256 (Zen 3).
FEW_ROWS_MIN_QUERIES = 256
FEW_ROWS_WASTED_PAIRS = 24  # If queries measure this many pairs beyond 2k, another source takes over.
FEW_ROWS_GROUP_BYTES = 2**17
PRODUCT_WORK_PER_TASK = 2**28

_FLOAT32 = np.dtype(np.float32)
_SAMPLED_ROWS = 31
_GROUP_MULTIPLE = 12  # a whole number of tiles on every instruction set
_LARGEST_GROUP = 48
_WORK_PER_QUERY = 3000
_WORK_PER_ESTIMATED_COLUMN = 2
_WORK_PER_ESTIMATE_AND_RANK = 12
_MAX_QUERIES_PER_TASK = 2**14
_BYTES_PER_TASK = 2 * MB  # of scratch memory, at most


class Steps(NamedTuple):
    """The vector code that a group of queries goes through, and what it works on."""

    centring_function: int
    product_function: int
    shortlist_function: int
    queries: int  # `BlockRows.address`
    centre: int  # its address
    panels: np.ndarray
    row_lengths: np.ndarray
    rows: int
    chunk: int
    rank: int
    error: float
    centred: np.ndarray  # room for a group of queries,
    query_lengths: np.ndarray  # their lengths
    estimates: np.ndarray  # and their estimates


class FewRows(Shortcut):
    name = "few rows"

    def __init__(self, scan: "Scan") -> None:
        super().__init__(scan)
        self._packed: dict[np.dtype, tuple[Centring, Panels]] = {}  # by the type in which the centre is subtracted

    def fits(self) -> bool:
        rows = self.space.rows
        is_small = len(rows) <= FEW_ROWS_MAX_ROWS and rows.values.size <= FEW_ROWS_MAX_VALUES
        return Bound.L2 in self.space.metric.bounds and is_small

    def query_work(self, demand: Demand) -> float:
        # A radius gives the scan its bound from the first row on, so there is nothing to gain.
        if not 0 < demand.k <= FEW_ROWS_MAX_K or demand.queries < FEW_ROWS_MIN_QUERIES:
            return math.inf
        measuring = self.space.isa.costs.cached_exact * (demand.k + 1)
        per_column = _WORK_PER_ESTIMATED_COLUMN * len(self.space.rows) + measuring
        selecting = demand.k * (_WORK_PER_ESTIMATE_AND_RANK * len(self.space.rows) + WORK_PER_NEIGHBOUR / 2)
        return _WORK_PER_QUERY + (self.space.rows.columns + 8) * per_column + selecting

    def search(self, batch: Batch, work_limit: float) -> None:
        rows, mask, count = self.space.rows, batch.scope.mask, len(batch.queries)
        # The shortlist knows only of the mask, so it must be long enough to lose the other rows that are left out.
        rank = batch.collector.k + batch.scope.most_left_out(count)
        if rank > FEW_ROWS_MAX_K:
            return
        centring, panels = self._pack(batch.comparable(slice(0, 1)).dtype, batch.job)
        if np.isnan(panels.lengths).any():  # a row too far from the others for float32
            return
        if mask is not None:
            lengths = panels.lengths.copy()
            lengths[: len(rows)][~mask] = np.inf
            panels = replace(panels, lengths=lengths)

        def serve(task: Task) -> int:
            finished, measured = self._search(task, centring, panels, rank)
            batch.job.tally(self.name, finished * len(rows), measured)
            return finished

        work = min(self.query_work(Demand(count, rank)), PRODUCT_WORK_PER_TASK)
        most = min(_MAX_QUERIES_PER_TASK, int(PRODUCT_WORK_PER_TASK / max(1, work)))
        batch.run(serve, work, max_queries=most, task_bytes=_BYTES_PER_TASK)

    def _pack(self, query_dtype: np.dtype, job: Job) -> tuple[Centring, Panels]:
        rows = self.space.rows
        dtype = np.result_type(query_dtype, rows.points(slice(0, 1)))
        if dtype not in self._packed:  # no lock: threads that race here pack equal panels
            centre = products.central_values(rows.spaced_sample(_SAMPLED_ROWS)).astype(dtype)
            centring = Centring(centre, _FLOAT32, self.space.isa)
            self._packed[dtype] = centring, centring.packed(rows, job)
        return self._packed[dtype]

    def _search(self, task: Task, centring: Centring, panels: Panels, rank: int) -> tuple[int, int]:
        """Make one task's scratch arrays, and run the kernel."""
        rows, isa, queries = self.space.rows, self.space.isa, BlockRows(task.queries)
        # A group's centred queries and estimates stay in the cache from one step to the next.
        group = FEW_ROWS_GROUP_BYTES // (4 * (rows.columns + panels.width))
        group = min(_LARGEST_GROUP, max(1, group // _GROUP_MULTIPLE) * _GROUP_MULTIPLE)
        listed = PairList.empty(self.space, task.queries, group * len(rows))
        steps = Steps(
            centring_function=products.centring_function(queries.layout, centring.centre.dtype, _FLOAT32, isa).address,
            product_function=products.product_function(_FLOAT32, panels.shape, isa).address,
            shortlist_function=_shortlist_function(panels.shape.queries, isa).address,
            queries=queries.address,
            centre=centring.centre.ctypes.data,
            panels=panels.values,
            row_lengths=panels.lengths,
            rows=len(rows),
            chunk=chunk_width(rows.columns, _FLOAT32, panels.shape),
            rank=rank,
            error=products.error_factor(rows.columns, _FLOAT32),
            centred=np.empty((group, rows.columns), _FLOAT32),
            query_lengths=np.empty(group, _FLOAT32),
            estimates=np.empty((group, panels.width), _FLOAT32),
        )
        most_pairs = group * (2 * rank + FEW_ROWS_WASTED_PAIRS)
        return _assign(steps, group, most_pairs, listed, task.row_filter, task.results)


@kernel
def _assign(
    steps: Steps, group: int, most_pairs: int, listed: PairList, row_filter: Filter, lists: KNearest
) -> tuple[int, int]:
    """Search `group` queries at a time, and give up at a group whose shortlist is longer than `most_pairs`.

    Returns how many queries are finished, and how many pairs were measured.
    """
    queries, measured = len(lists.indices), 0
    centred, lengths, estimates = steps.centred, steps.query_lengths, steps.estimates
    columns, width = centred.shape[1], estimates.shape[1]
    for first in range(0, queries, group):
        count = min(group, queries - first)
        call(
            steps.centring_function,
            CentringCall(first, count, steps.queries, 0, columns, steps.centre, centred, lengths),
        )
        loop = LoopCall(centred, steps.panels, estimates, count, width, width, columns, steps.chunk)
        call(steps.product_function, ProductCall(loop, lengths, steps.row_lengths))
        shortlist = _ShortlistCall(
            first, count, estimates, lengths, listed.pairs, width, steps.rows, steps.rank, steps.error
        )
        pairs = call(steps.shortlist_function, shortlist)
        if pairs > most_pairs:
            return first, measured
        measure_and_offer(listed, pairs, lists, row_filter)
        measured += pairs
        for query in range(first, first + count):
            finish(lists, query)
    return queries, measured


class _ShortlistCall(NamedTuple):
    first_query: int
    size: int
    estimates: Address
    lengths: Address  # of the queries
    pairs: Address  # to fill
    width: int  # estimates for each query
    rows: int
    rank: int
    error: float


@native
def _shortlist_function(lanes: int, isa: InstructionSet) -> Function:
    """Lists each query's rows that may be among its `rank` nearest, and returns the number of pairs.

    A query's estimates fill whole vectors of `lanes`. They are all numbers, or else its length is NaN, and then no row
    is ruled out.
    """
    code = Function(_ShortlistCall, isa)
    first_query, count, estimates_address, lengths_address, pairs_address, width, rows, rank, error = code.parameters
    lengths = code.pointer(lengths_address, np.float32)
    pairs = code.pointer(pairs_address, np.int64)
    infinity = code.constant(np.inf, np.float32, lanes)

    def one_query(i: Value, listed: Value) -> list[Value]:
        estimates = code.pointer(estimates_address, np.float32) + i * width

        def least_of_each_lane(counted: Callable[[Value], Value]) -> Value:
            def lower(row: Value, least: Value) -> list[Value]:
                return [minimum(counted((estimates + row).load(lanes)), least)]

            return code.for_range(0, width, lanes, lower, [infinity])[0]

        def next_smallest(_: Value, previous: Value) -> list[Value]:
            """Equal estimates count as one, which can only lengthen the list."""
            return [least_of_each_lane(lambda some: where(some > previous, some, infinity)).reduce(minimum)]

        least = least_of_each_lane(lambda some: some)
        (kth,) = code.for_range(1, rank, 1, next_smallest, [least.reduce(minimum)])
        limit = emit(shortlist_limit, kth, (lengths + i).load(), error.astype(np.float32))

        def list_row(row: Value, listed: Value) -> list[Value]:
            """With no branch, since it could not be predicted: the next pair overwrites one that is not wanted."""
            (pairs + listed * 2 + 1).store(row)
            ruled_out = (estimates + row).load() > limit
            return [listed + (ruled_out ^ True).astype(np.int64)]

        def list_lane(lane: Value, listed: Value) -> list[Value]:
            return code.for_range(lane, rows, lanes, list_row, [listed])

        # Row r lies in lane r % lanes. Only the lanes whose least estimate is within the limit are read again.
        (end,) = code.for_each_bit(((least > limit) ^ True).bits(), list_lane, [listed])
        code.for_range(listed, end, 1, lambda place: (pairs + place * 2).store(first_query + i))
        return [end]

    return code.finish(code.for_range(0, count, 1, one_query, [code.integer(0)])[0])
