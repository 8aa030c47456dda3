"""Attacks on the bound between a weighted distance and that of the rows' images, and the search that relies on it."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends import reference
from accel_knn.backends.images import ImageBackend, images_of
from accel_knn.metrics import metric_named
from accel_knn.runtime.job import Job

from ..helpers import HARD_DATA, assert_same, hard_data, normal
from ..metrics.cases import WEIGHTED, fit_for, keywords


def metric_of(metric, p=None, metric_params=None):
    return metric_named(metric, p, metric_params)


def stretched(smallest):
    """Mahalanobis distance under which one direction hardly counts, so that its image is all cancellation."""
    axes = np.linalg.qr(normal(9, 9, np.float64))[0]
    return metric_of("mahalanobis", None, {"VI": axes * np.r_[smallest, np.ones(8)] @ axes.T}), axes[:, 0]


def image_distances_and_radii(metric, data, queries):
    block = ImageBackend(reference.ReferenceBackend(), "numpy").prepare(data, metric, 1, Job(1))
    images, sizes = images_of(queries, block.centre, metric)
    radii = block.image_radius(reference.distances(queries, data, metric), sizes[:, None])
    return reference.distances(images, block.inner.rows, metric.plain), radii


@pytest.mark.parametrize("case", WEIGHTED)
def test_hard_data(case):
    metric = metric_of(**keywords(case, 9))
    for name in HARD_DATA:
        data, queries = (fit_for(case, rows.astype(np.float64)) for rows in hard_data(name, 40, 9, 8))
        between_images, radii = image_distances_and_radii(metric, data, queries)
        assert (between_images < radii).all(), name


@pytest.mark.parametrize("smallest", [0, 1e-13, 1e-6])
def test_rows_that_lie_far_apart_along_a_direction_that_hardly_counts(smallest):
    metric, direction = stretched(smallest)
    data = normal(40, 9, np.float64) + np.r_[np.zeros(30), np.logspace(5, 14, 10)][:, None] * direction
    between_images, radii = image_distances_and_radii(metric, data, data[::3])
    assert (between_images < radii).all()


def test_a_huge_weight_on_differences_whose_squares_underflow():
    metric = metric_of("minkowski", 2, {"w": [1e200]})
    between_images, radii = image_distances_and_radii(metric, np.array([[0], [1e-170]]), np.zeros((1, 1)))
    assert (between_images < radii).all()


@pytest.mark.parametrize("case", ["seuclidean", "mahalanobis"])
def test_the_bound_is_tight_even_beside_an_outlier(case):
    data = 1.7e9 + normal(40, 9, np.float64)
    data[7] = 1e30
    np.testing.assert_allclose(*image_distances_and_radii(metric_of(**keywords(case, 9)), data, data[:5] + 1), 1e-5)


@pytest.mark.parametrize("at_once", [4, 64, 2**18])
def test_queries_with_many_ties_ask_for_more_candidates(tune, at_once):
    tune(image_candidates_at_once=at_once)
    rows = np.r_[normal(100, 3) > 0, normal(100, 3) + 9][np.random.default_rng(0).permutation(200)]
    options = {**keywords("seuclidean", 3), "exclude": np.arange(400).reshape(200, 2) % 200}
    assert_same(
        ak.search(rows, None, 5, backend="numba", **options), ak.search(rows, None, 5, backend="numpy", **options)
    )


def test_the_images_get_the_tree():
    index = ak.Index(normal(5000, 3), backend="numba", **keywords("mahalanobis", 3))
    assert list(index.explain(normal(200, 3), 5).methods) == ["tree"]


@pytest.mark.parametrize("backend", ["numba", "cupy-emulated"], indirect=True)
@pytest.mark.parametrize("case", ["weights", "mahalanobis"])
def test_copies_in_the_columns_that_count_are_not_all_measured(backend, case):
    random = np.random.default_rng(0)
    rows = np.c_[random.integers(2, size=3000), random.standard_normal(3000)]
    params = {"weights": {"w": [3, 0]}, "mahalanobis": {"VI": [[3, 0], [0, 0]]}}[case]
    options = {"metric": case.replace("weights", "minkowski"), "metric_params": params}
    index, plain = (ak.Index(rows, backend=name, **options) for name in (backend, "numpy"))
    queries = np.r_[rows[:8], [[0.5, 0]]]
    for filters in ({}, {"mask": rows[:, 1] > 1}, {"exclude": np.arange(9 * 30).reshape(9, 30) % 50}):
        assert_same(index.search(queries, 5, **filters), plain.search(queries, 5, **filters))
    assert_same(*(ak.search(rows[:300], None, 5, backend=name, **options) for name in (backend, "numpy")))
    explanation = index.explain(queries, 5)
    assert explanation.methods["tied images"] == pytest.approx(0.5, abs=0.1) and "ties" in str(explanation)
