from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..metrics.validation import as_rows
from ..neighbors import Neighbors
from ..runtime.memory import allocate_result
from .base import NeighborsBase
from .voting import TIE_RULES, Ballot, Vote, Weights, check_weights, weigh


class KNeighborsClassifier(ClassifierMixin, NeighborsBase):
    """Predicts the class with the most weight among the nearest rows.

    A tied vote goes to the tied class that owns the nearest neighbour, so renaming classes never changes a
    prediction. `ties="lowest"` gives it to the class that sorts first, as scikit-learn does.
    """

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
        ties: str = "nearest",
    ) -> None:
        self.n_neighbors, self.weights, self.ties = n_neighbors, weights, ties
        self.algorithm, self.leaf_size = algorithm, leaf_size
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.n_jobs, self.backend = n_jobs, backend

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._check_vote_rules()
        rows = as_rows(X, "X")
        targets = self._check_targets(_with_exact_integers(y), rows, dtype=None)
        several = targets.ndim == 2 and targets.shape[1] > 1
        if not several:
            targets = column_or_1d(targets, warn=True)
        check_classification_targets(targets)
        outputs = targets.reshape(len(rows), -1).T
        classes, labels = zip(*(np.unique(output, return_inverse=True) for output in outputs), strict=True)
        self._fit_rows(X, rows)
        self.outputs_2d_, self._labels = several, labels
        self.classes_: Any = list(classes) if several else classes[0]
        return self

    def predict(self, X: ArrayLike | None, *, progress: bool = False) -> np.ndarray:
        """The class of each row of `X`. None predicts each fitted row from the others."""
        return self.predict_with_confidence(X, progress=progress)[0]

    def predict_with_confidence(self, X: ArrayLike | None, *, progress: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The classes that `predict` gives, and each one's share of its vote."""
        search = self._search(X)
        shape, way_out = (len(search.queries), len(self._labels)), "Predict fewer rows at a time."
        labels, confidence = allocate_result(shape, self._classes[0].dtype, np.float64, way_out=way_out)

        def decide(batch: slice, found: Neighbors) -> None:
            votes = self._votes(found)
            labels[batch], confidence[batch] = self._winners(votes), np.stack([vote.confidence for vote in votes], 1)

        self._in_batches(search, decide, len(self._labels), progress)
        return self._shaped(labels), self._shaped(confidence)

    def predict_proba(self, X: ArrayLike | None, *, progress: bool = False) -> np.ndarray | list[np.ndarray]:
        """Each class's share of the vote, in the order of `classes_`. Several outputs give a list."""
        search = self._search(X)
        shares = self._empty_probabilities(len(search.queries))

        def share_out(batch: slice, found: Neighbors) -> None:
            for vote, out in zip(self._votes(found), shares, strict=True):
                vote.fill_probabilities(out[batch])

        self._in_batches(search, share_out, len(self._labels), progress)
        return shares if self.outputs_2d_ else shares[0]

    @property
    def _classes(self) -> list[np.ndarray]:
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _ballots(self, found: Neighbors) -> list[Ballot]:
        return [Ballot(labels[found.indices]) for labels in self._labels]

    def _votes(self, found: Neighbors) -> list[Vote]:
        self._check_vote_rules()
        weights = weigh(found.distances, self.weights)
        return [ballot.count(weights, self.ties) for ballot in self._ballots(found)]

    def _winners(self, votes: list[Vote]) -> np.ndarray:
        return np.stack([classes[vote.winners] for classes, vote in zip(self._classes, votes, strict=True)], axis=1)

    def _empty_probabilities(self, queries: int) -> list[np.ndarray]:
        way_out = "Use predict_with_confidence, or pass fewer rows at a time."
        return [allocate_result((queries, len(classes)), np.float64, way_out=way_out)[0] for classes in self._classes]

    def _shaped(self, by_output: np.ndarray) -> np.ndarray:
        return by_output if self.outputs_2d_ else by_output[:, 0]

    def _check_vote_rules(self) -> None:
        check_weights(self.weights)
        if self.ties not in TIE_RULES:
            raise ValueError(f"ties must be 'nearest' or 'lowest', not {self.ties!r}.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _with_exact_integers(y: Any) -> Any:
    """scikit-learn turns pandas's nullable integers into floats, which would merge large labels."""
    dtypes: list[Any] = list(y.dtypes) if hasattr(y, "columns") else [getattr(y, "dtype", None)]
    if all(hasattr(dtype, "numpy_dtype") and dtype.kind in "biu" for dtype in dtypes) and not y.isna().to_numpy().any():
        return y.to_numpy(np.result_type(*(dtype.numpy_dtype for dtype in dtypes)))
    return y
