"""Builds the cells layer by layer. Each large node runs k-means on a sample of its rows, and is split by the result."""

import math
from typing import Any, NamedTuple

import numpy as np

from .....runtime.job import Job
from .....runtime.memory import spans
from .....runtime.threads import run_all, threads_for
from ...codegen.compiler import call, helper, inlined, kernel, summing_helper
from ...codegen.rows import BlockRows
from ...codegen.tiles import aligned_padded
from ...kernels.exact import VALUES_PER_TASK
from ..scan.guess import GOLDEN_RATIO
from .layout import (
    CELL_ROWS,
    CHILDREN,
    FANOUT,
    FIRST_CHILD,
    NODE_FIELDS,
    PARENT_NUMBER,
    START,
    STOP,
    STRIP_ROWS,
    CellTree,
)
from .vector_code import AssignCall, Geometry, Offset, StoreRowCall, ToPointsCall

# A larger group is split again. Searches of a real table take 11% longer with 192, and as long with 768 (Zen 3).
CELL_MAX_ROWS = 384
# The size of the sample from which a node's centres are found, whose time grows with this and with the rounds below.
# Searches take 9% longer with 4, and only 5% less with 64 (Zen 3).
K_MEANS_ROWS_PER_CENTRE = 16
# Searches take 3% longer after 1 round, and only 3% less after 6 (Zen 3).
K_MEANS_ROUNDS = 3

_TASKS_PER_THREAD = 2  # On 16 cores of a Xeon, a build took 1.1 times as long with 1, and 1.3 times with 4.
_DEEPEST_K_MEANS = 16  # deeper nodes are cut into equal parts, so that no data can make the build endless
_SAMPLE_VALUES = 2**18
_ROWS_AT_ONCE = 128
_PIECE_ROWS = 2048
_WORK_PER_TASK = 2e9
_MAX_THREADS = 32  # Each takes up to 2.5 MB of scratch memory.


class _Layer(NamedTuple):
    """The nodes that are being split, and the arrays to fill for them and for their children."""

    parents: np.ndarray  # FIRST_CHILD counts from the first of `children` here
    parent_origins: np.ndarray
    centres: np.ndarray
    extents: np.ndarray
    children: np.ndarray
    origins: np.ndarray
    planes: np.ndarray
    order: np.ndarray
    owners: np.ndarray  # scratch: the child that each place of the order goes to
    reordered: np.ndarray  # scratch


class _Pieces(NamedTuple):
    """The parents' rows, cut up so that threads can share even a single parent."""

    firsts: np.ndarray  # for each parent, and one more
    parents: np.ndarray
    starts: np.ndarray  # places in the order
    ends: np.ndarray  # (piece, child c, sibling h): see `assign_function`


