"""The tree gives the reference's bits, prunes, and gives way to the scan where it does not pay."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import accel_knn as ak
from accel_knn.backends import reference
from accel_knn.backends.cpu.sources.tree import build as tree_build
from accel_knn.backends.cpu.sources.tree.source import Tree
from accel_knn.backends.cpu.sources.tree.walk import DistanceCall, distance_function
from accel_knn.metrics import metric_named
from accel_knn.runtime.job import Job
from tests.thresholds import tuning

from .....helpers import (
    HARD_DATA,
    METRICS,
    assert_agrees,
    assert_same,
    by_full_sort,
    full_matrix,
    hard_data,
    normal,
    options,
    search_with_tally,
    usable,
)

NORMS = [metric for metric in METRICS if metric != "hamming"]


@pytest.fixture(autouse=True)
def _no_rival_for_few_rows(tune):
    tune(few_rows_max_rows=0)


@pytest.fixture
def always_walk(tune, force):
    tune(tree_min_rows=1)
    force(Tree)


def walked(data, queries, k, metric="euclidean", mask=None):
    found, job = search_with_tally(data, queries, k, metric, mask=mask)
    assert set(job.screened) == {"tree"}
    return found


@pytest.mark.parametrize("name", HARD_DATA)
@pytest.mark.parametrize("metric", NORMS)
def test_hard_data(always_walk, tiny_pieces, name, metric):
    data, queries = (usable(rows, metric) for rows in hard_data(name, 700, 3, 20))
    assert_agrees(walked(data, queries, 9, metric), by_full_sort(data, queries, 9, metric), metric)


@pytest.mark.parametrize("columns", [1, 7, tuning.tree_max_columns])
def test_every_instruction_set(always_walk, instruction_set, columns):
    data = normal(600, columns, np.float64)
    assert_same(walked(data, None, 5), by_full_sort(data, None, 5))


@pytest.mark.parametrize("columns", range(1, tuning.tree_max_columns + 1))
def test_every_width_sums_in_the_references_order(always_walk, columns):
    data, queries = hard_data("float64", 100, columns, 10)
    assert_same(walked(data, queries, 100), by_full_sort(data, queries, 100))


@pytest.mark.parametrize("rows", [1, 31, 32, 33, 64, 65, 255, 256, 257, 2047, 2048, 2049])
def test_sizes_around_leaves_and_layers(always_walk, tiny_pieces, rows):
    data, queries = hard_data("bytes", rows, 2, 5)
    for k in {1, min(rows, 20), rows}:
        assert_same(walked(data, queries, k), by_full_sort(data, queries, k))


@given(st.data())
def test_any_finite_values_and_masks(always_walk, source):
    bits, largest = source.draw(st.sampled_from([(32, float(np.finfo(np.float32).max)), (64, 1e150)]))
    elements = st.floats(-largest, largest, width=bits) | st.integers(-2, 2)
    data = source.draw(arrays(f"f{bits // 8}", (source.draw(st.integers(2, 300)), 3), elements=elements))
    mask = source.draw(arrays(bool, len(data))) | (np.arange(len(data)) < 2)
    k = source.draw(st.integers(1, mask.sum() - 1))
    assert_same(walked(data, None, k, mask=mask), by_full_sort(data, None, k, mask=mask))


@pytest.mark.parametrize("name", NORMS)
@given(seed=st.integers(0, 2**32), exponent=st.integers(-1070, 450), spread=st.sampled_from([1e-16, 1e-15, 1e-8, 1]))
def test_no_row_is_nearer_than_its_box(instruction_set, name, seed, exponent, spread):
    """Rows a few roundings apart are where an order could slip."""
    random, metric = (
        np.random.default_rng(seed),
        metric_named(*options("euclidean" if name == "cosine" else name).values()),
    )
    rows = (random.standard_normal(3) + spread * random.standard_normal((256, 3))) * 2.0**exponent
    query, grown, distances = random.standard_normal(3) * 2.0**exponent, tree_build.grow(rows, Job()), np.empty(8)
    to_boxes = distance_function(metric, rows.dtype, 3, True, instruction_set).call
    assert to_boxes(DistanceCall(query, grown.boxes, distances, np.inf)) == 255
    assert (distances <= reference.distances(query[None], rows, metric)[0][grown.numbers].min(axis=1)).all()


@pytest.mark.parametrize("radius", [0, 0.3, 2, np.inf])
@pytest.mark.parametrize("metric", ["euclidean", 3.0])
def test_radius_search_with_little_room(always_walk, tiny_pieces, radius, metric):
    data = np.round(normal(900, 2), 1)
    offsets, distances, indices = ak.Index(data, backend="numba", **options(metric)).radius_search(None, radius + 1e-9)
    matrix = full_matrix(data, None, metric)
    inside = (matrix <= radius + 1e-9) & ~np.eye(900, dtype=bool)
    query = np.repeat(np.arange(900), np.diff(offsets))
    assert_same((query, indices[np.lexsort((indices, query))]), np.nonzero(inside))
    np.testing.assert_allclose(distances, matrix[query, indices], rtol=1e-12)


@pytest.mark.parametrize("name", ["normal", "timestamps", "binary", "all rows equal", "outliers", "scale 1e-140"])
def test_it_prunes_whatever_the_ties_and_scale(name):
    _, job = search_with_tally(*hard_data(name, 60_000, 3, 100), 5)
    assert set(job.screened) == {"tree"} and job.measured < 100 * 1500


def test_the_scan_takes_the_queries_that_defeat_the_tree():
    data = normal(30_000, 4)
    data /= np.linalg.norm(data, axis=1, keepdims=True)
    queries = np.r_[data[:300], np.zeros((300, 4), np.float32)]  # from the centre, every row is as far
    found, job = search_with_tally(data, queries, 3)
    assert_same(found.of(slice(None, None, 23)), by_full_sort(data, queries[::23], 3))
    assert 300 <= job.screened["tree"] / len(data) < 360 and job.screened.total() == 600 * len(data)
    assert search_with_tally(data, queries[::-1], 3)[1].screened["tree"] <= len(data)


@pytest.mark.parametrize("steps", [0.5, 2, 4, 9])
@pytest.mark.parametrize("k", [3, 40])
def test_a_walk_that_is_given_up_midway_leaves_no_trace(tiny_pieces, force, monkeypatch, steps, k):
    force(Tree)
    monkeypatch.setattr(Tree, "_leaf_work", 1e18 / steps)  # A query may read that many leaves.
    data, _ = hard_data("bytes", 900, 2, 0)
    assert_same(search_with_tally(data, None, k, resident=False)[0], by_full_sort(data, None, k))
    index, expected = ak.Index(data, backend="numba"), ak.Index(data, backend="numpy")
    assert_same(index.radius_search(None, 9), expected.radius_search(None, 9))
    assert_same(index.search(data[:3], k), expected.search(data[:3], k))


def test_a_selective_mask_grows_no_tree_for_one_search():
    data, mask = normal(5000, 3), np.arange(5000) % 100 == 0
    assert "tree" not in search_with_tally(data, data, 2, resident=False, mask=mask)[1].screened


def test_a_costly_metric_keeps_the_tree():
    assert set(search_with_tally(normal(20_000, 12), normal(30, 12), 5, 3.0)[1].screened) == {"tree"}


@pytest.mark.parametrize(
    ("rows", "columns", "queries", "resident", "grown"),
    [
        (tuning.tree_min_rows - 1, 2, 100, True, False),
        (tuning.tree_min_rows, 2, 100, True, True),
        (3000, tuning.tree_max_columns, 8, True, True),
        (3000, tuning.tree_max_columns + 1, 8, True, False),
        (30_000, 3, 2000, False, True),
        (30_000, 3, 30, False, False),
    ],
)
def test_a_tree_is_grown_only_where_it_pays(rows, columns, queries, resident, grown):
    data, asked = normal(rows, columns), normal(queries, columns, seed=1)
    found, job = search_with_tally(data, asked, 2, resident=resident)
    assert_same(found.of(slice(30)), by_full_sort(data, asked[:30], 2))
    assert ("tree" in job.screened) == grown


@pytest.mark.parametrize("rows", [33, 300, 1069])
def test_padding_is_never_a_result_whatever_the_formula_makes_of_it(always_walk, rows):
    """Haversine distance is never above π, so no filling of the spare places could keep a walk out of them."""
    random = np.random.default_rng(rows)
    data, queries = (random.uniform(-1, 1, (count, 2)) * [np.pi / 2, np.pi] for count in (rows, 200))
    index, expected = (ak.Index(data, metric="haversine", backend=name) for name in ("numba", "numpy"))
    for k, mask in [(min(rows, 100), None), (rows, None), (1, np.arange(rows) % 50 == 0)]:
        assert list(index.explain(queries, k, mask=mask).methods) == ["tree"]
        assert_same(index.search(queries, k, mask=mask), expected.search(queries, k, mask=mask))
    for radius in (5.0, np.inf):
        assert_same(index.radius_search(queries, radius), expected.radius_search(queries, radius))
        assert_same(index.pairs(radius), expected.pairs(radius))
