"""`sweep_k`: cross-validated scores for many k, from one search per fold."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable
from sklearn.utils.metaestimators import _safe_split

from ..inputs.validation import check_k
from ..runtime.floats import default_float_flags
from .answers import Answers, answers_at
from .classifier import KNeighborsClassifier
from .regressor import KNeighborsRegressor


class KSweep(NamedTuple):
    """The result of `sweep_k`.

    Attributes
    ----------
    ks : ndarray of shape (n_ks,)
        The numbers of neighbours, in the order given.
    scores : ndarray of shape (n_ks, n_folds)
        Higher is better, as with all of scikit-learn's scorers.
    mean_scores : ndarray of shape (n_ks,)
    best_k : int

    See `sweep_k` for an example.
    """

    ks: np.ndarray
    scores: np.ndarray

    @property
    def mean_scores(self) -> np.ndarray:
        """The mean over the folds, for each k."""
        return self.scores.mean(axis=1)

    @property
    def best_k(self) -> int:
        """The first of `ks` with the highest mean score."""
        return int(self.ks[np.nanargmax(self.mean_scores)])


@default_float_flags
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
    """Cross-validate many numbers of neighbours, with one search for each fold.

    The scores are those that `GridSearchCV` gives for `n_neighbors` in `ks`.

    Parameters
    ----------
    estimator : KNeighborsClassifier, KNeighborsRegressor or Pipeline
        A pipeline must end in one of the two. The estimator is left unfitted.
    X : array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
    ks : iterable of int
        The numbers of neighbours to score.
    cv : int, cross-validation generator or iterable, optional
        As in scikit-learn. By default there are five folds, stratified for a classifier.
    groups : array-like of shape (n_samples,), optional
        For a splitter such as `GroupKFold`.
    scoring : str or callable, optional
        One of scikit-learn's scorers. By default, accuracy or R².

    Returns
    -------
    KSweep
        It has `ks`, `scores`, `mean_scores` and `best_k`.

    Examples
    --------
    >>> import accel_knn as ak
    >>> from sklearn.datasets import load_iris
    >>> sweep = ak.sweep_k(ak.KNeighborsClassifier(), *load_iris(return_X_y=True), ks=[1, 7, 99])
    >>> sweep.best_k, sweep.scores.shape
    (7, (3, 5))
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
        # With metric="precomputed", this also cuts the matrix's columns down to the training rows.
        fitted = clone(estimator).fit(*_safe_split(estimator, X, y, train))
        held_out, truth = _safe_split(estimator, X, y, test, train)
        has_steps_before = isinstance(fitted, Pipeline) and len(fitted) > 1
        model = _last_step(fitted)
        found = model.kneighbors(fitted[:-1].transform(held_out) if has_steps_before else held_out, max(wanted))
        stand_in = _Classified if is_classifier(model) else _Regressed
        each_k = answers_at(model, found, wanted, model.weights)
        scores.append([scorer(stand_in(held_out, answers), held_out, truth) for answers in each_k])
    return KSweep(np.array(wanted), np.array(scores, np.float64).T.copy())


def _last_step(estimator: Any) -> Any:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def _require_held_out(given: object, held_out: object) -> None:
    if given is not held_out:
        raise ValueError("In sweep_k a scorer can ask only about the rows that it was given. Use GridSearchCV.")


class _StandIn(BaseEstimator):
    """Takes the estimator's place before a scorer, and answers for the held-out rows with no further search."""

    def __init__(self, held_out: object, answers: Answers) -> None:
        self.held_out = held_out
        self.answers = answers

    def predict(self, X: object) -> np.ndarray:
        _require_held_out(X, self.held_out)
        return self.answers.predicted


class _Regressed(RegressorMixin, _StandIn):
    pass


class _Classified(ClassifierMixin, _StandIn):
    @property
    def classes_(self) -> Any:
        return self.answers.estimator.classes_

    def predict_proba(self, X: object) -> np.ndarray | list[np.ndarray]:
        _require_held_out(X, self.held_out)
        shares = self.answers.probabilities()
        return shares if self.answers.estimator.outputs_2d_ else shares[0]

    def score(self, X: object, y: ArrayLike, sample_weight: None = None) -> float:
        """Accuracy, without scikit-learn's checks of the labels, which take longer than the vote."""
        predicted = self.predict(X).reshape(len(self.answers.predicted), -1)
        return float((predicted == np.reshape(y, predicted.shape)).all(axis=1).mean())
