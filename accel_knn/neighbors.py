"""The result of a search, and the (distance, row) order that it is kept in."""

from typing import NamedTuple

import numpy as np


class Neighbors(NamedTuple):
    """One row per query: its neighbours' distances and row numbers, nearest first."""

    distances: np.ndarray
    indices: np.ndarray

    def of(self, queries: slice | int) -> "Neighbors":
        """A view of some queries' neighbours."""
        return Neighbors(self.distances[queries], self.indices[queries])


class RadiusNeighbors(NamedTuple):
    """Query i's neighbours are at `offsets[i]:offsets[i + 1]` of the other two arrays, nearest first."""

    offsets: np.ndarray
    distances: np.ndarray
    indices: np.ndarray


def merge_into(best: Neighbors, later: Neighbors) -> None:
    """Keep in `best` the nearest of both. Equal distances must already stand in row order across the two."""
    distances, indices = (np.concatenate(pair, axis=1) for pair in zip(best, later, strict=True))
    order = np.argsort(distances, axis=1, kind="stable")[:, : best.distances.shape[1]]
    best.distances[:] = np.take_along_axis(distances, order, axis=1)
    best.indices[:] = np.take_along_axis(indices, order, axis=1)
