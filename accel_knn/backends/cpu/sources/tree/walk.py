"""The walk: a query goes down the tree, nearest box first, and skips the boxes that cannot hold a neighbour."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from .....metrics import Metric
from .....metrics.base import PARTIAL_SUMS
from ...codegen.compiler import call, helper, inlined, kernel, native, scratch, trailing_zeros
from ...codegen.formulas import Merge, Step, VectorPairs
from ...codegen.isa import InstructionSet
from ...codegen.vectors import Function, Value, maximum, minimum
from ...kernels.collectors import Collector, admits, bound_of, finish, offer, room
from ...kernels.filters import Filter
from .build import CHILDREN, LEAF_ROWS, Nodes

MAX_DEPTH = 10  # more than the largest tree has
_BOXES = MAX_DEPTH * CHILDREN
LANES = 8


class Walker(NamedTuple):
    tree: Nodes
    to_boxes: int  # from `distance_function`
    to_rows: int

    @classmethod
    def of(cls, tree: Nodes, metric: Metric, isa: InstructionSet) -> "Walker":
        dtype = tree.leaves.dtype
        columns = tree.leaves.shape[1]
        to_boxes, to_rows = (distance_function(metric, dtype, columns, boxes, isa).address for boxes in (True, False))
        return cls(tree, to_boxes, to_rows)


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


@native
def distance_function(metric: Metric, dtype: np.dtype, columns: int, boxes: bool, isa: InstructionSet) -> Function:
    """f(a float64 query, a family of boxes or a leaf, distances to fill, a bound) -> a mask of those at most the bound

    A box's distance is that of its nearest point. Rounding keeps order, so none of its rows gets a smaller one.
    """
    code = Function(np.int64, [np.int64, np.int64, np.int64, np.float64], isa)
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


class Budget(NamedTuple):
    """How many leaves the walks may read before a scan would have been quicker."""

    at_first: float
    per_query: float
    cancelled: np.ndarray


@kernel
def walk(walker: Walker, queries: np.ndarray, collector: Collector, scope: Filter, budget: Budget) -> tuple[int, int]:
    """Serve queries until the budget is spent or the collector is full.

    Returns the queries finished, and the leaves that they read. The next query may have been offered some rows.
    """
    leaves = 0
    for query in range(len(queries)):
        allowed = budget.at_first + (query + 1) * budget.per_query - leaves
        read = _walk_one(walker, queries[query].ctypes.data, query, collector, scope, allowed, budget.cancelled)
        if read < 0:
            return query, leaves
        finish(collector, query)
        leaves += read
    return len(queries), leaves


@helper
def _walk_one(
    walker: Walker, point: int, query: int, collector: Collector, scope: Filter, allowed: float, cancelled: np.ndarray
) -> int:
    """Returns the leaves read, or -1 if it could not finish."""
    # For each depth down to the current one: a family, and its boxes' distances, infinite once they are dealt with.
    families = scratch(MAX_DEPTH, np.int64)
    distances = scratch(_BOXES, np.float64)
    tree = walker.tree
    depth = leaves = families[0] = 0
    call(walker.to_boxes, (point, tree.boxes[0].ctypes.data, distances.ctypes.data, 0.0))
    while depth >= 0:
        boxes = distances[depth * CHILDREN :]
        child, distance = _nearest(boxes)
        if distance >= bound_of(collector, query, -1) or distance == np.inf:
            depth -= 1
            continue
        node = families[depth] * CHILDREN + child
        boxes[child] = np.inf
        if not admits(collector, query, scope.first_row + tree.lowest[node], distance):
            continue
        if tree.below[node] >= 0:
            depth += 1
            families[depth] = tree.below[node]
            call(walker.to_boxes, (point, tree.boxes[families[depth]].ctypes.data, boxes[CHILDREN:].ctypes.data, 0.0))
        elif room(collector) >= LEAF_ROWS and leaves < allowed and not cancelled[0]:
            _visit(walker, ~tree.below[node], point, query, collector, scope)
            leaves += 1
        else:
            return -1
    return leaves


@helper
def _nearest(distances: np.ndarray) -> tuple[int, float]:
    """The first of a family's nearest boxes."""
    child = 0
    least = distances[0]
    for i in range(1, CHILDREN):
        least = min(least, distances[i])
    for i in range(CHILDREN):  # with no branch, since it could not be predicted
        child |= (distances[i] == least) << i
    return trailing_zeros(child), least


@inlined
def _visit(walker: Walker, leaf: int, point: int, query: int, collector: Collector, scope: Filter) -> None:
    distances = scratch(LEAF_ROWS, np.float64)
    rows = walker.tree.leaves[leaf].ctypes.data
    near = call(walker.to_rows, (point, rows, distances.ctypes.data, bound_of(collector, query, -1)))
    while near:
        place = trailing_zeros(near)
        near &= near - 1
        offer(collector, scope, query, scope.first_row + walker.tree.numbers[leaf, place], distances[place])
