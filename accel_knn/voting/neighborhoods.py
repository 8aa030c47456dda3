"""Who votes on each query.

Where ties are included, all rows at the k-th distance vote. A search then asks for more than k rows, and again for
more wherever its list ends in a tie. Equal training rows are merged first, or a table of few distinct rows would give
every query thousands of neighbours.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..neighbors import Neighbors
from ..runtime.memory import spans

NEIGHBOURS_PER_VOTE = 2**19  # held at once while predicting; a vote takes about 100 bytes for each
_WIDENING = 4  # 40 neighbours took 1.5 times as long as 10, on 16,000 × 64 normal values (Zen 3).
_HASH_BASE = 0x5851F42D4C957F2D

# Gives that many of the nearest voters, for the queries with these numbers.
SearchVoters = Callable[[np.ndarray, int], Neighbors]


class Neighborhood(NamedTuple):
    """The voters round some queries, nearest first."""

    k: int  # it serves any number of neighbours up to this
    distances: np.ndarray  # queries × voters
    targets: np.ndarray  # outputs × queries × voters: class numbers, or quantities
    counts: np.ndarray | None = None  # how many rows each voter stands for; None if just the first k rows vote

    @classmethod
    def of(cls, found: Neighbors, targets: np.ndarray) -> "Neighborhood":
        return cls(found.indices.shape[1], found.distances, targets.take(found.indices, axis=1))


@dataclass(frozen=True)
class Voters:
    """The training rows, where equal rows of one class are one voter. Equal rows with quantities vote their mean."""

    row_targets: np.ndarray  # outputs × rows: integers for classes, floats for quantities
    targets: np.ndarray  # outputs × voters
    rows: np.ndarray  # for each voter, one of its rows
    counts: np.ndarray
    voter_of_row: np.ndarray

    @classmethod
    def of(cls, targets: np.ndarray, first_copies: np.ndarray | None) -> "Voters":
        """`first_copies` has, for each row, the first that equals it. With None, no rows are merged."""
        count = targets.shape[1]
        # Merging takes a second index, which a few stray copies do not repay.
        if first_copies is None or np.square(np.bincount(first_copies)).sum() < 2 * count:
            return cls(targets, targets, np.arange(count), np.ones(count, np.int64), np.arange(count))
        order = np.lexsort((*targets, first_copies))  # Quantities are then added in one order, whatever the rows'.
        keys = np.vstack([first_copies, *(targets if targets.dtype.kind != "f" else ())])[:, order]
        is_first = np.diff(keys, prepend=-1).any(axis=0)
        starts = np.flatnonzero(is_first)
        voter_of_row = np.empty(count, np.int64)
        voter_of_row[order] = np.cumsum(is_first) - 1
        merged, counts = _runs(targets[:, order], np.ones(count, np.int64), starts)
        return cls(targets, merged, order[starts], counts, voter_of_row)

    @property
    def are_merged(self) -> bool:
        return len(self.rows) < len(self.voter_of_row)

    def neighborhoods(
        self, queries: np.ndarray, search: SearchVoters, k: int, leaves_self_out: bool = False, width: int = 0
    ) -> Iterator[tuple[np.ndarray, Neighborhood]]:
        """Some of the queries at a time, in no order, with every voter up to their k-th distance.

        If `leaves_self_out`, query i is training row i, and has no say about itself.
        """
        # Where rows repeat, distances tend to tie as well, so it pays to ask for more at once.
        width = min(width or (2 * k + 8 if self.are_merged else k + 1 + leaves_self_out), len(self.rows))
        for span in spans(len(queries), NEIGHBOURS_PER_VOTE // (width * len(self.targets))):
            asked = queries[span]
            found = search(asked, width)
            distances = found.distances.astype(np.float64, copy=False)
            targets, counts = self.targets.take(found.indices, axis=1), self.counts[found.indices]
            if leaves_self_out:
                self._leave_out(asked, found.indices, targets, counts)
            last = (counts.cumsum(axis=1) < k).sum(axis=1)
            is_within = distances <= distances[np.arange(len(asked)), last, None]
            is_whole = ~is_within[:, -1] | (width == len(self.rows))
            equals_next = distances == np.roll(distances, -1, axis=1)
            has_ties = (is_within & ((counts != 1) | equals_next)).any(axis=1)
            if len(plain := np.flatnonzero(is_whole & ~has_ties)):
                yield asked[plain], Neighborhood(k, distances[plain, :k], targets[:, plain, :k])
            if len(tied := np.flatnonzero(is_whole & has_ties)):
                needed = slice(is_within[tied].sum(axis=1).max())
                yield (
                    asked[tied],
                    _pooled(k, *(part[..., tied, needed] for part in (distances, targets, counts))),
                )
            yield from self.neighborhoods(asked[~is_whole], search, k, leaves_self_out, _WIDENING * width)

    def _leave_out(self, rows: np.ndarray, voters: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> None:
        """Take each query's own row out of the count, and the mean, of the voter that it belongs to."""
        query, place = np.nonzero(voters == self.voter_of_row[rows, None])
        counts[query, place] -= 1
        if targets.dtype.kind == "f" and self.are_merged:
            means = targets[:, query, place]
            others = np.maximum(counts[query, place], 1)
            targets[:, query, place] = means + (means - self.row_targets[:, rows[query]]) / others


