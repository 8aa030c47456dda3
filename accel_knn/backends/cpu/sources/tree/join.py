"""The close pairs among a tree's own rows, found leaf against leaf. One walk then serves all the rows of a leaf.

Like the walk, it needs only `Bound.BOX`: two boxes are as far apart as their two nearest points.
"""

from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from .....metrics import Metric
from .....runtime.job import Job
from .....runtime.memory import MB, SCRATCH_BYTES, spans
from .....runtime.threads import run_all
from ....protocol import Collect
from ...codegen.arguments import Address
from ...codegen.compiler import call, helper, inlined, kernel, native, scratch, trailing_zeros
from ...codegen.isa import InstructionSet
from ...codegen.vectors import Function, Value, maximum, minimum
from ...kernels.result_sets import InRadius, room
from ..collectors import RADIUS_ROOM
from .build import CHILDREN, LEAF_ROWS, Nodes, children_of, rows_in
from .walk import LANES, MAX_DEPTH, Columns, DistanceCall, Walker

LEAVES_PER_JOIN_TASK = 256

_PAIRS_OF_TWO_LEAVES = LEAF_ROWS * LEAF_ROWS
_STACKED_FAMILIES = MAX_DEPTH * CHILDREN
_WORK_PER_ROW = 2e4  # in units of work, where a row has few neighbours
_BYTES_PER_TASK = 8 * MB


class Joiner(NamedTuple):
    walker: Walker
    boxes_near_box: int  # the addresses of the two functions from `near_box_function`
    rows_near_box: int
    box: np.ndarray  # room for the low and the high corner of the current leaf,
    other_box: np.ndarray  # for those of a leaf near it,
    point: np.ndarray  # and for one row


def join(walker: Walker, metric: Metric, isa: InstructionSet, bound: float, collect: Collect, job: Job) -> None:
    """Hand `collect` each pair below `bound` once, with the lower row first."""
    leaves, columns, _ = walker.tree.leaves.shape
    rows = walker.tree.rows
    functions = [near_box_function(metric, walker.tree.leaves.dtype, columns, boxes, isa) for boxes in (True, False)]
    cancelled = np.zeros(1, bool)

    def join_leaves(span: slice) -> None:
        corners = (np.empty((2, columns)), np.empty((2, columns)), np.empty(columns))
        joiner = Joiner(walker, functions[0].address, functions[1].address, *corners)
        pairs = InRadius.empty(RADIUS_ROOM + _PAIRS_OF_TWO_LEAVES, bound)
        leaf = span.start
        done = 0
        while leaf < span.stop and not cancelled[0]:
            leaf, done = _join(joiner, leaf, done, span.stop, pairs)
            collect(*pairs.take())
        job.advance((min(rows, span.stop * LEAF_ROWS) - span.start * LEAF_ROWS) * rows)

    tasks = spans(leaves, LEAVES_PER_JOIN_TASK)
    max_threads = SCRATCH_BYTES // _BYTES_PER_TASK
    run_all(join_leaves, tasks, job, rows * _WORK_PER_ROW, max_threads=max_threads, cancelled=cancelled)


class NearBoxCall(NamedTuple):
    box: Address  # float64
    others: Address  # a family of boxes, or a leaf
    bound: float


@native
def near_box_function(metric: Metric, dtype: np.dtype, columns: int, boxes: bool, isa: InstructionSet) -> Function:
    """Returns a mask of the boxes or rows that may be nearer to the box than the bound.

    Rounding keeps order, so no two rows get a smaller distance than the nearest points of their boxes do.
    """
    code = Function(NearBoxCall, isa)
    box_address, others_address, bound = code.parameters
    count = CHILDREN if boxes else LEAF_ROWS
    box = code.pointer(box_address, np.float64)
    others = code.pointer(others_address, dtype)
    corners = [(box + item).load().broadcast(LANES) for item in range(2 * columns)]

    def are_near(first: int) -> Value:
        def nearest_points(column: int) -> tuple[Value, Value]:
            low = (others + (column * count + first)).load(LANES).astype(np.float64)
            high = (others + ((columns + column) * count + first)).load(LANES).astype(np.float64) if boxes else low
            ours = maximum(corners[column], minimum(low, corners[columns + column]))
            return ours, maximum(low, minimum(ours, high))

        (distances,) = Columns([nearest_points(column) for column in range(columns)]).distances(metric)
        if not metric.same_bits:
            distances = distances * (1 - 2.0**-30) - 2.0**-1060  # Such a formula keeps order only to within its error.
        return (distances < bound).bits() << first

    return code.finish(reduce(or_, map(are_near, range(0, count, LANES))))


