"""Quantises rows to int8, and records how far that moved each. docs/bounds.md derives the constants."""

import math

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ...quantisation import ALLOWANCE, LARGEST_VALUE, SMALLEST_STEP, Frame, sample_size
from ..codegen.compiler import helper, kernel, read_only, summing_helper
from ..codegen.isa import ByteDot
from ..codegen.rows import BlockRows
from ..kernels.exact import VALUES_PER_TASK

# A code is a header of four 32-bit words, then one signed byte for each column, padded with zeros.
OFFSET, BASE, STEP, RESIDUAL = range(4)
HEADER_WORDS = 4

# Some CPUs add byte products in 16-bit lanes, two columns at a time, and widening each sum would take a third of the
# time. So a code is cut into sections, whose columns go to two such lanes, and is scaled so that neither lane's dot
# product can overflow. A row's code then starts with an extra word for each section, the last section first, which
# holds OFFSET for the two lanes.
SECTION_WORDS = 32
_SECTION_COLUMNS = 4 * SECTION_WORDS
_LONGEST_HALF = 177  # in steps. Rounding adds at most 4, and 181² fits an int16

ALWAYS_PASSES = -(2.0**126)

_SPARE_WORDS = 32  # after the last code, since a vector load may reach beyond a code's end
_WORK_PER_COLUMN, _OVERHEAD_COLUMNS = 100, 48
_NONE = np.empty(0)


def frame_around(rows: BlockRows) -> Frame:
    return Frame.around(rows.spaced_sample(sample_size(rows.columns)))


def empty_codes(count: int, columns: int, dot: ByteDot, for_rows: bool) -> BlockRows:
    header = HEADER_WORDS + (-(-columns // _SECTION_COLUMNS) if for_rows and dot.widen else 0)
    words = header + -(-columns // 4)
    memory = np.empty(count * words + _SPARE_WORDS, np.int32)
    return BlockRows(memory[: count * words].reshape(count, words), header=header)


def encode(
    points: np.ndarray,
    frame: Frame,
    dot: ByteDot,
    codes: BlockRows,
    span: slice,
    moved: np.ndarray = _NONE,
    factors: np.ndarray = _NONE,
) -> None:
    """Fill that span of `codes`.

    `moved` is how far each point is from its true place already, in the frame's unit. `factors` are as in `BlockRows`.
    """
    words = codes.values[span]
    views = words, words.view(np.float32), words.view(np.int8)
    limits = dot.max_code, dot.query_bias, bool(dot.widen), codes.header - HEADER_WORDS
    scratch = np.empty(points.shape[1])
    _encode(read_only(points), factors, moved, frame.centre, frame.scale, *limits, scratch, *views)


def work_of_encoding(rows: BlockRows) -> float:
    return len(rows) * (rows.columns + _OVERHEAD_COLUMNS) * _WORK_PER_COLUMN


def encode_rows(rows: BlockRows, frame: Frame, dot: ByteDot, job: Job) -> BlockRows:
    codes = empty_codes(len(rows), rows.columns, dot, for_rows=True)
    tasks = spans(len(rows), VALUES_PER_TASK // (rows.columns + _OVERHEAD_COLUMNS))

    def encode_span(span: slice) -> None:
        factors = _NONE if rows.factors is None else rows.factors[span]
        encode(rows.unscaled(span), frame, dot, codes, span, factors=factors)

    run_all(encode_span, tasks, job, work_of_encoding(rows))
    return codes


def encode_queries(queries: np.ndarray, frame: Frame, dot: ByteDot, moved: np.ndarray = _NONE) -> np.ndarray:
    codes = empty_codes(len(queries), queries.shape[1], dot, for_rows=False)
    encode(queries, frame, dot, codes, slice(None), moved)
    codes.values[:, HEADER_WORDS:].view(np.uint8)[:] += dot.query_bias
    return codes.values


@kernel
def _encode(
    points: np.ndarray,
    factors: np.ndarray,
    moved: np.ndarray,
    centre: np.ndarray,
    scale: float,
    max_code: int,
    bias: int,
    in_sections: bool,
    extra_words: int,
    values: np.ndarray,
    integers: np.ndarray,
    floats: np.ndarray,
    octets: np.ndarray,
) -> None:
    """The last three are views of the codes."""
    for i in range(len(points)):
        integers[i] = 0
        header = floats[i, extra_words:]
        code = octets[i, 4 * (extra_words + HEADER_WORDS) :]
        largest = _move_into_frame(points[i], factors[i] if len(factors) else 1.0, centre, scale, values)
        if largest > LARGEST_VALUE:
            header[BASE] = ALWAYS_PASSES
            continue
        step = max(largest / max_code, _longest_half(values) / _LONGEST_HALF if in_sections else 0.0, SMALLEST_STEP)
        step = np.float64(np.float32(step))
        code_sum, code_squares, error_squares = _quantise(values, step, code)
        length_squared = step * step * code_squares
        residual = math.sqrt(error_squares) + 2.0**-50 * math.sqrt(length_squared) + SMALLEST_STEP
        residual += moved[i] if len(moved) else 0.0
        residual = np.float64(np.float32(residual * (1 + 2.0**-20)))  # the factor makes this round up
        integers[i, extra_words + OFFSET] = -bias * code_sum
        header[BASE] = (1 - ALLOWANCE) * length_squared - (1 + ALLOWANCE) * residual * residual
        header[STEP] = step
        header[RESIDUAL] = residual
        for section in range(extra_words):
            words = integers[i, extra_words + HEADER_WORDS + section * SECTION_WORDS :][:SECTION_WORDS]
            integers[i, extra_words - 1 - section] = _offsets_of_halves(words, bias)


@summing_helper
def _longest_half(values: np.ndarray) -> float:
    """The largest length of the values that go to one 16-bit lane: the first or the last two of every four."""
    longest = 0.0
    for start in range(0, len(values), _SECTION_COLUMNS):
        section = values[start : start + _SECTION_COLUMNS]
        first = 0.0
        second = 0.0
        for c in range(len(section)):
            square = section[c] * section[c]
            first += 0.0 if c & 2 else square
            second += square if c & 2 else 0.0
        longest = max(longest, first, second)
    return math.sqrt(longest)


@helper
def _offsets_of_halves(words: np.ndarray, bias: int) -> int:
    """For each of a section's two lanes, minus the bias times the sum of its codes, as two int16 in one word."""
    first = second = np.int32(0)
    for i in range(len(words)):
        first = np.int32(first + np.int8(words[i]) + np.int8(words[i] >> 8))
        second = np.int32(second + np.int8(words[i] >> 16) + np.int8(words[i] >> 24))
    return int((-bias * first & 0xFFFF) | (-bias * second << 16))


@helper
def _move_into_frame(point: np.ndarray, factor: float, centre: np.ndarray, scale: float, values: np.ndarray) -> float:
    """Fill `values`, and return their largest magnitude."""
    largest = np.int64(0)  # magnitudes are ordered as their bits are, and a maximum of integers vectorises
    for c in range(len(point)):
        values[c] = (point[c] * factor - centre[c]) * scale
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
