"""What the CPU's and the GPU's int8 screens share: the frame in which rows are rounded, and the limits of the proof.

docs/bounds.md derives the constants.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..runtime.memory import MB

MAX_COLUMNS = 2**17  # 127² times this fits an int32
ALLOWANCE = 2.0**-19  # for a screen's float32 arithmetic, as a share of each squared length in it
SMALLEST_STEP = 2.0**-60  # keeps a screen's products from underflowing
LARGEST_VALUE = 2.0**40  # keeps them from overflowing; a row with a larger value passes every screen

_SAMPLE_ROWS = 63
_SAMPLE_BYTES = 4 * MB


@dataclass(frozen=True)
class Frame:
    """The origin and the unit in which rows are quantised. Any frame gives right answers; a good one prunes more."""

    centre: np.ndarray
    scale: float  # a power of two, so that scaling rounds nothing

    @classmethod
    def around(cls, sample: np.ndarray) -> "Frame":
        """From evenly spaced rows, of which `sample_size` says how many to take."""
        sample = np.sort(sample.astype(np.float64), axis=0)
        quarter = len(sample) // 4
        middle = sample[quarter : len(sample) - quarter]  # each column's middle half, which outliers cannot drag away
        with np.errstate(under="ignore"):
            centre = middle.mean(axis=0)
        spread = (middle[-1] - middle[0]).max() or (sample[-1] - sample[0]).max()
        return cls(centre, 2.0 ** -min(500, max(-500, math.frexp(spread)[1])))


def sample_size(columns: int) -> int:
    return min(_SAMPLE_ROWS, _SAMPLE_BYTES // (8 * columns))
