"""The walk: a query goes down the tree, nearest box first, and skips the boxes that cannot hold a neighbour."""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ....metrics import Metric
from ...reference import PARTIAL_SUMS
from ..codegen import formulas
from ..codegen.compiler import call, helper, inlined, kernel, native, scratch
from ..codegen.formulas import Merge, Step
from ..codegen.isa import InstructionSet
from ..codegen.vectors import Function, Value, maximum, minimum
from ..kernels.collectors import Collector, admits, bound_of, finish, offer, room
from .tree_build import CHILDREN, LEAF_ROWS, Tree

LEVELS = 10  # more than the largest tree has
_BOXES = LEVELS * CHILDREN
_LANES = 8


class Walker(NamedTuple):
    tree: Tree
    to_boxes: int  # from `distance_function`
    to_rows: int
    work: int  # of a column, in the metric's cheapest tile

    @classmethod
    def of(cls, tree: Tree, metric: Metric, isa: InstructionSet) -> "Walker":
        dtype, columns = tree.leaves.dtype, tree.leaves.shape[1]
        to_boxes, to_rows = (distance_function(metric, dtype, columns, boxes, isa).address for boxes in (True, False))
        return cls(tree, to_boxes, to_rows, formulas.FORMULAS[metric.name].work)


@dataclass(frozen=True)
class Columns:
    """One query against a point in each lane, with every column written out."""

    pairs: list[tuple[Value, Value]]

    def fold(self, step: Step, merge: Merge, *constants: list[Value]) -> list[Value]:
        zero, own = self.pairs[0][0].code.constant(0, np.float64, _LANES), [each[0] for each in constants]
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
    code, count = Function(np.int64, [np.int64, np.int64, np.int64, np.float64], isa), CHILDREN if boxes else LEAF_ROWS
    query_address, points_address, distances_address, bound = code.parameters
    query, points = code.pointer(query_address, np.float64), code.pointer(points_address, dtype)
    wanted = [(query + column).load().broadcast(_LANES) for column in range(columns)]

    def measure(first: int) -> Value:
        def load(column: int) -> Value:
            return (points + (column * count + first)).load(_LANES).astype(np.float64)

        nearest = [maximum(load(c), minimum(q, load(columns + c))) if boxes else load(c) for c, q in enumerate(wanted)]
        (distances,) = formulas.distances(Columns(list(zip(wanted, nearest, strict=True))), metric)
        if metric.p and boxes:
            distances = distances * (1 - 2.0**-30) - 2.0**-1060  # powers are only nearly in order
        (code.pointer(distances_address, np.float64) + first).store(distances)
        return (distances <= bound).bits() << first

    return code.finish(reduce(or_, map(measure, range(0, count, _LANES))))


class Walk(NamedTuple):
    first_row: int
    own_row: int  # query i leaves out the row numbered own_row + i
    mask: np.ndarray  # empty if every row may be returned
    steps_per_query: float  # beyond which a scan would be quicker
    cancelled: np.ndarray


@kernel
def walk(walker: Walker, queries: np.ndarray, collector: Collector, state: Walk, patience: float) -> tuple[int, int]:
    """Serve queries until `patience` steps are lost against a scan, or until the collector is full.

    Returns the queries finished, and their steps: each is a leaf. The next may have been offered some rows.
    """
    steps = 0
    for query in range(len(queries)):
        allowed = patience + (query + 1) * state.steps_per_query - steps
        taken = _walk_one(walker, queries[query].ctypes.data, query, collector, state, allowed)
        if taken < 0:
            return query, steps
        finish(collector, query)
        steps += taken
    return len(queries), steps


@helper
def _walk_one(walker: Walker, point: int, query: int, collector: Collector, state: Walk, allowed: float) -> int:
    """Returns the steps taken, or -1 if it could not finish."""
    # For each level down to the current one: a family, and its boxes' distances, infinite once they are dealt with.
    families, distances, tree = scratch(LEVELS, np.int64), scratch(_BOXES, np.float64), walker.tree
    level = steps = families[0] = 0
    call(walker.to_boxes, (point, tree.boxes[0].ctypes.data, distances.ctypes.data, 0.0))
    while level >= 0:
        boxes = distances[level * CHILDREN :]
        child, distance = _nearest(boxes)
        if distance > bound_of(collector, query) or distance == np.inf:
            level -= 1
            continue
        node, boxes[child] = families[level] * CHILDREN + child, np.inf
        if not admits(collector, query, state.first_row + tree.lowest[node], distance):
            continue
        if tree.below[node] >= 0:
            level += 1
            families[level] = tree.below[node]
            call(walker.to_boxes, (point, tree.boxes[families[level]].ctypes.data, boxes[CHILDREN:].ctypes.data, 0.0))
        elif room(collector) >= LEAF_ROWS and steps < allowed and not state.cancelled[0]:
            _visit(walker, ~tree.below[node], point, query, collector, state)
            steps += 1
        else:
            return -1
    return steps


@helper
def _nearest(distances: np.ndarray) -> tuple[int, float]:
    """The first of a family's nearest boxes."""
    child, least = 0, distances[0]
    for i in range(1, CHILDREN):
        least = min(least, distances[i])
    for i in range(CHILDREN):  # with no branch, since it could not be predicted
        child |= (distances[i] == least) << i
    return trailing_zeros(child), least


@inlined
def _visit(walker: Walker, leaf: int, point: int, query: int, collector: Collector, state: Walk) -> None:
    distances, rows = scratch(LEAF_ROWS, np.float64), walker.tree.leaves[leaf].ctypes.data
    near = call(walker.to_rows, (point, rows, distances.ctypes.data, bound_of(collector, query)))
    while near:
        place = trailing_zeros(near)
        near &= near - 1
        number = walker.tree.numbers[leaf, place]
        row, allowed = state.first_row + number, len(state.mask) == 0 or state.mask[number]
        if admits(collector, query, row, distances[place]) and allowed and row != state.own_row + query:
            offer(collector, query, row, distances[place])
