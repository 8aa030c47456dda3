"""The kernels that search the cells for a group of nearby queries.

Each query first reads its few nearest cells, which gives it a tight bound, and marks the other nodes within that
bound. The marked nodes are then visited in turn, each by all its queries together, while it is in the cache.
"""

from typing import NamedTuple

import numpy as np

from ...codegen.compiler import call, helper, inlined, kernel, scratch, trailing_zeros
from ...kernels.filters import Filter, allows
from ...kernels.listed import PairList, measure_and_offer, prefetch_row
from ...kernels.result_sets import ResultSet, bound_of, finish, room
from .layout import CHILDREN, FANOUT, FIRST_CHILD, PARENT_NUMBER, START, STOP, CellTree
from .vector_code import QUERY_BITS, BoundChildrenCall, Geometry, Offset, ScoreCellCall, SetLimitsCall, ToPointsCall

RADIUS, THRESHOLD = range(2)  # a query's limits: see `set_limits_function`
NEXT_NODE, ROWS_READ, CELLS_READ, NODES_OPENED, MEASURED = range(5)  # a group's counters
FIRST_COUNTERS = np.array([-1, 0, 0, 0, 0])

_MAX_OPENED = 64  # nodes, by one query while it reads its nearest cells
_SLOTS = _MAX_OPENED * FANOUT


class Group(NamedTuple):
    """Some queries, and all that their search needs."""

    listed: PairList
    load_queries: int  # the `to_points_function` for their type
    points: np.ndarray
    limits: np.ndarray
    marks: np.ndarray  # (node, word): a bit for each query that has yet to visit the node
    counters: np.ndarray
    cancelled: np.ndarray
    offsets: np.ndarray  # scratch for the generated code
    readers: np.ndarray  # the queries that visit one node
    survivors: np.ndarray  # of one call to `score_cell_function`,
    scores: np.ndarray  # and their scores


@kernel
def nearest_cell_of_queries(geometry: Geometry, tree: CellTree, group: Group, places: np.ndarray) -> None:
    """For each query, the first place of the cell that it comes to by always taking the nearest child."""
    bounds = scratch(FANOUT, np.float32)
    for query in range(len(places)):
        _load_point(geometry, group, query)
        node = 0
        while tree.nodes[node, CHILDREN]:
            _bound_children(geometry, tree, group.points[query], group.offsets, node, 0.0, bounds)
            node = tree.nodes[node, FIRST_CHILD] + min(_nearly_lowest(bounds), tree.nodes[node, CHILDREN] - 1)
        places[query] = tree.nodes[node, START]


@kernel
def search_cells(
    geometry: Geometry,
    tree: CellTree,
    group: Group,
    results: ResultSet,
    row_filter: Filter,
    k: int,
    cells: int,
    trial: bool,
) -> bool:
    """Returns whether it is done. If not, call it again once the result set has room.

    Each query first reads that many `cells`. In a `trial`, the others are counted but not read.
    """
    if group.counters[NEXT_NODE] < 0:
        _read_nearest_cells(geometry, tree, group, results, row_filter, k, cells)
        group.counters[NEXT_NODE] = 0
    _visit_marked_nodes(geometry, tree, group, results, row_filter, trial)
    for query in range(len(row_filter.numbers)):
        finish(results, query)
    return group.counters[NEXT_NODE] == len(tree.nodes)


