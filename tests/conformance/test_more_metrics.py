"""The metrics beyond the norms give the reference's answers on every back end."""

import numpy as np
import pytest

import accel_knn as ak

from ..helpers import HARD_DATA, assert_agrees, assert_same, normal
from ..metrics.cases import CASES, fit_for, keywords, sample
from .test_metrics import expected_within

# A few kinds keep this quick. The tests of each bound use them all.
SOME_HARD_DATA = [
    "timestamps",
    "duplicates",
    "far clusters in float64",
    "all zero",
    "outliers",
    "scale 1e149",
    "squares that underflow",
]


def reference_matrix(data, queries, options):
    """In float64, whatever the type of the rows."""
    return ak.pairwise_distances(queries.astype(np.float64), data.astype(np.float64), backend="numpy", **options)


def assert_nearest(found, matrix, case):
    indices = np.argsort(matrix, axis=1, kind="stable")[:, : found.indices.shape[1]]
    expected = ak.Neighbors(np.take_along_axis(matrix, indices, axis=1), indices)
    assert_agrees(found, expected, 3.0 if case == "weighted l3" else case)


@pytest.mark.parametrize("case", CASES)
def test_hard_data(backend, case):
    for name in SOME_HARD_DATA:
        rows = fit_for(case, HARD_DATA[name](normal(318, 11, np.float64)).astype(np.float64))
        data, queries, options = rows[:300], rows[300:], keywords(case, 11)
        found = ak.Index(data, backend=backend, **options).search(queries, 7)
        assert_nearest(found, reference_matrix(data, queries, options), case)


@pytest.mark.parametrize("case", CASES)
def test_filters_radius_and_added_rows_in_tiny_pieces(backend, tiny_pieces, case):
    rows, _, options = sample(case, 60, 11, 0)
    data = rows[np.random.default_rng(0).integers(60, size=150)]  # most rows have copies
    matrix = reference_matrix(data, data, options)
    index = ak.Index(data[:140], backend=backend, n_jobs=2, **options)
    index.add(data[140:])
    assert_nearest(index.search(data[:1], 3), matrix[:1], case)
    assert_nearest(index.search(data[:2], 3, candidates=[range(150)] * 2), matrix[:2], case)
    first, second = np.nonzero(np.triu(matrix <= np.quantile(matrix, 0.04), 1))
    assert_same(index.pairs(np.quantile(matrix, 0.04)), (first, second, matrix[first, second]))

    mask, excluded = np.arange(150) % 4 > 0, np.argsort(matrix, axis=1)[:, 2:4]
    matrix[:, ~mask] = np.inf
    np.fill_diagonal(matrix, np.inf)
    radius = np.quantile(matrix, 0.05, method="lower")
    assert_same(index.radius_search(None, radius, mask=mask), expected_within(matrix, radius, case))
    assert_nearest(ak.search(data, None, 9, mask=mask, backend=backend, **options), matrix, case)
    np.put_along_axis(matrix, excluded, np.inf, axis=1)
    assert_nearest(index.search(None, 4, mask=mask, exclude=excluded), matrix, case)


@pytest.mark.parametrize("case", CASES)
def test_matrix_far_from_the_origin(backend, case):
    rows = fit_for(case, HARD_DATA["far clusters in float64"](normal(70, 33, np.float64)))
    options = keywords(case, 33)
    matrix = ak.pairwise_distances(rows, backend=backend, **options)
    lengths = np.linalg.norm(rows, axis=1) if case == "inner_product" else 0
    absolute = 1e-12 * np.outer(lengths, lengths) + (1e-12 if case == "correlation" else 0)
    expected = reference_matrix(rows, rows, options)
    assert (np.abs(matrix - expected) <= absolute + 2e-12 * np.abs(expected)).all()
    np.testing.assert_array_equal(matrix, matrix.T)


@pytest.mark.parametrize("case", ["inner_product", "nan_euclidean", "haversine", "jaccard", "seuclidean"])
def test_float16_rows(backend, case):
    data, queries, options = sample(case, 200, 11, 50, np.float16)
    data = data.astype(np.float16)
    found = ak.Index(data, backend=backend, **options).search(queries.astype(np.float32), 4)
    assert_nearest(found, reference_matrix(data, queries.astype(np.float32), options), case)


PRODUCTS = {
    "all negative": lambda data, queries: (np.abs(data), -np.abs(queries)),
    "zero rows": lambda data, queries: (np.abs(data) * (np.arange(300) % 50 > 0)[:, None], np.minimum(queries, 0.1)),
    "zero queries": lambda data, queries: (data, queries * (np.arange(60) % 9 > 0)[:, None]),
    "six orders of magnitude": lambda *sides: (x * np.logspace(-3, 3, len(x), dtype="f4")[:, None] for x in sides),
    "a common offset": lambda data, queries: (data + 1e5, queries + 1e5),
    "an offset in the rows alone": lambda data, queries: (data + 1e5, queries),
}


def test_inner_products(backend, tiny_pieces):
    for change in PRODUCTS.values():
        data, queries = change(normal(300, 24), normal(60, 24))
        expected = reference_matrix(data, queries, {"metric": "ip"})
        index = ak.Index(data, metric="ip", backend=backend)
        assert_nearest(index.search(queries, 8), expected, "ip")
        radius = np.quantile(expected, 0.02, method="lower")
        assert_same(index.radius_search(queries, radius), expected_within(expected, radius, "ip"))
        matrix = ak.pairwise_distances(queries, data, metric="ip", backend=backend)
        lengths = np.outer(*(np.linalg.norm(side.astype(np.float64), axis=1) for side in (queries, data)))
        assert matrix.dtype == np.float32
        assert (np.abs(matrix - expected) <= 1e-5 * lengths).all()
