"""`KNNImputer`: fills each gap in a table from the nearest rows that have a value there."""

from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator
from sklearn.utils.validation import check_is_fitted, validate_data

from ..corpus import Corpus
from ..metrics import METRICS
from ..metrics.bad_rows import refuse_rows
from ..metrics.gaps import NOTHING_IN_COMMON
from ..metrics.validation import as_rows, check_k
from ..neighbors import Neighbors
from ..runtime.floats import default_float_flags
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from ..runtime.memory import MB, allocate_result, spans
from .base import check_columns
from .donors import Donors, DonorsByFunction
from .voting import Weights, average, check_weights, weigh

_NAN_EUCLIDEAN = METRICS["nan_euclidean"]


@default_float_flags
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

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Weights = "uniform",
        metric: Any = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
        backend: str = "auto",
    ) -> None:
        self.missing_values = missing_values
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.n_jobs = n_jobs
        self.backend = backend

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Keep a copy of the rows of `X`, which may have gaps, as the donors. `y` is ignored."""
        check_k(self.n_neighbors, None, name="n_neighbors")
        check_weights(self.weights)
        if not (callable(self.metric) or self.metric == "nan_euclidean"):
            raise ValueError(f"metric must be 'nan_euclidean' or a function, not {self.metric!r}.")
        rows = self._with_nan_for_gaps(X, copy=True, may_be_empty=False)
        corpus = Corpus.index(rows, "X", _NAN_EUCLIDEAN, self.backend, False, Job(self.n_jobs))
        validate_data(self, X, skip_check_array=True, ensure_2d=False)  # It notes the names of the columns.
        self._corpus = corpus
        self.n_features_in_ = rows.shape[1]
        present = [column[~np.isnan(column)] for column in rows.T]
        self._has_values = np.array([len(values) > 0 for values in present])
        self._means = np.array([values.mean(dtype=np.float64) if len(values) else 0.0 for values in present])
        self.indicator_ = None
        if self.add_indicator:
            # One row with every gap tells it which columns to flag.
            all_gaps = np.array([[np.nan if len(values) < len(rows) else 0 for values in present]])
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
        rows = self._with_nan_for_gaps(X, copy=self.copy, may_be_empty=True, check_width=True)
        flags = None if self.indicator_ is None else np.isnan(rows[:, self.indicator_.features_])
        k = check_k(self.n_neighbors, None, name="n_neighbors")
        corpus = replace(self._corpus, backend=self.backend)
        job = Job(self.n_jobs)
        if callable(self.metric):
            mark = self.missing_values if _is_number(self.missing_values) else np.nan
            donors: Donors = DonorsByFunction(corpus, k, job, self.metric, mark)
        else:
            donors = Donors(corpus, k, job)
        for batch in spans(len(rows), donors.batch_length):
            self._fill(rows[batch], donors)
        if self.keep_empty_features:
            rows[:, ~self._has_values] = 0
        elif not self._has_values.all():
            rows = rows[:, self._has_values]
        return rows if flags is None else np.hstack([rows, flags])

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of `transform`'s columns. `input_features`, if given, are those of the fitted columns."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        flagged = [] if self.indicator_ is None else names[self.indicator_.features_]
        kept = names if self.keep_empty_features else names[self._has_values]
        return np.array([*kept, *(f"missingindicator_{name}" for name in flagged)], object)

    def _fill(self, rows: np.ndarray, donors: Donors) -> None:
        gaps = np.isnan(rows) & self._has_values
        receivers = np.flatnonzero(gaps.any(axis=1))
        # The queries are a copy, so a value that has been filled in counts towards no later distance.
        for column, which, found in donors.for_each_gap(rows[receivers], gaps[receivers]):
            rows[receivers[which], column] = self._donated(found, donors.rows[:, column], self._means[column])

    def _donated(self, found: Neighbors, column: np.ndarray, mean: float) -> np.ndarray:
        """The weighted mean over each query's donors, leaving out those with which it has no column in common."""
        values = np.full(len(found.indices), mean)
        counts = np.count_nonzero(found.distances < NOTHING_IN_COMMON, axis=1)
        for count in np.unique(counts[counts > 0]):
            group = counts == count
            given = column[found.indices[group, :count]].astype(np.float64)
            values[group] = average(given, self._weights_of(found.distances[group, :count]))
        return values

    def _weights_of(self, distances: np.ndarray) -> np.ndarray:
        if not callable(self.weights):
            return weigh(distances, self.weights)
        custom = self.weights(distances)
        return weigh(distances, None if custom is None else lambda _: custom)  # In scikit-learn, None is uniform.

    def _with_nan_for_gaps(self, X: Any, copy: bool, may_be_empty: bool, check_width: bool = False) -> np.ndarray:
        """`X` as checked floats. They are the caller's own only if `copy` is false."""
        if scipy.sparse.issparse(X):
            raise TypeError("X is sparse, and KNNImputer needs dense rows. Pass X.toarray().")
        given = to_host(as_rows(X, "X", may_be_empty=may_be_empty, gaps=True))
        if check_width:
            check_columns(self, X, given.shape[1])
        _NAN_EUCLIDEAN.check(given, "X")
        mark = self.missing_values
        mark_is_number = _is_number(mark)
        if mark_is_number:
            refuse_rows(given, "X", f"NaN, though missing_values is {mark}", np.isnan)
        elif isinstance(mark, str):
            raise TypeError(f"missing_values must be a number, NaN or None, not {mark!r}.")
        dtype = np.float32 if given.dtype == np.float32 else np.float64
        rows = given
        if copy or given is not X or given.dtype != dtype or not given.flags.writeable:
            (rows,) = allocate_result(given.shape, dtype, way_out="Pass fewer rows at a time.")
        for span in spans(len(rows), MB // rows.shape[1]):
            rows[span] = np.where(given[span] == mark, np.nan, given[span]) if mark_is_number else given[span]
        return rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not _is_number(self.missing_values)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_number(mark: Any) -> bool:
    """Otherwise the mark is NaN, None or pandas's NA, which all mean the same."""
    return isinstance(mark, Real) and not np.isnan(float(mark))