@kernel
def _join(joiner: Joiner, leaf: int, done: int, stop: int, pairs: InRadius) -> tuple[int, int]:
    """Join each leaf up to `stop` with itself and the later ones, until the collector is full.

    Returns a leaf, and how many of the leaves near it are done. Pass those as `leaf` and `done` to go on from there.
    """
    tree = joiner.walker.tree
    families = scratch(_STACKED_FAMILIES, np.int64)
    while leaf < stop:
        _enclose(tree, leaf, rows_in(tree, leaf), joiner.box)
        families[0] = met = 0
        waiting = 1
        while waiting:
            waiting -= 1
            family = families[waiting]
            near = call(joiner.boxes_near_box, NearBoxCall(joiner.box, tree.boxes[family], pairs.bound))
            near &= children_of(tree, family)
            while near:
                child = trailing_zeros(near)
                near &= near - 1
                below = tree.below[family * CHILDREN + child]
                if below >= 0:
                    families[waiting] = below
                    waiting += 1
                elif ~below >= leaf:
                    if met >= done:
                        if room(pairs) < _PAIRS_OF_TWO_LEAVES:
                            return leaf, met
                        _copy_box(tree.boxes[family], child, joiner.other_box)
                        _join_two(joiner, leaf, ~below, pairs)
                    met += 1
        leaf += 1
        done = 0
    return leaf, 0


@helper
def _enclose(tree: Nodes, leaf: int, count: int, box: np.ndarray) -> None:
    for column in range(box.shape[1]):
        low = high = tree.leaves[leaf, column, 0]
        for place in range(1, count):
            low = min(low, tree.leaves[leaf, column, place])
            high = max(high, tree.leaves[leaf, column, place])
        box[0, column], box[1, column] = low, high


@inlined
def _copy_box(family: np.ndarray, child: int, box: np.ndarray) -> None:
    for column in range(box.shape[1]):
        box[0, column], box[1, column] = family[0, column, child], family[1, column, child]


@helper
def _join_two(joiner: Joiner, leaf: int, other: int, pairs: InRadius) -> None:
    """Each row of `leaf` that is near the other's box gets its exact distance to all the other's rows."""
    tree = joiner.walker.tree
    distances = scratch(LEAF_ROWS, np.float64)
    ours = call(joiner.rows_near_box, NearBoxCall(joiner.other_box, tree.leaves[leaf], pairs.bound))
    ours &= (1 << rows_in(tree, leaf)) - 1
    length = pairs.length[0]
    while ours:
        place = trailing_zeros(ours)
        ours &= ours - 1
        for column in range(len(joiner.point)):
            joiner.point[column] = tree.leaves[leaf, column, place]
        near = call(joiner.walker.to_rows, DistanceCall(joiner.point, tree.leaves[other], distances, pairs.bound))
        near &= (1 << (place if other == leaf else rows_in(tree, other))) - 1
        row = tree.numbers[leaf, place]
        while near:
            their_place = trailing_zeros(near)
            near &= near - 1
            their_row = tree.numbers[other, their_place]
            pairs.queries[length], pairs.rows[length] = min(row, their_row), max(row, their_row)
            pairs.distances[length] = distances[their_place]
            length += distances[their_place] < pairs.bound
    pairs.length[0] = length
