"""`kneighbors_graph` and `radius_neighbors_graph`: the neighbours of a set of rows among themselves."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..runtime.floats import default_float_flags
from .base import NeighborsBase
from .fitted.base import Lookup
from .nearest import KNeighborsBase
from .radius import RadiusNeighborsBase
from .unsupervised import NearestNeighbors


@default_float_flags
def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    backend: str = "auto",
) -> Any:
    """Link each row to its nearest rows.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, features), or a fitted estimator of this package
        An estimator must have the `metric`, `p` and `metric_params` that are given here.
    n_neighbors : int
    mode : {"connectivity", "distance"}, default "connectivity"
        Whether the entries are ones or distances.
    metric, p, metric_params, n_jobs, backend
        As for `NearestNeighbors`.
    include_self : bool or "auto", default False
        Whether a row may be its own neighbour. "auto" means so for "connectivity" only.

    Returns
    -------
    CSR matrix of shape (rows, rows)
        The entries of each row are stored nearest first.

    Examples
    --------
    >>> import accel_knn as ak
    >>> ak.kneighbors_graph([[0], [3], [1]], 1, mode="distance").toarray()
    array([[0., 0., 1.],
           [0., 0., 2.],
           [1., 0., 0.]])
    """
    fitted = _fitted(X, KNeighborsBase, metric, p, metric_params, n_jobs, backend)
    return fitted._nearest_graph(_own_rows(fitted, include_self, mode), n_neighbors, mode)


@default_float_flags
def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    backend: str = "auto",
) -> Any:
    """Link each row to the rows within a radius, those on its boundary included.

    Parameters
    ----------
    radius : float
    X, mode, metric, p, metric_params, include_self, n_jobs, backend
        As for `kneighbors_graph`.

    Returns
    -------
    CSR matrix of shape (rows, rows)

    Examples
    --------
    >>> import accel_knn as ak
    >>> ak.radius_neighbors_graph([[0], [3], [1]], 1.5, include_self=True).toarray()
    array([[1., 0., 1.],
           [0., 1., 0.],
           [1., 0., 1.]])
    """
    fitted = _fitted(X, RadiusNeighborsBase, metric, p, metric_params, n_jobs, backend)
    return fitted._radius_graph(_own_rows(fitted, include_self, mode), radius, mode, by_distance=False)


def _fitted(X: Any, kind: type, metric: Any, p: float, metric_params: Any, n_jobs: int | None, backend: str) -> Any:
    metric_options = {"metric": metric, "p": p, "metric_params": metric_params}
    if not isinstance(X, kind):
        return NearestNeighbors(**metric_options, n_jobs=n_jobs, backend=backend).fit(X)
    for name, given in metric_options.items():
        if not _equal(given, getattr(X, name)):
            raise ValueError(f"Got {given} for {name}, while the estimator has {getattr(X, name)} for it.")
    return X


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)
    return bool(first == second)


def _own_rows(fitted: NeighborsBase, include_self: bool | str, mode: str) -> Lookup:
    if include_self == "auto":
        include_self = mode == "connectivity"
    if not isinstance(include_self, bool | np.bool_):
        raise ValueError(f"include_self must be True, False or 'auto', not {include_self!r}.")
    return replace(fitted._lookup(None), leaves_self_out=not include_self)
