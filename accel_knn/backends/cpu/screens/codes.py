"""Rounds rows to int8, and records by how much. The constants are derived in docs/bounds.md."""

import math
from dataclasses import dataclass

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import MB, spans
from ....runtime.threads import run_all
from ....runtime.tuning import tuning
from ..codegen.compiler import helper, kernel, read_only, summing_helper
from ..codegen.isa import ByteDot

MAX_COLUMNS = 2**17  # 127² times this fits an int32

# A code is a header of four 32-bit words, then one signed byte per column, padded with zeros to whole steps.
OFFSET, BASE, STEP, RESIDUAL = range(4)
HEADER_WORDS = 4

ALLOWANCE = 2.0**-19  # for the tile's float32 arithmetic, as a share of each squared length in it
SMALLEST_STEP = 2.0**-60  # keeps the tile's products from underflowing
LARGEST_VALUE = 2.0**40  # keeps them from overflowing; rows beyond it are never screened out
ALWAYS_PASSES = -(2.0**126)

_SAMPLE_ROWS = 63
_SAMPLE_BYTES = 4 * MB


def words_for(columns: int, dot: ByteDot) -> int:
    return HEADER_WORDS + -(-columns // (4 * dot.words)) * dot.words


@dataclass(frozen=True)
class Frame:
    """Where the codes have their origin and unit. Every frame is correct; a good one prunes more."""

    centre: np.ndarray
    scale: float  # a power of two, so that scaling rounds nothing

    @classmethod
    def around(cls, rows: np.ndarray, factors: np.ndarray) -> "Frame":
        count = min(len(rows), _SAMPLE_ROWS, _SAMPLE_BYTES // (8 * rows.shape[1]))
        chosen = np.arange(count) * len(rows) // count
        with np.errstate(under="ignore"):
            sample = np.sort(rows[chosen] * (factors[chosen, None] if len(factors) else np.float64(1)), axis=0)
            middle = sample[count // 4 : count - count // 4]  # of each column; outliers cannot drag it away
            centre = middle.mean(axis=0)
        spread = (middle[-1] - middle[0]).max() or (sample[-1] - sample[0]).max()
        return cls(centre, 2.0 ** -min(500, max(-500, math.frexp(spread)[1])))

    def encode(
        self,
        rows: np.ndarray,
        factors: np.ndarray,
        dot: ByteDot,
        job: Job | None = None,
        moved: np.ndarray | None = None,
    ) -> np.ndarray:
        """One code per row, times its factor if there are any, as int32 words.

        `moved` is how far each row has been moved already, in the frame's unit; it adds to the residual.
        """
        codes = np.zeros((len(rows), words_for(rows.shape[1], dot)), np.int32)

        def encode_span(span: slice) -> None:
            words, scratch = codes[span], np.empty(rows.shape[1])
            _encode(
                read_only(rows[span]),
                read_only(factors[span]),
                np.empty(0) if moved is None else moved[span],
                self.centre,
                self.scale,
                dot.levels,
                dot.query_bias,
                scratch,
                words,
                words.view("f4"),
                words.view("i1"),
            )

        if job is None:
            encode_span(slice(None))
        else:
            run_all(encode_span, spans(len(rows), tuning.values_per_task // rows.shape[1]), job, 64 * rows.size)
        return codes


@kernel
def _encode(
    rows: np.ndarray,
    factors: np.ndarray,
    moved: np.ndarray,
    centre: np.ndarray,
    scale: float,
    levels: int,
    bias: int,
    values: np.ndarray,
    integers: np.ndarray,
    floats: np.ndarray,
    octets: np.ndarray,
) -> None:
    for i in range(len(rows)):
        largest = _move_into_frame(rows[i], factors[i] if len(factors) else 1.0, centre, scale, values)
        if largest > LARGEST_VALUE:
            floats[i, BASE] = ALWAYS_PASSES
            continue
        step = np.float64(np.float32(max(largest / levels, SMALLEST_STEP)))
        level_sum, level_squares, error_squares = _round_to_levels(values, step, octets[i, 4 * HEADER_WORDS :])
        length_squared = step * step * level_squares
        residual = math.sqrt(error_squares) + 2.0**-50 * math.sqrt(length_squared) + SMALLEST_STEP
        residual += moved[i] if len(moved) else 0.0
        residual = np.float64(np.float32(residual * (1 + 2.0**-20)))  # the factor makes this round up
        integers[i, OFFSET] = -bias * level_sum
        floats[i, BASE] = (1 - ALLOWANCE) * length_squared - (1 + ALLOWANCE) * residual * residual
        floats[i, STEP] = step
        floats[i, RESIDUAL] = residual


@helper
def _move_into_frame(row: np.ndarray, factor: float, centre: np.ndarray, scale: float, values: np.ndarray) -> float:
    """Fill `values`, and return their largest magnitude."""
    largest = np.int64(0)  # magnitudes order as their bits do, and an integer maximum vectorises
    for c in range(len(row)):
        values[c] = (row[c] * factor - centre[c]) * scale
        largest = max(largest, np.float64(abs(values[c])).view(np.int64))
    return np.int64(largest).view(np.float64)


@summing_helper
def _round_to_levels(values: np.ndarray, step: float, octets: np.ndarray) -> tuple[float, float, float]:
    level_sum = level_squares = error_squares = 0.0
    per_step = 1 / step
    for c in range(len(values)):
        level = np.rint(values[c] * per_step)
        octets[c] = np.int32(level)
        error = values[c] - step * level
        level_sum += level
        level_squares += level * level
        error_squares += error * error
    return level_sum, level_squares, error_squares
