"""`include_ties`, against a vote that looks at every pair."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

import accel_knn as ak
from accel_knn.estimators.fitted.base import Lookup
from accel_knn.voting import neighborhoods

RANDOM = np.random.default_rng(0)
TABLES = {
    "few distinct rows": RANDOM.integers(2, size=(140, 3)),
    "ties among distinct rows": RANDOM.integers(2, size=(140, 14)),
    "one row with many copies": RANDOM.integers(9, size=(140, 3)) * (RANDOM.random((140, 1)) < 0.6),
    "no ties": RANDOM.normal(size=(140, 3)),
}
CLASSES = RANDOM.integers(3, size=120)
QUANTITIES = RANDOM.normal(size=120)


def places(distances, k):
    """Each row's share of the k places, exactly."""
    kth = np.sort(distances)[k - 1]
    left = Fraction(k - int((distances < kth).sum()), int((distances == kth).sum()))
    return np.where(distances < kth, 1, np.where(distances == kth, left, 0))


def all_distances(model, queries):
    """By the estimator's own plain search. A row is infinitely far from itself where it is its own query."""
    rows = model.n_samples_fit_
    found = model.kneighbors(queries, rows - (queries is None))
    matrix = np.full((len(found.indices), rows), np.inf)
    np.put_along_axis(matrix, found.indices, found.distances, axis=1)
    return matrix


def check_classes(model, queries):
    predicted, shares = model.predict(queries), model.predict_proba(queries)
    for distances, winner, got in zip(all_distances(model, queries), predicted, shares, strict=True):
        totals = [places(distances, model.n_neighbors)[each == CLASSES].sum() for each in range(3)]
        np.testing.assert_allclose(got, np.array(totals, float) / model.n_neighbors, rtol=1e-14)
        nearest = [distances[each == CLASSES].min() * (model.ties == "nearest") for each in range(3)]
        assert winner == min(range(3), key=lambda each: (-totals[each], nearest[each], each)) == got.argmax()


@pytest.mark.parametrize("own_rows", [False, True])
@pytest.mark.parametrize(("k", "ties"), [(1, "nearest"), (2, "nearest"), (6, "lowest"), (119, "nearest")])
@pytest.mark.parametrize("table", TABLES)
def test_tied_rows_share_the_places_that_are_left(table, k, ties, own_rows, tune):
    tune(neighbours_per_vote=900)
    rows, queries = TABLES[table][:120], None if own_rows else TABLES[table][120:]
    check_classes(ak.KNeighborsClassifier(k, ties=ties, include_ties=True, backend="numpy").fit(rows, CLASSES), queries)
    model = ak.KNeighborsRegressor(k, weights="softmax", include_ties=True, backend="numpy").fit(rows, QUANTITIES)
    weights = [places(each, k).astype(float) * np.exp(-each) for each in all_distances(model, queries)]
    np.testing.assert_allclose(model.predict(queries), weights @ QUANTITIES / np.sum(weights, axis=1), atol=1e-14)


@pytest.mark.parametrize("table", ["few distinct rows", "ties among distinct rows", "one row with many copies"])
@pytest.mark.parametrize(
    "metric",
    ["cosine", "sparse cosine", "sparse manhattan", "chebyshev", "hamming", "jaccard", "canberra", "precomputed"],
)
def test_every_kind_of_fitted_rows(metric, table):
    values = TABLES[table].astype(float)
    if metric == "precomputed":
        values = ak.pairwise_distances(values, values[:120], metric="manhattan", backend="numpy")
    elif metric.startswith("sparse"):
        values = scipy.sparse.hstack([scipy.sparse.csr_array(values), scipy.sparse.csr_array((140, 900))], "csr")
    model = ak.KNeighborsClassifier(4, metric=metric.split()[-1], include_ties=True, backend="numpy")
    model.fit(values[:120], CLASSES)
    check_classes(model, values[120:])
    check_classes(pickle.loads(pickle.dumps(model)), None)


@pytest.mark.parametrize("weights", ["uniform", "distance", "softmax", lambda d: 1 / (1 + d + d.mean(axis=1)[:, None])])
@pytest.mark.parametrize("table", TABLES)
def test_no_bit_depends_on_the_order_of_the_rows_or_on_other_queries(table, weights):
    rows, queries = np.split(TABLES[table], [120])
    for kind, y, method in [
        (ak.KNeighborsClassifier, CLASSES, "predict_proba"),
        (ak.KNeighborsClassifier, np.column_stack([CLASSES, QUANTITIES > 0]), "predict"),
        (ak.KNeighborsRegressor, QUANTITIES, "predict"),
    ]:
        model = kind(4, weights=weights, include_ties=True, backend="numpy")
        answer = getattr(clone(model).fit(rows, y), method)
        order = np.argsort(QUANTITIES)
        sorted_answer = getattr(model.fit(rows[order], y[order]), method)
        np.testing.assert_array_equal(sorted_answer(queries), answer(queries))
        np.testing.assert_array_equal(sorted_answer(None), answer(None)[order])
        np.testing.assert_array_equal(answer(queries[3:4]), answer(queries)[3:4])


@pytest.mark.parametrize("weights", ["distance", lambda d: 1 / np.arange(1, 6) + d])
def test_without_ties_it_changes_no_bit(weights):
    rows, queries = np.split(TABLES["no ties"], [120])
    model = ak.KNeighborsRegressor(weights=weights, backend="numpy").fit(rows, QUANTITIES)
    assert np.array_equal(model.predict(queries), model.set_params(include_ties=True).predict(queries))


def test_on_every_back_end(backend):
    rows, queries = np.split(TABLES["one row with many copies"], [120])
    check_classes(ak.KNeighborsClassifier(include_ties=True, backend=backend).fit(rows, CLASSES), queries)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_few_distinct_rows_are_searched_once_each(form, monkeypatch):
    rows, searched, nearest = RANDOM.integers(2, size=(20_000, 3)), [], Lookup.nearest
    monkeypatch.setattr(Lookup, "nearest", lambda *given: searched.append(given[0].pairs) or nearest(*given))
    y = RANDOM.normal(size=20_000)
    model = ak.KNeighborsRegressor(include_ties=True, backend="numpy").fit(form(rows), y)
    assert model.predict(form(rows[:1])) == pytest.approx(y[(rows == rows[0]).all(axis=1)].mean())
    assert searched == [8]


def test_rows_with_equal_hashes_are_not_taken_for_copies(monkeypatch):
    monkeypatch.setattr(neighborhoods, "_hash_of_each", lambda rows: rows.sum(axis=1))
    rows = np.array([[1, 2], [2, 1], [1, 2], [3, 3], [2, 1]])
    assert neighborhoods.first_copies(rows.__getitem__, 5, 2).tolist() == [0, 1, 0, 3, 1]


def test_a_sparse_graph_cannot_show_the_ties():
    graph = ak.kneighbors_graph(TABLES["no ties"][:120], 9, mode="distance", backend="numpy")
    with pytest.raises(ValueError, match="needs every distance"):
        ak.KNeighborsClassifier(metric="precomputed", include_ties=True).fit(graph, CLASSES).predict(None)
