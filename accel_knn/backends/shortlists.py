"""From estimates of every pair's squared distance to the few pairs that need an exact one.

An estimate comes from a product of centred rows. "Shortlists" in docs/bounds.md proves that no neighbour is lost.
"""

from typing import NamedTuple

import numpy as np

from ..metrics import Numbers
from ..neighbors import Neighbors, empty_lists, merge_into

_FLOOR = 2.0**-80  # covers underflow


def shortlist_limit(square: Numbers, query_length: Numbers, error: Numbers) -> Numbers:
    """The highest estimate that a row can have and still be as near as one whose estimate is `square`.

    `square` may also be a true squared distance.
    """
    return (np.maximum(square, 0) + 9 * error * query_length + _FLOOR) * (1 + 10 * error)


class Estimates(NamedTuple):
    squares: np.ndarray  # (query, row); infinite for a pair that is out of scope, and NaN where nothing is known
    query_lengths: np.ndarray  # squared, from the centre
    error: float  # an estimate is off by at most this times the sum of the two squared lengths

    def kth_smallest(self, k: int) -> np.ndarray:
        """Of each query. Infinite or NaN if it has fewer than `k` estimates."""
        if k > self.squares.shape[1]:
            return np.full(len(self.squares), np.inf)
        return np.partition(self.squares, k - 1, axis=1)[:, k - 1]

    def shortlist(self, squares: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """The (query, row) pairs in scope whose squared distance may be as low as their query's entry in `squares`."""
        with np.errstate(all="ignore"):
            limits = shortlist_limit(squares, self.query_lengths, self.error)
        ruled_out = self.squares > np.fmin(limits, np.finfo(np.float64).max)[:, None]
        query, row = np.divmod(np.flatnonzero(~ruled_out), self.squares.shape[1])
        return query, row


def merge_pairs(best: Neighbors, query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
    """Keep in `best` the nearest of its own rows and of these pairs. `query` is ascending."""
    if len(query):
        rank = np.arange(len(query)) - np.searchsorted(query, query)
        shape = len(best.indices), int(rank.max()) + 1
        found = empty_lists(*shape)
        found.distances[query, rank] = distances
        found.indices[query, rank] = rows
        merge_into(best, found)
