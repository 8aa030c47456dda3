"""The result of a search, and the (distance, row) order that it is kept in."""

from typing import NamedTuple

import numpy as np

from .runtime.memory import spans
from .runtime.tuning import tuning


class Neighbors(NamedTuple):
    """One row per query: its neighbours' distances and row numbers, nearest first."""

    distances: np.ndarray
    indices: np.ndarray

    def of(self, queries: slice | int | np.ndarray) -> "Neighbors":
        """Some queries' neighbours: a view, unless the queries are listed."""
        return Neighbors(self.distances[queries], self.indices[queries])


class RadiusNeighbors(NamedTuple):
    """Query i's neighbours are at `offsets[i]:offsets[i + 1]` of the other two arrays, nearest first."""

    offsets: np.ndarray
    distances: np.ndarray
    indices: np.ndarray


def merge_into(best: Neighbors, later: Neighbors) -> None:
    """Keep in the sorted `best` the nearest of both. Equal distances go by row number."""
    k, pending = best.distances.shape[1], later
    # A long `best` is passed piece by piece: each keeps the nearest that it meets, and hands the rest on.
    for piece in spans(k, tuning.merged_at_once):
        mine = Neighbors(best.distances[:, piece], best.indices[:, piece])
        distances, indices = (np.concatenate(pair, axis=1) for pair in zip(mine, pending, strict=True))
        order = np.lexsort((indices, distances))
        kept, passed = np.split(order, [piece.stop - piece.start], axis=1)
        mine.distances[:], mine.indices[:] = (np.take_along_axis(each, kept, axis=1) for each in (distances, indices))
        if piece.stop < k:
            pending = Neighbors(*(np.take_along_axis(each, passed, axis=1) for each in (distances, indices)))
