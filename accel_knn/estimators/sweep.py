"""`sweep_k`: cross-validated scores for many k, from one search per fold."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, indexable

from ..metrics.validation import check_k
from ..neighbors import Neighbors
from .classifier import KNeighborsClassifier
from .regressor import KNeighborsRegressor
from .voting import Vote, weigh


class KSweep(NamedTuple):
    ks: np.ndarray
    scores: np.ndarray  # a row for each k, a column for each fold

    @property
    def mean_scores(self) -> np.ndarray:
        return self.scores.mean(axis=1)

    @property
    def best_k(self) -> int:
        """The first of `ks` with the highest mean score."""
        return int(self.ks[np.nanargmax(self.mean_scores)])


def sweep_k(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    ks: Iterable[int],
    *,
    cv: Any = None,
    groups: ArrayLike | None = None,
    scoring: Any = None,
) -> KSweep:
    """The scores that `GridSearchCV` gives for `n_neighbors` in `ks`.

    `estimator` is our classifier or regressor, or a pipeline that ends in one. It is left unfitted.
    """
    if not isinstance(_last_step(estimator), KNeighborsClassifier | KNeighborsRegressor):
        raise TypeError("sweep_k needs accel_knn's classifier or regressor, or a pipeline that ends in one.")
    wanted = [check_k(k, None) for k in ks]
    if not wanted:
        raise ValueError("ks is empty.")
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise TypeError(f"scoring must be one scorer or its name, not {scoring!r}.")
    scorer = check_scoring(estimator, scoring)
    X, y, groups = indexable(X, y, groups)
    scores = []
    for train, test in check_cv(cv, y, classifier=is_classifier(estimator)).split(X, y, groups):
        fitted = clone(estimator).fit(_safe_indexing(X, train), _safe_indexing(y, train))
        held_out, truth = _safe_indexing(X, test), _safe_indexing(y, test)
        has_steps_before = isinstance(fitted, Pipeline) and len(fitted) > 1
        model = _last_step(fitted)
        found = model.kneighbors(fitted[:-1].transform(held_out) if has_steps_before else held_out, max(wanted))
        scores.append(
            [scorer(answers, held_out, truth) for answers in _answers_for_each_k(model, held_out, found, wanted)]
        )
    return KSweep(np.array(wanted), np.array(scores, np.float64).T.copy())


def _last_step(estimator: Any) -> Any:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def _answers_for_each_k(model: Any, held_out: object, found: Neighbors, ks: list[int]) -> Iterator[BaseEstimator]:
    """Stand-ins for the model, which a scorer can ask about the held-out rows with no further search."""
    ballots = model._ballots(found) if is_classifier(model) else []
    for k in ks:
        weights = weigh(found.distances[:, :k], model.weights)
        if ballots:
            yield _Classified(held_out, model, [ballot.count(weights, model.ties) for ballot in ballots])
        else:
            yield _Regressed(held_out, model._shaped(model._averages(found.indices[:, :k], weights)))


def _require_held_out(given: object, held_out: object) -> None:
    if given is not held_out:
        raise ValueError("In sweep_k a scorer can ask only about the rows that it was given. Use GridSearchCV.")


class _Regressed(RegressorMixin, BaseEstimator):
    def __init__(self, held_out: object, predictions: np.ndarray) -> None:
        self.held_out, self.predictions = held_out, predictions

    def predict(self, X: object) -> np.ndarray:
        _require_held_out(X, self.held_out)
        return self.predictions


class _Classified(ClassifierMixin, BaseEstimator):
    def __init__(self, held_out: object, model: KNeighborsClassifier, votes: list[Vote]) -> None:
        self.held_out, self.model, self.votes, self.classes_ = held_out, model, votes, model.classes_

    def predict(self, X: object) -> np.ndarray:
        _require_held_out(X, self.held_out)
        return self.model._shaped(self.model._winners(self.votes))

    def predict_proba(self, X: object) -> np.ndarray | list[np.ndarray]:
        _require_held_out(X, self.held_out)
        shares = self.model._empty_probabilities(len(self.votes[0].winners))
        for vote, out in zip(self.votes, shares, strict=True):
            vote.fill_probabilities(out)
        return shares if self.model.outputs_2d_ else shares[0]

    def score(self, X: object, y: ArrayLike, sample_weight: None = None) -> float:
        """Accuracy, without scikit-learn's checks of the labels, which take longer than the vote."""
        predicted = self.predict(X).reshape(len(self.votes[0].winners), -1)
        return float((predicted == np.reshape(y, predicted.shape)).all(axis=1).mean())
