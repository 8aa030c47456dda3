from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from accel_knn.evaluation.plan import ColumnWeights, Plan
from accel_knn.evaluation.splits import folds, holdout
from accel_knn.evaluation.summary import summarise
from accel_knn.evaluation.trial import cross_validate, hold_out
from accel_knn.features.cleaning import Scale

from ..sample_files import plants, read_dataset, saved


def plan(ks=range(1, 20), metrics=("euclidean",), weights="uniform"):
    return Plan(list(ks), metrics, None, [Scale.MINMAX], [weights], [ColumnWeights.EQUAL], backend="numpy")


def scikit_learn(estimator):
    numbers = make_pipeline(SimpleImputer(strategy="median"), MinMaxScaler())
    levels = make_pipeline(SimpleImputer(strategy="constant", fill_value=-2), OneHotEncoder())
    return make_pipeline(make_column_transformer((numbers, [0, 1]), (levels, [2])), estimator)


@pytest.fixture
def data(tmp_path):
    return read_dataset(saved(plants(150), tmp_path / "t.csv"))[0]


def test_splits_are_stratified_seeded_and_keep_identical_rows_together(tmp_path):
    data = read_dataset(saved(pd.concat([plants(100), plants(100)[:40]]), tmp_path / "t.csv"))[0]
    splits = folds(data, 5, 0)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(140))
    for split, share in [*((split, 0.2) for split in splits), (holdout(data, 0.25, 0), 0.25)]:
        held_out = np.isin(range(140), split.test)
        assert (held_out[:40] == held_out[100:]).all()
        assert np.abs(np.bincount(data.labels[split.test]) - share * np.bincount(data.labels)).max() <= 2
    assert [np.array_equal(folds(data, 5, seed)[0].test, splits[0].test) for seed in (0, 1)] == [True, False]


def test_class_scores_match_scikit_learn(data):
    summary = summarise(cross_validate(data, plan([7], weights="distance")))
    peer = scikit_learn(KNeighborsClassifier(7, weights="distance"))
    shares = cross_val_predict(peer, data.values, data.labels, cv=folds(data, 5, 0), method="predict_proba")
    predicted = shares.argmax(axis=1)
    assert summary["accuracy"] == metrics.accuracy_score(data.labels, predicted) < 1
    assert summary["baseline_accuracy"] == np.bincount(data.labels).max() / 150
    assert summary["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(data.labels, predicted))
    assert summary["confusion_matrix"] == metrics.confusion_matrix(data.labels, predicted).tolist()
    assert summary["roc_auc"] == pytest.approx(metrics.roc_auc_score(data.labels, shares.round(12), multi_class="ovr"))
    precision, recall, *_ = metrics.precision_recall_fscore_support(data.labels, predicted)
    assert [[each["precision"], each["recall"]] for each in summary["per_class"].values()] == np.c_[
        precision, recall
    ].tolist()
    wrong = {row + 2: shares[row].max() for row in np.flatnonzero(predicted != data.labels)}
    assert {each["line"]: each["confidence"] for each in summary["mistakes"]} == pytest.approx(wrong)


def test_regression_matches_a_grid_search_nested_in_each_fold(tmp_path):
    frame = plants(100)
    frame["kind"] = frame["mass"] / 1000 + np.random.default_rng(1).normal(size=100)
    data, ks, predicted = read_dataset(saved(frame, tmp_path / "t.csv"))[0], [2, 6, 7, 9], np.empty(100)
    for train, test in folds(data, 5, 0):
        grid, inner = {"kneighborsregressor__n_neighbors": ks}, folds(data.take(train), 5, 0)
        peer = GridSearchCV(scikit_learn(KNeighborsRegressor()), grid, cv=inner, scoring="neg_mean_squared_error")
        predicted[test] = peer.fit(data.values[train], data.labels[train]).predict(data.values[test])
    summary = summarise(cross_validate(data, plan(ks)))
    scorers = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    assert [summary[name] for name in ("rmse", "mae", "r2")] == pytest.approx(
        [f(data.labels, predicted) for f in scorers]
    )
    assert len({choice["k"] for choice in summary["fold_choices"]}) > 1


def test_held_out_rows_change_neither_the_choice_nor_each_other(data):
    both, test = Plan(range(1, 20), column_weights=[ColumnWeights.MILD], backend="numpy"), holdout(data, 0.25, 0).test
    values = data.values.copy()
    values[test[1:], :2] *= 1000
    before, after = hold_out(data, 0.25, both), hold_out(replace(data, values=values), 0.25, both)
    assert (before.test.lines == after.test.lines).all()
    assert before.selection.best.settings == after.selection.best.settings
    np.testing.assert_array_equal(before.selection.best.scores, after.selection.best.scores)
    np.testing.assert_array_equal(before.predictions.distances[0], after.predictions.distances[0])


def test_a_metric_scores_the_same_beside_others_as_alone(data):
    names, steps = ["euclidean", "cosine", "hamming"], []
    compared = replace(plan(metrics=names), advance=lambda: steps.append(1))
    alone = {name: summarise(cross_validate(data, plan(metrics=[name])))["accuracy"] for name in names}
    assert summarise(cross_validate(data, compared))["accuracy_by_metric"] == alone
    assert len(steps) == 1 + compared.folds