class _Scratch(NamedTuple):
    """The working memory of one task."""

    points: np.ndarray
    numbers: np.ndarray
    offset: np.ndarray
    means: np.ndarray  # (child, column): offsets
    counts: np.ndarray
    ends: np.ndarray  # (child c, sibling h), over all of a parent's pieces

    @classmethod
    def empty(cls, stride: int) -> "_Scratch":
        rows = max(_ROWS_AT_ONCE, min(FANOUT * K_MEANS_ROWS_PER_CENTRE, _SAMPLE_VALUES // stride))
        return cls(
            points=np.zeros((rows, stride)),
            numbers=np.empty(rows, np.int32),
            offset=np.empty(stride, np.float32),
            means=np.empty((FANOUT, stride)),
            counts=np.empty(FANOUT, np.int64),
            ends=np.empty((FANOUT, FANOUT), np.float32),
        )


def build(rows: BlockRows, order: np.ndarray, geometry: Geometry, dual_order: float, job: Job) -> CellTree:
    """Cells for the rows in `order`, which is rearranged."""
    columns = rows.columns
    stride = geometry.corners.shape[1]
    scratch = np.empty(len(order), np.uint8), np.empty_like(order)
    idle: list[_Scratch] = []
    nodes = [np.array([[0, len(order), 0, 0, 0]], np.int32)]
    origins = [geometry.corners.mean(axis=0, keepdims=True)]
    planes = [np.zeros((1, 2, FANOUT), np.float32)]
    centres = [np.zeros((0, FANOUT // STRIP_ROWS, 1 + columns, STRIP_ROWS), np.float32)]
    extents = [np.zeros(0)]

    while len(large := np.flatnonzero(_sizes(nodes[-1]) > CELL_MAX_ROWS)):
        parents = nodes[-1][large]
        parents[:, CHILDREN] = fanouts = _fanouts(_sizes(parents) / CELL_ROWS)
        parents[:, FIRST_CHILD] = np.cumsum(fanouts) - fanouts
        parents[:, PARENT_NUMBER] = sum(map(len, centres)) + np.arange(len(parents))
        children = int(fanouts.sum())
        layer = _Layer(
            parents,
            origins[-1][large],
            aligned_padded((len(parents), *centres[0].shape[1:])),
            np.empty(len(parents)),
            np.zeros((children, NODE_FIELDS), np.int32),
            np.empty((children, stride)),
            aligned_padded((children, 2, FANOUT)),
            order,
            *scratch,
        )
        _split(layer, rows, geometry, dual_order, len(nodes) <= _DEEPEST_K_MEANS, idle, job)
        parents[:, FIRST_CHILD] += sum(map(len, nodes))
        nodes[-1][large] = parents
        nodes.append(layer.children)
        origins.append(layer.origins)
        planes.append(layer.planes)
        centres.append(layer.centres)
        extents.append(layer.extents)

    words = -(-columns // 2) if geometry.packed else columns
    # A spare strip at the end, since rows are scored two strips at a time.
    strips = aligned_padded((len(order) // STRIP_ROWS + 2, 1 + words, STRIP_ROWS))
    tree = CellTree(
        nodes=np.concatenate(nodes),
        origins=np.concatenate(origins),
        planes=_joined(planes),
        centres=_joined(centres),
        extents=np.concatenate(extents),
        order=order,
        strips=strips,
    )
    cells = np.flatnonzero(tree.nodes[:, CHILDREN] == 0)
    cells = cells[np.argsort(tree.nodes[cells, START])]

    def fill(span: slice) -> None:
        _fill(
            geometry, rows.address, tree, cells[span], np.zeros((_ROWS_AT_ONCE, stride)), np.empty(stride, np.float32)
        )

    tasks = spans(len(cells), VALUES_PER_TASK // (CELL_ROWS * (columns + 32)))
    run_all(fill, tasks, job, len(order) * (columns + 32) * 128, max_threads=_MAX_THREADS)
    return tree


def _sizes(nodes: np.ndarray) -> np.ndarray:
    return nodes[:, STOP] - nodes[:, START]


def _fanouts(cells: np.ndarray) -> np.ndarray:
    """The number of children for nodes that will end in that many cells, so that all layers branch about equally."""
    layers = np.ceil(np.log(cells) / math.log(FANOUT))
    return np.clip(np.rint(cells ** (1 / layers)), 2, FANOUT).astype(np.int32)


def _split(
    layer: _Layer,
    rows: BlockRows,
    geometry: Geometry,
    dual_order: float,
    by_k_means: bool,
    idle: list[_Scratch],
    job: Job,
) -> None:
    """Find each parent's centres, assign its rows to them a piece at a time, and make its children.

    Tasks borrow their memory from `idle`. Allocating it holds the GIL, which many threads would wait for.
    """
    parents, stride = layer.parents, geometry.corners.shape[1]
    piece_counts = -(-_sizes(parents) // _PIECE_ROWS)
    first_pieces = np.concatenate([[0], np.cumsum(piece_counts)])
    owners = np.repeat(np.arange(len(parents)), piece_counts)
    starts = parents[owners, START] + _PIECE_ROWS * (np.arange(len(owners)) - first_pieces[owners])
    pieces = _Pieces(first_pieces, owners, starts, np.empty((len(owners), FANOUT, FANOUT), np.float32))
    work_per_row = (rows.columns + 32) * FANOUT * 8

    def on_threads(step: Any, count: int, rows_read: float, *arguments: Any) -> None:
        def task(span: slice) -> None:
            try:
                scratch = idle.pop()
            except IndexError:
                scratch = _Scratch.empty(stride)
            step(layer, span.start, span.stop, scratch, *arguments)
            idle.append(scratch)

        # Ctrl-C gets through between tasks, so none may be long.
        work = rows_read * work_per_row
        tasks = spans(count, int(count / max(_TASKS_PER_THREAD * threads_for(work, job), work / _WORK_PER_TASK)))
        run_all(task, tasks, job, work, max_threads=_MAX_THREADS)

    sampling = K_MEANS_ROWS_PER_CENTRE, K_MEANS_ROUNDS if by_k_means else 0
    count = int(_sizes(parents).sum())
    sampled = int(parents[:, CHILDREN].sum()) * K_MEANS_ROWS_PER_CENTRE * (1 + K_MEANS_ROUNDS)
    on_threads(_find_centres, len(parents), sampled, geometry, rows.address, sampling)
    on_threads(_assign_pieces, len(owners), count, geometry, rows.address, pieces)
    on_threads(_make_children, len(parents), sampled + count / 8, geometry, pieces, dual_order, by_k_means)


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts, out=aligned_padded((sum(map(len, parts)), *parts[0].shape[1:])))


@kernel
def _find_centres(
    layer: _Layer, first: int, stop: int, scratch: _Scratch, geometry: Geometry, rows: int, sampling: tuple[int, int]
) -> None:
    """`sampling` is the rows for each centre, and the rounds of k-means."""
    for parent in range(first, stop):
        node = layer.parents[parent]
        order, origin = layer.order[node[START] : node[STOP]], layer.parent_origins[parent]
        centres = layer.centres[parent]
        layer.extents[parent] = _k_means(geometry, rows, order, origin, node[CHILDREN], sampling, centres, scratch)


@kernel
def _assign_pieces(
    layer: _Layer, first: int, stop: int, scratch: _Scratch, geometry: Geometry, rows: int, pieces: _Pieces
) -> None:
    for piece in range(first, stop):
        parent = pieces.parents[piece]
        origin, centres, extent = layer.parent_origins[parent], layer.centres[parent], layer.extents[parent]
        children = layer.parents[parent, CHILDREN]
        end = min(layer.parents[parent, STOP], pieces.starts[piece] + _PIECE_ROWS)
        ends = pieces.ends[piece]
        ends[:] = -np.inf
        for start in range(pieces.starts[piece], end, _ROWS_AT_ONCE):
            numbers = layer.order[start : min(end, start + _ROWS_AT_ONCE)]
            to_points(geometry, rows, numbers, scratch.points)
            for i in range(len(numbers)):
                offset = Offset(scratch.points[i], origin, geometry.columns, scratch.offset)
                layer.owners[start + i] = call(geometry.assign, AssignCall(offset, centres, extent, ends, children))


@kernel
def _make_children(
    layer: _Layer,
    first: int,
    stop: int,
    scratch: _Scratch,
    geometry: Geometry,
    pieces: _Pieces,
    dual_order: float,
    by_k_means: bool,
) -> None:
    counts, ends, means = scratch.counts, scratch.ends, scratch.means
    for parent in range(first, stop):
        node = layer.parents[parent]
        origin = layer.parent_origins[parent]
        owners = layer.owners[node[START] : node[STOP]]
        children = node[CHILDREN]
        counts[:] = 0
        for owner in owners:
            counts[owner] += 1
        ends[:] = -np.inf
        for piece in range(pieces.firsts[parent], pieces.firsts[parent + 1]):
            for child in range(children):
                for sibling in range(children):
                    ends[child, sibling] = max(ends[child, sibling], pieces.ends[piece, child, sibling])
        if not by_k_means or counts[owners[0]] == len(owners):
            _cut_evenly(owners, children, scratch)

        means[:children] = 0
        for child in range(children):
            for column in range(geometry.columns):
                means[child, column] = layer.centres[parent, child // STRIP_ROWS, 1 + column, child % STRIP_ROWS]
            for column in range(len(origin)):
                centre = origin[column] + means[child, column]
                inside = min(max(centre, geometry.corners[0, column]), geometry.corners[1, column])
                layer.origins[node[FIRST_CHILD] + child, column] = inside
        mine = slice(node[FIRST_CHILD], node[FIRST_CHILD] + children)
        order = layer.order[node[START] : node[STOP]]
        _group_by_owner(order, owners, counts, node[START], layer.children[mine], layer.reordered)
        _set_planes(scratch, dual_order, layer.planes[mine])


@inlined
def to_points(geometry: Geometry, rows: int, numbers: np.ndarray, points: np.ndarray) -> None:
    call(geometry.to_points, ToPointsCall(rows, numbers, len(numbers), geometry.scale, geometry.corners, points))


@helper
def _k_means(
    geometry: Geometry,
    rows: int,
    order: np.ndarray,
    origin: np.ndarray,
    children: int,
    sampling: tuple[int, int],
    centres: np.ndarray,
    scratch: _Scratch,
) -> float:
    """Fill `centres`. Returns the largest squared length among them."""
    points = scratch.points
    means = scratch.means
    counts = scratch.counts
    size = min(len(points), len(order), children * sampling[0])
    for i in range(size):  # scattered evenly, in a way that follows no period that the rows may have
        scratch.numbers[i] = order[int((i * GOLDEN_RATIO) % 1 * len(order))]
    to_points(geometry, rows, scratch.numbers[:size], points)
    for child in range(children):
        for column in range(len(origin)):
            means[child, column] = points[child % size, column] - origin[column]
    for _ in range(sampling[1]):
        extent = _store_centres(means, children, centres)
        counts[:] = 0
        for i in range(size):
            offset = Offset(points[i], origin, geometry.columns, scratch.offset)
            owner = call(geometry.assign, AssignCall(offset, centres, extent, scratch.ends, children))
            counts[owner] += 1
            weight = 1 / counts[owner]
            mean = means[owner]
            point = points[i]
            for column in range(len(origin)):  # a running mean, whose first row replaces the old centre
                mean[column] += (point[column] - origin[column] - mean[column]) * weight
    return _store_centres(means, children, centres)


@helper
def _store_centres(means: np.ndarray, children: int, centres: np.ndarray) -> float:
    """Round the means to float32, store them as strips, and return their largest squared length."""
    extent = 0.0
    for child in range(children):
        strip = centres[child // STRIP_ROWS]
        lane = child % STRIP_ROWS
        square = 0.0
        for column in range(len(strip) - 1):
            means[child, column] = strip[1 + column, lane] = np.float32(means[child, column])
            square += means[child, column] ** 2
        strip[0, lane] = square
        extent = max(extent, square)
    return extent


@helper
def _cut_evenly(owners: np.ndarray, children: int, scratch: _Scratch) -> None:
    """For rows that k-means cannot tell apart. No plane then separates the children."""
    scratch.counts[:] = 0
    scratch.ends[:] = np.inf
    for place in range(len(owners)):
        owners[place] = owner = place * children // len(owners)
        scratch.counts[owner] += 1


@helper
def _group_by_owner(
    order: np.ndarray, owners: np.ndarray, counts: np.ndarray, start: int, children: np.ndarray, scratch: np.ndarray
) -> None:
    """Sort a node's part of the order, which begins at place `start`, by child. Fill in the children's places."""
    place = start
    for child in range(len(children)):
        children[child, START] = children[child, STOP] = place
        place += counts[child]
    for i in range(len(order)):
        scratch[children[owners[i], STOP]] = order[i]
        children[owners[i], STOP] += 1
    for i in range(len(order)):
        order[i] = scratch[start + i]


@helper
def _set_planes(scratch: _Scratch, dual_order: float, planes: np.ndarray) -> None:
    for child in range(len(planes)):
        for sibling in range(child):
            # The difference between two centres' scores changes at this rate, at most, with the distance travelled.
            rate = 2 * _norm_between(scratch.means[child], scratch.means[sibling], dual_order)
            planes[sibling, 1, child] = planes[child, 1, sibling] = (1 - 2.0**-20) / max(rate, 2.0**-40)
            planes[sibling, 0, child] = scratch.ends[child, sibling]
            planes[child, 0, sibling] = scratch.ends[sibling, child]
        planes[child, 0, child], planes[child, 1, child] = np.inf, 1  # no plane lies between a child and itself


@summing_helper
def _norm_between(first: np.ndarray, second: np.ndarray, order: float) -> float:
    total = 0.0
    if order == 2:
        for column in range(len(first)):
            total += (first[column] - second[column]) ** 2
        return math.sqrt(total)
    largest = 0.0
    for column in range(len(first)):
        total += abs(first[column] - second[column])
        largest = max(largest, abs(first[column] - second[column]))
    # Any other norm is at most this blend of the 1-norm and the largest difference, by Hölder's inequality.
    return total ** (1 / order) * largest ** (1 - 1 / order)


@kernel
def _fill(
    geometry: Geometry, rows: int, tree: CellTree, cells: np.ndarray, points: np.ndarray, offset: np.ndarray
) -> None:
    """Store the offsets of those cells' rows."""
    for cell in cells:
        origin = tree.origins[cell]
        stop = tree.nodes[cell, STOP]
        for start in range(tree.nodes[cell, START], stop, len(points)):
            numbers = tree.order[start : min(stop, start + len(points))]
            to_points(geometry, rows, numbers, points)
            for i in range(len(numbers)):
                header = tree.strips[(start + i) // STRIP_ROWS, 0, (start + i) % STRIP_ROWS :]
                call(geometry.store_row, StoreRowCall(Offset(points[i], origin, geometry.columns, offset), header))
