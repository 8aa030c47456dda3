"""The estimators that only find neighbours."""

from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..inputs.validation import check_k
from ..runtime.floats import default_float_flags
from .base import NeighborsBase
from .nearest import KNeighborsBase
from .radius import RadiusNeighborsBase
from .sparse_graphs import check_mode


@default_float_flags
@dataclass(eq=False, repr=False, kw_only=True)
class NearestNeighbors(KNeighborsBase, RadiusNeighborsBase):
    """Finds the nearest fitted rows, or those within a radius.

    Parameters
    ----------
    n_neighbors : int, default 5
    radius : float, default 1.0
    algorithm, leaf_size
        Checked and ignored. The method is chosen from the data, and none can change an exact answer.
    metric : str, callable or DistanceMetric, default "minkowski"
        A name means what it means in scikit-learn. With "precomputed", `X` holds the distances to the fitted rows.
        A metric that docs/contract.md does not list is computed by scikit-learn, at its speed.
    p : float, default 2
        The power of the "minkowski" metric.
    metric_params : dict, optional
        `w` for "minkowski", `V` for "seuclidean" and `VI` for "mahalanobis", or a function's keywords.
    n_jobs : int, optional
        The number of threads. None and -1 mean every core that the process may use.
    backend : {"auto", "numpy", "numba", "cupy"}, default "auto"
        Where searches run. It changes the time, never the answer, and can be set again after `fit`.

    Attributes
    ----------
    effective_metric_, effective_metric_params_
        The metric in use. For "minkowski" with p = 2 it is "euclidean".
    n_samples_fit_, n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had named columns. Queries must then have the same ones, in the same order.

    Examples
    --------
    >>> import accel_knn as ak
    >>> model = ak.NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [6, 8]])
    >>> model.kneighbors([[3, 0]], return_distance=False)
    array([[0, 1]])
    """

    n_neighbors: int = 5
    radius: float = 1.0

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Index the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
            Copied, unless it is a read-only memory map.
        y : ignored

        Returns
        -------
        self
        """
        self._keep_rows(X, self._index_rows(X))
        return self


@default_float_flags
class GraphTransformerBase(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeighborsBase):
    mode: str

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Index the rows.

        Parameters
        ----------
        X, y
            As for `NearestNeighbors.fit`.

        Returns
        -------
        self
        """
        check_mode(self.mode)
        self._keep_rows(X, self._index_rows(X))
        self._n_features_out = self.n_samples_fit_
        return self


@default_float_flags
@dataclass(eq=False, repr=False, kw_only=True)
class KNeighborsTransformer(GraphTransformerBase, KNeighborsBase):
    """Turns rows into a sparse graph of their nearest fitted rows, for estimators with `metric="precomputed"`.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default "distance"
        Whether the graph holds distances or ones.
    n_neighbors : int, default 5
        With distances each row gets one more, since a fitted row finds itself first.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, backend
        As for `NearestNeighbors`, whose attributes it has too.

    Examples
    --------
    >>> import accel_knn as ak
    >>> ak.KNeighborsTransformer(n_neighbors=1).fit_transform([[0], [3], [4]]).toarray()
    array([[0., 3., 0.],
           [0., 0., 1.],
           [0., 1., 0.]])
    """

    mode: str = "distance"
    n_neighbors: int = 5

    def transform(self, X: ArrayLike) -> Any:
        """Link each query to its neighbours among the fitted rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features)

        Returns
        -------
        CSR matrix of shape (queries, fitted rows)
            The entries of each row are stored nearest first.
        """
        check_is_fitted(self)
        k = check_k(self.n_neighbors, None, name="n_neighbors")
        return self.kneighbors_graph(X, k + (self.mode == "distance"), self.mode)


@default_float_flags
@dataclass(eq=False, repr=False, kw_only=True)
class RadiusNeighborsTransformer(GraphTransformerBase, RadiusNeighborsBase):
    """Turns rows into a sparse graph of the fitted rows within a radius, for estimators with `metric="precomputed"`.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default "distance"
        Whether the graph holds distances or ones.
    radius : float, default 1.0
    algorithm, leaf_size, metric, p, metric_params, n_jobs, backend
        As for `NearestNeighbors`, whose attributes it has too.

    Examples
    --------
    >>> import accel_knn as ak
    >>> ak.RadiusNeighborsTransformer(radius=2).fit([[0], [3], [4]]).transform([[2]]).toarray()
    array([[2., 1., 2.]])
    """

    mode: str = "distance"
    radius: float = 1.0

    def transform(self, X: ArrayLike) -> Any:
        """Link each query to its neighbours among the fitted rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features)

        Returns
        -------
        CSR matrix of shape (queries, fitted rows)
            The entries of each row are stored nearest first.
        """
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)
