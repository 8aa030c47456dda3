"""`LocalOutlierFactor`: how much sparser the data are round a row than round its neighbours."""

import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..inputs.validation import check_k
from ..metrics.gaps import NOTHING_IN_COMMON
from ..neighbors import Neighbors
from ..runtime.floats import default_float_flags
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from ..runtime.memory import allocate_result, spans
from ..voting.neighborhoods import NEIGHBOURS_PER_VOTE
from .fitted.base import Lookup
from .nearest import KNeighborsBase

_AUTOMATIC_OFFSET = -1.5  # The threshold of the method's paper.
_MIN_REACHABILITY = 1e-10  # Added to each mean reach, as in scikit-learn, so that duplicates have a finite density.
_DUPLICATE_FACTOR = 1e7


def _detects_novelties(method: str, estimator: "LocalOutlierFactor") -> bool:
    if not estimator.novelty:
        raise AttributeError(
            f"{method} is not available when novelty=False. For the fitted rows use fit_predict or "
            "negative_outlier_factor_, and for new rows pass novelty=True."
        )
    return True


def _detects_outliers(estimator: "LocalOutlierFactor") -> bool:
    if estimator.novelty:
        raise AttributeError("fit_predict is not available when novelty=True. For the fitted rows use novelty=False.")
    return True


