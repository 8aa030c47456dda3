"""What every estimator shares: its fitted rows, and searching them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from ..driver import Corpus, Request
from ..job import Job
from ..memory import MB, spans
from ..metrics import metric_named
from ..neighbors import Neighbors
from ..validation import as_rows, check_k

BATCH_NEIGHBOURS = 2**19  # held at once while predicting; a vote takes about 100 bytes for each


class NeighborsBase(BaseEstimator):
    n_neighbors: int
    metric: str
    backend: str
    n_jobs: int | None

    def kneighbors(
        self,
        X: ArrayLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
        *,
        progress: bool = False,
    ) -> Neighbors | np.ndarray:
        """The nearest fitted rows of each row of `X`, or, for None, of each fitted row but itself."""
        request, job = self._request(X, n_neighbors), Job(self.n_jobs, progress)
        with job.running("Searching", len(request.queries) * self.n_samples_fit_):
            found = self._corpus.search(request, job)
        return found if return_distance else found.indices

    def _fit_rows(self, X: ArrayLike, rows: np.ndarray) -> None:
        """Index `rows`, which are `X` as an array. On an error the estimator stays as it was."""
        check_k(self.n_neighbors, None)
        if self.metric == "hamming":
            _refuse_category_codes(rows)
        corpus = Corpus.index(rows, "X", metric_named(self.metric), self.backend, None, Job(self.n_jobs))
        validate_data(self, X, skip_check_array=True)
        self._corpus = corpus
        self.n_samples_fit_, self.n_features_in_ = rows.shape

    def _request(self, X: ArrayLike | None, k: int | None = None) -> Request:
        check_is_fitted(self)
        rows = None if X is None else as_rows(X, "X", may_be_empty=True)
        if rows is not None:
            validate_data(self, X if len(rows) or hasattr(X, "columns") else rows, reset=False, skip_check_array=True)
        k = check_k(self.n_neighbors if k is None else k, self.n_samples_fit_, "sample(s)")
        return self._corpus.request(rows, k, "X")

    def _in_batches(self, request: Request, use: Callable[[slice, Neighbors], None], progress: bool) -> None:
        """Call `use` with each batch's neighbours, so that they are never all in memory."""
        job = Job(self.n_jobs, progress)
        with job.running("Predicting", len(request.queries) * self.n_samples_fit_):
            for batch in spans(len(request.queries), BATCH_NEIGHBOURS // request.k):
                use(batch, self._corpus.search(request.part(batch), job))

    def _check_targets(self, y: Any, rows: np.ndarray) -> None:
        if len(y) != len(rows):
            raise ValueError(f"X and y have inconsistent numbers of samples: {len(rows)} and {len(y)}.")

    def _require_targets(self, y: Any) -> None:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if np.ma.isMaskedArray(y):
            raise TypeError("y is a masked array. Drop the rows without a target first.")


def _refuse_category_codes(rows: np.ndarray) -> None:
    binary = True
    for span in spans(len(rows), MB // rows.shape[1]):
        values = rows[span]
        if values.dtype.kind == "f" and not (np.isfinite(values).all() and (values == np.rint(values)).all()):
            return
        binary = binary and bool(((values == 0) | (values == 1)).all())
    if not binary:
        raise ValueError(
            "X holds only whole numbers, which may be category codes. scikit-learn's 'hamming' counts unequal "
            "elements, whereas this one counts differing bits. Pass metric='bit_hamming' if bits are what "
            "you mean; otherwise one-hot encode the categories."
        )
