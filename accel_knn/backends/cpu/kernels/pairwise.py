"""The distance matrix, from the tiles that the screens use. docs/bounds.md derives its error."""

from functools import partial
from itertools import product

import numpy as np

from ....metrics import Bound, Metric, Numbers, Pairs
from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ....runtime.tuning import tuning
from ..codegen.compiler import native
from ..codegen.isa import InstructionSet
from ..codegen.rows import Row
from ..codegen.tiles import WIDEST_PANEL, PanelShape, Tile, Totals
from ..codegen.vectors import Function, Pointer, Value, minimum
from .exact import unit_rows

# Within these limits no float32 square underflows or overflows, and the sums keep a relative error of 1e-5.
FLOAT32_MAX_COLUMNS = 2**13
FLOAT32_MAGNITUDES = (2.0**-40, 2.0**50)

TASK_ROWS = 96


class _DotProduct(Metric):
    """Not a distance, but the same tiles compute it."""

    def total(self, pairs: Pairs) -> Numbers:
        return pairs.sum(lambda q, x: q * x)


_DOT_PRODUCT = _DotProduct("dot product")


def pairwise(x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, isa: InstructionSet, job: Job) -> None:
    columns = x.shape[1]
    lane_dtype = _lane_dtype(x, y, metric, out.dtype)
    if metric.unit_length:
        with np.errstate(under="ignore"):
            x, y = (unit_rows(rows, isa, job).points(slice(None)).astype(lane_dtype, copy=False) for rows in (x, y))
    shape = PanelShape.fitting(len(y), lane_dtype, metric, isa)
    fill = fill_function(metric, x.dtype, lane_dtype, out.dtype, shape, isa).call
    panels = shape.empty(len(y), columns, lane_dtype)
    chunk = max(1, tuning.chunk_bytes // panels[0].nbytes) * shape.queries

    def pack(span: slice) -> None:
        shape.pack(y[span], panels[span.start // shape.queries :])

    def fill_piece(task: tuple[slice, slice]) -> None:
        x_span, y_span = task
        target = out[x_span, y_span]
        direct = target.strides[1] == target.itemsize and target.flags.aligned
        piece = target if direct else np.empty(target.shape, target.dtype)
        addresses = (
            x[x_span].ctypes.data,
            panels[y_span.start // shape.queries].ctypes.data,
            piece.ctypes.data,
        )
        fill(*addresses, *piece.shape, piece.strides[0] // piece.itemsize, columns, chunk)
        if piece.itemsize < lane_dtype.itemsize and np.isinf(piece).any():
            raise OverflowError
        if not direct:
            target[:] = piece
        job.advance(piece.size)

    run_all(pack, spans(len(y), chunk), job, 128 * y.size)
    work_per_pair = (columns + 64) * max(4, metric.column_work)
    pairs = tuning.matrix_work_per_task // work_per_pair
    y_step = max(1, pairs // (TASK_ROWS * chunk)) * chunk
    x_step = max(1, pairs // (min(y_step, len(y)) * isa.tile_rows)) * isa.tile_rows
    tasks = list(product(spans(len(x), x_step), spans(len(y), y_step)))
    run_all(fill_piece, tasks, job, out.size * work_per_pair)


class Product:
    """Dot products with the rows of `y`, in its type. Unlike a BLAS, it keeps to a job's threads and a known error."""

    def __init__(self, y: np.ndarray, isa: InstructionSet) -> None:
        shape = PanelShape.fitting(WIDEST_PANEL, y.dtype, _DOT_PRODUCT, isa)
        self.width, self._panels = len(y), shape.pack(y, shape.empty(len(y), y.shape[1], y.dtype))
        self._chunk = max(1, tuning.chunk_bytes // self._panels[0].nbytes) * shape.queries
        self._fill = fill_function(_DOT_PRODUCT, y.dtype, y.dtype, y.dtype, shape, isa).call

    def of(self, x: np.ndarray, job: Job | None = None) -> np.ndarray:
        """x @ y.T"""
        x = np.ascontiguousarray(x, self._panels.dtype)
        out = np.empty((len(x), self.width), x.dtype)

        def fill(span: slice) -> None:
            addresses = x[span].ctypes.data, self._panels.ctypes.data, out[span].ctypes.data
            self._fill(*addresses, *out[span].shape, self.width, x.shape[1], self._chunk)

        run_all(fill, spans(len(x), TASK_ROWS), job or Job(1), x.nbytes * self.width if job else 0)
        return out


def _lane_dtype(x: np.ndarray, y: np.ndarray, metric: Metric, out_dtype: np.dtype) -> np.dtype:
    if x.dtype == np.uint32:
        return x.dtype
    if out_dtype != np.float32 or x.shape[1] > FLOAT32_MAX_COLUMNS:
        return np.dtype(np.float64)
    if (
        Bound.PRODUCT in metric.bounds
    ):  # Its error is relative to the rows' lengths, so only their largest values count.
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
def fill_function(
    metric: Metric, x_dtype: np.dtype, lane_dtype: np.dtype, out_dtype: np.dtype, shape: PanelShape, isa: InstructionSet
) -> Function:
    """f(x, panels, out, out's rows, out's columns, out's row stride, x's columns, out's columns per chunk)"""
    code = Function(np.int64, [np.int64] * 8, isa)
    x_address, panels_address, out_address, height, width, stride, columns, chunk = code.parameters
    x, panels = code.pointer(x_address, x_dtype), code.pointer(panels_address, lane_dtype)
    out = code.pointer(out_address, out_dtype.str.replace("i", "u"))
    spill = code.stack(shape.queries, out.dtype)

    def store_row(row: Value, first: Value, distances: Totals) -> None:
        target, count = out + row * stride + first, width - first

        def store(destination: Pointer) -> list[Value]:
            for vector, values in enumerate(distances):
                (destination + vector * shape.lanes).store(values)
            return []

        def copy_one(lane: Value) -> list[Value]:
            (target + lane).store((spill + lane).load())
            return []

        code.when(count > shape.queries - 1, partial(store, target), [])
        # The last panel's spare lanes have no place in `out`.
        code.when(count < shape.queries, lambda: store(spill) + code.for_range(0, count, 1, copy_one), [])

    def one_tile(rows: int, row: Value, first: Value) -> list[Value]:
        tile = Tile([Row(x + (row + i) * columns) for i in range(rows)], panels + first * columns, shape, columns)
        distances = tile.distances(metric)
        for i in range(rows):
            store_row(row + i, first, distances[i * shape.vectors : (i + 1) * shape.vectors])
        return []

    def one_chunk(start: Value) -> list[Value]:
        stop = minimum(start + chunk, width)

        def across(rows: int, row: Value) -> list[Value]:
            code.for_range(start, stop, shape.queries, partial(one_tile, rows, row))
            return [row + rows]

        state = [code.integer(0)]
        for rows in (isa.tile_rows, 1):
            state = code.repeat(partial(lambda rows, row: row + rows <= height, rows), partial(across, rows), state)
        return [stop]

    code.repeat(lambda start: start < width, one_chunk, [code.integer(0)])
    return code.finish(code.integer(0))
