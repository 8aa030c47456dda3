import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn import neighbors
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

import accel_knn as ak
from tests.thresholds import tuning

from ..helpers import normal

DATA, QUERIES = normal(400, 6, np.float64), normal(90, 6, np.float64)
LABELS = np.random.default_rng(0).integers(4, size=(400, 2))
WEIGHTS = ["uniform", "distance", lambda distances: np.exp(-distances)]


ESTIMATORS = [
    ak.KNeighborsClassifier(),
    ak.KNeighborsRegressor(),
    ak.KNeighborsClassifier(include_ties=True, weights="softmax"),
    ak.NearestNeighbors(),
    ak.KNeighborsTransformer(),
    ak.RadiusNeighborsClassifier(),
    ak.RadiusNeighborsRegressor(),
    ak.RadiusNeighborsTransformer(),
    ak.KNNImputer(),
    ak.LocalOutlierFactor(),
    ak.LocalOutlierFactor(novelty=True),
    ak.KNeighborsRegressor(metric="precomputed"),
]


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("queries", [QUERIES, None])
@pytest.mark.parametrize("y", [LABELS[:, 0], LABELS])
def test_predictions_equal_scikit_learns(backend, monkeypatch, weights, queries, y):
    monkeypatch.setattr(tuning, "neighbours_per_vote", 250)
    ours = ak.KNeighborsClassifier(6, weights=weights, ties="lowest", backend=backend).fit(DATA, y)
    theirs = neighbors.KNeighborsClassifier(6, weights=weights).fit(DATA, y)
    assert np.array_equal(ours.predict(queries), theirs.predict(queries))
    np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
    np.testing.assert_allclose(ours.kneighbors(queries, 3), theirs.kneighbors(queries, 3))
    ours = ak.KNeighborsRegressor(6, weights=weights, backend=backend).fit(DATA, y)
    theirs = neighbors.KNeighborsRegressor(6, weights=weights).fit(DATA, y)
    np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries))


def test_a_tied_vote_goes_to_the_class_of_the_nearest_tied_neighbour():
    rows, labels = [[1], [2], [3], [4], [5]], ["c", "b", "a", "a", "b"]
    model = ak.KNeighborsClassifier().fit(rows, labels)
    assert [array.tolist() for array in model.predict_with_confidence([[0]])] == [["b"], [0.4]]
    assert model.predict_proba([[0]]).tolist() == [[0.4, np.nextafter(0.4, 1), 0.2]]
    model.set_params(ties="lowest")
    assert model.predict([[0]]) == ["a"]
    assert model.predict_proba([[0]]).tolist() == [[0.4, 0.4, 0.2]]


def test_shares_are_lifted_only_where_argmax_needs_it():
    assert ak.KNeighborsClassifier(2).fit([[1], [2]], [0, 1]).predict_proba([[0]]).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_renaming_classes_changes_nothing(weights):
    data, queries, names = np.rint(DATA), np.rint(QUERIES), np.array([7, 3, 9, 1])
    plain, renamed = (
        ak.KNeighborsClassifier(8, weights=weights).fit(data, y) for y in (LABELS[:, 0], names[LABELS[:, 0]])
    )
    labels, confidence = renamed.predict_with_confidence(queries)
    assert np.array_equal(labels, names[plain.predict(queries)])
    assert np.array_equal(confidence, plain.predict_with_confidence(queries)[1])
    assert np.array_equal(labels, renamed.classes_[renamed.predict_proba(queries).argmax(axis=1)])


def test_neighbours_at_distance_zero_share_all_the_weight():
    rows = [[0], [0], [0], [1e-9], [1e-9]]
    model = ak.KNeighborsClassifier(weights="distance").fit(rows, [0, 1, 1, 2, 2])
    assert model.predict_proba([[0]]).tolist() == [[1 / 3, 2 / 3, 0]]
    assert ak.KNeighborsRegressor(weights="distance").fit(rows, [1, 2, 6, 99, 99]).predict([[0]]) == [3]


def test_infinite_weights_from_a_function_share_all_the_weight():
    model = ak.KNeighborsRegressor(3, weights=lambda distances: np.where(distances == 0, np.inf, 1))
    assert model.fit([[0], [0], [1]], [1, 2, 9]).predict([[0], [5]]).tolist() == [1.5, 4]


def test_tiny_distances_do_not_overflow_the_mean():
    model = ak.KNeighborsRegressor(2, weights="distance").fit([[1e-150], [-1e-150]], [1e200, 3e200])
    assert model.predict([[0]]) == [2e200]


def test_subnormal_distances_and_huge_targets_and_weights_overflow_nothing():
    rows = [[1e-310], [1.0]]
    model = ak.KNeighborsClassifier(2, weights="distance", p=1).fit(rows, [1, 0])
    assert model.predict_proba([[0]]).tolist() == [[pytest.approx(1e-310), 1]]
    assert model.set_params(weights=lambda d: np.full(d.shape, 1e308)).predict_with_confidence([[0]])[1] == [0.5]
    assert ak.KNeighborsRegressor(2).fit(rows, [1e308, 1e308]).predict([[0]]) == [1e308]


