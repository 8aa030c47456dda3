"""The regressors: a weighted mean over the k nearest rows, or over those within a radius."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from ..runtime.floats import default_float_flags
from ..runtime.memory import allocate_result
from ..voting.neighborhoods import Neighborhood
from ..voting.votes import weighted_means
from ..voting.weights import Weights
from .nearest import KNeighborsBase
from .radius import RadiusNeighborsBase
from .supervised import SupervisedBase


@default_float_flags
class RegressorBase(RegressorMixin, SupervisedBase):
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Index the rows and keep their targets. After an error the estimator is as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
            Copied, unless it is a read-only memory map.
        y : array-like of shape (rows,) or (rows, outputs)

        Returns
        -------
        self
        """
        fitted = self._index_rows(X)
        targets = self._check_targets(y, fitted, dtype=np.float64, copy=True)
        self._keep_rows(X, fitted)
        self._targets = targets
        return self

    def predict(self, X: ArrayLike | None, *, progress: bool = False) -> np.ndarray:
        """Predict each row's target.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features), or None
            None predicts each fitted row from the others.
        progress : bool, default False
            Show a bar on standard error.

        Returns
        -------
        float64 ndarray of shape (queries,) or (queries, outputs)
        """
        lookup = self._lookup(X)
        outputs = self._targets[0].size
        (predictions,) = allocate_result((len(lookup), outputs), np.float64, way_out="Predict fewer rows at a time.")
        outliers = 0

        def decide(queries: np.ndarray, near: Neighborhood) -> None:
            nonlocal outliers
            if near.distances.size:
                predictions[queries] = next(weighted_means(near, [near.k], self._rule))
            else:
                predictions[queries] = np.nan
                outliers += len(queries)

        self._for_each_neighborhood(lookup, decide, progress)
        if outliers:
            message = "One or more samples have no neighbors within specified radius; predicting NaN."
            warnings.warn(f"{message} That is {outliers:,} of {len(lookup):,}.", stacklevel=3)
        return self._shaped(predictions)

    @property
    def _target_table(self) -> np.ndarray:
        return np.ascontiguousarray(self._targets.reshape(self.n_samples_fit_, -1).T)

    def _shaped(self, by_output: np.ndarray) -> np.ndarray:
        return by_output if self._targets.ndim == 2 else by_output[:, 0]


@dataclass(eq=False, repr=False)
class KNeighborsRegressor(RegressorBase, KNeighborsBase):
    """Predicts the weighted mean of the nearest rows' targets.

    Parameters
    ----------
    n_neighbors : int, default 5
    weights, temperature, include_ties
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `NearestNeighbors`, whose attributes it has too.

    Examples
    --------
    >>> import accel_knn as ak
    >>> ak.KNeighborsRegressor(2).fit([[0], [1], [2], [3]], [0, 0, 10, 10]).predict([[1.5]])
    array([5.])
    """

    n_neighbors: int = 5
    _: KW_ONLY
    weights: Weights = "uniform"
    temperature: float = 1.0
    include_ties: bool = False


@dataclass(eq=False, repr=False)
class RadiusNeighborsRegressor(RegressorBase, RadiusNeighborsBase):
    """Predicts the weighted mean of the targets within a radius. A query with no neighbour gets NaN, with a warning.

    Parameters
    ----------
    radius : float, default 1.0
        Rows at exactly this distance count too.
    weights, temperature
        As for `KNeighborsClassifier`.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `NearestNeighbors`, whose attributes it has too.

    Examples
    --------
    >>> import accel_knn as ak
    >>> ak.RadiusNeighborsRegressor(1).fit([[0], [1], [2], [3]], [0, 0, 9, 9]).predict([[1], [3]])
    array([3., 9.])
    """

    radius: float = 1.0
    _: KW_ONLY
    weights: Weights = "uniform"
    temperature: float = 1.0
