import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from accel_knn.evaluation.importance import importances
from accel_knn.evaluation.plan import ColumnWeights, Plan, Scoring
from accel_knn.evaluation.scoring import beats, score
from accel_knn.evaluation.selection import select
from accel_knn.evaluation.splits import sample
from accel_knn.evaluation.summary import summarise
from accel_knn.evaluation.trial import hold_out
from accel_knn.features.cleaning import Scale
from accel_knn.predictor import Machine, Settings, trained

from ..sample_files import read_dataset, saved

KS = [1, 5, 15, 25]
PLAIN = {"metrics": ["euclidean"], "scales": [Scale.MINMAX], "weights": ["uniform"]}
PLAIN["column_weights"] = [ColumnWeights.EQUAL]


@pytest.fixture
def dataset(tmp_path):
    return lambda **columns: read_dataset(saved(pd.DataFrame(columns), tmp_path / "t.csv"))[0]


def tried(data, **choices):
    return summarise(hold_out(data, 0.4, Plan(KS, backend="numpy", **choices)))


def selected(data, **choices):
    return select(data, Plan(KS, backend="numpy", **choices).suited_to(data))


def towns(random, count, rows):
    return np.char.add("t", random.integers(count, size=rows).astype(str))


def test_skewed_columns_get_rank_scaling(dataset):
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    data = dataset(a=np.exp(6 * a), b=np.exp(6 * b), y=a + b < 0)
    summary = tried(data)
    assert summary["scale"] == "rank" and summary["accuracy"] > max(0.93, tried(data, **PLAIN)["accuracy"])
    assert selected(data, scales=[Scale.STANDARD]).best.settings.scale == Scale.STANDARD


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_irrelevant_columns_get_little_weight(task, dataset):
    random = np.random.default_rng(0)
    x = random.normal(size=300)
    data = dataset(
        x=x, **{f"c{n}": towns(random, n, 300) for n in (3, 4, 5, 6)}, y=x if task == "regression" else x > 0
    )
    summary, plain = tried(data), tried(data, **PLAIN)
    assert summary["column_weights"] == "strong" and sorted(summary["feature_weights"].values())[-2] < 0.3
    if task == "regression":
        assert summary["rmse"] < plain["rmse"] / 2
    else:
        assert summary["accuracy"] > plain["accuracy"] + 0.05


def test_a_column_of_many_categories_is_important_only_if_it_tells_something(dataset):
    random = np.random.default_rng(0)
    x, useful = random.normal(size=1000), random.integers(80, size=1000)
    y = x + random.normal(size=80)[useful] + random.normal(size=1000) / 2 > 0
    found = importances(dataset(x=x, useful=np.char.add("u", useful.astype(str)), idle=towns(random, 80, 1000), y=y), 0)
    assert min(found[:2]) > 0.5 and found[2] < 0.2


def test_shuffled_labels_score_at_the_baseline(dataset):
    """With more columns than rows, weights that had seen the held-out labels would score far above it."""
    random = np.random.default_rng(0)
    data = dataset(**{f"x{n}": random.normal(size=120) for n in range(150)}, y=random.permutation(120) % 2)
    summary = tried(data, column_weights=[ColumnWeights.STRONG], metrics=["euclidean"], scales=[Scale.MINMAX])
    assert summary["accuracy"] < 0.62 and not summary["better_than_baseline"]


def rare_class(dataset, shift, rows=600):
    random = np.random.default_rng(0)
    y = random.random(rows) < 0.1
    return dataset(a=random.normal(size=rows) + shift * y, b=random.normal(size=rows), y=y)


