"""What every estimator shares: its parameters, and its fitted rows."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from ..metrics import COSINE
from ..neighbors import Neighbors
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from .fitted import fit_rows
from .fitted.base import FittedRows, Lookup
from .fitted.cosine import CosineRows
from .fitted.indexed import IndexedRows

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")

# Takes the numbers of some queries, and their neighbours, of which they all have equally many.
UseNeighbors = Callable[[np.ndarray, Neighbors], None]


@dataclass(eq=False, repr=False, kw_only=True)
class NeighborsBase(MultiOutputMixin, BaseEstimator):
    """Estimators are dataclasses, since scikit-learn wants an `__init__` that only stores each of its parameters.

    A pickle from before a parameter existed gets the default, which stands in the class.
    """

    algorithm: str = "auto"  # It and leaf_size are scikit-learn's. Neither could change an exact answer.
    leaf_size: int = 30
    metric: Any = "minkowski"
    p: float = 2
    metric_params: dict[str, Any] | None = None
    n_jobs: int | None = None
    backend: str = "auto"

    def _in_batches(self, lookup: Lookup, use: UseNeighbors, outputs: int, progress: bool) -> None:
        """Call `use` with every query's neighbours, a batch at a time, so that they are never all in memory."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        if self.algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {self.algorithm!r}.")
        if not isinstance(self.leaf_size, Integral) or self.leaf_size < 1:
            raise ValueError(f"leaf_size must be a positive integer, not {self.leaf_size!r}.")

    def _index_rows(self, X: ArrayLike) -> FittedRows:
        """The first step of `fit`. It changes nothing, so that after an error the estimator is as it was."""
        self._check_parameters()
        return fit_rows(X, self.metric, self.p, self.metric_params, self.backend, Job(self.n_jobs))

    def _keep_rows(self, X: ArrayLike, fitted: FittedRows) -> None:
        """The last step of `fit`."""
        validate_data(self, X, skip_check_array=True, ensure_2d=False)  # It notes the names of the columns.
        self._fitted = fitted
        self.n_samples_fit_, self.n_features_in_ = fitted.shape
        self.effective_metric_, self.effective_metric_params_ = fitted.effective_metric

    def _lookup(self, X: ArrayLike | None) -> Lookup:
        """Checked queries. None stands for the fitted rows, each of which leaves itself out."""
        check_is_fitted(self)
        fitted = self._fitted.on(self.backend)
        if X is None:
            return Lookup(fitted, range(self.n_samples_fit_), leaves_self_out=True)
        queries = fitted.convert(X)
        check_columns(self, X, queries.shape[1])
        return Lookup(fitted, fitted.checked(queries))

    def _check_targets(self, y: Any, fitted: FittedRows, **options: Any) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if np.ma.isMaskedArray(y):
            raise TypeError("y is a masked array. Drop the rows without a target first.")
        targets = check_array(to_host(y), ensure_2d=False, input_name="y", **options)
        if len(targets) != fitted.shape[0]:
            raise ValueError(f"X and y have inconsistent numbers of samples: {fitted.shape[0]} and {len(targets)}.")
        return targets

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.metric != "hamming"
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The first release's pickles hold a bare corpus. Their "hamming" goes on counting bits until the next fit."""
        state = dict(state)
        if (corpus := state.pop("_corpus", None)) is not None:
            no_zeros = np.empty(0, np.int64)
            state["_fitted"] = CosineRows(corpus, no_zeros) if corpus.metric == COSINE else IndexedRows(corpus)
        super().__setstate__(state)


def check_columns(estimator: Any, X: ArrayLike, width: int) -> None:
    """Raise unless `X`, which is `width` columns wide as a matrix, has the columns that were fitted."""
    # scikit-learn checks only the names, since it would count a column of vectors as one feature.
    validate_data(estimator, X, reset=False, skip_check_array=True, ensure_2d=False)
    if width != estimator.n_features_in_:
        raise ValueError(
            f"X has {width} features, but {type(estimator).__name__} is expecting {estimator.n_features_in_} features "
            "as input."
        )
