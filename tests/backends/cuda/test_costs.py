"""What a search costs in launches, waits, bytes and exact distances. The emulator can count these, though not time."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends import load_backend
from accel_knn.backends.protocol import Scope
from accel_knn.metrics import metric_named
from accel_knn.runtime.job import Job

from ...helpers import assert_same, by_full_sort, normal, search_with_tally


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product", "hamming", "manhattan"])
@pytest.mark.parametrize("count", [1, 200])
def test_a_batch_takes_at_most_six_launches_and_one_wait(emulator, metric, count):
    data, queries, mask = normal(5000, 16), normal(count, 16), np.arange(5000) % 3 > 0
    block = load_backend("cupy").prepare(emulator.asarray(data), metric_named(metric), count, Job())
    best = ak.Neighbors(emulator.asarray(np.full((count, 10), np.inf)), emulator.asarray(np.full((count, 10), -1)))
    emulator.reset_counts()
    block.nearest(emulator.asarray(queries), Scope(mask=mask), best, Job())
    assert emulator.launches.total() <= 6 and emulator.synchronisations == 1 and not emulator.is_busy
    expected = by_full_sort(data, queries, 10, metric, mask)
    assert_same([part.get() for part in best], [expected.distances.astype(float), expected.indices])


@pytest.mark.parametrize(("columns", "most"), [(128, 2), (768, 4)])
def test_a_large_k_measures_few_rows_for_each_neighbour(emulator, columns, most):
    data, queries = normal(20_000, columns), normal(2, columns)
    found, job = search_with_tally(data, queries, 200, backend="cupy")
    assert_same(found, by_full_sort(data, queries, 200))
    assert 2 * 200 <= job.measured <= most * 2 * 200 and emulator.launches["finish"] == 1


@pytest.mark.parametrize(("metric", "k"), [("euclidean", 1), ("euclidean", 300), ("manhattan", 5), ("euclidean", 0)])
def test_scans_and_rescans_keep_within_the_memory_limit(emulator, tune, metric, k):
    """Half of the rows are equal, so every query near them takes each kind of rescan."""
    tune(gpu_buffer_bytes=1_000_000, gpu_queries_that_repay_slices=np.inf)
    emulator.multiprocessors = 1  # Each has logs of its own, which are small only beside the real limit.
    data = normal(6000, 16)
    data[::2] = 0
    index, queries = ak.Index(data, metric=metric, backend="cupy"), data[:100] / 2
    kept, in_use = emulator.bytes_in_use, []
    emulator.before_launch = lambda name: in_use.append(emulator.bytes_in_use)
    index.search(queries, k) if k else index.radius_search(queries, 1)
    assert 300_000 < max(in_use) - kept <= 1_000_000


@pytest.mark.parametrize("mapped", [False, True])
def test_host_rows_and_queries_go_up_once_and_the_result_comes_down_once(emulator, tune, tmp_path, mapped):
    tune(block_bytes=40_000)
    data, queries = normal(4000, 32), normal(30, 32)
    np.save(tmp_path / "rows.npy", data)
    found = ak.search(np.load(tmp_path / "rows.npy", mmap_mode="r") if mapped else data, queries, 500, backend="cupy")
    assert_same(found, by_full_sort(data, queries, 500))
    centre, sample, counts = 8 * 32, 63 * 8 * 32, 40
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


def test_few_rows_do_not_overflow_the_logs(emulator):
    """Each tile then holds an eighth of the rows, whose lengths must not differ so much that all pass its test."""
    index, queries = ak.Index(normal(1024, 128), backend="cupy"), normal(64, 128, seed=1)
    for _ in range(2):  # The second search has only the room that the first one needed.
        assert index.explain(queries, 1).methods == {"gpu int8": 1}
