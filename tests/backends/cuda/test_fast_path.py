"""A small search of rows that are ready on a card skips the driver, and must answer and refuse as the driver does."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.engine.driver import Search
from accel_knn.runtime.gpu_arrays import lies_on_gpu, to_host

from ...helpers import assert_same, by_full_sort, normal

DATA, QUERIES = normal(300, 9), normal(7, 9)


@pytest.fixture
def driven(monkeypatch):
    """Has an entry for each search that the driver ran."""
    searches, nearest = [], Search.nearest
    monkeypatch.setattr(Search, "nearest", lambda *arguments: searches.append(1) or nearest(*arguments))
    return searches


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "manhattan", "hamming", "correlation"])
@pytest.mark.parametrize("on_card", [False, True])
def test_it_answers_as_the_driver_does(cupy, driven, metric, on_card):
    index = ak.Index(cupy.asarray(DATA), metric=metric, backend="cupy", ids=np.arange(300) + 1000)
    for queries in (QUERIES, QUERIES[0], QUERIES.astype(float), QUERIES.astype("f2")):
        found = index.search(cupy.asarray(queries) if on_card else queries, 4)
        distances, rows = ak.search(DATA, queries, 4, metric=metric, backend="numpy")
        assert lies_on_gpu(found.indices) == on_card
        assert_same(list(map(to_host, found)), (distances, rows + 1000))
        assert len(driven) == 1 + (metric in ("hamming", "correlation"))  # One is the reference's.
        driven.clear()


def test_added_and_removed_rows_count(cupy):
    index = ak.Index(cupy.asarray(DATA), backend="cupy")
    index.add(cupy.asarray(QUERIES))
    for _ in range(2):
        assert_same(index.search(QUERIES, 4), by_full_sort(np.r_[DATA, QUERIES], QUERIES, 4))
    index.remove(np.arange(300, 307))
    assert_same(index.search(QUERIES, 4), by_full_sort(DATA, QUERIES, 4))


@pytest.mark.parametrize(
    ("queries", "k", "message"),
    [
        (QUERIES * np.where(np.arange(7) == 3, np.nan, 1)[:, None], 2, "NaN"),
        (QUERIES * 0, 2, "zero"),
        (QUERIES[:, :8].copy(), 2, "Unequal widths"),
        (QUERIES, 301, "301"),
        (QUERIES, 0, "k "),
    ],
)
@pytest.mark.parametrize("on_card", [False, True])
def test_bad_arguments_are_named(cupy, queries, k, message, on_card):
    index = ak.Index(cupy.asarray(DATA), metric="cosine", backend="cupy")
    with pytest.raises(ValueError, match=message):
        index.search(cupy.asarray(queries) if on_card else queries, k)
