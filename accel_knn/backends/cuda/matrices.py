"""The full distance matrix, and the smallest entries of a given one."""

import math

import numpy as np

from ...metrics import Metric
from ...runtime.gpu_arrays import lies_on_gpu
from ...runtime.job import Job
from ...runtime.memory import MB
from ..protocol import FoundNaNError
from . import operands, scan, sieves
from .arrays import CardArrays
from .device import Device, groups
from .pieces import Axis, cover
from .source import TILE, Module
from .structs import Best, CardScope, Matrix

PIECE_BYTES = 32 * MB  # of a result on its way to the host, or of a matrix on its way from it


def pairwise(x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, device: Device, job: Job) -> None:
    def work(x_span: slice, y_span: slice) -> None:
        left, right = (operands.prepare(rows, metric, device, screened=False) for rows in (x[x_span], y[y_span]))
        piece = out[x_span, y_span] if lies_on_gpu(out) else device.empty((len(left), len(right)), out.dtype)
        overflowed, blocks = device.put(np.zeros(1, np.int32)), groups(len(left), TILE) * groups(len(right), TILE)
        arguments = left.rows, right.rows, metric.p or 0.0, Matrix.of(piece), overflowed
        device.launch(Module("exact", metric.name), "fill_matrix", blocks, *arguments)
        if overflowed.get()[0]:
            raise OverflowError
        if not lies_on_gpu(out):
            out[x_span, y_span] = piece.get()  # type: ignore[union-attr]
        job.advance(piece.size)

    pairs = sieves.exact_pairs_per_launch(y.shape[1], metric)
    if not lies_on_gpu(out):
        pairs = min(pairs, PIECE_BYTES // out.itemsize)
    x_step = min(len(x), max(1, math.isqrt(pairs), pairs // len(y)))
    entry_bytes = out.itemsize * math.isqrt(pairs)
    x_bytes, y_bytes = (operands.bytes_per_row(rows, metric) + entry_bytes for rows in (x, y))
    with device.active():
        cover(Axis(len(x), x_step, x_bytes), Axis(len(y), pairs // x_step, y_bytes), work)


def top_k(matrix: np.ndarray, columns: np.ndarray, device: Device, job: Job) -> None:
    (count, width), k = matrix.shape, columns.shape[1]
    if width > scan.MOST_ROWS:
        raise ValueError(f'On a GPU, top_k takes at most {scan.MOST_ROWS:,} columns. Use backend="numba".')

    def work(_: slice, span: slice) -> None:
        entries, found_nan = device.put(matrix[span]), device.put(np.zeros(1, np.int32))
        places = columns[span] if lies_on_gpu(columns) else device.empty((len(entries), k), np.int64)
        best = Best(device.empty(places.shape, np.int64), places, k)
        for array in (best.keys, best.rows):
            CardArrays(device).assign(array, -1)  # all ones: every entry comes before it
        piece = scan.Scan(device, width, CardScope(0, width, None), best, job, scan.capacity_for(k, width))
        piece.run(sieves.entries(entries, found_nan, device), None, piece.merge)
        if found_nan.get()[0]:
            raise FoundNaNError
        if not lies_on_gpu(columns):
            columns[span] = places.get()  # type: ignore[union-attr]

    step = scan.batch_size(k, width)
    if not lies_on_gpu(matrix):
        step = min(step, PIECE_BYTES // (width * matrix.itemsize))
    with device.active():
        cover(Axis(1, 1, 0), Axis(count, step, 1), work)
