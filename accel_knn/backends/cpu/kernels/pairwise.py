"""The distance matrix: from exact integer products or centred float ones where they pay, or by the metric's formula.

docs/bounds.md derives their errors.
"""

from math import lcm

import numpy as np

from ....metrics import Bound, Metric, Numbers, Pairs
from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ..codegen.compiler import native
from ..codegen.isa import InstructionSet
from ..codegen.matrix_loop import LoopCall, MatrixLoop, chunk_width, loop_arguments
from ..codegen.tiles import WIDEST_PANEL, PanelShape
from ..codegen.vectors import Function, Value
from .byte_matrix import ByteMatrix
from .exact import unit_rows
from .packing import WORK_PER_PACKED_VALUE, copy_transposed
from .product_matrix import ProductMatrix

MATRIX_WORK_PER_TASK = 2**29  # about 2 ms

# Within these limits no float32 square underflows or overflows, and the sums keep a relative error of 1e-5.
FLOAT32_MAX_COLUMNS = 2**13
FLOAT32_MAGNITUDES = (2.0**-40, 2.0**50)

# Enough rows of `x` to repay bringing a chunk of `y` into the cache. From 48 to 768, times differ by 3% (Zen 3).
TASK_ROWS = 192
_TASK_ROW_MULTIPLE = 12  # a whole number of tiles on every instruction set
# In a narrower matrix, roots and stores take most of the time. Products draw level at 12 columns, and gain 8% at 32
# (Zen 3).
PRODUCT_MIN_COLUMNS = 12
# On each side. Products gain 1.2 times for 128 × 20,000, and their set-up loses 3.6 times for 64 × 64 (Zen 3).
PRODUCT_MIN_ROWS = 128
# Columns × `Metric.column_work`. Copying the mirror image loses 15% at 15 columns, and gains 15% at 50 (Zen 3).
MIRROR_MIN_WORK = 32


class _DotProduct(Metric):
    """Not a distance, but the same tiles compute it."""

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.sum(lambda q, x: q * x)


_DOT_PRODUCT = _DotProduct("dot product")


