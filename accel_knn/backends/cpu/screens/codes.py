"""Quantises rows to int8, and records how far that moved each. docs/bounds.md derives the constants."""

import math

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ....runtime.tuning import tuning
from ...quantisation import ALLOWANCE, LARGEST_VALUE, SMALLEST_STEP, Frame, sample_size
from ..codegen.compiler import helper, kernel, read_only, summing_helper
from ..codegen.isa import ByteDot
from ..codegen.rows import Rows

# A code is a header of four 32-bit words, then one signed byte for each column, padded with zeros.
OFFSET, BASE, STEP, RESIDUAL = range(4)
HEADER_WORDS = 4

ALWAYS_PASSES = -(2.0**126)

_SPARE_WORDS = 32  # after the last code, since a vector load may reach beyond a code's end
_NOT_MOVED = np.empty(0)


def frame_around(rows: Rows) -> Frame:
    return Frame.around(rows.spaced_sample(sample_size(rows.columns)))


def empty_codes(count: int, columns: int, dot: ByteDot) -> np.ndarray:
    words = HEADER_WORDS + -(-columns // (4 * dot.words)) * dot.words
    return np.zeros(count * words + _SPARE_WORDS, np.int32)[: count * words].reshape(count, words)


def encode(points: np.ndarray, frame: Frame, dot: ByteDot, codes: np.ndarray, moved: np.ndarray = _NOT_MOVED) -> None:
    """Fill `codes`. `moved` is how far each point is from its true place already, in the frame's unit."""
    views = codes, codes.view(np.float32), codes.view(np.int8)
    scratch = np.empty(points.shape[1])
    _encode(read_only(points), moved, frame.centre, frame.scale, dot.max_code, dot.query_bias, scratch, *views)


def encode_rows(rows: Rows, frame: Frame, dot: ByteDot, job: Job) -> np.ndarray:
    codes = empty_codes(len(rows), rows.columns, dot)
    tasks = spans(len(rows), tuning.values_per_task // (4 * rows.columns))
    run_all(lambda span: encode(rows.points(span), frame, dot, codes[span]), tasks, job, 64 * rows.values.size)
    return codes


def encode_queries(queries: np.ndarray, frame: Frame, dot: ByteDot, moved: np.ndarray = _NOT_MOVED) -> np.ndarray:
    codes = empty_codes(len(queries), queries.shape[1], dot)
    encode(queries, frame, dot, codes, moved)
    codes[:, HEADER_WORDS:].view(np.uint8)[:] += dot.query_bias
    return codes


@kernel
def _encode(
    points: np.ndarray,
    moved: np.ndarray,
    centre: np.ndarray,
    scale: float,
    max_code: int,
    bias: int,
    values: np.ndarray,
    integers: np.ndarray,
    floats: np.ndarray,
    octets: np.ndarray,
) -> None:
    """The last three are views of the codes."""
    for i in range(len(points)):
        largest = _move_into_frame(points[i], centre, scale, values)
        if largest > LARGEST_VALUE:
            floats[i, BASE] = ALWAYS_PASSES
            continue
        step = np.float64(np.float32(max(largest / max_code, SMALLEST_STEP)))
        code_sum, code_squares, error_squares = _quantise(values, step, octets[i, 4 * HEADER_WORDS :])
        length_squared = step * step * code_squares
        residual = math.sqrt(error_squares) + 2.0**-50 * math.sqrt(length_squared) + SMALLEST_STEP
        residual += moved[i] if len(moved) else 0.0
        residual = np.float64(np.float32(residual * (1 + 2.0**-20)))  # the factor makes this round up
        integers[i, OFFSET] = -bias * code_sum
        floats[i, BASE] = (1 - ALLOWANCE) * length_squared - (1 + ALLOWANCE) * residual * residual
        floats[i, STEP] = step
        floats[i, RESIDUAL] = residual


@helper
def _move_into_frame(point: np.ndarray, centre: np.ndarray, scale: float, values: np.ndarray) -> float:
    """Fill `values`, and return their largest magnitude."""
    largest = np.int64(0)  # magnitudes are ordered as their bits are, and a maximum of integers vectorises
    for c in range(len(point)):
        values[c] = (point[c] - centre[c]) * scale
        largest = max(largest, np.float64(abs(values[c])).view(np.int64))
    return np.int64(largest).view(np.float64)


@summing_helper
def _quantise(values: np.ndarray, step: float, octets: np.ndarray) -> tuple[float, float, float]:
    """Round to whole steps. Returns the sum of the codes, of their squares, and of the squared errors."""
    code_sum = code_squares = error_squares = 0.0
    per_step = 1 / step
    for c in range(len(values)):
        code = np.rint(values[c] * per_step)
        octets[c] = np.int32(code)
        error = values[c] - step * code
        code_sum += code
        code_squares += code * code
        error_squares += error * error
    return code_sum, code_squares, error_squares
