"""The short way for small searches answers, and refuses, as the long way does. `explain` tells which was taken."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.engine.fast_path import nearest_at_once
from accel_knn.runtime.tuning import tuning

from ..helpers import HARD_DATA, METRICS, assert_agrees, assert_same, by_full_sort, hard_data, normal, options, usable


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("columns", [3, 21])
def test_hard_data(metric, columns):
    for name in HARD_DATA:
        if metric == "hamming" and ("float64" in name or "149" in name or "integer" in name):
            continue
        data, queries = (usable(rows, metric) for rows in hard_data(name, 300, columns, 2))
        index = ak.Index(data, backend="numba", **options(metric))
        for k in (4, 40):
            assert_agrees(index.search(queries, k), by_full_sort(data, queries, k, metric), metric)


@pytest.mark.parametrize(("columns", "method"), [(3, "tree"), (21, "none")])
def test_added_rows_and_every_layout_take_the_short_way(columns, method):
    data, queries = normal(1300, columns), normal(4, columns, np.float64, seed=1)
    index = ak.Index(data[:1000], backend="numba")
    index.add(data[1000:1290])
    index.search(queries, 1)
    index.add(data[1290:])
    assert nearest_at_once(index._snapshot.corpus, queries, 3) is None  # the new rows are not prepared yet
    assert_same(index.search(queries, 3), expected := by_full_sort(data, queries, 3))
    for given in (queries, np.asfortranarray(queries), np.repeat(queries, 2, axis=1)[:, ::2]):
        assert_same(nearest_at_once(index._snapshot.corpus, given, 3), expected)
    assert_same(nearest_at_once(index._snapshot.corpus, queries[1], 3), expected.of(1))
    assert next(iter(index.explain(queries, 3).methods)) == method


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


def test_a_larger_search_takes_the_long_way():
    index, queries = ak.Index(normal(1000, 32), backend="numba"), normal(100, 32)
    most = int(tuning.fast_path_work // (1000 * 64 * 32))
    assert list(index.explain(queries[:most], 1).methods) == ["none"]
    assert "none" not in index.explain(queries[: most + 1], 1).methods


def test_explain_names_the_method_and_counts_exact_distances(backend):
    told = ak.Index(normal(2000, 20), backend=backend).explain(normal(40, 20), 3)
    assert sum(told.methods.values()) == pytest.approx(1)
    assert told.exact_per_query == 2000 if backend == "numpy" else 3 <= told.exact_per_query < 2000
    assert ("reference" in str(told)) == (backend == "numpy")
