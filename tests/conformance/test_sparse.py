"""Sparse rows give the bits of their dense form."""

from functools import cache

import numpy as np
import pytest
from scipy import sparse

import accel_knn as ak

from ..helpers import assert_agrees, assert_same, options
from ..sparse_data import (
    BOUNDED_METRICS,
    SET_METRICS,
    TINY_SPARSE_PIECES,
    data_and_queries,
    documents,
    without_empty_sections,
)

METRICS = [*BOUNDED_METRICS, "chebyshev"]
WIDTH = 4096 + 700  # two sections


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


@cache
def case(metric, signed=False):
    """Sparse data and queries, and every distance between their dense forms."""
    data, queries = data_and_queries(200, WIDTH, 12, metric, signed=signed)
    return data, queries, ak.pairwise_distances(queries.toarray(), data.toarray(), backend="numpy", **options(metric))


def nearest_in(matrix, k):
    order = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return ak.Neighbors(np.take_along_axis(matrix, order, axis=1), order)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("tiny", [False, True])
def test_search_radius_and_matrix(backend, metric, signed, tiny, request, tune):
    data, queries, matrix = case(metric, signed)
    if tiny:
        request.getfixturevalue("tiny_pieces")
        tune(**TINY_SPARSE_PIECES, block_bytes=100_000)
    index = ak.Index(data, metric=metric, backend=backend)
    for k in (1, 5, 60, 200):
        assert_same(index.search(queries, k), nearest_in(matrix, k))
    assert_same(ak.search(data, queries, 5, metric=metric, backend=backend), nearest_in(matrix, 5))
    assert_same([ak.pairwise_distances(queries, data, metric=metric, backend=backend)], [matrix])

    everything = nearest_in(matrix, 200)
    for radius in np.quantile(matrix, [0, 0.02, 0.5], method="lower"):
        inside = everything.distances <= radius
        expected = np.cumsum([0, *inside.sum(axis=1)]), everything.distances[inside], everything.indices[inside]
        assert_same(index.radius_search(queries, radius), expected)


@pytest.mark.parametrize("metric", BOUNDED_METRICS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-12)])
def test_a_large_matrix_keeps_the_contracts_error(metric, dtype, tolerance, tune):
    """Its rows include equal ones, nearly equal ones, tiny ones, and some with one column far from the origin."""
    tune(overlaps_min_rows=1, rows_per_sparse_tile=37, matrix_piece_bytes=50_000)
    rows = documents(100, WIDTH, metric, signed=True).astype(dtype)
    if metric not in SET_METRICS:
        far = sparse.csr_array((np.full(20, 3e4, dtype), np.full(20, 5), np.arange(21)), (20, WIDTH))
        tiny = rows[:10] * np.finfo(dtype).tiny ** 0.52
        rows = sparse.vstack([rows, rows[:20] * np.array(1.0001, dtype), rows[20:40] + far, tiny]).astype(dtype)
    found = ak.pairwise_distances(rows, metric=metric, backend="numba")
    expected = ak.pairwise_distances(rows, metric=metric, backend="numpy")
    assert_same([found], [found.T])
    if metric in SET_METRICS or (metric in ("manhattan", "inner_product") and dtype == "f8"):
        assert_same([found], [expected])
    elif metric == "inner_product":
        lengths = np.sqrt(np.diag(-expected))
        assert (abs(found - expected) <= tolerance * np.outer(lengths, lengths) + 2e-45).all()
    else:
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=2e-45 * (dtype == "f4"), strict=True)


def test_minkowski_distance(backend):
    data, queries, matrix = case(3.0)
    assert_agrees(ak.search(data, queries, 9, backend=backend, **options(3.0)), nearest_in(matrix, 9), 3.0)


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
def test_every_instruction_set(instruction_set, metric):
    data, queries, matrix = case(metric)
    assert_same([ak.pairwise_distances(queries, data, metric=metric, backend="numba")], [matrix])