def pairwise(x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, isa: InstructionSet, job: Job) -> None:
    """Fill `out`, which has any strides. Raise OverflowError if a distance is too large for its type."""
    arguments = x, y, metric, out.dtype, isa, job
    matrix: ByteMatrix | ProductMatrix | DirectMatrix | None = None
    if x.shape[1] >= PRODUCT_MIN_COLUMNS and min(len(x), len(y)) >= PRODUCT_MIN_ROWS:
        matrix = ByteMatrix.if_it_fits(*arguments) or ProductMatrix.if_it_pays(*arguments)
    chosen = matrix or DirectMatrix(*arguments)
    in_place = out.strides[1] == out.itemsize and out.flags.aligned
    mirrors = y is x and in_place and x.shape[1] * metric.column_work >= MIRROR_MIN_WORK

    def fill_piece(task: tuple[slice, slice]) -> None:
        x_span, y_span = task
        target = out[task]
        piece = target if in_place else np.empty(target.shape, target.dtype)
        chosen.fill(x_span, y_span, piece)
        if not in_place:
            target[:] = piece
        job.advance(piece.size)
        if mirrors:
            beyond_diagonal = slice(max(x_span.stop, y_span.start), y_span.stop)
            copy_transposed(out[x_span, beyond_diagonal], out[beyond_diagonal, x_span], isa)
            job.advance(out[beyond_diagonal, x_span].size)

    work_per_pair = (x.shape[1] + 64) * max(4, metric.column_work)
    tasks = _tasks(out.shape, chosen.panels, MATRIX_WORK_PER_TASK // work_per_pair, mirrors)
    run_all(fill_piece, tasks, job, out.size * work_per_pair)


def _tasks(shape: tuple[int, ...], panels: np.ndarray, pairs: int, upper_half: bool) -> list[tuple[slice, slice]]:
    """Blocks of about so many pairs, which start at the edges of tiles."""
    height, width = shape
    _, words, lanes = panels.shape
    chunk = chunk_width(words, panels.dtype, PanelShape(lanes, 1))
    y_step = max(1, pairs // (min(height, TASK_ROWS) * chunk)) * chunk
    multiple = lcm(_TASK_ROW_MULTIPLE, lanes) if upper_half else _TASK_ROW_MULTIPLE
    x_step = pairs // min(y_step, width)
    if upper_half:
        x_step = min(x_step, height // 48)  # A block on the diagonal is computed whole, so it must be small.
    x_step = max(1, x_step // multiple) * multiple
    # Tasks that run together lie in different rows. Otherwise they would both fault on each new page of the result.
    return [
        (x_span, slice(left, min(left + y_step, width)))
        for offset in range(0, width, y_step)
        for x_span in spans(height, x_step)
        if (left := offset + upper_half * x_span.start) < width
    ]


class DirectMatrix:
    """Every entry by the metric's formula, in float32 where that keeps the contract's error."""

    def __init__(
        self, x: np.ndarray, y: np.ndarray, metric: Metric, dtype: np.dtype, isa: InstructionSet, job: Job
    ) -> None:
        lane_dtype = _lane_dtype(x, y, metric, dtype)
        if metric.unit_length:
            with np.errstate(under="ignore"):
                x, y = (unit_rows(rows, isa, job).points(slice(None)).astype(lane_dtype, copy=False) for rows in (x, y))
        self._x = x
        self._shape = PanelShape.fitting(len(y), lane_dtype, metric, isa)
        self.panels = _panels_of(y, self._shape, lane_dtype, job)
        self._function = _fill_function(metric, x.dtype, lane_dtype, dtype, self._shape, isa)

    def fill(self, x_span: slice, y_span: slice, out: np.ndarray) -> None:
        panels = self.panels[y_span.start // self._shape.queries :]
        self._function.call(loop_arguments(self._x[x_span], panels, out, self._shape))
        if out.itemsize < panels.itemsize and np.isinf(out).any():
            raise OverflowError


class Product:
    """Dot products with the rows of `y`, in its type. Unlike a BLAS, it keeps to a job's threads and a known error."""

    def __init__(self, y: np.ndarray, isa: InstructionSet, job: Job | None = None) -> None:
        self.width = len(y)
        self._shape = PanelShape.fitting(WIDEST_PANEL, y.dtype, _DOT_PRODUCT, isa)
        self._panels = _panels_of(y, self._shape, y.dtype, job or Job(1))
        self._function = _fill_function(_DOT_PRODUCT, y.dtype, y.dtype, y.dtype, self._shape, isa)

    def of(self, x: np.ndarray, job: Job | None = None) -> np.ndarray:
        """x @ y.T, on the job's threads if one is given."""
        x = np.ascontiguousarray(x, self._panels.dtype)
        out = np.empty((len(x), self.width), x.dtype)

        def fill(span: slice) -> None:
            self._function.call(loop_arguments(x[span], self._panels, out[span], self._shape))

        step = min(TASK_ROWS, -(-len(x) // (6 * job.threads)) * 6) if job else len(x)
        run_all(fill, spans(len(x), step), job or Job(1), x.nbytes * self.width if job else 0)
        return out


def _panels_of(y: np.ndarray, shape: PanelShape, dtype: np.dtype, job: Job) -> np.ndarray:
    panels = shape.empty(len(y), y.shape[1], dtype)

    def pack(span: slice) -> None:
        shape.pack(y[span], panels[span.start // shape.queries :])

    run_all(pack, spans(len(y), chunk_width(y.shape[1], dtype, shape)), job, WORK_PER_PACKED_VALUE * y.size)
    return panels


def _lane_dtype(x: np.ndarray, y: np.ndarray, metric: Metric, out_dtype: np.dtype) -> np.dtype:
    """The type that the tile computes in."""
    if x.dtype == np.uint32:
        return x.dtype
    if out_dtype != np.float32 or x.shape[1] > FLOAT32_MAX_COLUMNS:
        return np.dtype(np.float64)
    if Bound.PRODUCT in metric.bounds:
        # A product's error is relative to the rows' lengths, so only each row's largest value must be in range.
        x, y = (np.maximum(rows.max(axis=1), -rows.min(axis=1))[:, None] for rows in (x, y))
    elif Bound.NORM not in metric.bounds:
        return np.dtype(np.float64)
    return np.dtype(np.float32 if metric.unit_length or (_in_float32_range(x) and _in_float32_range(y)) else np.float64)


def _in_float32_range(rows: np.ndarray) -> bool:
    low, high = FLOAT32_MAGNITUDES
    for span in spans(len(rows), 2**16 // rows.shape[1]):
        magnitudes = np.abs(rows[span])
        if magnitudes.max() > high or (magnitudes.min() < low and ((magnitudes < low) & (magnitudes > 0)).any()):
            return False
    return True


@native
def _fill_function(
    metric: Metric, x_dtype: np.dtype, lane_dtype: np.dtype, out_dtype: np.dtype, shape: PanelShape, isa: InstructionSet
) -> Function:
    """Fills a matrix by the metric's formula."""
    code = Function(LoopCall, isa)
    # Bit counts are unsigned in the tile, and too small for the sign to matter.
    stored_dtype = np.dtype(np.uint32) if out_dtype == np.int32 else out_dtype
    loop = MatrixLoop.of(code, x_dtype, lane_dtype, stored_dtype, shape, isa.tile_rows)

    def one_tile(top: Value, left: Value) -> None:
        loop.store(loop.tile(top, left).distances(metric), top, left)

    loop.for_each_tile(one_tile)
    return code.finish(code.integer(0))
