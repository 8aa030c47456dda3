"""The full distance matrix. Up to three kernels fill it in turn, each taking the entries that the last left as NaN.

    product_matrix.cu   products on the tensor cores, for pairs that are not too close
    matrix.cu           differences in float32, for pairs that neither overflow nor underflow
    exact.cu            the reference's arithmetic

An entry depends only on its two rows and on a centre that both sides share alike, so `Y=None` gives a symmetric matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from ...metrics import Bound, Metric
from ...runtime.gpu_arrays import GpuArray, lies_on_gpu
from ...runtime.job import Job
from . import operands, screens
from .device import GPU_BUFFER_BYTES, Device, groups
from .downloads import Downloads
from .formula import translate
from .pieces import Extent, cover
from .source import CAPABILITY_TO_SCREEN, CAPABILITY_WITHOUT_BIT_PRODUCT, SIDE, TEAM, THREADS, TILE, CudaModule
from .structs import CardEncoded, CardMatrix, CardPanels, CardRows, CardSlices, CardTileList

GPU_FLOAT32_TERMS_PER_LAUNCH = 2**39  # about 50 ms of direct differences on an H100
# Narrower rows have many close pairs: on an H100, half of the tiles of a table with 15 columns had one.
GPU_FEWEST_SLICED_COLUMNS = 32
# Close pairs for each tile that has any. Taken one by one, 32 would read as many rows as the whole tile does. Under
# squared Euclidean distance, 89% of Fashion-MNIST's tiles have close pairs, but only 7 each.
GPU_MOST_SINGLE_ENTRIES = 16

_MOST_SLICED_COLUMNS = 2**15  # whose sums fit int32
_FLOAT32_MAX_COLUMNS = 2**16  # Even one row takes a whole tile, which is then 8 MB.
_CENTRE_SAMPLE = 64  # rows of each side
_BAND = 16  # blocks: see product_matrix.cu

# The structs of the two .cu files. The first whose flag a metric declares is its own.
_SLICED_FORMS = {Bound.L2: "SlicedDistances", Bound.PRODUCT: "SlicedProducts"}
_BIT_FORMS = {Bound.BIT_COUNT: "BitCounts", Bound.OVERLAP: "BitRatios"}
_TERMS = {
    Bound.L2: "SquaredDifferences",
    Bound.L1: "AbsoluteDifferences",
    Bound.NORM: "LargestDifference",
    Bound.PRODUCT: "Products",
}


class MatrixKernels(NamedTuple):
    """The structs for which the first two kernels are compiled, or None for one that does not serve a matrix."""

    form: str | None = None
    terms: str | None = None

    @classmethod
    def choose(cls, x: np.ndarray, y: np.ndarray, metric: Metric, dtype: np.dtype, capability: int) -> "MatrixKernels":
        def declared(structs: dict[Bound, str]) -> str | None:
            return next((struct for flag, struct in structs.items() if flag in metric.bounds), None)

        if metric.compares_bits:
            has_product = CAPABILITY_TO_SCREEN <= capability < CAPABILITY_WITHOUT_BIT_PRODUCT
            return cls(declared(_BIT_FORMS) if has_product else None)
        # Rounding the rows would spoil a relative error. Only the error of unit vectors is absolute, and allows it.
        keeps_error = metric.unit_length or x.dtype == y.dtype == np.float32
        columns = x.shape[1]
        if not (keeps_error and dtype == np.float32 and translate(metric).folds == 1):
            return cls()
        can_slice = capability >= CAPABILITY_TO_SCREEN and GPU_FEWEST_SLICED_COLUMNS <= columns <= _MOST_SLICED_COLUMNS
        return cls(
            declared(_SLICED_FORMS) if can_slice else None,
            declared(_TERMS) if columns <= _FLOAT32_MAX_COLUMNS else None,
        )


def pairwise(x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, device: Device, job: Job) -> None:
    form, terms = MatrixKernels.choose(x, y, metric, out.dtype, device.capability)
    if terms and not device.trusts("float32 matrix"):
        form = terms = None
    if form and not device.trusts("bit matrix" if metric.compares_bits else "sliced matrix"):
        form = None
    formula = translate(metric).header
    products = CudaModule("product_matrix", formula, (f"FORM={form}",))
    differences = CudaModule("matrix", formula, (f"TERMS={terms}",))
    centre = None

    def work(x_span: slice, y_span: slice) -> None:
        nonlocal centre
        if form == _SLICED_FORMS[Bound.L2] and centre is None:
            centre = _find_centre(x, y, metric, products, device)
        sides = [operands.prepare_rows(rows, metric, device).rows for rows in (x[x_span], y[y_span])]
        target = out[x_span, y_span]
        piece = target if lies_on_gpu(out) else device.empty(target.shape, out.dtype)
        gaps = CardTileList(None, groups(len(piece), SIDE) * groups(piece.shape[1], SIDE))
        are_few = False
        if form:
            gaps, are_few = _fill_from_products(sides, centre, metric, products, piece, gaps.length, device)
        if gaps.length and (not terms or _fill_from_differences(sides, differences, piece, gaps, are_few, device)):
            _fill_exactly(sides, metric, piece, device, only_gaps=terms is not None)
        if piece is not target:
            downloads.start((target, piece))
        job.advance(piece.size)

    columns = y.shape[1]
    if form or terms:
        pairs = GPU_FLOAT32_TERMS_PER_LAUNCH // max(columns, 256)
    else:
        pairs = screens.exact_pairs_per_launch(columns, metric)
    if not lies_on_gpu(out):
        pairs = min(pairs, GPU_BUFFER_BYTES // 2 // out.itemsize)
    # Whole rows of `out` are quicker to copy, but the rows of `y` are encoded again for each piece.
    x_step = min(len(x), max(1, math.isqrt(pairs) // 4, pairs // len(y)))
    entry_bytes = out.itemsize * math.isqrt(pairs)
    x_bytes, y_bytes = (operands.bytes_per_row(rows, metric) + 4 * columns + entry_bytes for rows in (x, y))
    with device.active(), Downloads(device) as downloads:
        cover(Extent(len(x), x_step, x_bytes), Extent(len(y), pairs // x_step, y_bytes), work)


def _find_centre(x: np.ndarray, y: np.ndarray, metric: Metric, module: CudaModule, device: Device) -> GpuArray:
    samples = [
        operands.prepare_rows(rows[:: groups(len(rows), _CENTRE_SAMPLE)], metric, device).rows for rows in (x, y)
    ]
    centre = device.empty(x.shape[1], np.float64)
    device.launch(module, "find_centre", groups(len(centre) * TEAM), *samples, centre)
    return centre


def _fill_from_products(
    sides: list[CardRows],
    centre: GpuArray | None,
    metric: Metric,
    module: CudaModule,
    out: GpuArray,
    tiles: int,
    device: Device,
) -> tuple[CardTileList, bool]:
    """Returns the tiles in which it left a NaN, and whether those entries are few."""
    slices, columns_per_step = (1, 8) if metric.compares_bits else (3, 32)
    encoded = []
    for is_right, rows in enumerate(sides):
        blocks, steps = groups(rows.values.rows, SIDE), groups(rows.values.columns, columns_per_step)
        fragments = device.empty((blocks * SIDE, steps * slices * 32), np.int8)
        encoded.append(CardEncoded(CardSlices(fragments, steps), device.empty((blocks * SIDE, 16), np.int8)))
        device.launch(module, "encode_side", blocks, rows, centre, is_right, encoded[-1])

    gaps, counts = CardTileList(device.empty(tiles, np.uint32), tiles), device.zeros(2)
    down, across = (groups(length, 2 * SIDE) for length in out.shape)
    band = min(_BAND, down)
    arguments = *encoded, CardMatrix.of(out), band, gaps, counts
    device.launch(module, "fill_from_products", groups(down, band) * band * across, *arguments, threads=128)
    listed, entries = counts.get().view(np.uint32).tolist()
    return gaps._replace(length=min(tiles, listed)), entries <= GPU_MOST_SINGLE_ENTRIES * listed


def _fill_from_differences(
    sides: list[CardRows], module: CudaModule, out: GpuArray, tiles: CardTileList, one_by_one: bool, device: Device
) -> bool:
    """Returns whether it left a NaN."""
    panels = []
    for rows in sides:
        blocks, columns = groups(rows.values.rows, SIDE), groups(rows.values.columns, 4) * 4
        values, floors = (device.empty(blocks * SIDE * each, np.float32) for each in (columns, 1))
        panels.append(CardPanels(values, floors, columns, 1 if one_by_one else SIDE))
        device.launch(module, "make_panels", blocks, rows, panels[-1])
    left_gaps = device.zeros(1)
    blocks = groups(tiles.length, THREADS // 32)
    kernel = "fill_single_entries" if one_by_one else "fill_from_differences"
    device.launch(module, kernel, blocks, *panels, CardMatrix.of(out), tiles, left_gaps)
    return bool(left_gaps.get()[0])


def _fill_exactly(sides: list[CardRows], metric: Metric, out: GpuArray, device: Device, only_gaps: bool) -> None:
    overflowed = device.zeros(1)
    blocks = groups(len(out), TILE) * groups(out.shape[1], TILE)
    device.launch(
        screens.exact_module(metric), "fill_matrix", blocks, *sides, CardMatrix.of(out), only_gaps, overflowed
    )
    if overflowed.get()[0]:
        raise OverflowError