@dataclass(eq=False, repr=False)
class LocalOutlierFactor(OutlierMixin, KNeighborsBase):
    """Finds the rows round which the data are much sparser than round their neighbours.

    A row's reach to a neighbour is their distance, or that neighbour's own k-th distance if it is larger. Its density
    is 1 over its mean reach. Its outlier factor is its neighbours' mean density over its own: about 1 for an inlier.

    Parameters
    ----------
    n_neighbors : int, default 20
        Lowered, with a warning, if there are too few rows.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, backend
        As for `NearestNeighbors`.
    contamination : "auto" or float in (0, 0.5], default "auto"
        The share of the fitted rows that are outliers. "auto" takes those whose factor is above 1.5.
    novelty : bool, default False
        False judges the fitted rows, with `fit_predict`. True judges new rows, with `predict`, `decision_function`
        and `score_samples`.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (rows,)
        Minus each fitted row's factor, so that lower is more abnormal.
    offset_ : float
        Rows that score below it are outliers.
    n_neighbors_ : int
        The number in use. The attributes of `NearestNeighbors` are there too.

    Examples
    --------
    >>> import accel_knn as ak
    >>> ak.LocalOutlierFactor(2).fit_predict([[-1.1], [0.2], [101.1], [0.3]])
    array([ 1,  1, -1,  1])
    """

    n_neighbors: int = 20
    _: KW_ONLY
    contamination: float | str = "auto"
    novelty: bool = False

    @default_float_flags
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Index the rows, and score each among the others.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, features)
        y : ignored

        Returns
        -------
        self
        """
        fitted = self._index_rows(X)
        count = fitted.shape[0]
        if count < 2:
            raise ValueError("LocalOutlierFactor needs at least 2 rows, but n_samples = 1.")
        if self.n_neighbors > count:
            message = f"n_neighbors ({self.n_neighbors}) is greater than the total number of samples ({count})"
            warnings.warn(f"{message}. n_neighbors will be set to (n_samples - 1).", stacklevel=3)
        k = min(self.n_neighbors, count - 1)
        found = Neighbors(
            *map(to_host, Lookup(fitted, range(count), leaves_self_out=True).nearest(k, Job(self.n_jobs)))
        )
        _check_distances(found)
        self._keep_rows(X, fitted)
        self.n_neighbors_ = k

        batches = spans(count, NEIGHBOURS_PER_VOTE // k)
        self._kth_distances = found.distances[:, -1].astype(np.float64)
        self._densities = np.concatenate([self._density(found.of(batch)) for batch in batches])
        scores = [self._score(found.indices[batch], self._densities[batch]) for batch in batches]
        self.negative_outlier_factor_ = np.concatenate(scores)
        if isinstance(self.contamination, str):
            self.offset_ = _AUTOMATIC_OFFSET
        else:
            self.offset_ = np.percentile(self.negative_outlier_factor_, 100 * self.contamination)
        if self.negative_outlier_factor_.min() < -_DUPLICATE_FACTOR and not self.novelty:
            warnings.warn(
                "Duplicate values are leading to incorrect results. Increase the number of neighbors for more "
                "accurate results.",
                stacklevel=3,
            )
        return self

    @available_if(_detects_outliers)
    @default_float_flags
    def fit_predict(self, X: ArrayLike, y: object = None) -> np.ndarray:
        """Fit, and find the outliers among the fitted rows. Needs `novelty=False`.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        ndarray of shape (rows,)
            -1 for an outlier, and 1 for any other row.
        """
        return np.where(self.fit(X).negative_outlier_factor_ < self.offset_, -1, 1)

    @available_if(partial(_detects_novelties, "predict"))
    @default_float_flags
    def predict(self, X: ArrayLike | None = None) -> np.ndarray:
        """Find the outliers among new rows. Needs `novelty=True`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features), optional
            By default the fitted rows.

        Returns
        -------
        ndarray of shape (queries,)
            -1 for an outlier, and 1 for any other row.
        """
        check_is_fitted(self)
        return np.where((self.negative_outlier_factor_ if X is None else self.score_samples(X)) < self.offset_, -1, 1)

    @available_if(partial(_detects_novelties, "decision_function"))
    @default_float_flags
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Score new rows so that outliers are negative. Needs `novelty=True`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features)

        Returns
        -------
        ndarray of shape (queries,)
            `score_samples` less `offset_`.
        """
        return self.score_samples(X) - self.offset_

    @available_if(partial(_detects_novelties, "score_samples"))
    @default_float_flags
    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Score new rows against the fitted ones. Needs `novelty=True`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, features)

        Returns
        -------
        ndarray of shape (queries,)
            Minus each row's outlier factor, so that lower is more abnormal.
        """
        lookup = self._lookup(X)
        (scores,) = allocate_result((len(lookup),), np.float64, way_out="Score fewer rows at a time.")

        def score(batch: np.ndarray, found: Neighbors) -> None:
            _check_distances(found)
            scores[batch] = self._score(found.indices, self._density(found))

        self._in_batches(lookup, score, outputs=1, progress=False, k=self.n_neighbors_)
        return scores

    def _density(self, found: Neighbors) -> np.ndarray:
        reaches = np.maximum(found.distances, self._kth_distances[found.indices])
        return 1 / (_mean_in_order(reaches) + _MIN_REACHABILITY)

    def _score(self, neighbours: np.ndarray, densities: np.ndarray) -> np.ndarray:
        return -_mean_in_order(self._densities[neighbours] / densities[:, None])

    def _check_parameters(self) -> None:
        check_k(self.n_neighbors, None, name="n_neighbors")
        share = self.contamination
        if not (share == "auto" or (isinstance(share, Real) and 0 < share <= 0.5)):
            raise ValueError(f"contamination must be 'auto' or a share above 0 and up to 0.5, not {share!r}.")
        if not isinstance(self.novelty, bool | np.bool_):
            raise TypeError(f"novelty must be True or False, not {self.novelty!r}.")
        super()._check_parameters()


def _check_distances(found: Neighbors) -> None:
    if not (found.distances[:, 0].min() >= 0 and found.distances[:, -1].max() < NOTHING_IN_COMMON):
        raise ValueError(
            "LocalOutlierFactor needs finite distances of at least 0. Inner products are no distances, and under "
            "nan_euclidean a row may share no column with its neighbours."
        )


def _mean_in_order(terms: np.ndarray) -> np.ndarray:
    """Each row's mean, added nearest first. The order in `mean` is NumPy's to choose, and the last bit with it."""
    return np.cumsum(terms, axis=1)[:, -1] / terms.shape[1]
