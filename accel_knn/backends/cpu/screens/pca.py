"""The PCA prefilter: wide rows are shortened to their leading components and the length of the rest.

docs/bounds.md proves that no two rows are farther apart after that than before.
"""

import math
from dataclasses import dataclass

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ... import quantisation
from ..codegen.compiler import kernel, read_only, summing_helper
from ..codegen.isa import InstructionSet
from ..codegen.rows import BlockRows
from ..kernels.exact import VALUES_PER_TASK
from ..kernels.pairwise import Product
from ..kernels.space import Space
from . import codes
from .int8 import Int8Screen

MAX_COLUMNS = 2**13  # as far as `Product` keeps its error bound
PRODUCT_ERROR = 2.0**-24 * 68
LARGEST_ERROR = 2.0**-8  # keeps residuals within the range that the int8 bound needs
LONGEST_SQUARED = 2.0**40  # a longer row passes every screen

_NO_FACTORS = np.empty(0)


def centred(frame: quantisation.Frame, rows: BlockRows, chosen: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those rows in the frame, in float32, and their squared lengths. A row that is too long becomes zeros."""
    points = rows.unscaled(chosen)
    factors = _NO_FACTORS if rows.factors is None else rows.factors[chosen]
    values = np.empty(points.shape, np.float32)
    squares = np.empty(len(points))
    _centre(read_only(points), factors, frame.centre, frame.scale, values, squares)
    return values, squares


@dataclass(frozen=True)
class Projection:
    """Maps rows to shorter ones. Any axes give right answers; the leading components prune most."""

    frame: quantisation.Frame
    product: Product  # with the axes
    error: float  # of a row's components, relative to its length
    cushion: float  # keeps the length of the rest away from 0, where its error would be largest

    @classmethod
    def onto(
        cls, axes: np.ndarray, frame: quantisation.Frame, cushion: float, isa: InstructionSet, job: Job
    ) -> "Projection":
        """`axes` should be nearly orthonormal."""
        # The first components are far larger than the others, and would force coarse codes. A rotation evens them out.
        halves = np.arange(len(axes)) + 0.5
        rotation = np.sqrt(2 / len(axes)) * np.cos(np.pi / len(axes) * np.outer(halves, halves))
        axes = Product(axes.T, isa).of(rotation, job).astype(np.float32)
        exact = axes.astype(np.float64)
        skew = math.sqrt(np.square(Product(exact, isa).of(exact, job) - np.eye(len(axes))).sum()) + 2.0**-30
        error = skew + (1 + skew) * PRODUCT_ERROR * math.sqrt(len(axes))
        return cls(frame, Product(axes, isa), error, max(cushion, 2.0**-10))

    def shorten(self, rows: BlockRows, span: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The short rows, and how far each may be from where exact arithmetic would put it."""
        values, squares = centred(self.frame, rows, span)
        components = self.product.of(values)
        short = np.empty((len(values), components.shape[1] + 1), np.float32)
        moved = np.empty(len(values))
        _join(components, squares, self.error, self.cushion, short, moved)
        return short, moved


class PcaScreen(Int8Screen):
    """The int8 screen on shortened rows."""

    name = "pca"
    is_prefilter = True

    def __init__(self, space: Space, projection: Projection, job: Job) -> None:
        assert space.isa.int8_dot is not None
        rows = space.rows
        width = projection.product.width + 1
        self._projection = projection
        self._dot = space.isa.int8_dot
        self.scale = projection.frame.scale
        self.cost = Int8Screen.cost * width / rows.columns
        sample, _ = projection.shorten(BlockRows(rows.spaced_sample(64)))
        self._frame = quantisation.Frame(
            np.median(np.clip(sample, -(2.0**21), 2.0**21), axis=0).astype(np.float64), 1.0
        )
        self.rows = codes.empty_codes(len(rows), width, self._dot, for_rows=True)

        def encode_span(span: slice) -> None:
            short, moved = projection.shorten(rows, span)
            codes.encode(short, self._frame, self._dot, self.rows, span, moved)

        # The number of threads is capped, since each holds its span in three forms.
        tasks = spans(len(rows), VALUES_PER_TASK // (2 * rows.columns))
        run_all(encode_span, tasks, job, 4 * rows.values.size * width, max_threads=32)

    def encode(self, queries: np.ndarray) -> np.ndarray:
        short, moved = self._projection.shorten(BlockRows(queries))
        return codes.encode_queries(short, self._frame, self._dot, moved)


@kernel
def _centre(
    points: np.ndarray, factors: np.ndarray, centre: np.ndarray, scale: float, values: np.ndarray, squares: np.ndarray
) -> None:
    for i in range(len(points)):
        factor = factors[i] if len(factors) else 1.0
        for c in range(points.shape[1]):
            values[i, c] = (points[i, c] * factor - centre[c]) * scale
        squares[i] = _squared_length(values[i])
        if squares[i] > LONGEST_SQUARED:
            values[i] = 0


@kernel
def _join(
    components: np.ndarray, squares: np.ndarray, error: float, cushion: float, short: np.ndarray, moved: np.ndarray
) -> None:
    for i in range(len(components)):
        for c in range(components.shape[1]):
            short[i, c] = components[i, c]
        if squares[i] > LONGEST_SQUARED:
            short[i, -1], moved[i] = 2 * quantisation.LARGEST_VALUE, 0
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
