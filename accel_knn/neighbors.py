"""The results of searches, and the merge that keeps neighbours in (distance, row) order."""

from typing import NamedTuple

import numpy as np

from .runtime.memory import spans

MERGED_AT_ONCE = 2**20  # neighbours of one query, when two sorted lists are merged


class Neighbors(NamedTuple):
    """The nearest rows of each query, nearest first.

    Attributes
    ----------
    distances : ndarray of shape (queries, k)
    indices : ndarray of shape (queries, k)
        The neighbours' ids, or their row numbers where there are no ids.

    Examples
    --------
    >>> import accel_knn as ak
    >>> distances, indices = ak.search([[0], [10]], [[9]], k=2)
    >>> indices
    array([[1, 0]])
    """

    distances: np.ndarray
    indices: np.ndarray

    def of(self, queries: slice | int | np.ndarray) -> "Neighbors":
        """The neighbours of some queries. A slice or a number gives a view, and an array gives a copy."""
        return Neighbors(self.distances[queries], self.indices[queries])


class RadiusNeighbors(NamedTuple):
    """A list of neighbours for each query, nearest first. The lists differ in length, and may be empty.

    Attributes
    ----------
    offsets : ndarray of shape (queries + 1,)
        Query i's neighbours are at `offsets[i]:offsets[i + 1]` of the other two arrays.
    distances : ndarray of shape (neighbours,)
    indices : ndarray of shape (neighbours,)
        The neighbours' ids, or their row numbers where there are no ids.

    Examples
    --------
    >>> import accel_knn as ak
    >>> offsets, distances, indices = ak.Index([[0], [1], [10]]).radius_search([[9], [0]], 1)
    >>> indices[offsets[1] : offsets[2]]
    array([0, 1])
    """

    offsets: np.ndarray
    distances: np.ndarray
    indices: np.ndarray


class ClosePairs(NamedTuple):
    """Pairs of rows of one index, as `Index.pairs` returns them. Pair i is `first[i]` and `second[i]`.

    Attributes
    ----------
    first, second : ndarray of shape (pairs,)
        Ids, or row numbers where there are no ids. The first row of a pair was added before the second.
    distances : ndarray of shape (pairs,)

    Examples
    --------
    >>> import accel_knn as ak
    >>> first, second, distances = ak.Index([[0], [7], [1]], ids=["a", "b", "c"]).pairs(2)
    >>> list(zip(first, second))
    [('a', 'c')]
    """

    first: np.ndarray
    second: np.ndarray
    distances: np.ndarray


def empty_lists(queries: int, k: int) -> Neighbors:
    """Lists that no row has entered yet, as a block's search takes them."""
    return Neighbors(np.full((queries, k), np.inf), np.full((queries, k), -1, np.int64))


def merge_into(best: Neighbors, later: Neighbors) -> None:
    """Keep in the sorted `best` the nearest of both. Equal distances go by row number."""
    k = best.distances.shape[1]
    pending = later
    # A long `best` is merged piece by piece. Each piece keeps the nearest entries, and passes the others to the next.
    for piece in spans(k, MERGED_AT_ONCE):
        mine = Neighbors(best.distances[:, piece], best.indices[:, piece])
        distances, indices = (np.concatenate(pair, axis=1) for pair in zip(mine, pending, strict=True))
        order = np.lexsort((indices, distances))
        kept, passed = np.split(order, [piece.stop - piece.start], axis=1)
        mine.distances[:], mine.indices[:] = (np.take_along_axis(each, kept, axis=1) for each in (distances, indices))
        if piece.stop < k:
            pending = Neighbors(*(np.take_along_axis(each, passed, axis=1) for each in (distances, indices)))
