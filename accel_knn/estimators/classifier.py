from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MultiOutputMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from ..memory import allocate_result
from ..neighbors import Neighbors
from ..validation import as_rows
from .base import NeighborsBase
from .voting import TIE_RULES, Vote, Weights, check_weights, weigh


class KNeighborsClassifier(MultiOutputMixin, ClassifierMixin, NeighborsBase):
    """Predicts the class with the most weight among the nearest rows.

    A tied vote goes to the tied class that owns the nearest neighbour, so renaming classes never changes a
    prediction. `ties="lowest"` gives it to the class that sorts first, as scikit-learn does.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        metric: str = "euclidean",
        ties: str = "nearest",
        backend: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.ties = ties
        self.backend = backend
        self.n_jobs = n_jobs

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._require_targets(y)
        check_weights(self.weights)
        self._tie_rule()
        rows = as_rows(X, "X")
        targets = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        self._check_targets(targets, rows)
        several = targets.ndim == 2 and targets.shape[1] > 1
        if not several:
            targets = column_or_1d(targets, warn=True)
        check_classification_targets(targets)
        classes, labels = zip(
            *(np.unique(column, return_inverse=True) for column in targets.reshape(len(rows), -1).T),
            strict=True,
        )
        self._fit_rows(X, rows)
        self.outputs_2d_, self._labels = several, labels
        self.classes_: Any = list(classes) if several else classes[0]
        return self

    def predict(self, X: ArrayLike | None, *, progress: bool = False) -> np.ndarray:
        """The class of each row of `X`. None predicts each fitted row from the others."""
        return self.predict_with_confidence(X, progress=progress)[0]

    def predict_with_confidence(self, X: ArrayLike | None, *, progress: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The classes that `predict` gives, and each one's share of its vote."""
        request = self._request(X)
        shape, way_out = (len(request.queries), len(self._labels)), "Predict fewer rows at a time."
        labels, confidence = allocate_result(shape, self._classes[0].dtype, np.float64, way_out=way_out)

        def decide(batch: slice, found: Neighbors) -> None:
            for output, vote in enumerate(self._votes(found)):
                labels[batch, output] = self._classes[output][vote.winners]
                confidence[batch, output] = vote.confidence

        self._in_batches(request, decide, progress)
        return (labels, confidence) if self.outputs_2d_ else (labels[:, 0], confidence[:, 0])

    def predict_proba(self, X: ArrayLike | None, *, progress: bool = False) -> np.ndarray | list[np.ndarray]:
        """Each class's share of the vote, in the order of `classes_`. Several outputs give a list."""
        request, way_out = self._request(X), "Use predict_with_confidence, or pass fewer rows at a time."
        shapes = [(len(request.queries), len(classes)) for classes in self._classes]
        shares = [allocate_result(shape, np.float64, way_out=way_out)[0] for shape in shapes]

        def share_out(batch: slice, found: Neighbors) -> None:
            for vote, out in zip(self._votes(found), shares, strict=True):
                vote.fill_probabilities(out[batch])

        self._in_batches(request, share_out, progress)
        return shares if self.outputs_2d_ else shares[0]

    @property
    def _classes(self) -> list[np.ndarray]:
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _votes(self, found: Neighbors) -> Iterator[Vote]:
        weights = weigh(found.distances, self.weights)
        return (Vote.among(labels[found.indices], weights, self._tie_rule()) for labels in self._labels)

    def _tie_rule(self) -> str:
        if self.ties not in TIE_RULES:
            raise ValueError(f"ties must be 'nearest' or 'lowest', not {self.ties!r}.")
        return self.ties

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
