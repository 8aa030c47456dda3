from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array

from ..memory import allocate_result
from ..neighbors import Neighbors
from ..validation import as_rows
from .base import NeighborsBase
from .voting import Weights, average, check_weights, weigh


class KNeighborsRegressor(MultiOutputMixin, RegressorMixin, NeighborsBase):
    """Predicts the weighted mean of the nearest rows' targets."""

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        metric: str = "euclidean",
        backend: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.backend = backend
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._require_targets(y)
        check_weights(self.weights)
        rows = as_rows(X, "X")
        targets = check_array(y, ensure_2d=False, dtype=np.float64, copy=True, input_name="y")
        self._check_targets(targets, rows)
        self._fit_rows(X, rows)
        self._targets = targets
        return self

    def predict(self, X: ArrayLike | None, *, progress: bool = False) -> np.ndarray:
        """The prediction for each row of `X`, in float64. None predicts each fitted row from the others."""
        request = self._request(X)
        outputs = self._targets.reshape(self.n_samples_fit_, -1).T
        shape = (len(request.queries), len(outputs))
        (predictions,) = allocate_result(shape, np.float64, way_out="Predict fewer rows at a time.")

        def decide(batch: slice, found: Neighbors) -> None:
            weights = weigh(found.distances, self.weights)
            for output, targets in enumerate(outputs):
                predictions[batch, output] = average(targets[found.indices], weights)

        self._in_batches(request, decide, progress)
        return predictions if self._targets.ndim == 2 else predictions[:, 0]
