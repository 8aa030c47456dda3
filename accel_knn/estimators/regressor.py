from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from ..metrics.validation import as_rows
from ..neighbors import Neighbors
from ..runtime.memory import allocate_result
from .base import NeighborsBase
from .voting import Weights, average, check_weights, weigh


class KNeighborsRegressor(RegressorMixin, NeighborsBase):
    """Predicts the weighted mean of the nearest rows' targets."""

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
    ) -> None:
        self.n_neighbors, self.weights = n_neighbors, weights
        self.algorithm, self.leaf_size = algorithm, leaf_size
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.n_jobs, self.backend = n_jobs, backend

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        check_weights(self.weights)
        rows = as_rows(X, "X")
        targets = self._check_targets(y, rows, dtype=np.float64, copy=True)
        self._fit_rows(X, rows)
        self._targets = targets
        return self

    def predict(self, X: ArrayLike | None, *, progress: bool = False) -> np.ndarray:
        """The prediction for each row of `X`, in float64. None predicts each fitted row from the others."""
        search = self._search(X)
        shape = (len(search.queries), self._targets[0].size)
        (predictions,) = allocate_result(shape, np.float64, way_out="Predict fewer rows at a time.")

        def decide(batch: slice, found: Neighbors) -> None:
            predictions[batch] = self._averages(found.indices, weigh(found.distances, self.weights))

        self._in_batches(search, decide, shape[1], progress)
        return self._shaped(predictions)

    def _averages(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        outputs = self._targets.reshape(self.n_samples_fit_, -1).T
        return np.stack([average(targets[indices], weights) for targets in outputs], axis=1)

    def _shaped(self, by_output: np.ndarray) -> np.ndarray:
        return by_output if self._targets.ndim == 2 else by_output[:, 0]
