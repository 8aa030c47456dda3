"""`KNNImputer`: fills each gap in a table from the nearest rows that have a value there."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator
from sklearn.utils.validation import check_is_fitted, validate_data

from ..corpus import Corpus
from ..corpus.checks import check_values
from ..inputs import as_rows
from ..inputs.bad_rows import refuse_rows
from ..inputs.rows import wrap
from ..inputs.validation import check_k
from ..metrics import METRICS
from ..metrics.gaps import NOTHING_IN_COMMON
from ..neighbors import Neighbors
from ..runtime.floats import default_float_flags
from ..runtime.job import Job
from ..runtime.memory import MB, allocate_result, spans
from ..voting.neighborhoods import Neighborhood
from ..voting.votes import VoteRule, weighted_means
from ..voting.weights import Weights, check_weights
from .base import check_columns
from .donors import Donors, DonorsByFunction

_NAN_EUCLIDEAN = METRICS["nan_euclidean"]


@default_float_flags
@dataclass(eq=False, repr=False, kw_only=True)
class KNNImputer(TransformerMixin, BaseEstimator):
    """Fills each missing value with the mean of that column over the nearest fitted rows that have it.

    Rows are compared on the columns that both have. A row that shares none with any donor gets the column's mean.

    Parameters
    ----------
    missing_values : number, default nan
        The mark of a gap. With the default, None and pandas's NA are gaps too.
    n_neighbors : int, default 5
    weights : {"uniform", "distance"} or callable, default "uniform"
        As for `KNeighborsClassifier`.
    metric : "nan_euclidean" or callable, default "nan_euclidean"
        A function takes two rows and the keyword `missing_values`. It is called for every pair.
    copy : bool, default True
        False lets `transform` fill the gaps of an array of floats in place.
    add_indicator : bool, default False
        Append a 0/1 column for each column that had gaps when it was fitted.
    keep_empty_features : bool, default False
        Fill with 0, and do not drop, the columns that had no value at all when they were fitted.
    n_jobs, backend
        As for `NearestNeighbors`.

    Attributes
    ----------
    indicator_ : sklearn.impute.MissingIndicator or None
    n_features_in_, feature_names_in_
        As for `NearestNeighbors`.

    Examples
    --------
    >>> import numpy as np, accel_knn as ak
    >>> ak.KNNImputer(n_neighbors=2).fit_transform([[1, np.nan], [2, 10], [3, 20], [50, 90]])[0]
    array([ 1., 15.])
    """

    missing_values: Any = np.nan
    n_neighbors: int = 5
    weights: Weights = "uniform"
    metric: Any = "nan_euclidean"
    copy: bool = True
    add_indicator: bool = False
    keep_empty_features: bool = False
    n_jobs: int | None = None
    backend: str = "auto"

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Keep a copy of the rows from which gaps will be filled.

        Parameters
        ----------
        X : array-like of shape (rows, features)
            It may have gaps too.
        y : ignored

        Returns
        -------
        self
        """
        check_k(self.n_neighbors, None, name="n_neighbors")
        check_weights(self.weights, names=("uniform", "distance"))
        if not (callable(self.metric) or self.metric == "nan_euclidean"):
            raise ValueError(f"metric must be 'nan_euclidean' or a function, not {self.metric!r}.")
        given = _dense_rows(X, may_be_empty=False)
        self._check_values(given)
        (rows,) = allocate_result(given.shape, _float_dtype(given), way_out="Fit fewer rows.")
        for span in spans(len(rows), MB // rows.shape[1]):
            rows[span] = self._with_nan_for_gaps(given[span])
        corpus = Corpus.index(wrap(rows), "X", _NAN_EUCLIDEAN, self.backend, False, Job(self.n_jobs))
        validate_data(self, X, skip_check_array=True, ensure_2d=False)  # It notes the names of the columns.
        self._corpus = corpus
        self.n_features_in_ = rows.shape[1]
        counts = np.array([np.count_nonzero(~np.isnan(column)) for column in rows.T])
        self._has_values = counts > 0
        self._means = np.array([np.nansum(column, dtype=np.float64) for column in rows.T]) / np.maximum(counts, 1)
        self.indicator_ = None
        if self.add_indicator:
            # One row with every gap tells it which columns to flag.
            all_gaps = np.where(counts < len(rows), np.nan, 0)[None]
            self.indicator_ = MissingIndicator(error_on_new=False, sparse=False).fit(all_gaps)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Fill the gaps.

        Parameters
        ----------
        X : array-like of shape (rows, features)

        Returns
        -------
        ndarray of shape (rows, output features)
            float32 for float32 input, and otherwise float64.
        """
        check_is_fitted(self)
        given = _dense_rows(X, may_be_empty=True)
        check_columns(self, X, given.shape[1])
        self._check_values(given)
        kept = np.flatnonzero(self._has_values | self.keep_empty_features)
        flagged = np.empty(0, int) if self.indicator_ is None else self.indicator_.features_
        may_overwrite = not self.copy and given is X and given.dtype == _float_dtype(given) and given.flags.writeable
        if may_overwrite and len(kept) == given.shape[1] and not len(flagged):
            result = given
        else:
            shape = (len(given), len(kept) + len(flagged))
            (result,) = allocate_result(shape, _float_dtype(given), way_out="Pass fewer rows at a time.")
        donors = self._donors()
        for batch in spans(len(given), donors.batch_length):
            rows = self._with_nan_for_gaps(given[batch])
            result[batch, len(kept) :] = np.isnan(rows[:, flagged])
            self._fill(rows, donors)
            result[batch, : len(kept)] = rows[:, kept]
        return result

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Name the columns that `transform` returns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the fitted columns.

        Returns
        -------
        ndarray of str
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        flagged = [] if self.indicator_ is None else names[self.indicator_.features_]
        kept = names if self.keep_empty_features else names[self._has_values]
        return np.array([*kept, *(f"missingindicator_{name}" for name in flagged)], object)

    def _donors(self) -> Donors:
        k = check_k(self.n_neighbors, None, name="n_neighbors")
        corpus = replace(self._corpus, backend=self.backend)
        if not callable(self.metric):
            return Donors(corpus, k, Job(self.n_jobs))
        mark = self.missing_values if _is_number(self.missing_values) else np.nan
        return DonorsByFunction(corpus, k, Job(self.n_jobs), self.metric, mark)

    def _fill(self, rows: np.ndarray, donors: Donors) -> None:
        gaps = np.isnan(rows) & self._has_values
        receivers = np.flatnonzero(gaps.any(axis=1))
        # The queries are a copy, so a value that has been filled in counts towards no later distance.
        for column, which, found in donors.for_each_gap(rows[receivers], gaps[receivers]):
            rows[receivers[which], column] = self._donated(found, donors.rows[:, column], self._means[column])
        rows[:, ~self._has_values] = 0

    def _donated(self, found: Neighbors, column: np.ndarray, mean: float) -> np.ndarray:
        """The weighted mean over each query's donors, leaving out those with which it has no column in common."""
        values = np.full(len(found.indices), mean)
        counts = np.count_nonzero(found.distances < NOTHING_IN_COMMON, axis=1)
        rule = VoteRule(self._custom_weights if callable(self.weights) else self.weights)
        for count in np.unique(counts[counts > 0]).tolist():
            group = counts == count
            given = column[found.indices[group, :count]].astype(np.float64)
            near = Neighborhood(count, found.distances[group, :count], given[None])
            values[group] = next(weighted_means(near, [count], rule))[:, 0]
        return values

    def _custom_weights(self, distances: np.ndarray) -> np.ndarray:
        weights = self.weights(distances)  # type: ignore[misc, operator]
        return np.ones(distances.shape) if weights is None else weights  # In scikit-learn, None is uniform.

    def _check_values(self, rows: np.ndarray) -> None:
        check_values(wrap(rows), "X", _NAN_EUCLIDEAN)
        if _is_number(self.missing_values):
            refuse_rows(rows, "X", f"NaN, though missing_values is {self.missing_values}", np.isnan)
        elif isinstance(self.missing_values, str):
            raise TypeError(f"missing_values must be a number, NaN or None, not {self.missing_values!r}.")

    def _with_nan_for_gaps(self, given: np.ndarray) -> np.ndarray:
        """A copy, as floats."""
        rows = given.astype(_float_dtype(given), order="C")
        if _is_number(self.missing_values):
            rows[given == self.missing_values] = np.nan
        return rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not _is_number(self.missing_values)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_number(mark: Any) -> bool:
    """Otherwise the mark is NaN, None or pandas's NA, which all mean the same."""
    return isinstance(mark, Real) and not np.isnan(float(mark))


def _dense_rows(X: Any, may_be_empty: bool) -> np.ndarray:
    if scipy.sparse.issparse(X):
        raise TypeError("X is sparse, and KNNImputer needs dense rows. Pass X.toarray().")
    return as_rows(X, "X", may_be_empty=may_be_empty, gaps=True).on_host().unwrapped


def _float_dtype(rows: np.ndarray) -> np.dtype:
    return np.dtype(np.float32 if rows.dtype == np.float32 else np.float64)
