"""The three searches that estimate every distance before they measure any give the reference's bits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import accel_knn as ak
from accel_knn.backends.cpu.sources import FewRows, WideRows
from accel_knn.backends.protocol import Scope
from accel_knn.backends.shortlists import shortlist_limit
from accel_knn.backends.stand_in.screened import ScreenedReferenceBlock
from accel_knn.metrics import metric_named
from accel_knn.runtime.job import Job

from ..helpers import HARD_DATA, assert_same, by_full_sort, hard_data, normal, usable


@pytest.fixture(params=["few rows", "wide rows", "reference"])
def way(request, tune, force, monkeypatch):
    """Makes the back end "numba" take every search that way, in tiny pieces. Returns the name that it tallies."""
    tune(fast_path_work=0, fast_path_values=0, work_per_thread=1, product_work_per_task=100_000)
    if request.param == "few rows":
        tune(few_rows_min_queries=0, few_rows_wasted_pairs=10**6, few_rows_group_bytes=1)
        force(FewRows)
    elif request.param == "wide rows":
        tune(wide_min_columns=1, wide_min_queries=0, wide_section_columns=8, queries_per_task=20)
        force(WideRows)
    else:
        tune(screened_values_at_once=300, reference_terms=500)
        prepare = lambda self, rows, metric, *_: ScreenedReferenceBlock(rows, metric)  # noqa: E731
        monkeypatch.setattr("accel_knn.backends.cpu.NumbaBackend.prepare", prepare)
    return request.param


@given(
    query_length=st.floats(0, 1e6),
    squares=st.floats(0, 1e6),
    error=st.floats(2.0**-21, 2.0**-8),
)
def test_the_limit_against_the_worst_errors(query_length, squares, error):
    """Two rows tie. One has the lowest estimate that the bound allows, and the other the highest."""
    worst = error * (query_length + (np.sqrt(query_length) + np.sqrt(squares)) ** 2)
    assert squares + worst <= shortlist_limit(squares - worst, query_length, error)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_hard_data(way, metric):
    for name in HARD_DATA:
        data, queries = (usable(rows, metric) for rows in hard_data(name, 45, 21, 30))
        for k in (1, 4):
            found = ak.search(data, queries, k, metric=metric, backend="numba", n_jobs=3)
            assert_same(found, by_full_sort(data, queries, k, metric))


@given(source=st.data())
def test_any_finite_values(way, source):
    bits, largest = source.draw(st.sampled_from([(32, 4), (32, 2.0**63), (32, 2.0**127), (64, 4), (64, 1e150)]))
    shape = st.tuples(st.integers(3, 40), st.sampled_from([1, 2, 13]))
    rows = source.draw(arrays(f"f{bits // 8}", shape, elements=st.floats(-largest, largest, width=bits)))
    data = rows[: source.draw(st.integers(2, len(rows)))]
    k = source.draw(st.integers(1, len(data)))
    assert_same(ak.search(data, rows, k, backend="numba"), by_full_sort(data, rows, k))


@given(source=st.data())
def test_inner_products_behind_blas(source, tune):
    tune(screened_values_at_once=100)
    bits, largest = source.draw(st.sampled_from([(32, 4), (32, 2.0**-70), (32, 2.0**127), (64, 4), (64, 1e150)]))
    shape = st.tuples(st.integers(3, 40), st.sampled_from([1, 2, 13]))
    rows = source.draw(arrays(f"f{bits // 8}", shape, elements=st.floats(-largest, largest, width=bits)))
    if source.draw(st.booleans()):  # Products that tie but for rounding.
        rows = np.random.default_rng(0).permuted(np.tile(rows[0], (len(rows), 1)), axis=1)
        rows[0] = rows[0, 0]
    k = source.draw(st.integers(1, len(rows)))
    best = ak.Neighbors(np.full((len(rows), k), np.inf), np.full((len(rows), k), -1))
    ScreenedReferenceBlock(rows, metric_named("inner_product", None)).nearest(rows, Scope(), best, Job(2))
    assert_same(best, by_full_sort(rows, rows, k, "inner_product"))


@given(seed=st.integers(0, 999), columns=st.sampled_from([2, 13, 200]), gap=st.sampled_from([0, 1e-15, 1e-9, 1e-7]))
def test_rows_that_tie_to_within_rounding(way, seed, columns, gap):
    """The rows hold the same values in other orders, so they are equally far from a query of equal values."""
    random = np.random.default_rng(seed)
    data = random.permuted(np.tile(normal(1, columns, np.float64, seed), (40, 1)), axis=1)
    data *= 1 + gap * random.standard_normal((40, 1))
    queries = np.geomspace(1e-3, 1e4, 9)[:, None] * np.ones(columns)
    for k in (1, 3):
        assert_same(ak.search(data, queries, k, backend="numba"), by_full_sort(data, queries, k))


@pytest.mark.parametrize("metric", ["euclidean", "haversine"])
def test_filters_blocks_and_radii(way, metric):
    data = normal(90, 2) / 3
    index, reference = (ak.Index(data[:70], metric=metric, backend=name) for name in ("numba", "numpy"))
    for each in (index, reference):
        each.add(data[70:80])
        each.search(data, 1)
        each.add(data[80:])
    mask, nearest = np.arange(90) % 3 > 0, reference.search(data, 3).indices
    for queries, options in [(None, {}), (data, {"mask": mask}), (data, {"exclude": nearest}), (None, {"mask": mask})]:
        assert_same(index.search(queries, 5, **options), reference.search(queries, 5, **options))
    radius = reference.search(data[0], 4).distances[-1]
    for options in ({}, {"k": 3}):
        assert_same(index.radius_search(None, radius, **options), reference.radius_search(None, radius, **options))


@pytest.mark.parametrize("dtype", ["u1", "f2"])
def test_narrow_rows_with_float64_queries(way, dtype):
    data, queries = (normal(40, 21) * 20 + 100).astype(dtype), normal(30, 21, np.float64) * 20 + 100
    assert_same(ak.Index(data, backend="numba").search(queries, 2), by_full_sort(data, queries, 2))


@pytest.mark.parametrize("name", ["normal", "timestamps"])
def test_hardly_more_than_k_rows_are_measured(way, tune, name):
    tune(screened_values_at_once=10**6)
    data, queries = hard_data(name, 200, 30, 50)
    explanation = ak.Index(data, backend="numba").explain(queries, 3)
    assert explanation.methods == {way: 1} and explanation.exact_per_query < 3.5


@pytest.mark.parametrize("columns", [3, 70])
def test_few_rows_around_the_edges_of_tiles(instruction_set, columns):
    queries = normal(263, columns)
    for rows in (1, 4, 5, 8, 9, 16, 17, 33, 64, 65, 130):
        data = normal(rows, columns, seed=1)
        for k in {1, min(rows, 2)}:
            assert_same(ak.search(data, queries, k, backend="numba"), by_full_sort(data, queries, k))


@pytest.mark.parametrize(
    ("name", "rows", "columns", "queries", "k", "method"),
    [
        ("normal", 1024, 20, 256, 32, "few rows"),
        ("normal", 1025, 20, 256, 1, None),
        ("normal", 1024, 20, 255, 1, None),
        ("normal", 1024, 20, 256, 33, None),
        ("all rows equal", 200, 20, 256, 1, None),
        ("outliers", 200, 20, 256, 1, None),
        ("normal", 300, 2048, 8, 40, "wide rows"),
        ("normal", 300, 2047, 8, 1, None),
        ("normal", 300, 2048, 7, 1, None),
    ],
)
def test_when_they_are_used(name, rows, columns, queries, k, method):
    data, queries = hard_data(name, rows, columns, queries)
    index = ak.Index(data, backend="numba")
    assert set(index.explain(queries, k).methods) & {"few rows", "wide rows"} == {method} - {None}
    assert_same(index.search(queries, k), by_full_sort(data, queries, k))


def test_few_rows_give_up_half_way():
    """The later queries are so far away that float32 cannot tell the rows apart."""
    data, queries = normal(200, 20), normal(600, 20)
    queries[300:] *= 1e7
    index = ak.Index(data, backend="numba")
    assert 0.4 < index.explain(queries, 1).methods["few rows"] <= 0.5
    assert_same(index.search(queries, 1), by_full_sort(data, queries, 1))


def test_the_first_bad_query_is_named_when_threads_check(tiny_pieces):
    queries = normal(900, 20)
    queries[[417, 899], 3] = np.nan
    with pytest.raises(ValueError, match=r"Row 417 of queries \(column 3\) holds NaN"):
        ak.search(normal(8, 20), queries, 1, backend="numpy", n_jobs=4)