def test_a_rare_class_turns_the_default_to_balanced_accuracy(dataset):
    data = rare_class(dataset, 0.9, 1500)
    turned, asked = tried(data, **PLAIN), tried(data, **PLAIN, scoring=Scoring.ACCURACY)
    assert (turned["scoring"], turned["balanced"], turned["better_than_baseline"]) == ("balanced_accuracy", True, True)
    assert (asked["scoring"], asked["balanced"], asked["better_than_baseline"]) == ("accuracy", False, False)
    assert turned["per_class"]["True"]["recall"] > 0.5 > 0.1 > asked["per_class"]["True"]["recall"]
    assert not selected(data, **PLAIN, balance=False).best.settings.balanced


@pytest.mark.parametrize("shift", [0, 4], ids=["nothing to find", "found anyway"])
def test_accuracy_stays_where_balanced_votes_would_not_help(shift, dataset):
    assert selected(rare_class(dataset, shift), **PLAIN).scoring == Scoring.ACCURACY


def test_a_balanced_vote_is_divided_by_the_size_of_its_class(dataset):
    data = dataset(x=[0.5, 1, 2, 3, 50, 60, 70, 80, 90, 99], y=[*"aaabaaaaab"])
    model = trained(data, Settings(4, balanced=True), Machine("numpy"))
    np.testing.assert_allclose(
        model.answer(np.zeros((1, 1)), probabilities=True).probabilities, [np.array([3 / 8, 1 / 2]) / (3 / 8 + 1 / 2)]
    )


@pytest.mark.parametrize("scoring", [Scoring.F1_MACRO, Scoring.ROC_AUC])
def test_the_other_scores_for_classes_find_the_rare_one(scoring, dataset):
    summary = tried(rare_class(dataset, 2), **PLAIN, scoring=scoring)
    assert summary["per_class"]["True"]["recall"] > 0.3
    assert abs(max(summary["sweep"]["euclidean"]) - summary[scoring]) < 0.1


def test_a_large_table_is_chosen_on_samples_that_keep_a_rare_class(dataset, tune):
    data = rare_class(dataset, 4, 900)
    rows = sample(data, 200, 0)
    assert 170 < len(rows) < 240 and data.labels[rows].mean() > data.labels.mean()
    tune(space_sample_rows=200, space_test_rows=70, vote_test_rows=250, neighbours_per_vote=2000)
    selection = selected(data)
    np.testing.assert_allclose(selection.best.scores * 250, np.rint(selection.best.scores * 250))
    assert selection.best.scores.max() > 0.96


def test_scores_match_scikit_learn():
    truth, predicted = np.random.default_rng(0).choice(3, (2, 200), p=[0.7, 0.2, 0.1])
    for scoring, peer in {
        Scoring.ACCURACY: metrics.accuracy_score,
        Scoring.BALANCED_ACCURACY: metrics.balanced_accuracy_score,
        Scoring.RMSE: metrics.root_mean_squared_error,
        Scoring.MAE: metrics.mean_absolute_error,
    }.items():
        assert score(scoring, truth, predicted) == pytest.approx(peer(truth, predicted))


@pytest.mark.parametrize("scoring", [Scoring.ACCURACY, Scoring.BALANCED_ACCURACY])
def test_luck_seldom_beats_the_baseline_and_skill_does(scoring):
    random = np.random.default_rng(0)
    truth = np.arange(200) % 2
    assert sum(beats(scoring, truth, random.integers(2, size=200), 0) for _ in range(400)) < 20
    assert beats(scoring, truth, truth ^ (random.random(200) < 0.3), 0)
    assert not beats(scoring, truth, 0 * truth, 0)


def test_the_scores_that_choose_k_do_not_depend_on_how_the_rows_are_sorted(dataset):
    """Each distinct row is a fold of its own here, so not even chance has a say."""
    random = np.random.default_rng(0)
    x = random.integers(5, size=400)
    y = random.random(400) < 0.15 + x / 6
    orders = [np.arange(400), np.argsort(y), np.argsort(~y)]
    shuffled, *others = (selected(dataset(x=x[order], y=y[order])).best for order in orders)
    for other in others:
        assert other.settings == shuffled.settings and other.scores.tolist() == shuffled.scores.tolist()
