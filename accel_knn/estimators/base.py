"""What every estimator shares: its parameters, and its fitted rows."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from ..corpus import Corpus
from ..engine.driver import Search
from ..metrics import Metric, metric_named
from ..metrics.validation import as_rows, check_k
from ..neighbors import Neighbors
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from ..runtime.memory import MB, spans
from ..runtime.tuning import tuning
from . import graphs

ALGORITHMS = ("auto", "ball_tree", "kd_tree", "brute")


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    n_neighbors: int
    algorithm: str  # like leaf_size, accepted for scikit-learn's sake: neither could change an exact answer
    leaf_size: int
    metric: str
    p: float
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    backend: str

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        progress: bool = False,
    ) -> Any:
        """The nearest fitted rows of each row of `X`, or, for None, of each fitted row but itself."""
        search, job = self._search(X), Job(self.n_jobs, progress)
        with job.running("Searching", search.pairs):
            found = search.nearest(self._k(search, n_neighbors), job)
        return found if return_distance else found.indices

    def kneighbors_graph(
        self, X: ArrayLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a sparse matrix of queries × fitted rows, holding ones or distances."""
        graphs.check_mode(mode)
        distances, indices = map(to_host, self.kneighbors(X, n_neighbors))
        offsets = np.arange(len(indices) + 1) * indices.shape[1]
        return graphs.sparse_graph(offsets, distances.ravel(), indices.ravel(), self.n_samples_fit_, mode)

    def _fit_rows(self, X: ArrayLike, rows: np.ndarray) -> None:
        """Index `rows`, which are `X` as an array. On an error the estimator stays as it was."""
        self._check_parameters()
        if self.metric == "hamming":
            _refuse_category_codes(rows)
        metric = self._metric()
        corpus = Corpus.index(rows, "X", metric, self.backend, None, Job(self.n_jobs))
        validate_data(self, X, skip_check_array=True)
        self._corpus = corpus
        self.n_samples_fit_, self.n_features_in_ = rows.shape
        self.effective_metric_ = metric.name
        self.effective_metric_params_ = {} if metric.p is None else {"p": metric.p}

    def _check_parameters(self) -> None:
        if self.n_neighbors is not None:
            check_k(self.n_neighbors, None, name="n_neighbors")
        if self.algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be one of {', '.join(ALGORITHMS)}, not {self.algorithm!r}.")
        if not isinstance(self.leaf_size, Integral) or self.leaf_size < 1:
            raise ValueError(f"leaf_size must be a positive integer, not {self.leaf_size!r}.")

    def _metric(self) -> Metric:
        options = {name: value for name, value in (self.metric_params or {}).items() if value is not None}
        p = options.pop("p", self.p) if self.metric == "minkowski" else None
        if options:
            raise ValueError(f"metric_params {', '.join(map(repr, options))} are not supported for {self.metric!r}.")
        return metric_named(self.metric, p)

    def _search(self, X: ArrayLike | None) -> Search:
        check_is_fitted(self)
        rows = None if X is None else as_rows(X, "X", may_be_empty=True)
        if rows is not None:
            validate_data(self, X, reset=False, skip_check_array=True)
        return Search.checked(replace(self._corpus, backend=self.backend), rows, "X")

    def _k(self, search: Search, k: int | None = None) -> int:
        others = search.own_row is not None
        what = f"{'other ' * others}fitted rows (n_samples = {self.n_samples_fit_})"
        return check_k(self.n_neighbors if k is None else k, self.n_samples_fit_ - others, what, "n_neighbors")

    def _in_batches(
        self, search: Search, use: Callable[[slice, Neighbors], None], outputs: int, progress: bool
    ) -> None:
        """Call `use` with each batch's neighbours, so that they are never all in memory."""
        k, job = self._k(search), Job(self.n_jobs, progress)
        with job.running("Predicting", search.pairs):
            for batch in spans(len(search.queries), tuning.neighbours_per_vote // (k * outputs)):
                use(batch, Neighbors(*map(to_host, search.part(batch).nearest(k, job))))

    def _check_targets(self, y: Any, rows: np.ndarray, **options: Any) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if np.ma.isMaskedArray(y):
            raise TypeError("y is a masked array. Drop the rows without a target first.")
        targets = check_array(to_host(y), ensure_2d=False, input_name="y", **options)
        if len(targets) != len(rows):
            raise ValueError(f"X and y have inconsistent numbers of samples: {len(rows)} and {len(targets)}.")
        return targets


def _refuse_category_codes(rows: np.ndarray) -> None:
    binary = True
    for span in spans(len(rows), MB // rows.shape[1]):
        values = to_host(rows[span])
        if values.dtype.kind == "f" and not (np.isfinite(values).all() and (values == np.rint(values)).all()):
            return
        binary = binary and bool(((values == 0) | (values == 1)).all())
    if not binary:
        raise ValueError(
            "X holds only whole numbers, which may be category codes. scikit-learn's 'hamming' counts unequal "
            "elements, whereas this one counts differing bits. Pass metric='bit_hamming' if bits are what "
            "you mean; otherwise one-hot encode the categories."
        )