@helper
def _read_nearest_cells(
    geometry: Geometry, tree: CellTree, group: Group, results: ResultSet, row_filter: Filter, k: int, cells: int
) -> None:
    """Each query reads that many cells, or more while it has fewer than k rows, and marks the nodes that are left.

    For a radius search k is 0. Its bound cannot tighten, so each query only marks the root.
    """
    # The children of the i-th node opened take the slots from i × FANOUT on. A slot that is done with holds infinity.
    bounds = scratch(_SLOTS, np.float32)
    first_children = scratch(_MAX_OPENED, np.int64)
    waiting = scratch(_MAX_OPENED, np.int64)  # for each opened node, a bit for each child that has not been read
    for query in range(len(row_filter.numbers)):
        _load_point(geometry, group, query)
        _set_limits(geometry, group, results, query)
        # At first the only node on offer is the root, in slot 0.
        bounds[:FANOUT] = np.inf
        bounds[0] = -np.inf
        first_children[0], waiting[0] = 0, 1
        opened = 1
        cells_read = 0
        while k and opened < _MAX_OPENED and (cells_read < cells or bound_of(results, query, -1) == np.inf):
            slot = _nearly_lowest(bounds[: opened * FANOUT])
            bound = bounds[slot]
            node = first_children[slot // FANOUT] + slot % FANOUT
            bit = 1 << slot % FANOUT
            if bound > group.limits[query, RADIUS] or not waiting[slot // FANOUT] & bit or group.cancelled[0]:
                break
            waiting[slot // FANOUT] ^= bit
            bounds[slot] = np.inf
            if tree.nodes[node, CHILDREN]:
                family = bounds[opened * FANOUT :]
                _bound_children(geometry, tree, group.points[query], group.offsets, node, 0.0, family)
                for child in range(FANOUT):
                    family[child] = max(family[child], bound)
                first_children[opened] = tree.nodes[node, FIRST_CHILD]
                waiting[opened] = (1 << tree.nodes[node, CHILDREN]) - 1
                opened += 1
            else:
                group.readers[0] = query
                count = _score(geometry, tree, group, node, 0, 1)
                # The rows with the lowest scores go first, since the threshold then falls below most of the others.
                cut = _about_kth_lowest(group.scores[:count], k)
                for low, high in ((-np.inf, cut), (cut, np.inf)):
                    _measure(geometry, tree, group, results, row_filter, count, low, high)
                finish(results, query)
                _set_limits(geometry, group, results, query)
                cells_read += 1
        group.counters[NODES_OPENED] += opened - 1
        for slot in range(opened * FANOUT):
            if bounds[slot] <= group.limits[query, RADIUS] and waiting[slot // FANOUT] >> slot % FANOUT & 1:
                _mark(group, first_children[slot // FANOUT] + slot % FANOUT, query)


@helper
def _visit_marked_nodes(
    geometry: Geometry, tree: CellTree, group: Group, results: ResultSet, row_filter: Filter, only_count: bool
) -> None:
    """Go on from the next node, until all are done or the result set might not have room for another cell's rows.

    Children come after their parent, so one pass serves all. With `only_count`, the cells are counted but not read.
    """
    for node in range(group.counters[NEXT_NODE], len(tree.nodes)):
        readers = _take_marks(group, node)
        served = 0
        if tree.nodes[node, CHILDREN]:
            _mark_children(geometry, tree, group, node, readers)
            continue
        if only_count:
            _count_reading(tree, group, node, readers)
            continue
        while served < readers and not group.cancelled[0]:
            if room(results) < len(group.survivors):
                for query in group.readers[served:readers]:
                    _mark(group, node, query)
                group.counters[NEXT_NODE] = node
                return
            together = geometry.several if served + geometry.several <= readers else 1
            count = _score(geometry, tree, group, node, served, together)
            _measure(geometry, tree, group, results, row_filter, count, -np.inf, np.inf)
            served += together
    group.counters[NEXT_NODE] = len(tree.nodes)


@inlined
def _load_point(geometry: Geometry, group: Group, query: int) -> None:
    record = scratch(3, np.int64)  # as `BlockRows.address` has it
    record[0], record[1], record[2] = group.listed.queries, geometry.columns, 0
    number = scratch(1, np.int32)
    number[0] = query
    call(group.load_queries, ToPointsCall(record, number, 1, geometry.scale, geometry.corners, group.points[query]))


@inlined
def _set_limits(geometry: Geometry, group: Group, results: ResultSet, query: int) -> None:
    bound = bound_of(results, query, -1)
    call(geometry.set_limits, SetLimitsCall(bound, geometry.scale, geometry.widening, group.limits[query]))


@inlined
def _nearly_lowest(bounds: np.ndarray) -> int:
    """The slot of a bound within 0.1% of the lowest. A minimum of integers vectorises; one of floats does not."""
    lowest = np.int32(2**31 - 1)
    for slot in range(len(bounds)):
        bits = np.float32(bounds[slot]).view(np.int32)
        ordered = bits ^ ((bits >> 31) & (2**31 - 1))  # these integers are in the order of the floats
        lowest = min(lowest, np.int32(ordered & -_SLOTS | slot))
    return int(lowest & (_SLOTS - 1))


@inlined
def _about_kth_lowest(scores: np.ndarray, k: int) -> float:
    """A guess, from the lowest score in each of k runs."""
    run = len(scores) // k
    if run < 2:
        return np.inf
    total = 0.0
    highest = -np.inf
    for start in range(0, run * k, run):
        lowest = scores[start]
        for score in scores[start : start + run]:
            lowest = min(lowest, score)
        total += lowest
        highest = max(highest, lowest)
    return 0.75 * total / k + 0.25 * highest


@inlined
def _bound_children(
    geometry: Geometry,
    tree: CellTree,
    point: np.ndarray,
    offset: np.ndarray,
    node: int,
    radius: float,
    bounds: np.ndarray,
) -> int:
    fields = tree.nodes[node]
    arguments = BoundChildrenCall(
        offset=Offset(point, tree.origins[node], geometry.columns, offset),
        centres=tree.centres[fields[PARENT_NUMBER]],
        extent=tree.extents[fields[PARENT_NUMBER]],
        planes=tree.planes[fields[FIRST_CHILD]],
        children=fields[CHILDREN],
        radius=radius,
        bounds=bounds,
    )
    return call(geometry.bound_children, arguments)


@inlined
def _mark(group: Group, node: int, query: int) -> None:
    group.marks[node, query >> 6] |= 1 << (query & 63)


@inlined
def _take_marks(group: Group, node: int) -> int:
    """Move the queries that have marked the node to `readers`, and return their number."""
    readers = 0
    for word in range(group.marks.shape[1]):
        bits, group.marks[node, word] = group.marks[node, word], 0
        while bits:
            group.readers[readers] = 64 * word + trailing_zeros(bits)
            bits &= bits - 1
            readers += 1
    return readers


@inlined
def _mark_children(geometry: Geometry, tree: CellTree, group: Group, node: int, readers: int) -> None:
    bounds = scratch(FANOUT, np.float32)
    group.counters[NODES_OPENED] += readers
    for query in group.readers[:readers]:
        radius = group.limits[query, RADIUS]
        near = _bound_children(geometry, tree, group.points[query], group.offsets, node, radius, bounds)
        while near:
            _mark(group, tree.nodes[node, FIRST_CHILD] + trailing_zeros(near), query)
            near &= near - 1


@inlined
def _count_reading(tree: CellTree, group: Group, cell: int, readers: int) -> None:
    group.counters[CELLS_READ] += readers
    group.counters[ROWS_READ] += readers * (tree.nodes[cell, STOP] - tree.nodes[cell, START])


@inlined
def _score(geometry: Geometry, tree: CellTree, group: Group, cell: int, first_reader: int, together: int) -> int:
    """Score a cell for one reader or for several, and return the number of survivors."""
    _count_reading(tree, group, cell, together)
    arguments = ScoreCellCall(
        offset=Offset(group.points, tree.origins[cell], geometry.columns, group.offsets),
        queries=group.readers[first_reader:],
        limits=group.limits,
        strips=tree.strips,
        start=tree.nodes[cell, START],
        stop=tree.nodes[cell, STOP],
        survivors=group.survivors,
        scores=group.scores,
    )
    return call(geometry.score_for_one if together == 1 else geometry.score_for_several, arguments)


@inlined
def _measure(
    geometry: Geometry,
    tree: CellTree,
    group: Group,
    results: ResultSet,
    row_filter: Filter,
    count: int,
    low: float,
    high: float,
) -> None:
    """Give the survivors with low < score <= high their exact distances, and offer them."""
    listed = group.listed
    i = 0
    while i < count:
        waiting = 0
        while i < count and waiting < len(listed.pairs):
            query = group.survivors[i] & (2**QUERY_BITS - 1)
            score = group.scores[i]
            if (low < score) & (score <= min(high, group.limits[query, THRESHOLD])):
                row = tree.order[group.survivors[i] >> QUERY_BITS]
                if allows(row_filter, query, row_filter.first_row + row):
                    prefetch_row(listed, row)
                    listed.pairs[waiting, 0], listed.pairs[waiting, 1] = query, row
                    waiting += 1
            i += 1
        group.counters[MEASURED] += waiting
        for kept in range(measure_and_offer(listed, waiting, results, row_filter)):
            _set_limits(geometry, group, results, listed.pairs[kept, 0])