def _pooled(k: int, distances: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> Neighborhood:
    """Equally far voters become one for each class, or one with their mean, so that a sweep of k has few to count.

    They go by their targets, so the order of the rows decides no tied vote and no last bit.
    """
    distances = np.where(counts > 0, distances, np.inf)
    order = np.lexsort((counts, *targets[::-1], distances))
    query = np.arange(len(order))[:, None]
    distances, targets, counts = distances[query, order], targets[:, query, order], counts[query, order]
    is_first = np.ones(order.shape, bool)
    is_first[:, 1:] = distances[:, 1:] != distances[:, :-1]
    if targets.dtype.kind != "f":
        is_first[:, 1:] |= np.diff(targets).any(axis=0)
    starts = np.flatnonzero(is_first)
    pools = is_first.sum(axis=1)
    is_pool = np.arange(pools.max()) < pools[:, None]
    pooled = np.full(is_pool.shape, np.inf), np.zeros((len(targets), *is_pool.shape), targets.dtype), 0 * is_pool
    pooled[0][is_pool] = distances.ravel()[starts]
    pooled[1][:, is_pool], pooled[2][is_pool] = _runs(targets.reshape(len(targets), -1), counts.ravel(), starts)
    return Neighborhood(k, *pooled)


def _runs(targets: np.ndarray, counts: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each run of voters, their class or their mean, and their count."""
    totals = np.add.reduceat(counts, starts)
    if targets.dtype.kind != "f":
        return targets[:, starts], totals
    scales = np.ldexp(1.0, 1 - np.frexp(2 * totals - 1)[1])  # At most 1 / total, so that no sum overflows.
    with np.errstate(under="ignore"):
        terms = targets * (counts * scales.repeat(np.diff(starts, append=len(counts))))
        return np.add.reduceat(terms, starts, axis=1) / (np.maximum(totals, 1) * scales), totals


def first_copies(rows_at: Callable[[np.ndarray], Any], count: int, step: int) -> np.ndarray:
    """For each of `count` rows, the number of the first row with the same bytes. They are read `step` at a time."""

    def keys(numbers: np.ndarray) -> Iterator[bytes]:
        for span in spans(len(numbers), step):
            yield from _bytes_of_each(rows_at(numbers[span]))

    first = np.arange(count)
    hashes = np.concatenate([_hash_of_each(rows_at(first[span])) for span in spans(count, step)])
    ordered = np.sort(hashes)
    # Only rows whose hash repeats are compared, so a table of distinct rows is never held twice.
    repeated = np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
    seen: dict[bytes, int] = {}
    first[repeated] = np.fromiter(map(seen.setdefault, keys(repeated), repeated.tolist()), np.int64, len(repeated))
    return first


def _hash_of_each(rows: Any) -> np.ndarray:
    if not isinstance(rows, np.ndarray) or rows[0].nbytes % 4:
        return np.fromiter(map(hash, _bytes_of_each(rows)), np.int64, len(rows))
    words = np.ascontiguousarray(rows).view(np.uint32)
    weights = np.cumprod(np.full(words.shape[1], _HASH_BASE))  # The hash is a polynomial, which wraps round.
    return np.einsum("ij,j->i", words, weights)


def _bytes_of_each(rows: Any) -> list[bytes]:
    if isinstance(rows, np.ndarray):
        return np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel().tolist()
    entries = np.rec.fromarrays([rows.columns.astype(np.int32), rows.values])
    content, ends = entries.tobytes(), (rows.starts * entries.itemsize).tolist()
    return [content[start:stop] for start, stop in pairwise(ends)]
