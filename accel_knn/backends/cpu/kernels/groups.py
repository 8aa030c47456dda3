"""Each query's nearest rows within a small group, for thousands of groups in one call.

Every pair gets its exact total. On so few rows a sorted list would spend its time on mispredicted branches, so rows are
put in order by counting the smaller distances. In all but the smallest groups, most rows are dropped before that: the
rows are dealt into piles, and the k-th smallest of the piles' minima is at least the k-th smallest of all.
"""

import operator
import sys
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ....metrics import Metric
from ....metrics.base import PARTIAL_SUMS
from ....neighbors import Neighbors
from ....runtime.job import Job
from ....runtime.memory import SCRATCH_BYTES, spans
from ....runtime.threads import run_all, threads_for
from ...protocol import QueryGroups
from ..codegen.arguments import Address
from ..codegen.compiler import native
from ..codegen.formulas import Merge, Step, emit
from ..codegen.isa import InstructionSet
from ..codegen.rows import Row
from ..codegen.tiles import PanelShape, Tile, Totals, aligned_zeros
from ..codegen.vectors import Function, Pointer, Value, absolute, maximum, minimum, where
from .space import Space

_PANEL = 16  # rows; every array below is read and padded in steps of this many items
_SPARE = 48  # candidates beyond the piles' number that are ranked at once; it keeps many ties from costing their square
_STRETCH = 64 * _PANEL  # rows whose panels are the bits of one integer
_TASKS_PER_THREAD = 4
_MAX_WORK_PER_TASK = 2e9


