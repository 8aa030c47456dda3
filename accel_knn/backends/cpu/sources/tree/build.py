"""A tree of boxes round narrow rows. Rows are halved along their widest column, three times for each node."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .....runtime.job import Job
from .....runtime.threads import run_all
from ...codegen.compiler import helper, inlined, kernel, read_only
from ...codegen.tiles import aligned_padded

TREE_ROWS_PER_TASK = 2**15

LEAF_ROWS = 32
CHILDREN = 8
MAX_ROWS = 2**31 - 1

_ROW_BITS = 2**32 - 1
_WORK_PER_ROW_AND_HALVING = 1000


class Nodes(NamedTuple):
    """Nodes are numbered layer by layer from the top, in families of eight.

    The last family of a layer and the last leaf may have spare places. Only the counts tell which those are.
    """

    boxes: np.ndarray  # (family, low or high, column, child)
    below: np.ndarray  # for each node, the family of its children, or for a leaf ~its number
    lowest: np.ndarray  # for each node, its lowest row number
    leaves: np.ndarray  # (leaf, column, place)
    numbers: np.ndarray  # (leaf, place): of the rows
    sizes: np.ndarray  # for each family, its number of children
    rows: int


@inlined
def children_of(tree: Nodes, family: int) -> int:
    """A bit for each place of the family that holds a child."""
    return (1 << tree.sizes[family]) - 1


@inlined
def rows_in(tree: Nodes, leaf: int) -> int:
    return min(LEAF_ROWS, tree.rows - leaf * LEAF_ROWS)


def work_of_growing(rows: int) -> float:
    return rows * _WORK_PER_ROW_AND_HALVING * (1 + rows // LEAF_ROWS).bit_length()


def grow(rows: np.ndarray, job: Job) -> Nodes:
    count, columns = rows.shape
    rows = read_only(rows)
    leaf_count = -(-count // LEAF_ROWS)
    leaves = aligned_padded((leaf_count, columns, LEAF_ROWS), rows.dtype)
    numbers = np.empty((leaf_count, LEAF_ROWS), np.int32)
    boxes = np.empty((leaf_count, 2, columns), rows.dtype)
    lowest = np.empty(leaf_count, np.int32)
    keys = np.arange(count, dtype=np.int64)  # The low half is a row's number. `_halve` sorts by the high half.

    # The left half of a node is always full, so a layer's nodes start at the multiples of a power of two.
    size = LEAF_ROWS << (leaf_count - 1).bit_length()
    while size > max(LEAF_ROWS, TREE_ROWS_PER_TASK):
        parts = [keys[start : start + size] for start in range(0, count, size)]
        size //= 2
        run_all(partial(_halve, rows, half=size), parts, job, count * _WORK_PER_ROW_AND_HALVING)

    def complete(start: int) -> None:
        mine = slice(start // LEAF_ROWS, (start + size) // LEAF_ROWS)
        _complete(rows, keys[start : start + size], size, leaves[mine], numbers[mine], boxes[mine], lowest[mine])

    run_all(complete, range(0, count, size), job, count * _WORK_PER_ROW_AND_HALVING * (size // LEAF_ROWS).bit_length())
    boxes, below, lowest, sizes = _layers_above(boxes, lowest)
    return Nodes(boxes, below, lowest, leaves, numbers, sizes, count)


def _layers_above(boxes: np.ndarray, lowest: np.ndarray) -> list[np.ndarray]:
    layers: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    while len(boxes) > 1 or not layers:
        firsts = np.arange(0, len(boxes), CHILDREN)
        families = _in_families(boxes).transpose(0, 2, 3, 1)
        layers.insert(0, (families, _in_families(lowest).reshape(-1), np.diff(firsts, append=len(boxes))))
        boxes = np.stack([np.minimum.reduceat(boxes[:, 0], firsts), np.maximum.reduceat(boxes[:, 1], firsts)], axis=1)
        lowest = np.minimum.reduceat(lowest, firsts)
    next_layer = np.cumsum([len(families) for families, _, _ in layers])
    below = [first + np.arange(len(nodes)) for first, (_, nodes, _) in zip(next_layer, layers, strict=True)]
    below[-1] = ~np.arange(len(below[-1]))
    all_boxes, all_lowest, sizes = map(np.concatenate, zip(*layers, strict=True))
    return [np.ascontiguousarray(all_boxes), np.concatenate(below).astype(np.int32), all_lowest, sizes]


def _in_families(of_nodes: np.ndarray) -> np.ndarray:
    padded = aligned_padded((len(of_nodes) + -len(of_nodes) % CHILDREN, *of_nodes.shape[1:]), of_nodes.dtype)
    padded[: len(of_nodes)] = of_nodes
    return padded.reshape(-1, CHILDREN, *of_nodes.shape[1:])


@kernel
def _halve(rows: np.ndarray, keys: np.ndarray, half: int) -> None:
    """Move to the front the `half` rows that come first along the column in which a sample spreads most."""
    if len(keys) <= half:
        return
    step = max(8, len(keys) // 32)
    column = 0
    origin = 0.0
    spread = -1.0
    for candidate in range(rows.shape[1]):
        low = high = np.float64(rows[keys[0] & _ROW_BITS, candidate])
        for i in range(step, len(keys), step):
            value = rows[keys[i] & _ROW_BITS, candidate]
            low, high = min(low, value), max(high, value)
        if high - low > spread:
            column, origin, spread = candidate, low, high - low
    scale = 1 / spread if spread > 1e-300 else 1.0
    for i in range(len(keys)):
        row = keys[i] & _ROW_BITS
        bits = np.int64(np.float32((rows[row, column] - origin) * scale).view(np.int32))
        keys[i] = (bits ^ ((bits >> 31) & (2**31 - 1))) << 32 | row  # as an integer, it orders as the float does
    _select(keys, half)


@helper
def _select(keys: np.ndarray, count: int) -> None:
    """Move the `count` smallest of distinct keys to the front."""
    start = 0
    stop = len(keys)
    chance = len(keys)
    while start < count < stop:
        # Quickselect. The pivot is the median of three pseudo-random keys, so that no order of the rows is slow.
        chance = (chance * 48_271) % (2**31 - 1)
        a, c = start + chance % (stop - start), start + (chance >> 7) % (stop - start)
        b = (a + c) // 2
        middle = (
            b
            if (keys[a] < keys[b]) == (keys[b] < keys[c])
            else (a if (keys[b] < keys[a]) == (keys[a] < keys[c]) else c)
        )
        pivot, keys[middle] = keys[middle], keys[stop - 1]
        smaller = np.uint64(0)
        part = keys[start : stop - 1]
        for i in range(len(part)):  # with no branch, since it could not be predicted
            key = part[i]
            part[i], part[smaller] = part[smaller], key
            smaller += np.uint64(key < pivot)
        place = start + int(np.int64(smaller))
        keys[stop - 1], keys[place] = keys[place], pivot
        start, stop = (place + 1, stop) if place < count else (start, place)


@kernel
def _complete(
    rows: np.ndarray,
    keys: np.ndarray,
    size: int,
    leaves: np.ndarray,
    numbers: np.ndarray,
    boxes: np.ndarray,
    lowest: np.ndarray,
) -> None:
    """Halve a node of up to `size` rows down to its leaves, and fill those."""
    while size > LEAF_ROWS:
        for start in range(0, len(keys), size):
            _halve(rows, keys[start : start + size], size // 2)
        size //= 2
    for leaf in range(len(leaves)):
        count = min(LEAF_ROWS, len(keys) - leaf * LEAF_ROWS)
        lowest[leaf] = MAX_ROWS
        for place in range(count):
            numbers[leaf, place] = keys[leaf * LEAF_ROWS + place] & _ROW_BITS
            lowest[leaf] = min(lowest[leaf], numbers[leaf, place])
        for column in range(rows.shape[1]):
            low = high = rows[numbers[leaf, 0], column]
            for place in range(count):
                leaves[leaf, column, place] = value = rows[numbers[leaf, place], column]
                low, high = min(low, value), max(high, value)
            boxes[leaf, 0, column], boxes[leaf, 1, column] = low, high
