"""Plans a scan: how large each query's buffer is, and which stripes of rows each round visits.

Stripes come in a scattered order, so the rounds so far are an even sample of the rows. A round that multiplies the
rows seen by g then finds about g k rows that beat a query's bound, times the screen's survivors for each.
"""

import math
from dataclasses import dataclass
from itertools import count, pairwise

from .device import GPU_BUFFER_BYTES, groups
from .source import STRIPE
from .structs import ENTRY_BYTES, PROGRESS_BYTES, CardStripes

GPU_MOST_QUERIES = 2**15  # in a batch
GPU_SMALLEST_CAPACITY = 2**12  # of a query's buffer of candidates
GPU_LARGEST_CAPACITY = 2**18
GPU_SLOTS_FOR_FEW_QUERIES = 2**17  # A batch's buffers have at least this many slots in all.
GPU_GROWTH_PER_ROUND = 4  # Buffers have room for a round that multiplies the rows seen by this.

MOST_ROWS = 2**30  # of one scan, whose row numbers have 32 bits

_SLOT_BYTES = 12
_PLANNED_FILL = 0.75  # of a buffer
_GOLDEN_SHARE = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Rounds:
    rows: int
    k: int
    survivors_per_neighbour: float = 1

    @property
    def survivors(self) -> float:
        """A generous estimate of how many of the rows seen so far pass a query's bound.

        It allows for chance, and for sorted rows, of which a whole stripe passes or none.
        """
        return (self.k + 3 * math.sqrt(self.k) + 4) * self.survivors_per_neighbour + STRIPE

    def capacity(self, queries: float) -> int:
        """Each query's slots. They are at least a stripe, so a round of one stripe never overflows.

        A few queries get large buffers, which saves rounds, since their time goes into launching kernels.
        """
        for_growth = self.survivors * GPU_GROWTH_PER_ROUND / _PLANNED_FILL
        wanted = max(GPU_SMALLEST_CAPACITY, for_growth, GPU_SLOTS_FOR_FEW_QUERIES / queries)
        return groups(math.ceil(min(wanted, GPU_LARGEST_CAPACITY, self.rows)), STRIPE) * STRIPE

    @property
    def bytes_per_query(self) -> int:
        return self.capacity(math.inf) * _SLOT_BYTES + 16 * self.k + 2 * ENTRY_BYTES + PROGRESS_BYTES

    def batch_size(self, other_bytes_per_query: int = 0) -> int:
        """How many queries one scan takes. The screens work on whole stripes of them."""
        size = min(GPU_MOST_QUERIES, GPU_BUFFER_BYTES // (self.bytes_per_query + other_bytes_per_query))
        return size if size < STRIPE else size - size % STRIPE

    def fewest(self, capacity: int, longest: int) -> list[CardStripes] | None:
        """The fewest rounds, each of at most `longest` stripes, that should fit the buffers without emptying them.

        None if k is too large for that.
        """
        if self.rows <= min(capacity, 2 * GPU_GROWTH_PER_ROUND * self.survivors):
            return self._ending_at([], longest)
        most_growth = _PLANNED_FILL * capacity / self.survivors
        if most_growth < 2:
            return None
        rounds = next(n for n in count(2) if self.survivors * most_growth**n >= self.rows)
        growth = (self.rows / self.survivors) ** (1 / rounds)
        return self._ending_at([math.ceil(self.survivors * growth**n / STRIPE) for n in range(1, rounds)], longest)

    def gentle(self, capacity: int, longest: int) -> list[CardStripes]:
        """Rounds for a scan that empties the buffers after each one. None is over twice as long as all before it."""
        ends = [0]
        while (done := ends[-1]) * STRIPE < self.rows:
            growing = max(2 * done, groups(self.k, STRIPE))
            fitting = max(capacity // STRIPE, int(done * capacity / self.survivors))
            ends.append(done + min(growing, fitting))
        return self._ending_at(ends, longest)

    def rows_in(self, stripes: CardStripes) -> int:
        """The last stripe of the rows may be short, and it comes at some turn in the middle."""
        turn_of_short_stripe = (stripes.total - 1) * pow(stripes.step, -1, stripes.total) % stripes.total
        has_short_stripe = 0 <= turn_of_short_stripe - stripes.first < stripes.length
        return stripes.length * STRIPE - has_short_stripe * (-self.rows % STRIPE)

    def _ending_at(self, ends: list[int], longest: int) -> list[CardStripes]:
        total = groups(self.rows, STRIPE)
        step = _scattering_step(total)
        longest = max(1, longest)
        return [
            CardStripes(first, min(longest, stop - first), step, total)
            for start, stop in pairwise(sorted({0, total, *(end for end in ends if end < total)}))
            for first in range(start, stop, longest)
        ]


def _scattering_step(total: int) -> int:
    """Its multiples visit every stripe once, each in one of the widest gaps that the earlier ones left."""
    step = round(total * _GOLDEN_SHARE)
    while math.gcd(step, total) != 1:
        step += 1
    return step
