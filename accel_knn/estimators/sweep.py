"""`sweep_k`: cross-validated scores for many k, from one search per fold."""

from collections.abc import Iterable, Iterator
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
from ..voting.neighborhoods import Neighborhood
from ..voting.votes import class_votes, weighted_means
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
) -> Any:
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
    scoring : str, callable, list or dict, optional
        One of scikit-learn's scorers, or several, as `GridSearchCV` takes them. By default, accuracy or R².

    Returns
    -------
    KSweep, or a dict of them
        It has `ks`, `scores`, `mean_scores` and `best_k`. With several scorers there is one for each name.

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
    scorer = check_scoring(estimator, scoring)
    X, y, groups = indexable(X, y, groups)
    scores = []
    for train, test in check_cv(cv, y, classifier=is_classifier(estimator)).split(X, y, groups):
        # With metric="precomputed", this also cuts the matrix's columns down to the training rows.
        fitted = clone(estimator).fit(*_safe_split(estimator, X, y, train))
        held_out, truth = _safe_split(estimator, X, y, test, train)
        has_steps_before = isinstance(fitted, Pipeline) and len(fitted) > 1
        queries = fitted[:-1].transform(held_out) if has_steps_before else held_out
        stand_ins = _stand_ins(_last_step(fitted), held_out, queries, wanted)
        scores.append([scorer(stand_in, held_out, truth) for stand_in in stand_ins])

    def sweep(by_fold: list[list[float]]) -> KSweep:
        return KSweep(np.array(wanted), np.array(by_fold, np.float64).T.copy())

    if not isinstance(scores[0][0], dict):
        return sweep(scores)
    return {name: sweep([[each[name] for each in fold] for fold in scores]) for name in scores[0][0]}


def _stand_ins(model: Any, held_out: object, queries: Any, ks: list[int]) -> Iterator["_StandIn"]:
    """One for each k, from a single search."""
    answers_at = class_votes if is_classifier(model) else weighted_means
    numbers: list[np.ndarray] = []
    answers: list[Iterator[Any]] = []

    def keep(some: np.ndarray, near: Neighborhood) -> None:
        numbers.append(some)
        answers.append(answers_at(near, ks, model._rule))

    model.set_params(n_neighbors=max(ks))._for_each_neighborhood(model._lookup(queries), keep)
    for at_k in zip(*answers, strict=True):
        yield (_Classified if is_classifier(model) else _Regressed)(model, held_out, numbers, at_k)


def _last_step(estimator: Any) -> Any:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


class _StandIn(BaseEstimator):
    """Takes the estimator's place before a scorer, and answers for the held-out rows with no further search."""

    def __init__(self, model: Any, held_out: object, numbers: list[np.ndarray], answers: tuple[Any, ...]) -> None:
        self.model = model
        self.held_out = held_out
        self.numbers = numbers  # of the rows that each of the answers is for
        self.answers = answers

    def _in_order(self, X: object, parts: Iterable[np.ndarray]) -> np.ndarray:
        self._require_held_out(X)
        joined = np.concatenate(list(parts))
        ordered = np.empty_like(joined)
        ordered[np.concatenate(self.numbers)] = joined
        return self.model._shaped(ordered)

    def _require_held_out(self, X: object) -> None:
        if X is not self.held_out:
            raise ValueError("In sweep_k a scorer can ask only about the rows that it was given. Use GridSearchCV.")


class _Regressed(RegressorMixin, _StandIn):
    def predict(self, X: object) -> np.ndarray:
        return self._in_order(X, self.answers)


class _Classified(ClassifierMixin, _StandIn):
    @property
    def classes_(self) -> Any:
        return self.model.classes_

    def predict(self, X: object) -> np.ndarray:
        return self._in_order(X, map(self.model._winners, self.answers))

    def predict_proba(self, X: object) -> np.ndarray | list[np.ndarray]:
        self._require_held_out(X)
        shares = self.model._empty_probabilities(sum(map(len, self.numbers)))
        for numbers, votes in zip(self.numbers, self.answers, strict=True):
            for vote, out in zip(votes, shares, strict=True):
                vote.fill_probabilities(out, numbers)
        return shares if self.model.outputs_2d_ else shares[0]

    def score(self, X: object, y: ArrayLike, sample_weight: None = None) -> float:
        """Accuracy, without scikit-learn's checks of the labels, which take longer than the vote."""
        predicted = self.predict(X)
        is_right = predicted == np.reshape(y, predicted.shape)
        return float((is_right if is_right.ndim == 1 else is_right.all(axis=1)).mean())
