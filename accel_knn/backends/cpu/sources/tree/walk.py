"""The walk: a query goes down the tree, nearest box first, and skips the boxes that cannot hold a neighbour."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from .....metrics import Metric
from .....metrics.base import PARTIAL_SUMS
from ...codegen.arguments import Address
from ...codegen.compiler import call, inlined, kernel, native, scratch
from ...codegen.formulas import Merge, Step, VectorPairs
from ...codegen.isa import InstructionSet
from ...codegen.vectors import Function, Value, maximum, minimum, popcount, where
from ...kernels.filters import Filter
from ...kernels.result_sets import ResultSet, admits, farthest_of, finish, offer, room
from .build import CHILDREN, LEAF_ROWS, Nodes, children_of, rows_in

MAX_DEPTH = 10  # more than the largest tree has
_BOXES = MAX_DEPTH * CHILDREN
LANES = 8


class Walker(NamedTuple):
    tree: Nodes
    to_boxes: int  # from `distance_function`
    to_rows: int
    nearest_box: int
    sort_leaf: int

    @classmethod
    def of(cls, tree: Nodes, metric: Metric, isa: InstructionSet) -> "Walker":
        dtype = tree.leaves.dtype
        columns = tree.leaves.shape[1]
        to_boxes, to_rows = (distance_function(metric, dtype, columns, boxes, isa).address for boxes in (True, False))
        return cls(tree, to_boxes, to_rows, nearest_box_function(isa).address, sort_leaf_function(isa).address)


@dataclass(frozen=True)
class Columns(VectorPairs):
    """One query against a point in each lane, with every column written out."""

    pairs: list[tuple[Value, Value]]

    def fold(self, step: Step, merge: Merge, *constants: list[Value]) -> list[Value]:
        zero = self.pairs[0][0].code.constant(0, np.float64, LANES)
        own = [each[0] for each in constants]
        sums = [
            reduce(lambda total, pair: step(total, *pair, *own), self.pairs[first::PARTIAL_SUMS], zero)
            for first in range(min(PARTIAL_SUMS, len(self.pairs)))
        ]
        half = PARTIAL_SUMS
        while half := half // 2:  # the partial sums that are left out would be zeros
            sums = [reduce(merge, sums[first::half]) for first in range(min(half, len(sums)))]
        return sums


class DistanceCall(NamedTuple):
    query: Address  # float64
    points: Address  # a family of boxes, or a leaf
    distances: Address  # to fill
    bound: float


@native
def distance_function(metric: Metric, dtype: np.dtype, columns: int, boxes: bool, isa: InstructionSet) -> Function:
    """Returns a mask of the boxes or rows whose distance is at most the bound.

    A box's distance is that of its nearest point. Rounding keeps order, so none of its rows gets a smaller one.
    """
    code = Function(DistanceCall, isa)
    count = CHILDREN if boxes else LEAF_ROWS
    query_address, points_address, distances_address, bound = code.parameters
    query = code.pointer(query_address, np.float64)
    points = code.pointer(points_address, dtype)
    wanted = [(query + column).load().broadcast(LANES) for column in range(columns)]

    def measure(first: int) -> Value:
        def load(column: int) -> Value:
            return (points + (column * count + first)).load(LANES).astype(np.float64)

        nearest = [maximum(load(c), minimum(q, load(columns + c))) if boxes else load(c) for c, q in enumerate(wanted)]
        (distances,) = Columns(list(zip(wanted, nearest, strict=True))).distances(metric)
        if boxes and not metric.same_bits:
            distances = distances * (1 - 2.0**-30) - 2.0**-1060  # such a formula keeps order only to within its error
        (code.pointer(distances_address, np.float64) + first).store(distances)
        return (distances <= bound).bits() << first

    return code.finish(reduce(or_, map(measure, range(0, count, LANES))))


class NearestBoxCall(NamedTuple):
    distances: Address  # of a family's boxes
    waiting: int  # a bit for each that may be chosen


@native
def nearest_box_function(isa: InstructionSet) -> Function:
    """Returns the bits of the lowest distance, with its box's number in place of the last three.

    As a loop in Numba this is compiled with branches, which the CPU cannot predict.
    """
    code = Function(NearestBoxCall, isa)
    distances, waiting = code.parameters
    bits = code.pointer(distances, np.int64).load(CHILDREN)
    keys = ((bits & -CHILDREN) | code.constant(range(CHILDREN), np.int64, CHILDREN)).view(np.float64)
    is_waiting = (code.constant([1 << box for box in range(CHILDREN)], np.int64, CHILDREN) & waiting).differs(0)
    return code.finish(where(is_waiting, keys, np.inf).reduce(minimum).view(np.int64))


class SortLeafCall(NamedTuple):
    distances: Address  # of a leaf's rows
    near: int  # a bit for each row that is wanted
    keys: Address  # int32, to fill


@native
def sort_leaf_function(isa: InstructionSet) -> Function:
    """Fills in the wanted rows' keys in ascending order, and returns their number.

    A key is the bits of the distance as a float32, which keep its order, with the row's place in the last five. Each
    key's rank is counted, which takes more steps than sorting, but they fill vectors and have no branch.
    """
    code = Function(SortLeafCall, isa)
    distances_address, near, keys_address = code.parameters
    distances, unsorted = code.pointer(distances_address, np.float64), code.stack(LEAF_ROWS, np.int32)
    ranks = code.stack(LEAF_ROWS, np.int32)
    keys = []
    for first in range(0, LEAF_ROWS, LANES):
        bits = (distances + first).load(LANES).astype(np.float32).view(np.int32)
        keys.append((bits & -LEAF_ROWS) | code.constant(range(first, first + LANES), np.int32, LANES))
        (unsorted + first).store(keys[-1])

    def count_lower(place: Value, *counts: Value) -> list[Value]:
        key = (unsorted + place).load()
        return [count + (key < others).astype(np.int32) for count, others in zip(counts, keys, strict=True)]

    def store_key(place: Value) -> list[Value]:
        (code.pointer(keys_address, np.int32) + (ranks + place).load().astype(np.int64)).store(
            (unsorted + place).load()
        )
        return []

    counts = code.for_each_bit(near, count_lower, [code.constant(0, np.int32, LANES)] * len(keys))
    for i, count in enumerate(counts):
        (ranks + i * LANES).store(count)
    code.for_each_bit(near, store_key)
    return code.finish(popcount(near))


class Budget(NamedTuple):
    """How many leaves the walks may read before a scan would have been quicker."""

    at_first: float
    per_query: float
    cancelled: np.ndarray


@kernel
def walk(
    walker: Walker, queries: np.ndarray, first: int, results: ResultSet, row_filter: Filter, budget: Budget
) -> tuple[int, int]:
    """Serve the queries from `first` on, until the budget is spent or the result set is full.

    Returns the next query, which may have been offered some rows, and the leaves that those before it have read.
    """
    leaves = 0
    for query in range(first, len(queries)):
        allowed = budget.at_first + (query - first + 1) * budget.per_query - leaves
        read = _walk_one(walker, queries[query].ctypes.data, query, results, row_filter, allowed, budget.cancelled)
        if read < 0:
            return query, leaves
        finish(results, query)
        leaves += read
    return len(queries), leaves


@kernel
def nearest_leaf_of_queries(walker: Walker, queries: np.ndarray, leaves: np.ndarray) -> None:
    """For each query, the leaf that it comes to by always taking the nearest box."""
    distances = scratch(CHILDREN, np.float64)
    for query in range(len(queries)):
        below = 0
        while below >= 0:
            _near_children(walker, below, queries[query].ctypes.data, distances, np.inf)
            child, _ = _nearest(walker, distances, children_of(walker.tree, below))
            below = walker.tree.below[below * CHILDREN + min(child, walker.tree.sizes[below] - 1)]
        leaves[query] = ~below


@inlined
def _walk_one(
    walker: Walker,
    point: int,
    query: int,
    results: ResultSet,
    row_filter: Filter,
    allowed: float,
    cancelled: np.ndarray,
) -> int:
    """Returns the leaves read, or -1 if it could not finish."""
    # For each depth down to the current one: a family, a bit for each child that waits, and its boxes' distances.
    families = scratch(MAX_DEPTH, np.int64)
    waiting = scratch(MAX_DEPTH, np.int64)
    distances = scratch(_BOXES, np.float64)
    tree = walker.tree
    depth = leaves = families[0] = 0
    waiting[0] = _near_children(walker, 0, point, distances, farthest_of(results, query))
    while depth >= 0:
        boxes = distances[depth * CHILDREN :]
        bound = farthest_of(results, query)
        child, lowest_distance = _nearest(walker, boxes, waiting[depth])
        if not waiting[depth] >> child & 1 or lowest_distance > bound:
            depth -= 1
            continue
        waiting[depth] ^= 1 << child
        node = families[depth] * CHILDREN + child
        if not admits(results, query, row_filter.first_row + tree.lowest[node], boxes[child]):
            continue
        if tree.below[node] >= 0:
            depth += 1
            families[depth] = tree.below[node]
            waiting[depth] = _near_children(walker, families[depth], point, boxes[CHILDREN:], bound)
        elif room(results) >= LEAF_ROWS and leaves < allowed and not cancelled[0]:
            _visit(walker, ~tree.below[node], point, query, results, row_filter)
            leaves += 1
        else:
            return -1
    return leaves


@inlined
def _near_children(walker: Walker, family: int, point: int, distances: np.ndarray, bound: float) -> int:
    near = call(walker.to_boxes, DistanceCall(point, walker.tree.boxes[family], distances, bound))
    return near & children_of(walker.tree, family)


@inlined
def _nearest(walker: Walker, distances: np.ndarray, waiting: int) -> tuple[int, float]:
    """A waiting child whose box is the nearest but for its last bits, and a distance that no such box is below."""
    key = call(walker.nearest_box, NearestBoxCall(distances, waiting))
    return key & (CHILDREN - 1), np.int64(key & -CHILDREN).view(np.float64)


@inlined
def _visit(walker: Walker, leaf: int, point: int, query: int, results: ResultSet, row_filter: Filter) -> None:
    """Rows that come nearest first enter a list with little moving, and the rest need not be offered at all."""
    distances = scratch(LEAF_ROWS, np.float64)
    keys = scratch(LEAF_ROWS, np.int32)
    near = call(walker.to_rows, DistanceCall(point, walker.tree.leaves[leaf], distances, farthest_of(results, query)))
    near &= (1 << rows_in(walker.tree, leaf)) - 1
    for key in keys[: call(walker.sort_leaf, SortLeafCall(distances, near, keys)) if near else 0]:
        if key & -LEAF_ROWS > np.float32(farthest_of(results, query)).view(np.int32):
            break
        place = key & (LEAF_ROWS - 1)
        offer(results, row_filter, query, row_filter.first_row + walker.tree.numbers[leaf, place], distances[place])