def test_nullable_integer_labels_stay_exact():
    labels = pd.Series([2**60 + 1, 2**60 + 2], dtype="Int64")
    assert ak.KNeighborsClassifier(1).fit([[0], [1]], labels).predict([[0], [1]]).tolist() == labels.tolist()


def test_one_query_at_a_time_gives_the_same_bits():
    model = ak.KNeighborsRegressor(40, weights="distance").fit(DATA, DATA[:, 0])
    assert model.predict(QUERIES).tolist() == [model.predict([query])[0] for query in QUERIES]


def test_fit_copies_and_pickles():
    data, y = DATA.copy(), DATA[:, 0].copy()
    model = ak.KNeighborsRegressor(backend="numba").fit(data, y)
    before = model.predict(QUERIES)
    data[:], y[:] = 0, 0
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(QUERIES), before)


def test_zero_queries():
    model = ak.KNeighborsClassifier().fit(DATA, LABELS[:, 0])
    assert model.predict(DATA[:0]).shape == (0,) and model.predict_proba(DATA[:0]).shape == (0, 4)


def test_columns_in_another_order_are_refused():
    frame = pd.DataFrame(DATA, columns=list("abcdef"))
    with pytest.raises(ValueError, match="same order"):
        ak.KNeighborsClassifier().fit(frame, LABELS[:, 0]).predict(frame[list("bacdef")])


def test_a_failed_fit_leaves_the_model_as_it_was():
    model = ak.KNeighborsClassifier().fit(DATA, LABELS[:, 0])
    before = model.predict(QUERIES)
    with pytest.raises(ValueError, match="Row 1 of X"):
        model.fit([[0], [np.nan]], ["a", "b"])
    assert np.array_equal(model.predict(QUERIES), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 0}, "at least 1"),
        ({"n_neighbors": 401}, "more than the 400"),
        ({"ties": "first"}, "ties must be"),
        ({"weights": "near"}, "weights must be"),
        ({"weights": lambda distances: distances[:, 0]}, "must return shape"),
        ({"weights": lambda distances: -distances}, "negative"),
        ({"weights": lambda distances: 0 * distances}, "zero weights"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ak.KNeighborsClassifier(**options).fit(DATA, LABELS).predict(QUERIES)


def test_predict_before_fit():
    with pytest.raises(NotFittedError):
        ak.KNeighborsClassifier().predict(None)


def test_a_column_of_vectors_counts_as_its_items():
    frame = pd.DataFrame({"vector": list(DATA)})
    model = ak.KNeighborsClassifier(1).fit(frame, LABELS[:, 0])
    assert model.n_features_in_ == 6 and model.predict(frame[:9]).tolist() == LABELS[:9, 0].tolist()


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming"])
def test_skops_holds_what_a_pickle_does(metric):
    skops = pytest.importorskip("skops.io")
    model = ak.KNeighborsClassifier(metric=metric, backend="numba").fit(LABELS, LABELS[:, 0])
    expected = model.predict_proba(LABELS[:9])
    content = skops.dumps(model)
    types = skops.get_untrusted_types(data=content)
    assert not any("backends" in name for name in types)
    assert np.array_equal(skops.loads(content, trusted=types).predict_proba(LABELS[:9]), expected)


@pytest.mark.parametrize("sampler", ["SMOTENC", "OneSidedSelection", "CondensedNearestNeighbour"])
def test_imbalanced_learn_gives_the_same_rows_with_our_classes(sampler):
    imblearn = pytest.importorskip("imblearn")
    rows, labels = np.column_stack([DATA, np.arange(400) % 30])[:120], (DATA[:120, 0] > 0.8).astype(int)

    def resample(module):
        if sampler == "SMOTENC":  # It one-hot encodes the last column, and so searches sparse rows.
            resampler = imblearn.over_sampling.SMOTENC([6], k_neighbors=module.NearestNeighbors(n_neighbors=4))
        else:
            resampler = getattr(imblearn.under_sampling, sampler)(n_neighbors=module.KNeighborsClassifier(1))
        return resampler.set_params(random_state=0).fit_resample(rows, labels)[0]

    np.testing.assert_array_equal(resample(ak), resample(neighbors))


@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (ak.KNeighborsRegressor(), "predict"),
        (ak.KNeighborsRegressor(metric="cosine"), "predict"),
        (ak.RadiusNeighborsRegressor(99), "predict"),
        (ak.LocalOutlierFactor(3, novelty=True), "score_samples"),
        (ak.KNNImputer(add_indicator=True), "transform"),
    ],
)
def test_a_wide_table_is_answered_a_piece_at_a_time(estimator, method, tune):
    tune(copied_bytes=2**18, batch_bytes=2**18, reference_terms=2**15)
    rows = normal(5000, 256)
    table = pd.DataFrame(rows).astype({0: "float64"})  # As one array it takes 10 MB.
    answer = getattr(estimator.set_params(backend="numpy").fit(rows[:6].astype(float), np.arange(6)), method)
    tracemalloc.start()
    found = answer(table)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - kept < 6e6 and np.array_equal(found, answer(rows))
