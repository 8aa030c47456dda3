"""The screen for `Bound.L1`: values are quantised to a byte, and one instruction sums eight differences."""

import math

import numpy as np

from ....metrics import Metric
from ....runtime.job import Job
from ....runtime.memory import MB, spans
from ....runtime.threads import run_all
from ..codegen.compiler import helper, kernel, read_only, summing_helper
from ..codegen.rows import BlockRows
from ..codegen.tiles import Tile, Totals
from ..codegen.vectors import Value, add_byte_differences, minimum, where
from ..kernels.exact import VALUES_PER_TASK
from ..kernels.space import Space
from .base import Header, Limit, Screen, true_radius

_SAMPLE_ROWS = 255


class Uint8Screen(Screen):
    """A code is its rounding error, then a byte for each column. Values beyond the bytes' range are clipped."""

    name = "uint8"
    lane_dtype = np.dtype(np.int64)
    query_header = 1
    cost = 1 / 48

    def __init__(self, space: Space, job: Job) -> None:
        sample = space.rows.spaced_sample(min(_SAMPLE_ROWS, 4 * MB // (8 * space.rows.columns)))
        sample = np.sort(sample.astype(np.float64), axis=0)
        outliers = len(sample) // 64
        low, high = sample[outliers], sample[-1 - outliers]  # so that outliers do not make the steps coarse
        with np.errstate(under="ignore"):
            self.scale = 200 / max(float((high - low).max()), 2.0**-490)
            self._origin = (low + high) / 2 - 127.5 / self.scale
        self.rows = BlockRows(self._codes(space.rows, job), header=1)

    def encode(self, queries: np.ndarray) -> np.ndarray:
        codes = self._codes(BlockRows(queries), Job(1))
        codes[:, 0].view(np.float64)[:] = codes[:, 0]
        return codes

    def _codes(self, rows: BlockRows, job: Job) -> np.ndarray:
        codes = np.zeros((len(rows), 1 + -(-rows.columns // 8)), np.int64)

        def encode_span(span: slice) -> None:
            _encode(read_only(rows.points(span)), self._origin, self.scale, codes[span], codes[span].view(np.uint8))

        run_all(encode_span, spans(len(rows), VALUES_PER_TASK // rows.columns), job, 64 * rows.values.size)
        return codes

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        threshold = minimum(true_radius(bound, metric) * scale + header(0), 2.0**30)
        return [where(bound > 0, threshold, -(2.0**30)).astype(np.int64)]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        errors = [((row.items + -1).load() * -1).broadcast(tile.shape.lanes) for row in tile.rows]
        return tile.accumulate(add_byte_differences, [error for error in errors for _ in limits], 0, tile.columns)

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        return score <= threshold


@kernel
def _encode(rows: np.ndarray, origin: np.ndarray, scale: float, words: np.ndarray, octets: np.ndarray) -> None:
    for i in range(len(rows)):
        words[i, 0] = math.ceil(_quantise(rows[i], origin, scale, octets[i, 8:]) + 2.0**-10)


@summing_helper
def _quantise(row: np.ndarray, origin: np.ndarray, scale: float, octets: np.ndarray) -> float:
    error = 0.0
    for c in range(len(row)):
        value = _clipped(row[c], origin[c], scale)
        code = np.rint(value)
        octets[c] = np.int32(code)
        error += abs(value - code)
    return error


@helper
def _clipped(value: float, origin: float, scale: float) -> float:
    return min(max((value - origin) * scale, 0.0), 255.0)
