import tracemalloc

import numpy as np
import pytest
from sklearn import neighbors

import accel_knn as ak

from ..helpers import normal

DATA, QUERIES = normal(300, 3, np.float64), normal(90, 3, np.float64) * 1.5
LABELS = np.random.default_rng(0).integers(4, size=(300, 2))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("queries", [QUERIES, None])
@pytest.mark.parametrize(("y", "outlier"), [(LABELS[:, 0], 9), (LABELS[:, 0], "most_frequent"), (LABELS, [1, 9])])
def test_predictions_equal_scikit_learns(backend, weights, queries, y, outlier, tune):
    tune(neighbours_per_vote=150, first_radius_batch=64)  # The first batch is too long, and is tried again.
    options = {"radius": 0.7, "weights": weights}
    ours = ak.RadiusNeighborsClassifier(**options, outlier_label=outlier, ties="lowest", backend=backend).fit(DATA, y)
    theirs = neighbors.RadiusNeighborsClassifier(**options, outlier_label=outlier).fit(DATA, y)
    assert np.array_equal(ours.predict(queries), theirs.predict(queries))
    np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
    np.testing.assert_allclose(ours.predict_with_confidence(queries)[1], np.max(theirs.predict_proba(queries), -1).T)
    ours = ak.RadiusNeighborsRegressor(**options, backend=backend).fit(DATA, y)
    theirs = neighbors.RadiusNeighborsRegressor(**options).fit(DATA, 1.0 * y)
    np.testing.assert_allclose(ours.predict(queries), theirs.predict(queries))


def test_a_query_with_no_neighbour_is_never_passed_over_in_silence():
    rows, labels, queries = [[0], [1]], [0, 1], [[0], [50]]
    with pytest.raises(ValueError, match=r"No neighbors found for test samples \[1\]"):
        ak.RadiusNeighborsClassifier().fit(rows, labels).predict(queries)
    with pytest.warns(UserWarning, match="Outlier label 7 is not in training classes"):
        ak.RadiusNeighborsClassifier(outlier_label=7).fit(rows, labels).predict_proba(queries)
    with pytest.warns(UserWarning, match="1 of 2"):
        assert np.isnan(ak.RadiusNeighborsRegressor().fit(rows, labels).predict(queries)).tolist() == [False, True]


@pytest.mark.parametrize(("label", "message"), [([0, 1], "length"), ([[0]], "scalar"), ("none", "dtype")])
def test_a_bad_outlier_label(label, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ak.RadiusNeighborsClassifier(outlier_label=label).fit([[0], [1]], [0, 1])


def test_a_tied_vote_goes_to_the_class_of_the_nearest_row():
    assert ak.RadiusNeighborsClassifier(5).fit([[1], [2]], ["b", "a"]).predict([[0], [3]]).tolist() == ["b", "a"]


def test_memory_stays_bounded_when_crowded_queries_follow_lonely_ones(tune):
    tune(neighbours_per_vote=2**14, reference_terms=2**15)
    model = ak.RadiusNeighborsClassifier(outlier_label=0, backend="numpy").fit(np.zeros((1000, 1)), np.arange(1000) % 2)
    queries = np.repeat([[9.0], [0.0]], 1500, axis=0)  # All their neighbours would take 24 MB.
    tracemalloc.start()
    confidence = model.predict_with_confidence(queries)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6 and confidence.tolist() == [1] * 1500 + [0.5] * 1500
