import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import accel_knn as ak
from accel_knn.estimators.fitted.base import Lookup

from ..helpers import normal

DATA = np.rint(normal(150, 4) * 2)  # many ties
CLASSES = np.array(["b", "c", "a"])[np.digitize(DATA[:, 0] + DATA[:, 1], [-1, 1.5])]
KS = [7, 1, 2, 4, 30]


@pytest.mark.parametrize(
    ("estimator", "y", "scoring"),
    [
        (ak.KNeighborsClassifier(), CLASSES, None),
        (ak.KNeighborsClassifier(ties="lowest", weights="distance", p=1), CLASSES, "f1_macro"),
        (ak.KNeighborsClassifier(weights=lambda d: 1 / (1 + d / (1 + d[:, -1:]))), CLASSES, "neg_log_loss"),
        (ak.KNeighborsClassifier(), CLASSES == "a", "roc_auc"),
        (ak.KNeighborsClassifier(), DATA[:, :2] > 0, None),
        (ak.KNeighborsRegressor(weights="distance"), DATA[:, 0], None),
        (ak.KNeighborsClassifier(weights="softmax", temperature=0.3), CLASSES, "neg_log_loss"),
        (ak.KNeighborsClassifier(include_ties=True, p=1), CLASSES, "neg_log_loss"),
        (ak.KNeighborsClassifier(include_ties=True, weights=lambda d: 1 / (1 + d + d[:, -1:])), CLASSES, None),
        (ak.KNeighborsRegressor(include_ties=True, weights="distance"), DATA[:, 0] / 3, None),
        (ak.KNeighborsRegressor(), DATA[:, :2], "neg_mean_absolute_error"),
    ],
)
def test_scores_equal_a_grid_searchs(estimator, y, scoring):
    sweep = ak.sweep_k(estimator, DATA, y, KS, cv=3, scoring=scoring)
    grid = GridSearchCV(estimator, {"n_neighbors": KS}, cv=3, scoring=scoring, error_score="raise").fit(DATA, y)
    assert np.array_equal(sweep.scores.T, [grid.cv_results_[f"split{fold}_test_score"] for fold in range(3)])
    assert np.array_equal(sweep.mean_scores, grid.cv_results_["mean_test_score"])
    assert sweep.best_k == grid.best_params_["n_neighbors"]


def test_a_pipeline_on_a_data_frame_equals_a_grid_search_in_two_processes():
    frame, y, groups = (
        pd.DataFrame(DATA * [1, 10, 100, 1], columns=list("abcd")),
        pd.Series(CLASSES),
        np.arange(150) % 7,
    )
    pipeline = make_pipeline(StandardScaler(), ak.KNeighborsClassifier(backend="numba"))
    grid = GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": KS}, cv=GroupKFold(3), n_jobs=2)
    sweep = ak.sweep_k(pipeline, frame, y, KS, cv=GroupKFold(3), groups=groups)
    assert np.array_equal(sweep.mean_scores, grid.fit(frame, y, groups=groups).cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    ("estimator", "ks", "message"),
    [
        (neighbors.KNeighborsClassifier(), KS, "accel_knn's classifier"),
        (ak.KNeighborsClassifier(), [], "empty"),
        (ak.KNeighborsClassifier(), [0, 1], "at least 1"),
        (ak.KNeighborsClassifier(), [121], "more than the 120"),
    ],
)
def test_bad_arguments(estimator, ks, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ak.sweep_k(estimator, DATA, CLASSES, ks)


def test_a_scorer_cannot_ask_about_other_rows():
    with pytest.raises(ValueError, match="only about"):
        ak.sweep_k(ak.KNeighborsClassifier(), DATA, CLASSES, KS, scoring=lambda model, X, y: model.score(X + 1, y))


@pytest.mark.parametrize("scoring", [["accuracy", "neg_log_loss"], {"right": "accuracy", "f1": "f1_macro"}])
def test_several_scores_come_from_one_search_in_each_fold(scoring, monkeypatch):
    model, searches, nearest = ak.KNeighborsClassifier(), [], Lookup.nearest
    with monkeypatch.context() as patch:
        patch.setattr(Lookup, "nearest", lambda *given: searches.append(1) or nearest(*given))
        sweeps = ak.sweep_k(model, DATA, CLASSES, KS, cv=3, scoring=scoring)
    grid = GridSearchCV(model, {"n_neighbors": KS}, cv=3, scoring=scoring, refit=False).fit(DATA, CLASSES)
    assert len(searches) == 3 and list(sweeps) == list(scoring)
    for name, sweep in sweeps.items():
        assert np.array_equal(sweep.mean_scores, grid.cv_results_[f"mean_test_{name}"])


def test_precomputed_distances_score_as_the_rows_do():
    rows = np.random.default_rng(0).normal(size=(40, 3))
    labels = rows.sum(axis=1) > 0
    given = ak.sweep_k(ak.KNeighborsClassifier(metric="precomputed"), ak.pairwise_distances(rows), labels, [1, 5])
    np.testing.assert_array_equal(given.scores, ak.sweep_k(ak.KNeighborsClassifier(), rows, labels, [1, 5]).scores)
