"""What the lengths of two rows say about their inner product, for `Bound.PRODUCT`. docs/bounds.md has the proofs.

The product is |q| |x| cos θ. Among rows of nearly one length, a bound on it is thus a bound on cosine distance, so the
int8 screens serve as they are, on the rows' directions. Rows that are too short to reach a query's bound at any angle
need no screen at all. The scan therefore takes the longest rows first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....metrics import COSINE
from ....runtime.job import Job
from ....runtime.memory import spans
from ..codegen.compiler import helper, inlined
from ..codegen.isa import InstructionSet
from ..codegen.rows import BlockRows
from .exact import lengths_of
from .result_sets import ResultSet, bound_of
from .space import Space

MASK_ROWS_AT_ONCE = 2**16

SHORTEST = 2.0**-480  # A shorter row's squares may underflow. It counts as length 0, and has no direction.
_ABOVE_SHORTEST = 2.0**-440  # far above any such row's true length

_SAMPLED_LENGTHS = 1024
_BANDS_IN_MIDDLE_HALF = 64
_NARROWEST_BAND = 2.0**-19  # so that rows that were scaled to one length in float32 fall into one band


@dataclass(frozen=True)
class Polar:
    """Rows as lengths and directions."""

    lengths: np.ndarray
    directions: Space

    @classmethod
    def of(cls, values: np.ndarray, isa: InstructionSet, job: Job | None) -> "Polar":
        lengths = lengths_of(values, isa, job)
        lengths[lengths < SHORTEST] = 0
        factors = np.divide(1, lengths, out=np.zeros(len(lengths)), where=lengths > 0)
        return cls(lengths, Space(BlockRows(values, factors), COSINE, isa))


class LongestFirst:
    """A block's rows in the order in which a scan takes them."""

    def __init__(self, space: Space, job: Job) -> None:
        self.rows = Polar.of(space.rows.values, space.isa, job)
        bands = _bands(self.rows.lengths)
        # Within a band rows keep their order, in which memory is read fastest. With one band there is nothing to list.
        self.order = np.argsort(bands, kind="stable").astype(np.int64) if bands.min() < bands.max() else None

    def listed(self, part: slice, mask: np.ndarray) -> Iterator[np.ndarray]:
        """The numbers of the rows of `part` that `mask` allows, a lot at a time. An empty mask allows every row."""
        assert self.order is not None
        for span in spans(len(self.order), MASK_ROWS_AT_ONCE):
            numbers = self.order[span]
            if part.stop - part.start < len(self.order):
                numbers = numbers[(numbers >= part.start) & (numbers < part.stop)]
            yield numbers[mask[numbers]] if len(mask) else numbers

    def sorted(self, numbers: np.ndarray) -> np.ndarray:
        return numbers[np.argsort(-self.rows.lengths[numbers])]


def _bands(lengths: np.ndarray) -> np.ndarray:
    """Each row's band of nearly equal lengths, numbered from the longest. NumPy sorts 16 bits in linear time."""
    logarithms = np.log(np.maximum(lengths, SHORTEST))
    sample = np.sort(logarithms[:: max(1, len(lengths) // _SAMPLED_LENGTHS)])
    low, median, high = (sample[len(sample) * quarter // 4] for quarter in (1, 2, 3))
    logarithms -= median
    logarithms /= -max((high - low) / _BANDS_IN_MIDDLE_HALF, _NARROWEST_BAND)
    return np.rint(logarithms.clip(-(2**15), 2**15 - 1, out=logarithms), out=logarithms).astype(np.int16)


class Lengths(NamedTuple):
    """What the scan's kernel needs to turn a result set's bounds into a screen's. For other metrics `rows` is empty."""

    rows: np.ndarray = np.empty(0)
    queries: np.ndarray = np.empty(0)
    extremes: np.ndarray = np.empty(0)  # the shortest and the longest row of the chunk that is being scanned
    screens_directions: bool = False


@helper
def start_chunk(lengths: Lengths, listed: np.ndarray, start: int, stop: int) -> None:
    shortest, longest = np.inf, 0.0
    for place in range(start, stop):
        length = lengths.rows[listed[place] if len(listed) else place]
        shortest = min(shortest, length)
        longest = max(longest, length)
    lengths.extremes[0] = shortest
    lengths.extremes[1] = longest


@inlined
def screen_bound(lengths: Lengths, results: ResultSet, query: int, lowest_row: int) -> float:
    """The bound that a screen gets for a query. It is minus infinity if no row of the chunk is long enough."""
    if len(lengths.rows) == 0:
        return bound_of(results, query, lowest_row)
    bound = bound_of(results, query, -1)  # Rows come out of order, so any of them may win a tie.
    as_cosine = cosine_bound(bound, lengths.queries[query], lengths.extremes[0], lengths.extremes[1])
    if as_cosine <= 0:
        return -np.inf
    return as_cosine if lengths.screens_directions else bound


@helper
def cosine_bound(bound: float, query_length: float, shortest: float, longest: float) -> float:
    """If minus the product is below `bound`, for a row of such a length, the cosine distance is below this."""
    bound += 2.0**-1000  # for products that underflow
    if bound > 0:
        return 1 + 2.0**-30 + bound / (query_length * shortest)
    return 1 + 2.0**-30 + bound / (max(query_length, _ABOVE_SHORTEST) * max(longest, _ABOVE_SHORTEST))