@pytest.mark.parametrize("metric", ["cosine", "inner_product", "jaccard"])
def test_masks_exclusions_candidates_and_own_neighbours(backend, metric, tune):
    tune(**TINY_SPARSE_PIECES)
    data, queries, matrix = case(metric)
    index = ak.Index(data, metric=metric, backend=backend)
    mask = np.arange(200) % 3 == 1
    assert_same(index.search(queries, 30, mask=mask), nearest_in(np.where(mask, matrix, np.inf), 30))

    listed = nearest_in(matrix, 40).indices[:, ::2]
    is_listed = np.zeros(matrix.shape, bool)
    np.put_along_axis(is_listed, listed, True, axis=1)
    assert_same(index.search(queries, 9, exclude=listed), nearest_in(np.where(is_listed, np.inf, matrix), 9))
    assert_same(index.search(queries, 9, candidates=listed), nearest_in(np.where(is_listed, matrix, np.inf), 9))

    own = ak.pairwise_distances(data, metric=metric, backend="numpy")
    np.fill_diagonal(own, np.inf)
    assert_same(index.search(None, 4), nearest_in(own, 4))
    radius = np.quantile(own[np.isfinite(own)], 0.01)
    first, second = np.nonzero(np.triu(own <= radius))
    assert_same(index.pairs(radius), (first, second, own[first, second]))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "jaccard"])
def test_sparse_mixes_with_dense(backend, metric):
    data, queries, matrix = case(metric)
    for pair in [(data, queries.toarray()), (data.toarray(), queries)]:
        assert_same(ak.search(*pair, 5, metric=metric, backend=backend), nearest_in(matrix, 5))
        found = ak.pairwise_distances(*pair, metric=metric, backend=backend)
        np.testing.assert_allclose(found, matrix.T, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "inner_product", "jaccard"])
def test_the_widest_rows(backend, metric):
    narrow = documents(40, 3 * 4096 - 1, metric)
    far = np.array([0, 2**30, 2**31 - 4096])
    columns = far[narrow.indices // 4096] + narrow.indices % 4096
    wide = sparse.csr_array((narrow.data, columns, narrow.indptr), (40, 2**31 - 1))
    (dense,) = without_empty_sections(wide)
    expected = ak.search(dense, dense[:6], 5, metric=metric, backend="numpy")
    assert_same(ak.search(wide, wide[:6], 5, metric=metric, backend=backend), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "inner_product"])
@pytest.mark.parametrize("scales", [[1e149], [1e-161], [1e-320], [1e-300, 1e-20, 1, 1e140]], ids=str)
def test_extreme_magnitudes(backend, metric, scales, tune):
    tune(**TINY_SPARSE_PIECES, dense_max_columns_per_value=0)
    rows = documents(120, 300, metric, signed=True)
    rows.data = np.copysign(np.clip(abs(rows.data), 0.1, 9), rows.data)
    rows.data *= np.repeat(np.resize(scales, 120), np.diff(rows.indptr))
    rows.data[0] += 2e-150  # With no larger difference, the rows are refused.
    expected = ak.search(rows.toarray(), None, 6, metric=metric, backend="numpy")
    assert_same(ak.search(rows, None, 6, metric=metric, backend=backend), expected)


def test_a_column_far_from_the_origin(backend):
    rows = documents(150, 900, "euclidean").tolil()
    rows[:, 5] = 1.7e9 + np.arange(150)[:, None] % 4
    assert_same(ak.search(rows, None, 6, backend=backend), ak.search(rows.toarray(), None, 6, backend="numpy"))


@pytest.mark.parametrize("metric", ["euclidean", "inner_product", "jaccard"])
def test_rows_with_no_values_at_all(backend, metric):
    nothing, some = sparse.csr_array((30, 900)), documents(30, 900, "jaccard").astype(float)
    for data, queries in [(nothing, nothing), (nothing, some), (some, nothing)]:
        expected = ak.search(data.toarray(), queries.toarray(), 4, metric=metric, backend="numpy")
        assert_same(ak.search(data, queries, 4, metric=metric, backend=backend), expected)


def test_float32_rows_meet_float64_queries_unrounded(backend):
    data, queries, _ = case("cosine")
    data = data.astype(np.float32)
    expected = ak.search(data.toarray(), queries.toarray(), 5, metric="cosine", backend="numpy")
    assert_same(ak.search(data, queries, 5, metric="cosine", backend=backend), expected)
    matrix = ak.pairwise_distances(data[:20], metric="cosine", backend=backend)
    assert_same([matrix], [ak.pairwise_distances(data[:20].toarray(), metric="cosine", backend="numpy")])


@pytest.mark.parametrize("fewest_rows", [1, 128])
def test_a_distance_too_large_for_float32_is_refused(backend, fewest_rows, tune):
    tune(overlaps_min_rows=fewest_rows)
    rows = sparse.csr_array((np.float32([3e38, -3e38]), [7, 7], [0, 1, 2]), (2, 9000))
    with pytest.raises(ValueError, match="too large for float32"):
        ak.pairwise_distances(rows, backend=backend)
