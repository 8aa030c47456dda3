"""`exclude`, `candidates`, `radius_search(k=)` and `pairs`, against a full sort of the reference's matrix."""

from functools import partial

import numpy as np
import pytest

import accel_knn as ak

from ..helpers import EXACT_METRICS, assert_same, full_matrix, hard_data, normal, usable
from ..metrics.cases import CASES, sample

ROWS = 400


def listed(random, queries, shortest, longest):
    """Lists of unequal lengths with repeats, and the same as a matrix of booleans."""
    lists = [random.integers(0, ROWS, random.integers(shortest, longest)) for _ in range(queries)]
    return lists, np.array([np.isin(range(ROWS), rows) for rows in lists])


def nearest_of(matrix, k, metric="euclidean"):
    rows = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(matrix, rows, 1).astype(np.int64 if metric == "hamming" else np.float64), rows


def within(matrix, radius, k, metric="euclidean"):
    rows = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    distances = np.take_along_axis(matrix, rows, 1)
    kept = (distances <= radius) & np.isfinite(distances)
    offsets = np.append(0, np.cumsum(kept.sum(axis=1)))
    return offsets, distances[kept].astype(np.int64 if metric == "hamming" else np.float64), rows[kept]


@pytest.mark.parametrize("metric", EXACT_METRICS)
def test_exclude_and_candidates(backend, tiny_pieces, metric):
    random = np.random.default_rng(0)
    for name, columns in [("duplicates", 3), ("normal", 19)]:
        data, queries = (usable(rows, metric) for rows in hard_data(name, ROWS, columns, 21))
        matrix = full_matrix(data, queries, metric)
        candidates, is_candidate = listed(random, 21, 30, 90)
        nearest = nearest_of(matrix, 40)[1]
        index = ak.Index(data[:300], metric=metric, backend=backend)
        index.add(data[300:])
        for search in (index.search, partial(ak.search, data, metric=metric, backend=backend)):
            found = search(queries, 9, exclude=nearest[:, :31])
            assert_same(found, (part[:, 31:] for part in nearest_of(matrix, 40, metric)))
            found = search(queries, 9, candidates=candidates)
            assert_same(found, nearest_of(np.where(is_candidate, matrix, np.inf), 9, metric))


def test_all_filters_at_once_on_own_neighbours(backend, tiny_pieces):
    random, data = np.random.default_rng(1), hard_data("binary", ROWS, 6, 0)[0]
    mask = random.random(ROWS) < 0.7
    (exclude, is_excluded), (candidates, is_candidate) = listed(random, ROWS, 0, 50), listed(random, ROWS, 40, 60)
    index, matrix = ak.Index(data, backend=backend), np.where(is_excluded, np.inf, full_matrix(data, None, mask=mask))
    assert_same(index.search(None, 5, mask=mask, exclude=exclude), nearest_of(matrix, 5))
    assert_same(index.radius_search(None, 0, mask=mask, exclude=exclude), within(matrix, 0, None))
    matrix[~is_candidate] = np.inf
    assert_same(index.search(None, 5, mask=mask, exclude=exclude, candidates=candidates), nearest_of(matrix, 5))
    assert_same(
        index.radius_search(None, 1, mask=mask, exclude=exclude, candidates=candidates), within(matrix, 1, None)
    )


@pytest.mark.parametrize(("metric", "columns"), [("euclidean", 3), ("cosine", 19), ("hamming", 19)])
def test_at_most_k_within_a_radius(backend, tiny_pieces, metric, columns):
    data, queries = (usable(np.rint(rows * 2), metric) for rows in hard_data("normal", ROWS, columns, 21))
    index, matrix = ak.Index(data, metric=metric, backend=backend), full_matrix(data, queries, metric)
    on_a_row = np.sort(matrix, axis=None)[100]
    for radius, k in [(on_a_row, 4), (on_a_row, 30), (np.nextafter(on_a_row, 0), 4), (0, 2), (on_a_row, 10**12)]:
        assert_same(index.radius_search(queries, radius, k=k), within(matrix, radius, k, metric))
    few = np.arange(ROWS) % 150 == 7
    assert_same(
        index.radius_search(queries, np.inf, k=5, mask=few), within(np.where(few, matrix, np.inf), np.inf, 5, metric)
    )


@pytest.mark.parametrize(("metric", "columns"), [("euclidean", 3), ("chebyshev", 2), ("cosine", 19), ("hamming", 19)])
@pytest.mark.parametrize("copy", [True, False])
def test_pairs(backend, tiny_pieces, metric, columns, copy):
    data = np.asfortranarray(usable(np.rint(normal(ROWS, columns) * 4), metric))  # Borrowed, it is read in blocks.
    matrix = full_matrix(data, None, metric)
    for radius in (0, np.sort(matrix, axis=None)[900]):
        first, second = np.nonzero(np.triu(matrix <= radius))
        distances = matrix[first, second].astype(np.int64 if metric == "hamming" else np.float64)
        assert_same(ak.Index(data, metric=metric, backend=backend, copy=copy).pairs(radius), (first, second, distances))


@pytest.mark.parametrize("case", CASES)
def test_every_further_metric_through_the_life_of_an_index(case):
    """With float16 rows where the metric takes floats. The first search is small enough for the fast path."""
    data, queries, keywords = sample(case, ROWS, 9, 3)
    data = data.astype(np.float16) if data.dtype.kind == "f" else data
    exact = data.astype(np.float64) if data.dtype.kind == "f" else data
    index = ak.Index(data[:-5], backend="numba", **keywords)
    index.add(data[-5:])
    index.remove(ak.search(exact, queries[0], 1, **keywords).indices)
    reference = ak.Index(exact[index.ids], ids=index.ids, backend="numpy", **keywords)
    nearest = reference.search(queries, 30)
    radius = np.sort(reference.search(None, 1).distances, axis=None)[100]
    for call in (
        lambda each: each.search(queries, 30),
        lambda each: each.search(queries, 5, exclude=nearest.indices[:, ::2]),
        lambda each: each.search(queries, 5, candidates=nearest.indices[:, ::-3]),
        lambda each: each.radius_search(queries, np.median(nearest.distances[:, 4]), k=5),
        lambda each: each.pairs(radius),
    ):
        for found, expected in zip(call(index), call(reference), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-12 if case == "weighted l3" else 0)
