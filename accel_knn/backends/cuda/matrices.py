"""The full distance matrix, and the smallest entries of a given one."""

import math

import numpy as np

from ...metrics import Bound, Metric
from ...neighbors import Neighbors
from ...runtime.gpu_arrays import GpuArray, lies_on_gpu
from ...runtime.job import Job
from ...runtime.memory import MATRIX_PIECE_BYTES
from ..protocol import FoundNaNError
from . import operands, screens
from .arrays import fill_result
from .device import Device, groups
from .formula import translate
from .pieces import Extent, cover
from .rounds import Rounds
from .scan import CardScan
from .source import PANEL, SECTION, TEAM, TILE, CudaModule
from .structs import CardBest, CardMatrix, CardPanels, CardRows, CardScope

GPU_FLOAT32_TERMS_PER_LAUNCH = 2**37

# The structs of kernels/matrix.cu. The first whose flag a metric declares is its own.
_FLOAT32_TERMS = {
    Bound.L2: "SquaredDifferences",
    Bound.L1: "AbsoluteDifferences",
    Bound.NORM: "LargestDifference",
    Bound.PRODUCT: "Products",
}
_MOST_FLOAT32_COLUMNS = 2**16  # Even one row takes a whole panel, which is then 32 MB.

# What `top_k` starts from: the bits whose key is the largest of all, and a column that loses every tie.
_LAST = 2**63 - 1


def float32_module(x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray) -> CudaModule | None:
    """The float32 kernel, if it keeps this matrix within the contract's error.

    Rounding the rows would spoil a relative error. Only the error of unit vectors is absolute, and allows it.
    """
    terms = next((terms for flag, terms in _FLOAT32_TERMS.items() if flag in metric.bounds), None)
    keeps_error = metric.unit_length or x.dtype == y.dtype == np.float32
    if not (terms and keeps_error and out.dtype == np.float32 and x.shape[1] <= _MOST_FLOAT32_COLUMNS):
        return None
    formula = translate(metric)
    return CudaModule("matrix", formula.header, (f"TERMS={terms}",)) if formula.folds == 1 else None


def pairwise(x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, device: Device, job: Job) -> None:
    module = float32_module(x, y, metric, out)
    if module and not device.trusts("float32 matrix"):
        module = None

    def work(x_span: slice, y_span: slice) -> None:
        left = operands.prepare_rows(x[x_span], metric, device).rows
        right = operands.prepare_rows(y[y_span], metric, device).rows
        target = out[x_span, y_span]
        piece = target if lies_on_gpu(out) else device.empty(target.shape, out.dtype)
        if module is None or _fill_in_float32(left, right, module, piece, device):
            _fill_exactly(left, right, metric, piece, device, only_gaps=module is not None)
        if piece is not target:
            device.get_into(target, piece)
        job.advance(piece.size)

    columns = y.shape[1]
    if module is None:
        pairs = screens.exact_pairs_per_launch(columns, metric)
    else:
        pairs = GPU_FLOAT32_TERMS_PER_LAUNCH // max(columns, TILE)
    if not lies_on_gpu(out):
        pairs = min(pairs, MATRIX_PIECE_BYTES // out.itemsize)
    x_step = min(len(x), max(1, math.isqrt(pairs), pairs // len(y)))
    entry_bytes = out.itemsize * math.isqrt(pairs)
    x_bytes, y_bytes = (operands.bytes_per_row(rows, metric) + 4 * columns + entry_bytes for rows in (x, y))
    with device.active():
        cover(Extent(len(x), x_step, x_bytes), Extent(len(y), pairs // x_step, y_bytes), work)


def _fill_in_float32(left: CardRows, right: CardRows, module: CudaModule, out: GpuArray, device: Device) -> bool:
    """Returns whether it left any entry for the exact kernel."""
    left_gaps = device.put(np.zeros(1, np.int32))
    panels = [_make_panels(rows, module, device) for rows in (left, right)]
    blocks = groups(left.values.rows, PANEL) * groups(right.values.rows, PANEL)
    device.launch(module, "fill_float32_matrix", blocks, *panels, CardMatrix.of(out), left_gaps)
    return bool(left_gaps.get()[0])


def _make_panels(rows: CardRows, module: CudaModule, device: Device) -> CardPanels:
    count = groups(rows.values.rows, PANEL) * PANEL
    columns = groups(rows.values.columns, SECTION) * SECTION
    panels = CardPanels(device.empty(count * columns, np.float32), device.empty(count, np.float32), columns)
    device.launch(module, "make_panels", groups(count * TEAM), rows, panels)
    return panels


def _fill_exactly(
    left: CardRows, right: CardRows, metric: Metric, out: GpuArray, device: Device, only_gaps: bool
) -> None:
    overflowed = device.put(np.zeros(1, np.int32))
    blocks = groups(left.values.rows, TILE) * groups(right.values.rows, TILE)
    arguments = left, right, CardMatrix.of(out), only_gaps, overflowed
    device.launch(screens.exact_module(metric), "fill_matrix", blocks, *arguments)
    if overflowed.get()[0]:
        raise OverflowError


def top_k(matrix: np.ndarray, columns: np.ndarray, device: Device, job: Job) -> None:
    count, width = matrix.shape
    plan = Rounds(width, columns.shape[1])

    def work(_: slice, span: slice) -> None:
        found_nan = device.put(np.zeros(1, np.int32))
        screen = screens.EntryCardScreen(device.put(matrix[span]), found_nan, device)
        target = columns[span]
        places = target if lies_on_gpu(columns) else device.empty(target.shape, np.int64)
        keys = device.empty(target.shape, np.int64)
        fill_result(Neighbors(keys, places), np.int64(_LAST).view(np.float64), _LAST, device)
        CardScan(device, plan, CardScope(), CardBest(keys, places, plan.k, 0), job).nearest(screen)
        if found_nan.get()[0]:
            raise FoundNaNError
        if places is not target:
            device.get_into(target, places)

    step = plan.batch_size(0 if lies_on_gpu(matrix) else width * matrix.itemsize)
    with device.active():
        cover(Extent(1, 1, 0), Extent(count, step, 1), work)
