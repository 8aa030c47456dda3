"""Shortens wide rows to their leading components and the length of the rest. docs/bounds.md has the proof."""

import math
from dataclasses import dataclass

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ....runtime.tuning import tuning
from ..codegen.compiler import kernel, read_only, summing_helper
from ..codegen.isa import ByteDot, InstructionSet
from ..codegen.tiles import SIFTED_PANEL
from ..kernels.pairwise import Product
from . import codes
from .base import Int8Screen, Rows

MAX_COLUMNS = 2**13  # as far as `Product` keeps its error bound
PRODUCT_ERROR = 2.0**-24 * 68
LARGEST_ERROR = 2.0**-8  # keeps residuals within the range that the int8 bound needs
LONGEST_SQUARED = 2.0**40  # rows beyond it are never screened out


def centred(frame: codes.Frame, rows: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the frame, in float32, and their squared lengths. A row that is too long becomes zeros."""
    values, squares = np.empty(rows.shape, np.float32), np.empty(len(rows))
    _centre(read_only(rows), read_only(factors), frame.centre, frame.scale, values, squares)
    values[squares > LONGEST_SQUARED] = 0
    return values, squares


@dataclass(frozen=True)
class Rotation:
    """Maps rows to shorter ones that are no farther apart. Any axes are correct; the leading ones prune most."""

    frame: codes.Frame
    product: Product  # with the axes
    error: float  # of a row's components, relative to its length
    cushion: float  # keeps the rest's length from 0, where its error would be largest

    @classmethod
    def onto(cls, axes: np.ndarray, frame: codes.Frame, cushion: float, isa: InstructionSet) -> "Rotation":
        """`axes` should be near orthonormal."""
        # Mixing spreads the first components over all, so that they do not dictate a coarse step.
        halves = np.arange(len(axes)) + 0.5
        mixing = np.sqrt(2 / len(axes)) * np.cos(np.pi / len(axes) * np.outer(halves, halves))
        axes = Product(axes.T.copy(), isa).of(mixing).astype(np.float32)
        exact = axes.astype(np.float64)
        skew = math.sqrt(np.square(Product(exact, isa).of(exact) - np.eye(len(axes))).sum()) + 2.0**-30
        error = skew + (1 + skew) * PRODUCT_ERROR * math.sqrt(len(axes))
        return cls(frame, Product(axes, isa), error, max(cushion, 2.0**-10))

    def shorten(self, rows: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The short rows, and how far each may be from where exact arithmetic would put it."""
        values, squares = centred(self.frame, rows, factors)
        components = self.product.of(values)
        short, moved = np.empty((len(rows), components.shape[1] + 1), np.float32), np.empty(len(rows))
        _join(components, squares, self.error, self.cushion, short, moved)
        return short, moved


class RotatedScreen(Int8Screen):
    """The int8 screen on shortened rows, as a sieve before the one on whole rows."""

    name = "rotated int8"
    is_sieve = True

    def __init__(self, rows: Rows, rotation: Rotation, dot: ByteDot, job: Job) -> None:
        (count, columns), width = rows.values.shape, rotation.product.width + 1
        self._rotation, self._dot, self.scale = rotation, dot, rotation.frame.scale
        self.cost = Int8Screen.cost * width / columns
        some = slice(0, count, -(-count // 64))
        sample, _ = rotation.shorten(np.ascontiguousarray(rows.values[some]), rows.factors[some].copy())
        self._frame = codes.Frame(np.median(np.clip(sample, -(2.0**21), 2.0**21), axis=0).astype(np.float64), 1.0)
        self.items = np.empty((count, codes.words_for(width, dot)), np.int32)

        def encode_span(span: slice) -> None:
            short, moved = rotation.shorten(rows.values[span], rows.factors[span])
            self.items[span] = self._frame.encode(short, np.empty(0), dot, moved=moved)

        # Few threads at once, since each holds a span in two forms.
        tasks = spans(count, tuning.values_per_task // (2 * columns))
        run_all(encode_span, tasks, job, 4 * rows.values.size * width, max_threads=32)

    def encode(self, queries: np.ndarray) -> np.ndarray:
        return self._encode_queries(*self._rotation.shorten(queries, np.empty(0)))

    def order(self, queries: np.ndarray, job: Job) -> np.ndarray:
        """Puts like queries side by side, so that those of a panel need the same few rows."""
        points = np.empty((len(queries), self._rotation.product.width + 1), np.float32)

        def place(span: slice) -> None:
            points[span] = np.clip(self._rotation.shorten(queries[span], np.empty(0))[0], -(2.0**20), 2.0**20)

        tasks = spans(len(queries), tuning.values_per_task // (2 * queries.shape[1]))
        run_all(place, tasks, job, 4 * queries.size * points.shape[1], max_threads=32)
        with np.errstate(under="ignore"):
            return _halved(points, np.arange(len(queries)))


def _halved(points: np.ndarray, members: np.ndarray) -> np.ndarray:
    """`members`, split again and again across the direction in which they spread most."""
    if len(members) <= SIFTED_PANEL:
        return members
    sample = points[members[:: -(-len(members) // 128)]].astype(np.float64)
    sample -= sample.mean(axis=0)
    direction = sample[0] - sample[-1]
    for _ in range(3):
        direction = sample @ direction @ sample
        direction /= np.abs(direction).max() + 1e-30
    members = members[np.argsort(np.einsum("ij,j", points[members], direction.astype(np.float32)))]
    half = -(-len(members) // (2 * SIFTED_PANEL)) * SIFTED_PANEL
    return np.concatenate([_halved(points, members[:half]), _halved(points, members[half:])])


@kernel
def _centre(
    rows: np.ndarray, factors: np.ndarray, centre: np.ndarray, scale: float, values: np.ndarray, squares: np.ndarray
) -> None:
    for i in range(len(rows)):
        factor = factors[i] if len(factors) else 1.0
        for c in range(rows.shape[1]):
            values[i, c] = (rows[i, c] * factor - centre[c]) * scale
        squares[i] = _squared_length(values[i])


@kernel
def _join(
    components: np.ndarray, squares: np.ndarray, error: float, cushion: float, short: np.ndarray, moved: np.ndarray
) -> None:
    for i in range(len(components)):
        for c in range(components.shape[1]):
            short[i, c] = components[i, c]
        if squares[i] > LONGEST_SQUARED:
            short[i, -1], moved[i] = 2 * codes.LARGEST_VALUE, 0
            continue
        length = math.sqrt(squares[i])
        short[i, -1] = rest = math.sqrt(max(squares[i] - _squared_length(components[i]), 0) + cushion * cushion)
        moved[i] = error * length + error * (2 + error) * squares[i] / rest + 2.0**-22 * (length + rest)


@summing_helper
def _squared_length(values: np.ndarray) -> float:
    total = 0.0
    for c in range(len(values)):
        total += np.float64(values[c]) * np.float64(values[c])
    return total
