from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..job import Job
from ..neighbors import RadiusNeighbors
from ..validation import as_rows, check_k, check_radius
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
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
        *,
        progress: bool = False,
    ) -> Any:
        """An array of arrays, one for each query, boundary included. They are sorted whatever `sort_results` is."""
        offsets, distances, indices = self._within(X, radius, progress)

        def by_query(values: np.ndarray) -> np.ndarray:
            return np.fromiter((values[start:stop] for start, stop in pairwise(offsets)), object, len(offsets) - 1)

        return (by_query(distances), by_query(indices)) if return_distance else by_query(indices)

    def radius_neighbors_graph(
        self,
        X: ArrayLike | None = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a sparse matrix of queries × fitted rows, holding ones or distances."""
        graphs.check_mode(mode)
        return graphs.sparse_graph(*self._within(X, radius), self.n_samples_fit_, mode)

    def _within(self, X: ArrayLike | None, radius: float | None, progress: bool = False) -> RadiusNeighbors:
        search, job = self._search(X), Job(self.n_jobs, progress)
        with job.running("Searching", search.pairs):
            return search.within(self.radius if radius is None else radius, job)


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
