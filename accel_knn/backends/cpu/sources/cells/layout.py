"""The arrays that hold the cells.

All geometry is done on *points*: rows that have been scaled, clipped to a box, and padded with zeros to whole vectors.
Whatever a node stores, its children's centres or its rows, is an *offset* from the node's own origin, so that
no precision is lost where the data lie far from zero or in far-apart clusters.

Offsets are stored in *strips* of 16: a header word for each, then the first word of each, and so on. A centre's header
is its squared length, and a row's is its length. A word is one float32 value. Under the Euclidean norm, though, rows
are *packed*: each word holds two int16 values of the offset's direction, which halves both the memory and the time.
"""

import math
from typing import NamedTuple

import numpy as np

from .....metrics import Bound, Metric

CELL_ROWS = 128  # on average; smaller cells prune more rows, but each visit to one has a fixed cost

FANOUT = 32  # the most children of a node
STRIP_ROWS = 16
UNIT = 32_000  # the length of a packed direction. The dot product of two such fits an int32
POINT_LANES = 8  # points are padded to a multiple of this many columns

MIN_COLUMNS = POINT_LANES
MAX_COLUMNS = 2**12  # keeps the allowances for rounding small
MAX_ROWS = 2**31 - 1
BOX_RADIUS = 2.0**30  # keeps every float32 square far from overflow

# The fields of a node. Its rows are those at places START to STOP of the order. A cell has no CHILDREN.
START, STOP, FIRST_CHILD, CHILDREN, PARENT_NUMBER = range(5)
NODE_FIELDS = 5


class CellTree(NamedTuple):
    nodes: np.ndarray  # (node, field); the root comes first, and siblings stand side by side
    origins: np.ndarray  # (node, column): points
    planes: np.ndarray  # (node h, 2, sibling c): where c's rows end in the direction of h, and that direction's scale
    centres: np.ndarray  # (parent number, strip, 1 + column, lane): the offsets of a node's children
    extents: np.ndarray  # (parent number): the largest squared length among those
    order: np.ndarray  # the row numbers, cell after cell
    strips: np.ndarray  # (strip, 1 + word, lane): each row's offset from its cell's origin, in that order


class Box(NamedTuple):
    """Turns rows into points. Clipping moves no two rows apart, so it keeps every lower bound true."""

    scale: float  # a power of two
    corners: np.ndarray  # (low or high, column)

    @classmethod
    def around(cls, centre: np.ndarray, scale: float) -> "Box":
        corners = np.zeros((2, -(-len(centre) // POINT_LANES) * POINT_LANES))
        with np.errstate(under="ignore"):
            corners[:, : len(centre)] = centre * scale + np.array([[-BOX_RADIUS], [BOX_RADIUS]])
        return cls(scale, corners)


def norm_order(metric: Metric) -> float | None:
    """The p for which the metric is a function of the p-norm of the difference. Cells serve no other metric."""
    if Bound.NORM in metric.bounds:
        return 2 if Bound.L2 in metric.bounds else 1 if Bound.L1 in metric.bounds else math.inf
    return metric.p if Bound.POWER_NORM in metric.bounds else None


def dual_order(order: float) -> float:
    """The q for which |a · b| is at most the p-norm of a times the q-norm of b."""
    return math.inf if order == 1 else 1.0 if order == math.inf else order / (order - 1)
