from itertools import pairwise
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..engine.driver import Search
from ..metrics.validation import as_rows, check_k, check_radius
from ..neighbors import RadiusNeighbors
from ..runtime.job import Job
from . import graphs
from .base import NeighborsBase


class NearestNeighbors(NeighborsBase):
    """Finds the nearest fitted rows, or those within a radius."""

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
    ) -> None:
        self.n_neighbors, self.radius = n_neighbors, radius
        self.algorithm, self.leaf_size = algorithm, leaf_size
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.n_jobs, self.backend = n_jobs, backend

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        if self.radius is not None:
            check_radius(self.radius)
        self._fit_rows(X, as_rows(X, "X"))
        return self

    def radius_neighbors(
        self,
        X: ArrayLike | None = None,
        radius: ArrayLike | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
        *,
        progress: bool = False,
    ) -> Any:
        """An array of arrays, one for each query, boundary included: by row number, or if asked by distance."""
        offsets, distances, indices = self._within(X, radius, sort_results, progress)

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
        """`radius_neighbors` as a sparse matrix of queries × fitted rows, holding ones or distances."""
        graphs.check_mode(mode)
        return graphs.sparse_graph(*self._within(X, radius, sort_results), self.n_samples_fit_, mode)

    def _within(self, X: ArrayLike | None, radius: Any, by_distance: bool, progress: bool = False) -> RadiusNeighbors:
        search, job = self._search(X), Job(self.n_jobs, progress)
        radius = self.radius if radius is None else radius
        with job.running("Searching", search.pairs):
            found = (
                _within_own_radii(search, np.asarray(radius), job) if np.ndim(radius) else search.within(radius, job)
            )
        if not by_distance:
            # A sparse matrix sorts each query's entries by row number, which is scikit-learn's order.
            graph = scipy.sparse.csr_array(
                (found.distances, found.indices, found.offsets), shape=(len(search.queries), self.n_samples_fit_)
            )
            graph.sort_indices()
            return RadiusNeighbors(found.offsets, graph.data, graph.indices.astype(np.int64, copy=False))
        return found


def _within_own_radii(search: Search, radii: np.ndarray, job: Job) -> RadiusNeighbors:
    if radii.shape != (len(search.queries),) or not len(radii):
        raise ValueError(f"radius must be one number, or one for each of the {len(search.queries)} queries.")
    parts = [search.part(slice(i, i + 1)).within(radius, job) for i, radius in enumerate(radii.tolist())]
    offsets = np.cumsum([0, *(len(part.indices) for part in parts)])
    return RadiusNeighbors(offsets, *(np.concatenate([part[field] for part in parts]) for field in (1, 2)))


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    """Turns rows into a sparse graph of their nearest fitted rows, for estimators with `metric="precomputed"`."""

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
    ) -> None:
        self.mode, self.n_neighbors = mode, n_neighbors
        self.algorithm, self.leaf_size = algorithm, leaf_size
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.n_jobs, self.backend = n_jobs, backend

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        graphs.check_mode(self.mode)
        self._fit_rows(X, as_rows(X, "X"))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: ArrayLike) -> Any:
        """Distances come with one neighbour more, since a fitted row finds itself first."""
        check_is_fitted(self)
        k = check_k(self.n_neighbors, None, name="n_neighbors")
        return self.kneighbors_graph(X, k + (self.mode == "distance"), self.mode)
