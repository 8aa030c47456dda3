"""Search under every metric, with a mask, within a radius, and after rows are added."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import accel_knn as ak
from tests.thresholds import tuning

from ..helpers import (
    EXACT_METRICS,
    HARD_DATA,
    METRICS,
    assert_agrees,
    assert_same,
    by_full_sort,
    full_matrix,
    hard_data,
    normal,
    options,
    usable,
)

OTHER_METRICS = METRICS[2:]


@pytest.mark.parametrize("metric", OTHER_METRICS)
def test_hard_data(backend, metric):
    for name in HARD_DATA:
        data, queries = (usable(rows, metric) for rows in hard_data(name, 500, 11, 18))
        found = ak.Index(data, backend=backend, **options(metric)).search(queries, 7)
        assert_agrees(found, by_full_sort(data, queries, 7, metric), metric)


@pytest.mark.parametrize("metric", OTHER_METRICS)
@pytest.mark.parametrize("columns", [1, 8, 4099])
def test_mixed_types_and_section_edges(backend, metric, columns):
    data, queries = normal(30, columns), normal(3, columns, np.float64)
    found = ak.Index(data, backend=backend, **options(metric)).search(queries, 5)
    assert_agrees(found, by_full_sort(data, queries, 5, metric), metric)


@pytest.mark.parametrize("metric", OTHER_METRICS)
@given(data=arrays("f8", st.tuples(st.integers(4, 12), st.integers(1, 9)), elements=st.floats(-1e150, 1e150)))
def test_any_finite_values(backend, metric, data):
    data = usable(data, metric)
    found = ak.Index(data, backend=backend, **options(metric)).search(None, 3)
    assert_agrees(found, by_full_sort(data, None, 3, metric), metric)


def test_minkowski_does_not_change_with_the_batch(backend, tiny_pieces):
    data, queries = hard_data("duplicates", 200, 11, 18)
    index = ak.Index(data, backend=backend, **options(3.0))
    one_by_one = [index.search(query, 40) for query in queries]
    assert_same(index.search(queries, 35), [np.array(part)[:, :35] for part in zip(*one_by_one, strict=True)])


def test_cosine_ignores_length_and_is_zero_for_equal_rows(backend):
    row = np.array([3.0, 1, -4, 1, 5, 9])
    data = np.array([-row, row * 2.0**-1070, row * 2.0**490, row])
    found = ak.Index(data, metric="cosine", backend=backend).search(row, 4)
    assert found.indices.tolist() == [1, 2, 3, 0]
    assert found.distances.tolist() == [0, 0, 0, pytest.approx(2, abs=1e-15)]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("share", [0.03, 0.5, 1])
def test_mask(backend, tiny_pieces, metric, share):
    data, queries = hard_data("near duplicates", 300, 11, 18)
    mask = (np.random.default_rng(0).random(600) < share)[::2]
    mask[100:200] = share == 1
    index = ak.Index(data, backend=backend, n_jobs=2, **options(metric))
    assert_agrees(index.search(queries, 3, mask=mask), by_full_sort(data, queries, 3, metric, mask), metric)
    found = ak.search(data, None, 3, mask=mask, backend=backend, **options(metric))
    assert_agrees(found, by_full_sort(data, None, 3, metric, mask), metric)


def expected_within(matrix, radius, metric):
    order = np.argsort(matrix, axis=1, kind="stable")
    ranked = np.take_along_axis(matrix, order, axis=1)
    inside = np.isfinite(ranked) & (ranked <= radius)
    distances = ranked[inside].astype(np.int64 if metric == "hamming" else np.float64)
    return np.r_[0, np.cumsum(inside.sum(axis=1))], distances, order[inside]


@pytest.mark.parametrize("metric", EXACT_METRICS)
@pytest.mark.parametrize("name", ["normal", "binary", "duplicates", "far clusters in float64"])
def test_radius_includes_its_boundary_and_nothing_beyond(backend, tiny_pieces, metric, name):
    data, queries = (usable(rows, metric) for rows in hard_data(name, 250, 11, 18))
    matrix, index = full_matrix(data, queries, metric), ak.Index(data, metric=metric, backend=backend, n_jobs=2)
    boundary = np.sort(matrix, axis=None)[100]
    for radius in (0, boundary, np.nextafter(boundary, 0), np.median(matrix), np.inf):
        assert_same(index.radius_search(queries, radius), expected_within(matrix, radius, metric))


@pytest.mark.parametrize("metric", EXACT_METRICS)
def test_radius_of_own_rows_with_a_mask(backend, tiny_pieces, metric):
    data, mask = hard_data("duplicates", 200, 11, 0)[0], np.arange(200) % 3 > 0
    matrix = full_matrix(data, None, metric, mask)
    index = ak.Index(np.asfortranarray(data), metric=metric, backend=backend, copy=False)
    for radius in (0, np.quantile(matrix, 0.3, method="lower")):
        assert_same(index.radius_search(None, radius, mask=mask), expected_within(matrix, radius, metric))


def test_minkowski_radius_agrees_with_its_own_search(backend):
    index, query = ak.Index(normal(200, 11), backend=backend, **options(3.0)), normal(1, 11)[0]
    nearest = index.search(query, 9)
    assert_same(index.radius_search(query, nearest.distances[-1]), (np.array([0, 9]), *nearest))


@pytest.mark.parametrize("metric", METRICS)
def test_added_rows_give_a_fresh_indexs_answers(backend, metric):
    data, queries = normal(160, 11), normal(18, 11)
    data[90:] += 1000
    index = ak.Index(data[:40], backend=backend, **options(metric))
    for stop in (41, 42, 42, 50, 53, 54, 150, 160):
        index.add(data[len(index) : stop])
        fresh = ak.Index(data[:stop], backend=backend, **options(metric))
        assert_same(index.search(queries, 6), fresh.search(queries, 6))
    mask = np.arange(160) % 2 == 0
    assert_same(index.search(None, 6, mask=mask), fresh.search(None, 6, mask=mask))
    radius = fresh.search(queries, 6).distances.max()
    assert_same(index.radius_search(queries, radius), fresh.radius_search(queries, radius))


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_queries_with_too_many_neighbours_to_sort(backend, monkeypatch, metric):
    monkeypatch.setattr(tuning, "pairs_sorted_at_once", 5)
    monkeypatch.setattr(tuning, "max_sorted_list_length", 12)
    data, mask = normal(30, 6) > 0, np.arange(30) % 5 > 0
    radius = 3 if metric == "hamming" else 1.8
    found = ak.Index(data, metric=metric, backend=backend).radius_search(None, radius, mask=mask)
    assert np.diff(found.offsets).min() <= 12 < np.diff(found.offsets).max()
    assert_same(found, expected_within(full_matrix(data, None, metric, mask), radius, metric))
