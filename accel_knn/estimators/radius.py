"""The methods of estimators that look at every neighbour within a radius."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from ..engine.radius import TooManyPairsError
from ..inputs.validation import check_radius
from ..metrics import METRICS
from ..neighbors import Neighbors, RadiusNeighbors
from ..runtime.floats import default_float_flags
from ..runtime.job import Job
from ..voting.neighborhoods import NEIGHBOURS_PER_VOTE
from .base import NeighborsBase, UseNeighbors
from .fitted.base import Lookup, joined
from .sparse_graphs import check_mode, sparse_graph

FIRST_RADIUS_BATCH = 256  # queries; later batches are sized by the number of neighbours that these had


@default_float_flags
class RadiusNeighborsBase(NeighborsBase):
    radius: float

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
        *,
        progress: bool = False,
    ) -> Any:
        """Find the fitted rows within a radius, those on its boundary included.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features), optional
            By default the fitted rows, each of which then leaves itself out.
        radius : float or array-like of shape (queries,), optional
            By default the estimator's own.
        return_distance : bool, default True
        sort_results : bool, default False
            Order each query's neighbours by distance, and not by row number.
        progress : bool, default False
            Show a bar on standard error.

        Returns
        -------
        distances : ndarray of shape (queries,)
            An array for each query. Only with `return_distance`.
        indices : ndarray of shape (queries,)
            An array of row numbers for each query.

        Examples
        --------
        >>> import accel_knn as ak
        >>> distances, indices = ak.NearestNeighbors(radius=2).fit([[0], [3], [4]]).radius_neighbors([[2], [9]])
        >>> list(indices)
        [array([0, 1, 2]), array([], dtype=int64)]
        """
        offsets, distances, indices = self._within(self._lookup(X), radius, sort_results, progress)

        def by_query(values: np.ndarray) -> np.ndarray:
            return np.fromiter((values[start:stop] for start, stop in pairwise(offsets)), object, len(offsets) - 1)

        return (by_query(distances), by_query(indices)) if return_distance else by_query(indices)

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Find the fitted rows within a radius, as a sparse matrix.

        Parameters
        ----------
        X, radius, sort_results
            As for `radius_neighbors`.
        mode : {"connectivity", "distance"}, default "connectivity"
            Whether the entries are ones or distances. A distance of 0 is stored too.

        Returns
        -------
        CSR matrix of shape (queries, fitted rows)

        Examples
        --------
        >>> import accel_knn as ak
        >>> ak.NearestNeighbors(radius=2).fit([[0], [3], [4]]).radius_neighbors_graph([[1]]).toarray()
        array([[1., 1., 0.]])
        """
        return self._radius_graph(self._lookup(X), radius, mode, sort_results)

    def _radius_graph(self, lookup: Lookup, radius: Any, mode: str, by_distance: bool) -> Any:
        check_mode(mode)
        return sparse_graph(*self._within(lookup, radius, by_distance), self.n_samples_fit_, mode)

    def _within(self, lookup: Lookup, radius: Any, by_distance: bool, progress: bool = False) -> RadiusNeighbors:
        job = Job(self.n_jobs, progress)
        radius = self.radius if radius is None else radius
        with job.running("Searching", lookup.pairs):
            if np.ndim(radius) == 0:
                found = lookup.within(self._checked_radius(radius), job)
            elif np.shape(radius) == (len(lookup),) and len(lookup):
                radii = map(self._checked_radius, np.asarray(radius).tolist())
                found = joined(lookup.part(slice(i, i + 1)).within(each, job) for i, each in enumerate(radii))
            else:
                raise ValueError(f"radius must be one number, or one for each of the {len(lookup)} queries.")
        if by_distance:
            return found
        # A sparse matrix sorts each query's entries by row number, which is scikit-learn's order.
        shape = (len(lookup), self.n_samples_fit_)
        graph = scipy.sparse.csr_array((found.distances, found.indices, found.offsets), shape=shape)
        graph.sort_indices()
        return RadiusNeighbors(found.offsets, graph.data, graph.indices.astype(np.int64, copy=False))

    def _in_batches(self, lookup: Lookup, use: UseNeighbors, outputs: int, progress: bool) -> None:
        """Queries with equally many neighbours go together, so they vote as those of a k-nearest estimator do."""
        job = Job(self.n_jobs, progress)
        with job.running("Predicting", lookup.pairs):
            for first, lists in self._lists_in_batches(lookup, NEIGHBOURS_PER_VOTE // outputs, job):
                counts = np.diff(lists.offsets)
                order = np.argsort(counts, kind="stable")
                for group in np.split(order, np.flatnonzero(np.diff(counts[order])) + 1):
                    places = lists.offsets[group, None] + np.arange(counts[group[0]])
                    use(first + group, Neighbors(lists.distances[places], lists.indices[places]))

    def _lists_in_batches(self, lookup: Lookup, most_pairs: int, job: Job) -> Iterator[tuple[int, RadiusNeighbors]]:
        """Each batch's first query and its lists. A batch that proves to have too many pairs is cut and tried again."""
        radius = self._checked_radius(self.radius)
        first = 0
        length = FIRST_RADIUS_BATCH
        while first < len(lookup):
            length = min(length, len(lookup) - first)
            try:
                lists = lookup.part(slice(first, first + length)).within(
                    radius, job, most_pairs if length > 1 else math.inf
                )
            except TooManyPairsError:
                length = max(1, length // 4)
                continue
            yield first, lists
            first += length
            # The next batch aims at half the limit. A query with no neighbour still takes the room of one.
            length = max(1, length * most_pairs // (2 * (len(lists.indices) + length)))

    def _checked_radius(self, radius: float) -> float:
        ours = METRICS.get(self.metric) if isinstance(self.metric, str) else None
        return check_radius(radius, can_be_negative=ours is not None and ours.can_be_negative)

    def _check_parameters(self) -> None:
        if self.radius is not None:
            self._checked_radius(self.radius)
        super()._check_parameters()
