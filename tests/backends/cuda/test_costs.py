"""What a search costs in launches, waits, bytes and exact distances. The emulator can count these, though not time."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends.cuda.operands import ScreenBound
from accel_knn.backends.cuda.rounds import Rounds
from accel_knn.backends.cuda.screens import survivors_per_neighbour
from accel_knn.metrics import EUCLIDEAN

from ...helpers import assert_same, by_full_sort, normal, search_with_tally


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "hamming", "manhattan"])
@pytest.mark.parametrize("query_is_on_card", [False, True])
def test_one_query_takes_at_most_ten_launches_and_three_waits(emulator, metric, query_is_on_card):
    data, query = normal(5000, 16), normal(1, 16)
    index = ak.Index(emulator.asarray(data), metric=metric)
    asked = emulator.asarray(query) if query_is_on_card else query
    emulator.reset_counts()
    found = index.search(asked, 10)
    assert emulator.launches["screen"] + emulator.launches["scan_exactly"] == 2
    assert emulator.launches.total() <= 10 and emulator.synchronisations <= 3 and not emulator.is_busy
    assert_same([part.get() for part in found] if query_is_on_card else found, by_full_sort(data, query, 10, metric))


@pytest.mark.parametrize(("rows", "columns", "k"), [(10**6, 768, 1000), (10**7, 768, 10)])
def test_one_query_has_two_rounds_on_many_more_rows_too(rows, columns, k):
    plan = Rounds(rows, k, survivors_per_neighbour(columns, EUCLIDEAN, ScreenBound.EUCLIDEAN))
    assert len(plan.fewest(plan.capacity(queries=1), longest=rows)) == 2


@pytest.mark.parametrize("columns", [128, 768])
def test_a_large_k_measures_at_most_three_rows_for_each_neighbour(emulator, columns):
    data, queries = normal(20_000, columns), normal(2, columns)
    found, job = search_with_tally(data, queries, 200, backend="cupy")
    assert_same(found, by_full_sort(data, queries, 200))
    assert 2 * 200 <= job.measured <= 3 * 2 * 200
    assert emulator.launches["measure_survivors"] == emulator.launches["merge"] == 1


@pytest.mark.parametrize("mapped", [False, True])
def test_host_rows_and_queries_go_up_once_and_the_result_comes_down_once(emulator, tune, tmp_path, mapped):
    tune(block_bytes=40_000)
    data, queries = normal(4000, 32), normal(30, 32)
    np.save(tmp_path / "rows.npy", data)
    found = ak.search(np.load(tmp_path / "rows.npy", mmap_mode="r") if mapped else data, queries, 500, backend="cupy")
    assert_same(found, by_full_sort(data, queries, 500))
    centre, sample, counts = 8 * 32, 63 * 8 * 32, 8 * 30
    assert emulator.bytes_uploaded == data.nbytes + queries.nbytes + centre
    assert emulator.bytes_downloaded == 16 * found.indices.size + sample + counts


def test_a_radius_search_brings_down_only_its_pairs(emulator):
    data = normal(3000, 16)
    index = ak.Index(data, backend="cupy")
    emulator.reset_counts()
    found = index.radius_search(data[:20], 4)
    assert 1000 < 16 * len(found.indices) <= emulator.bytes_downloaded < 16 * len(found.indices) + 1000


def test_no_call_returns_while_the_card_is_busy(emulator):
    """The caller may then free or overwrite its arrays from another stream."""
    data = emulator.asarray(normal(200, 16))
    index = ak.Index(data, metric="hamming")
    for call in [
        lambda: ak.Index(data, copy=False),
        lambda: index.add(data),
        lambda: index.get([3]),
        lambda: index.search(data[:2], 3),
        lambda: index.radius_search(data[:2], 200),
        lambda: ak.pairwise_distances(data[:2], data),
        lambda: ak.top_k(data, 2),
    ]:
        emulator.reset_counts()
        call()
        assert emulator.launches and not emulator.is_busy
