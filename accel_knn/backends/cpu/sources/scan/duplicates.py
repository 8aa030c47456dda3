"""Rows that are stored many times. No screen can tell copies apart, but only the first few can be neighbours."""

from dataclasses import dataclass, replace
from random import Random

import numpy as np

from .....runtime.job import Job
from .....runtime.memory import spans
from .....runtime.threads import run_all
from ....protocol import Scope
from ...codegen.compiler import kernel, read_only
from ...codegen.rows import BlockRows
from ...kernels.exact import VALUES_PER_TASK

DUPLICATES_MIN_ROWS = 4096
MANY_COPIES = 32  # rows with more equal copies than this slow a search, unless the later ones are left out

_MAX_ROWS = 2**31 - 1
_SAMPLE_ROWS = 1024
_SAMPLE_BYTES = 2**19


def copies_needed(scope: Scope, queries: int, k: int) -> int:
    """How many copies of a row a search can use: k, plus as many as one query leaves out. Later ones lose the tie."""
    return k + scope.most_left_out(queries)


@dataclass
class Duplicates:
    originals: np.ndarray  # for each row, the number of the first row with the same bytes
    _latest: tuple[int, np.ndarray] | None = None  # the last answer of `first_copies` for no mask

    @classmethod
    def among(cls, rows: BlockRows, job: Job) -> "Duplicates | None":
        """None if a sample shows that rows have too few copies to slow a search."""
        count = len(rows)
        octets = read_only(rows.values.view(np.uint8))
        if not DUPLICATES_MIN_ROWS <= count <= _MAX_ROWS:
            return None
        size = min(_SAMPLE_ROWS, max(16, _SAMPLE_BYTES // rows.row_bytes))
        sample = read_only(octets[rows.random_numbers(size)])
        copies = np.bincount(_originals(sample, job))
        equal_pairs = (copies * (copies - 1)).sum() // 2
        copies_of_a_typical_row = count * 2 * equal_pairs / len(sample) ** 2
        return cls(_originals(octets, job)) if equal_pairs > 2 and copies_of_a_typical_row > MANY_COPIES else None

    def first_copies(self, copies: int, mask: np.ndarray | None = None) -> np.ndarray:
        """A mask that keeps, of the rows that `mask` allows, only the first `copies` of each distinct row."""
        if mask is None and (latest := self._latest) and latest[0] == copies:
            return latest[1]
        kept = np.ones(len(self.originals), bool) if mask is None else mask.copy()
        _keep_first(self.originals, copies, np.zeros_like(self.originals), kept)
        if mask is None:
            self._latest = copies, kept
        return kept

    def narrowed(self, scope: Scope, queries: int, k: int) -> Scope:
        """A scope with the same k nearest rows, and no more copies than that takes."""
        return replace(scope, mask=self.first_copies(copies_needed(scope, queries, k), scope.mask))


def _originals(octets: np.ndarray, job: Job) -> np.ndarray:
    count, width = octets.shape
    weights = np.frombuffer(Random(0).randbytes(4 * width), np.uint32)
    hashes = np.empty(count, np.uint32)
    originals = np.empty(count, np.int32)
    table = np.full(2 ** (count + count // 4).bit_length(), -1, np.int32)
    tasks = spans(count, 16 * VALUES_PER_TASK // width)
    run_all(lambda span: _hash(octets[span], weights, hashes[span]), tasks, job, 16 * octets.size)
    for span in tasks:  # in order, and in pieces to let Ctrl-C through
        _look_up(octets, hashes, table, span.start, span.stop, originals)
    return originals


@kernel
def _hash(octets: np.ndarray, weights: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(octets)):
        total = np.uint32(0)
        for i in range(len(weights)):
            total = np.uint32(total + weights[i] * octets[row, i])
        hashes[row] = total ^ (total >> 15)


@kernel
def _look_up(
    octets: np.ndarray, hashes: np.ndarray, table: np.ndarray, start: int, stop: int, originals: np.ndarray
) -> None:
    """`table` is a hash table of the distinct rows so far, with linear probing."""
    for row in range(start, stop):
        slot = hashes[row] & (len(table) - 1)
        while table[slot] >= 0:
            if hashes[table[slot]] == hashes[row]:
                other = octets[table[slot]]
                mine = octets[row]
                differences = np.uint8(0)
                for i in range(len(mine)):
                    differences = np.uint8(differences | (other[i] ^ mine[i]))
                if differences == 0:
                    break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = row
        originals[row] = table[slot]


@kernel
def _keep_first(originals: np.ndarray, copies: int, seen: np.ndarray, kept: np.ndarray) -> None:
    for row in range(len(originals)):
        seen[originals[row]] += kept[row]
        kept[row] &= seen[originals[row]] <= copies
