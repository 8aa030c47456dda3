"""Many queries against a few rows, as when points are assigned to k-means centres.

A scan would spend its time preparing each query, and on the first rows, which all pass while there is no bound yet.
Here the rows are packed once and the queries stream past them. Each query gets an estimate for every row, and an exact
distance only for the rows that the estimates cannot tell from its k nearest, which are seldom more than k.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....neighbors import Neighbors
from ....runtime.job import Job
from ....runtime.memory import MB, SCRATCH_BYTES, spans
from ....runtime.threads import run_all, threads_for
from ...protocol import Collect, Scope
from ...shortlists import shortlist_limit
from ..codegen.compiler import call, kernel, native
from ..codegen.formulas import emit
from ..codegen.isa import InstructionSet
from ..codegen.rows import Rows
from ..codegen.vectors import Function, Value, minimum, where
from ..kernels import products
from ..kernels.collectors import KNearest, finish, offer
from ..kernels.filters import Filter
from ..kernels.products import Centred, Centring, Panels
from ..kernels.space import Space
from .base import joined

MOST_NEIGHBOURS_AMONG_FEW_ROWS = 32
WASTED_PAIRS_AMONG_FEW_ROWS = 24  # If queries measure this many pairs beyond 2k, another source takes over.
PRODUCT_WORK_PER_TASK = 2**28
FEW_ROWS_GROUP_BYTES = 2**17

_FLOAT32 = np.dtype(np.float32)
_SAMPLED_ROWS = 31
_GROUP_MULTIPLE = 12  # a whole number of tiles on every instruction set
_LARGEST_GROUP = 48
_WORK_PER_QUERY = 3000  # in units of work, like the next two
_WORK_PER_ESTIMATED_COLUMN = 2
_WORK_PER_EXACT_COLUMN = 20
_MOST_QUERIES_PER_TASK = 2**14
_BYTES_PER_TASK = 4 * MB  # of scratch memory, at most


class Steps(NamedTuple):
    """The generated functions that a group of queries goes through, each with the arguments that never change."""

    centre: int
    centre_arguments: tuple[int, ...]
    multiply: int
    multiply_arguments: tuple[int, ...]
    shortlist: int
    shortlist_arguments: tuple[int, ...]
    error: np.float32
    measure: int
    measure_arguments: tuple[int, ...]


class FewRows:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._packed: dict[np.dtype, tuple[Centring, Panels]] = {}  # by the type in which the centre is subtracted

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> list[slice]:
        count, rows = len(queries), self._space.rows
        # The shortlist knows only of the mask, so it must be long enough to lose the other rows that are left out.
        rank = best.indices.shape[1] + scope.most_left_out(count)
        if count == 0 or rank > MOST_NEIGHBOURS_AMONG_FEW_ROWS:
            return [slice(0, count)]
        centring, panels = self._pack(queries.dtype, job)
        if np.isnan(panels.lengths).any():  # a row too far from the others for float32
            return [slice(0, count)]
        if scope.mask is not None:
            lengths = panels.lengths.copy()
            lengths[: len(rows)][~scope.mask] = np.inf
            panels = replace(panels, lengths=lengths)
        left = []

        def search(span: slice) -> None:
            lists, some = KNearest.over(best.of(span)), Rows(queries[span])
            finished, measured = self._search(some, centring, panels, rank, Filter.of(scope, span), lists)
            job.tally("few rows", finished * len(rows), measured)
            job.advance(finished * len(rows))
            if finished < len(some):
                left.append(slice(span.start + finished, span.stop))

        work = _WORK_PER_QUERY + (rows.columns + 8) * (
            _WORK_PER_ESTIMATED_COLUMN * panels.width + _WORK_PER_EXACT_COLUMN * (rank + 1)
        )
        step = min(_MOST_QUERIES_PER_TASK, PRODUCT_WORK_PER_TASK // work)
        # Equal tasks, and as many for each thread, so that all finish together.
        threads = threads_for(count * work, job)
        step = math.ceil(count / (threads * math.ceil(count / (threads * max(1, step)))))
        run_all(search, spans(count, step), job, count * work, max_threads=SCRATCH_BYTES // _BYTES_PER_TASK)
        return joined(left)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> list[slice]:
        """The radius gives a scan its bound from the first row on, so the scan is left to do this."""
        return [slice(0, len(queries))]

    def _pack(self, query_dtype: np.dtype, job: Job) -> tuple[Centring, Panels]:
        rows = self._space.rows
        dtype = np.result_type(query_dtype, rows.points(slice(0, 1)))
        if dtype not in self._packed:  # no lock: threads that race here pack equal panels
            centre = products.central_values(rows.spaced_sample(_SAMPLED_ROWS)).astype(dtype)
            centring = Centring(centre, _FLOAT32, self._space.isa)
            self._packed[dtype] = centring, centring.packed(rows, job)
        return self._packed[dtype]

    def _search(
        self, queries: Rows, centring: Centring, panels: Panels, rank: int, scope: Filter, lists: KNearest
    ) -> tuple[int, int]:
        """Make one task's scratch arrays, and run the kernel."""
        rows, isa = self._space.rows, self._space.isa
        # A group's centred queries and estimates stay in the cache from one step to the next.
        group = FEW_ROWS_GROUP_BYTES // (4 * (rows.columns + panels.width))
        group = min(_LARGEST_GROUP, max(1, group // _GROUP_MULTIPLE) * _GROUP_MULTIPLE)
        centred = Centred(np.empty((group, rows.columns), _FLOAT32), np.empty(group, _FLOAT32))
        estimates = np.empty((group, panels.width), _FLOAT32)
        pairs = np.empty((group * len(rows), 2), np.int64)
        addresses = estimates.ctypes.data, centred.lengths.ctypes.data, pairs.ctypes.data
        steps = Steps(
            centre=products.centring_function(queries.layout, centring.centre.dtype, _FLOAT32, isa).address,
            centre_arguments=centring.arguments(queries, centred),
            multiply=products.product_function(_FLOAT32, panels.shape, isa).address,
            multiply_arguments=panels.arguments(centred, estimates),
            shortlist=_shortlist_function(panels.shape.queries, isa).address,
            shortlist_arguments=(*addresses, panels.width, len(rows), rank),
            error=np.float32(products.error_factor(rows.columns, _FLOAT32)),
            measure=self._space.exact(queries.values).address,
            measure_arguments=(queries.values.ctypes.data, rows.address),
        )
        most_pairs = group * (2 * rank + WASTED_PAIRS_AMONG_FEW_ROWS)
        return _assign(steps, group, most_pairs, pairs, np.empty(len(pairs)), scope, lists)


@kernel
def _assign(
    steps: Steps, group: int, most_pairs: int, pairs: np.ndarray, distances: np.ndarray, scope: Filter, lists: KNearest
) -> tuple[int, int]:
    """Search `group` queries at a time, and give up at a group whose shortlist is longer than `most_pairs`.

    Returns how many queries are finished, and how many pairs were measured.
    """
    queries, measured = len(lists.indices), 0
    for first in range(0, queries, group):
        count = min(group, queries - first)
        call(steps.centre, (first, count, *steps.centre_arguments))
        # Argument 3 is the number of queries, which is smaller in the last group.
        call(steps.multiply, (*steps.multiply_arguments[:3], count, *steps.multiply_arguments[4:]))
        listed = call(steps.shortlist, (first, count, *steps.shortlist_arguments, steps.error))
        if listed > most_pairs:
            return first, measured
        measured += call(steps.measure, (*steps.measure_arguments, pairs.ctypes.data, listed, distances.ctypes.data))
        for i in range(listed):
            offer(lists, scope, pairs[i, 0], scope.first_row + pairs[i, 1], distances[i])
        for query in range(first, first + count):
            finish(lists, query)
    return queries, measured


@native
def _shortlist_function(lanes: int, isa: InstructionSet) -> Function:
    """f(first query, queries, estimates, queries' lengths, pairs to fill, estimates a query, rows, rank, error)

    Lists each query's rows that may be among its `rank` nearest, and returns the number of pairs. A query's estimates
    fill whole vectors of `lanes`. They are all numbers, or else its length is NaN, and then no row is ruled out.
    """
    code = Function(np.int64, [*[np.int64] * 8, np.float32], isa)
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
        limit = emit(shortlist_limit, kth, (lengths + i).load(), error)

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
