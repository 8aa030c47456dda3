"""The fast path answers, and refuses, as the driver does. `explain` tells which was taken."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.engine.fast_path import nearest_at_once

from ..helpers import HARD_DATA, METRICS, assert_agrees, assert_same, by_full_sort, hard_data, normal, options, usable


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("columns", [3, 21])
def test_hard_data(metric, columns):
    for name in HARD_DATA:
        if metric == "hamming" and ("float64" in name or "149" in name or "integer" in name):
            continue
        data, queries = (usable(rows, metric) for rows in hard_data(name, 300, columns, 2))
        index = ak.Index(data, backend="numba", **options(metric))
        for k in (4, 40, 290):
            assert_agrees(index.search(queries, k), by_full_sort(data, queries, k, metric), metric)


@pytest.mark.parametrize(("metric", "screen"), [("euclidean", "int8"), ("cosine", "int8"), ("chebyshev", "float32")])
def test_screens_for_one_query_on_hard_data(instruction_set, tune, metric, screen):
    tune(tiny_codes_min_values=0, tree_max_columns=0)
    for number, name in enumerate(HARD_DATA):
        columns = [5, 21, 64, 77][number % 4]
        data, queries = (usable(rows, metric) for rows in hard_data(name, 203, columns, 2))
        index = ak.Index(data, metric=metric, backend="numba")
        assert_same(nearest_at_once(index._snapshot.corpus, queries, 4), by_full_sort(data, queries, 4, metric))
    told = ak.Index(normal(3000, 77), metric=metric, backend="numba").explain(normal(1, 77), 4)
    assert list(told.methods) == [f"one-query {screen if instruction_set.int8_dot else 'float32'}"]
    assert told.exact_per_query < 300


@pytest.mark.parametrize(
    ("metric", "columns", "method"),
    [
        ("euclidean", 3, "tree"),
        ("euclidean", 21, "one-query float32"),
        ("euclidean", 300, "one-query"),
        ("cosine", 21, "one-query float32"),
        ("hamming", 21, "none"),
    ],
)
def test_added_rows_removed_rows_and_every_layout_take_the_fast_path(metric, columns, method):
    data, queries = normal(1300, columns), normal(2, columns, np.float64, seed=1)
    data[1295] = data[7] = queries[0]  # a tie between a block and the rows that follow it
    index = ak.Index(data[:1000], metric=metric, backend="numba")
    index.add(data[1000:1290])
    index.search(queries, 1)
    index.add(data[1290:])
    corpus, expected = index._snapshot.corpus, by_full_sort(data, queries, 3, metric)
    for given in (queries, np.asfortranarray(queries), np.repeat(queries, 2, axis=1)[:, ::2]):
        assert_same(nearest_at_once(corpus, given, 3), expected)
    assert_same(nearest_at_once(corpus, queries[1], 3), expected.of(1))
    assert next(iter(index.explain(queries, 3).methods)).startswith(method)
    for removed in (7, 1295):
        index.remove(removed)
        live = index._snapshot.ids.live
        assert_same(nearest_at_once(corpus, queries, 3, live), by_full_sort(data, queries, 3, metric, live))
    with pytest.raises(ValueError, match="more than the 1298 rows"):
        index.search(queries[0], 1299)


def test_an_added_row_that_cosine_distance_must_rescale():
    data = normal(60, 21)
    data[-1] *= 1e30
    index = ak.Index(data[:50], metric="cosine", backend="numba")
    index.add(data[50:55])
    index.search(data[0], 1)
    index.add(data[55:])
    assert_same(nearest_at_once(index._snapshot.corpus, data[-2:], 3), by_full_sort(data, data[-2:], 3, "cosine"))


def test_many_added_rows_get_a_block_first(tune):
    tune(max_unprepared_values=5 * (21 + 32))
    data = normal(100, 21)
    index = ak.Index(data[:60], backend="numba")
    for stop in range(61, 80):
        index.add(data[stop - 1])
        assert_same(index.search(data[:2], 3), by_full_sort(data[:stop], data[:2], 3))
        assert index._snapshot.corpus.blocks_at_hand()[-1][0].stop == stop - (stop - 61) % 6


def test_a_defeated_screen_leaves_the_search_to_the_driver(tune):
    tune(fast_path_work=500 * 53 * 32)
    data, query = hard_data("normal", 2000, 21, 1)
    assert nearest_at_once(ak.Index(data, backend="numba")._snapshot.corpus, query, 3)
    data = data[by_full_sort(data, query, 2000).indices[0, ::-1]]  # Each row is nearer than all before it.
    index = ak.Index(data, backend="numba")
    assert nearest_at_once(index._snapshot.corpus, query, 3) is None
    assert index.search(query, 3).indices.tolist() == [[1999, 1998, 1997]]


def test_it_follows_the_back_end_that_the_environment_names(monkeypatch):
    monkeypatch.setenv("ACCEL_KNN_BACKEND", "numba")
    index = ak.Index(normal(100, 21))
    assert "reference" not in index.explain(normal(1, 21), 1).methods
    monkeypatch.setenv("ACCEL_KNN_BACKEND", "numpy")
    assert list(index.explain(normal(1, 21), 1).methods) == ["reference"]


@pytest.mark.parametrize(
    ("queries", "k", "message"),
    [
        (np.array([0, np.nan]), 1, "NaN"),
        (np.array([0, -np.inf], np.float32), 1, "infinity"),
        (np.array([0, 2e150]), 1, "magnitude"),
        (np.zeros(3), 1, "Unequal widths"),
        (np.zeros((1, 1, 2)), 1, "2-D"),
        (np.zeros(()), 1, "array of rows"),
        (np.zeros(2, complex), 1, "Complex"),
        (np.ma.zeros(2), 1, "masked"),
        (np.zeros(2), 0, "at least 1"),
        (np.zeros(2), 301, "more than"),
        (np.zeros(2), True, "integer"),
    ],
)
def test_bad_input_is_refused(queries, k, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ak.Index(normal(300, 2), backend="numba").search(queries, k)


def test_a_larger_search_takes_the_driver():
    index, queries = ak.Index(normal(5000, 32), backend="numba"), normal(100, 32)
    assert list(index.explain(queries[:2], 1).methods) == ["one-query float32"]
    assert not any(name.startswith("one-query") for name in index.explain(queries, 1).methods)


def test_explain_names_the_method_and_counts_exact_distances(backend):
    told = ak.Index(normal(2000, 20), backend=backend).explain(normal(40, 20), 3)
    assert sum(told.methods.values()) == pytest.approx(1)
    assert told.exact_per_query == 2000 if backend == "numpy" else 3 <= told.exact_per_query < 2000
    assert ("reference" in str(told)) == (backend == "numpy")