def nearest_in_groups(
    rows: np.ndarray,
    queries: np.ndarray,
    groups: QueryGroups,
    metric: Metric,
    best: Neighbors,
    isa: InstructionSet,
    job: Job,
) -> None:
    points = Space.of(rows, metric, isa, job).rows.points(slice(None))
    asked = points if queries is rows else Space.of(queries, metric, isa, job).rows.points(slice(None))
    columns, k = points.shape[1], best.indices.shape[1]
    function = _nearest_function(metric, points.dtype, asked.dtype, columns if columns <= PARTIAL_SUMS else 0, isa)
    room = (max(int(groups.sizes.max()), 4 * k) + _SPARE) // _PANEL * _PANEL + 4 * _PANEL
    scratch_shape = (len(_Scratch.__annotations__) + columns, room)

    def search(span: slice) -> None:
        arrays = points, asked[span], *groups.of(span), *best.of(span), aligned_zeros(scratch_shape, np.float64)
        function.call(_NearestCall._make([*arrays, room, span.stop - span.start, columns, k]))

    work = int(groups.sizes.sum()) * (columns * max(16, metric.column_work) + 30) + len(queries) * k * 500
    tasks = max(_TASKS_PER_THREAD * threads_for(work, job), int(work / _MAX_WORK_PER_TASK))
    max_threads = max(1, SCRATCH_BYTES // (8 * room * scratch_shape[0]))
    run_all(search, spans(len(queries), -(-len(queries) // tasks)), job, work, max_threads=max_threads)


@dataclass(frozen=True)
class _ShortTile(Tile):
    """For rows with at most one column in each partial sum. Loops over so few columns would take most of the time."""

    items: tuple[Value, ...] = ()  # the query's, each in every lane

    def fold(self, step: Step, merge: Merge, *constants: Totals) -> Totals:
        code, lanes = self.panel.code, self.shape.lanes
        nothing = code.constant(-0.0, self.panel.dtype, lanes)  # Unlike adding 0, adding this takes no instruction.

        def total(vector: int, first: int = 0, stride: int = 1) -> Value:
            if first + stride < len(self.items):
                return merge(total(vector, first, 2 * stride), total(vector, first + stride, 2 * stride))
            packed = (self.panel + first * _PANEL + vector * lanes).load(lanes)
            return step(nothing, packed, self.items[first], *(constant[vector] for constant in constants))

        return [total(vector) for vector in range(self.shape.vectors)]


@dataclass(frozen=True)
class _Scratch:
    """One thread's arrays. The group's rows follow them, packed in panels."""

    totals: Pointer  # of each row
    keys: Pointer  # of the piles or the candidates
    places: Pointer  # of the candidates, in their group
    ranks: Pointer
    taken: Pointer  # for each rank, how many equal keys have been given a slot
    sorted_keys: Pointer
    sorted_places: Pointer

    @property
    def lanes(self) -> int:
        return self.keys.code.isa.vector_bytes // 8

    def vectors(self, items: Pointer) -> list[Value]:
        return [(items + lane).load(self.lanes) for lane in range(0, _PANEL, self.lanes)]

    def store(self, items: Pointer, vectors: list[Value]) -> None:
        for number, vector in enumerate(vectors):
            (items + number * vector.lanes).store(vector)

    def filled(self, number: float, dtype: type = np.float64) -> list[Value]:
        return [self.keys.code.constant(number, dtype, self.lanes)] * (_PANEL // self.lanes)

    def rank(self, count: Value) -> None:
        """Set each key's rank to the number of keys that are smaller."""
        code = count.code

        def rank_panel(first: Value) -> None:
            keys = self.vectors(self.keys + first)

            def compare(other: Value, *ranks: Value) -> list[Value]:
                key = (self.keys + other).load()
                return [rank + (key < own).astype(np.int64) for rank, own in zip(ranks, keys, strict=True)]

            self.store(self.ranks + first, code.for_range(0, count, 1, compare, self.filled(0, np.int64)))

        code.for_range(0, count, _PANEL, rank_panel)

    def sort(self, count: Value) -> None:
        """Sort the candidates by key. Equal ones keep their order."""
        code = count.code

        def move(candidate: Value, slot: Value) -> None:
            (self.sorted_keys + slot).store((self.keys + candidate).load())
            (self.sorted_places + slot).store((self.places + candidate).load())

        def move_to_rank(candidate: Value, sum_of_ranks: Value) -> list[Value]:
            move(candidate, rank := (self.ranks + candidate).load())
            return [sum_of_ranks + rank]

        def move_behind_equals(candidate: Value) -> None:
            rank = (self.ranks + candidate).load()
            earlier = (self.taken + rank).load()
            (self.taken + rank).store(earlier + 1)
            move(candidate, minimum(rank + earlier, count))

        def sort_ties() -> list[Value]:
            code.for_range(0, count, _PANEL, lambda first: self.store(self.taken + first, self.filled(0, np.int64)))
            return code.for_range(0, count, 1, move_behind_equals)

        self.rank(count)
        (sum_of_ranks,) = code.for_range(0, count, 1, move_to_rank, [code.integer(0)])
        code.when(sum_of_ranks * 2 < count * (count - 1), sort_ties, [])  # Equal keys share the lowest of their ranks.

    def limit(self, size: Value, piles: Value, k: Value, metric: Metric) -> Value:
        """A total beyond which a row is farther than the k-th nearest."""
        code = size.code

        def least_of_piles(first: Value) -> None:
            def lower(row: Value, *least: Value) -> list[Value]:
                return [row + piles, *map(minimum, self.vectors(self.totals + row), least)]

            _, *least = code.repeat(lambda row, *_: row < size, lower, [first, *self.filled(np.inf)])
            self.store(self.keys + first, least)

        def raise_to_kth(first: Value, highest: Value) -> list[Value]:
            ranked = zip(self.vectors(self.ranks + first), self.vectors(self.keys + first), strict=True)
            return [reduce(maximum, (where(rank < k, key, -np.inf) for rank, key in ranked), highest)]

        code.for_range(0, piles, _PANEL, least_of_piles)
        self.rank(piles)
        kth = code.for_range(0, piles, _PANEL, raise_to_kth, self.filled(-np.inf)[:1])[0].reduce(maximum)
        # A slightly larger total may round to the same distance, and then win the tie.
        beyond = kth + absolute(kth) * 2.0**-40 + sys.float_info.min
        return where(emit(metric.distance, kth) < emit(metric.distance, beyond), beyond, sys.float_info.max)

    def near_panels(self, limit: Value, start: Value, stop: Value) -> Value:
        """A bit for each panel of those rows, which is set if it holds a total within the limit."""

        def add(first: Value, bits: Value, bit: Value) -> list[Value]:
            is_near = (reduce(minimum, self.vectors(self.totals + first)) <= limit).bits().differs(0)
            return [bits | where(is_near, bit, 0), bit << 1]

        return start.code.for_range(start, stop, _PANEL, add, [start.code.integer(0), start.code.integer(1)])[0]

    def list_within(self, limit: Value, first: Value, count: Value) -> Value:
        """Append to the `count` candidates those of a panel's rows whose total is within the limit."""

        def append(lane: Value, count: Value) -> list[Value]:
            (self.keys + count).store((self.totals + first + lane).load())
            (self.places + count).store(first + lane)
            return [count + 1]

        within = [(totals <= limit).bits() for totals in self.vectors(self.totals + first)]
        mask = reduce(operator.or_, (bits << number * self.lanes for number, bits in enumerate(within)))
        return first.code.for_each_bit(mask, append, [count])[0]

    def select(self, size: Value, k: Value, metric: Metric) -> Value:
        """Put the nearest of the rows whose totals are known at the start of the sorted arrays. Returns how many.

        The first `kept` candidates are the nearest so far, and have distances as keys. The others still have totals.
        """
        code = size.code
        piles = (where(size > k * 8, k * 2, k) + _PANEL - 1) & -_PANEL  # More piles give a tighter limit.
        everything = [code.constant(sys.float_info.max, np.float64)]  # but the padding, which is infinite
        (limit,) = code.when(piles < size, lambda: [self.limit(size, piles, k, metric)], everything)

        def to_distances(first: Value) -> None:
            (self.keys + first).store(emit(metric.distance, (self.keys + first).load(self.lanes)))

        def sort_candidates(kept: Value, count: Value) -> Value:
            code.for_range(kept, count, self.lanes, to_distances)
            self.sort(count)
            return minimum(count, k)

        def restore(first: Value) -> None:
            self.store(self.keys + first, self.vectors(self.sorted_keys + first))
            self.store(self.places + first, self.vectors(self.sorted_places + first))

        def make_room(kept: Value, count: Value) -> list[Value]:
            kept = sort_candidates(kept, count)
            code.for_range(0, kept, _PANEL, restore)
            return [kept, kept]

        def list_panel(start: Value, panel: Value, kept: Value, count: Value) -> list[Value]:
            kept, count = code.when(count > piles + _SPARE, partial(make_room, kept, count), [kept, count])
            return [kept, self.list_within(limit, start + panel * _PANEL, count)]

        def list_stretch(start: Value, *counts: Value) -> list[Value]:
            near = self.near_panels(limit, start, minimum(start + _STRETCH, size))
            return code.for_each_bit(near, partial(list_panel, start), counts)

        return sort_candidates(*code.for_range(0, size, _STRETCH, list_stretch, [code.integer(0)] * 2))


class _NearestCall(NamedTuple):
    rows: Address
    queries: Address
    starts: Address  # These four are the `QueryGroups`.
    sizes: Address
    left_out: Address
    first_numbers: Address
    distances: Address
    indices: Address
    scratch: Address
    room: int  # in each of its arrays
    query_count: int
    columns: int
    k: int


@native
def _nearest_function(
    metric: Metric, row_dtype: np.dtype, query_dtype: np.dtype, known_columns: int, isa: InstructionSet
) -> Function:
    """Fills each query's list with the nearest rows of its group."""
    code = Function(_NearestCall, isa)
    *addresses, room, count, columns, k = code.parameters
    dtypes: list[Any] = [row_dtype, query_dtype, *[np.int64] * 4, np.float64, np.int64, np.float64]
    rows, queries, *groups, distances, indices, memory = map(code.pointer, addresses, dtypes)
    kinds = np.float64, np.float64, np.int64, np.int64, np.int64, np.float64, np.int64
    scratch = _Scratch(*((memory + room * number).view(kind) for number, kind in enumerate(kinds)))
    panels = (memory + room * len(kinds)).view(np.uint32 if metric.compares_bits else np.float64)
    lanes = isa.vector_bytes // panels.dtype.itemsize

    def pack(start: Value, size: Value) -> list[Value]:
        def pack_row(place: Value) -> None:
            items = rows + (start + minimum(place, size - 1)) * columns  # The last row fills the last panel.
            lane = panels + (place & -_PANEL) * columns + (place & _PANEL - 1)
            code.for_range(0, columns, 1, lambda column: (lane + column * _PANEL).store((items + column).load()))

        return code.for_range(0, (size + _PANEL - 1) & -_PANEL, 1, pack_row)

    def search(query: Value, packed_start: Value) -> list[Value]:
        start, size, left_out, first_number = ((field + query).load() for field in groups)

        asked = Row(queries + query * columns)
        items = tuple(asked.load(code.integer(i), panels.dtype).broadcast(lanes) for i in range(known_columns))
        tile_type = partial(_ShortTile, items=items) if items else Tile

        def measure(first: Value) -> None:
            tile = tile_type([asked], panels + first * columns, PanelShape(lanes, _PANEL // lanes), columns, False)
            scratch.store(scratch.totals + first, tile.totals(metric))

        def write(slot: Value) -> None:
            (distances + query * k + slot).store(where(slot < found, (scratch.sorted_keys + slot).load(), np.inf))
            number = first_number + (scratch.sorted_places + slot).load()
            (indices + query * k + slot).store(where(slot < found, number, -1))

        code.when(start.differs(packed_start), partial(pack, start, size), [])
        code.for_range(0, size, _PANEL, measure)
        scratch.store(scratch.totals + size, scratch.filled(np.inf))
        (scratch.totals + where(left_out < 0, size, left_out)).store(code.constant(np.inf, np.float64))
        found = scratch.select(size, k, metric)
        code.for_range(0, k, 1, write)
        return [start]

    code.for_range(0, count, 1, search, [code.integer(-1)])
    return code.finish(count)
