"""Categories as codes, or as sparse rows, give the bits of the one-hot rows."""

import tracemalloc

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.features import coded_search, row_search
from accel_knn.features.cleaning import GAP, Cleaning
from accel_knn.features.levels import UNSEEN
from accel_knn.features.row_search import RowSearch


def problem(seed, rows, numbers, levels, queries=40):
    """Rare and common levels, gaps, categories that training lacked, and numbers that tie or do not."""
    random = np.random.default_rng(seed)
    count = rows + queries
    columns = [random.random(count).round(random.choice([0, 1, 15])) for _ in range(numbers)]
    columns += [np.floor(size ** random.random(count)) - 1 for size in levels]
    for column in columns[numbers:]:
        column[random.random(count) < 0.02] = GAP
        column[rows:][random.random(queries) < 0.1] = UNSEEN
    order = random.permutation(len(columns))
    values = np.column_stack(columns)[:, order]
    codes = [None if at < numbers else np.unique(columns[at][:rows]).astype(int).tolist() for at in order]
    weights = random.choice([0, 0.01, 0.1, 0.3, 1, 1], len(order)).tolist()
    zeros, ones = [0.0] * len(order), [1.0] * len(order)
    return values[:rows], values[rows:], Cleaning(zeros, zeros, ones, weights, [None] * len(order), codes)


def assert_as_one_hot(rows, queries, cleaning, k, metric, backend="numpy"):
    search = RowSearch(rows, cleaning, metric, None, backend=backend)
    found = search.nearest(queries, k)
    sides = [cleaning.one_hot(side) for side in (rows, queries)]
    if metric == "cosine":
        sides = [np.column_stack([side, ~side.any(axis=1)]) for side in sides]
    expected = ak.search(*sides, k, metric=metric, backend="numpy")
    np.testing.assert_array_equal(found.indices, expected.indices)
    assert found.distances.tobytes() == expected.distances.tobytes()
    return search


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("most_ties", [1, 512])
@pytest.mark.parametrize(
    ("numbers", "levels"),
    [(0, [90]), (0, [150, 200]), (3, [12, 200]), (11, [3, 200]), (13, [900, 900]), (1, [400] * 3)],
)
def test_codes(metric, most_ties, numbers, levels, monkeypatch):
    monkeypatch.setattr(coded_search, "CODED_MIN_VALUES", 0)
    monkeypatch.setattr(coded_search, "CODED_MAX_TIES", most_ties)
    for seed, k in enumerate([1, 2, 5, 11, 40, 299, 300]):
        assert assert_as_one_hot(*problem(seed, 300, numbers, levels), k, metric)._coded


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_codes_by_default(metric):
    assert assert_as_one_hot(*problem(0, 9_000, 5, [12, 300], queries=20), 10, metric, "auto")._coded


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_sparse_rows(metric, monkeypatch):
    monkeypatch.setattr(row_search, "DENSE_ONE_HOT_MAX_BYTES", 0)
    for seed in range(4):
        assert assert_as_one_hot(*problem(seed, 300, seed % 2, [200] * 3), 7, metric)._is_sparse


@pytest.mark.parametrize(("metric", "levels"), [("euclidean", [12, 900]), ("cosine", [900, 900])])
def test_a_level_takes_no_column(metric, levels):
    rows, queries, cleaning = problem(1, 30_000, 5, levels, queries=3)
    RowSearch(rows[:50], cleaning, metric, None, backend="numpy").nearest(queries, 5)  # for its imports
    tracemalloc.start()
    RowSearch(rows, cleaning, metric, None, backend="numpy").nearest(queries, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(rows) * cleaning.width / 4
