"""The methods of estimators that look at a fixed number of neighbours."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..inputs.validation import check_k
from ..neighbors import Neighbors
from ..runtime.floats import default_float_flags
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from ..runtime.memory import spans
from ..voting.neighborhoods import NEIGHBOURS_PER_VOTE
from .base import NeighborsBase, UseNeighbors
from .fitted.base import Lookup
from .sparse_graphs import check_mode, sparse_graph


@default_float_flags
class KNeighborsBase(NeighborsBase):
    n_neighbors: int

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        progress: bool = False,
    ) -> Any:
        """Find the nearest fitted rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features), optional
            By default the fitted rows, each of which then leaves itself out.
        n_neighbors : int, optional
            By default the estimator's own.
        return_distance : bool, default True
        progress : bool, default False
            Show a bar on standard error.

        Returns
        -------
        distances : ndarray of shape (queries, n_neighbors)
            Only with `return_distance`.
        indices : ndarray of shape (queries, n_neighbors)
            Row numbers, nearest first. Of equally far rows, the one that was fitted first comes first.

        Examples
        --------
        >>> import accel_knn as ak
        >>> ak.NearestNeighbors(n_neighbors=2).fit([[0], [3], [4]]).kneighbors([[1]])
        Neighbors(distances=array([[1., 2.]]), indices=array([[0, 1]]))
        """
        found = self._nearest(self._lookup(X), n_neighbors, progress)
        return found if return_distance else found.indices

    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Find the nearest fitted rows, as a sparse matrix.

        Parameters
        ----------
        X, n_neighbors
            As for `kneighbors`.
        mode : {"connectivity", "distance"}, default "connectivity"
            Whether the entries are ones or distances. A distance of 0 is stored too.

        Returns
        -------
        CSR matrix of shape (queries, fitted rows)
            The entries of each row are stored nearest first.

        Examples
        --------
        >>> import accel_knn as ak
        >>> ak.NearestNeighbors(n_neighbors=1).fit([[0], [3], [4]]).kneighbors_graph(mode="distance").toarray()
        array([[0., 3., 0.],
               [0., 0., 1.],
               [0., 1., 0.]])
        """
        return self._nearest_graph(self._lookup(X), n_neighbors, mode)

    def _nearest(self, lookup: Lookup, k: int | None, progress: bool = False) -> Neighbors:
        job = Job(self.n_jobs, progress)
        with job.running("Searching", lookup.pairs):
            return lookup.nearest(self._k(lookup, k), job)

    def _nearest_graph(self, lookup: Lookup, k: int | None, mode: str) -> Any:
        check_mode(mode)
        distances, indices = map(to_host, self._nearest(lookup, k))
        offsets = np.arange(len(indices) + 1) * indices.shape[1]
        return sparse_graph(offsets, distances.ravel(), indices.ravel(), self.n_samples_fit_, mode)

    def _in_batches(
        self, lookup: Lookup, use: UseNeighbors, outputs: int, progress: bool, k: int | None = None
    ) -> None:
        k = self._k(lookup, k)
        job = Job(self.n_jobs, progress)
        with job.running("Predicting", lookup.pairs):
            for batch in spans(len(lookup), NEIGHBOURS_PER_VOTE // (k * outputs)):
                use(np.arange(batch.start, batch.stop), Neighbors(*map(to_host, lookup.part(batch).nearest(k, job))))

    def _k(self, lookup: Lookup, k: int | None = None) -> int:
        what = f"{'other ' * lookup.leaves_self_out}fitted rows (n_samples = {self.n_samples_fit_})"
        available = self.n_samples_fit_ - lookup.leaves_self_out
        return check_k(self.n_neighbors if k is None else k, available, what, "n_neighbors")

    def _check_parameters(self) -> None:
        if self.n_neighbors is not None:
            check_k(self.n_neighbors, None, name="n_neighbors")
        super()._check_parameters()
