"""Which kernel runs and how much it prunes, on both sides of each switch."""

import numpy as np
import pytest
from scipy.stats import binom

import accel_knn as ak
from accel_knn.backends import load_backend, quantisation
from accel_knn.backends.cuda.plan import guess_rank
from accel_knn.backends.protocol import Scope
from accel_knn.metrics import metric_named
from accel_knn.runtime.job import Job
from tests.thresholds import tuning

from ...helpers import (
    HARD_DATA,
    METRICS,
    assert_agrees,
    assert_same,
    by_full_sort,
    hard_data,
    normal,
    search_with_tally,
)


def checked_search(data, queries, k, metric="euclidean", mask=None):
    """The job's tally, after comparing its answer with the reference's."""
    found, job = search_with_tally(data, queries, k, metric, "cupy", mask=mask)
    assert_agrees(found, by_full_sort(data, queries, k, metric, mask), metric)
    return job


@pytest.fixture
def screening(cupy):
    if not load_backend("cupy").device.can_screen:
        pytest.skip("This card has no screen.")


def rows_for(metric, count, columns):
    return normal(count, 8 * columns) > 0.5 if metric in ("jaccard", "dice") else normal(count, columns)


@pytest.mark.parametrize(
    ("metric", "kernel"),
    [(metric, "gpu int8") for metric in ("euclidean", "sqeuclidean", "cosine", "correlation", "inner_product")]
    + [(metric, "gpu bits") for metric in ("hamming", "jaccard", "dice")],
)
def test_one_screen_sees_each_pair_once_and_few_survive(screening, metric, kernel):
    job = checked_search(rows_for(metric, 6001, 70), rows_for(metric, 9, 70), 5, metric)
    assert job.screened == {kernel: 6001 * 9}
    assert job.measured < 9 * 20


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", 3.0])
def test_other_metrics_see_each_pair_once(cupy, metric):
    assert checked_search(normal(3001, 20), normal(9, 20), 5, metric).screened == {"gpu exact": 3001 * 9}


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("metric", "columns"),
    [*(("euclidean", n) for n in (20, 128, 130, 768, 769, 1025)), ("hamming", 20), ("hamming", 40)],
)
def test_every_lane_of_both_main_loops(emulator, capability, metric, columns):
    """Narrow queries stay in shared memory, and wider ones are loaded again. Each block takes several tiles."""
    emulator.capability, emulator.multiprocessors = capability, 4
    job = checked_search(normal(1100 if columns < 200 else 400, columns), normal(270, columns), 3, metric)
    assert list(job.screened) == ["gpu bits" if metric == "hamming" else "gpu int8"]


@pytest.mark.parametrize("more", [0, 1])
def test_the_hopper_loop_has_a_widest_row(emulator, tune, more):
    tune(gpu_most_hopper_slabs=1)
    sources = []
    emulator.RawModule = lambda load=emulator.RawModule, **source: sources.append(source) or load(**source)
    checked_search(normal(200, 128 + more), normal(3, 128 + more), 2)
    assert any("path" in source for source in sources) != more


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_from_sm_100_bits_are_counted_without_the_tensor_cores(emulator, metric):
    emulator.capability = 120
    emulator.edit_source = lambda code: code.replace("add_common_bits(dots", "if (0) add_common_bits(dots")
    job = checked_search(rows_for(metric, 700, 40), rows_for(metric, 140, 40), 3, metric)
    assert set(job.screened) == {"gpu bits"}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("capability", "screens"), [(75, False), (80, True)])
def test_screens_start_at_sm_80(emulator, metric, capability, screens):
    emulator.capability = capability
    checked_search(normal(500, 20), normal(9, 20), 5, metric)
    assert ("scan" in emulator.launches) == (screens and metric in ("euclidean", "cosine", "hamming"))


@pytest.mark.parametrize(
    ("metric", "columns", "kernel"),
    [
        ("euclidean", tuning.gpu_fewest_screened_columns - 1, "gpu exact"),
        ("euclidean", tuning.gpu_fewest_screened_columns, "gpu int8"),
        ("euclidean", quantisation.MAX_COLUMNS, "gpu int8"),
        ("euclidean", quantisation.MAX_COLUMNS + 1, "gpu exact"),
        ("hamming", tuning.gpu_fewest_screened_words - 1, "gpu exact"),
        ("hamming", tuning.gpu_fewest_screened_words, "gpu bits"),
    ],
)
def test_widths_that_have_a_screen(screening, metric, columns, kernel):
    assert set(checked_search(normal(4, columns), normal(2, columns), 2, metric).screened) == {kernel}


@pytest.mark.parametrize("k", [1, 5, 10, 100, 1000, 10**5])
@pytest.mark.parametrize("share", [1 / 16, 1 / 4, 1 / 2, 1])
def test_a_guess_is_too_low_for_about_one_query_in_100000(k, share):
    rank = guess_rank(k, share)
    assert rank == k or binom.sf(rank - 1, k, share) < 3e-5
    assert rank < 4 or binom.sf(rank - 4, k, share) > 1e-6 or rank - 4 < 1.001 * k * share


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("order", ["far to near", "near to far", "every 16th near"])
def test_the_order_of_the_rows_does_not_spoil_the_guess(screening, tune, metric, order):
    tune(gpu_first_survivors=2)
    data = normal(40_000, 8)
    data = data[np.argsort(np.linalg.norm(data, axis=1))]
    data = {"far to near": data[::-1], "near to far": data}.get(order, data.reshape(16, -1, 8).swapaxes(0, 1))
    assert len(checked_search(data.reshape(-1, 8), normal(4, 8) / 100, 50, metric).screened) == 1


@pytest.mark.parametrize("metric", ["euclidean", "inner_product", "hamming", "manhattan"])
@pytest.mark.parametrize("by_warp", [False, True])
def test_a_guess_that_is_too_low_is_found_out(screening, tune, monkeypatch, metric, by_warp):
    tune(gpu_fewest_queries_by_warp=1 if by_warp else 100)
    monkeypatch.setattr("accel_knn.backends.cuda.plan.guess_rank", lambda k, share: 1)
    data = normal(3001, 16)
    explained = ak.Index(data, metric=metric, backend="cupy").explain(normal(6, 16), 16)
    assert sum(share for name, share in explained.methods.items() if "rescan" in name) > 0.3
    assert "second scan" in str(explained)
    assert checked_search(data, normal(6, 16), 16, metric).screened.total() == 6 * 3001


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("by_warp", [False, True])
def test_guessed_bounds_on_hard_data(screening, tune, metric, by_warp):
    """The conformance suite's rows are too few for a guess from a part of them."""
    tune(gpu_largest_capacity=1024, gpu_fewest_queries_by_warp=1 if by_warp else 100, gpu_queries_that_repay_slices=1)
    for name in HARD_DATA:
        checked_search(*hard_data(name, 4200, 12, 3), 4, metric)


@pytest.mark.parametrize(("metric", "columns"), [("hamming", 8), ("euclidean", 2), ("cosine", 8)])
def test_rows_that_all_tie(screening, metric, columns):
    job = checked_search(np.ones((20_000, columns)), -np.ones((3, columns)), 5, metric)
    assert +job.screened == {"gpu exact rescan": 3 * 20_000}


@pytest.mark.parametrize(("capacity", "method"), [(9000, "gpu int8 rescan"), (3999, "gpu exact rescan")])
def test_only_a_query_that_overflows_runs_again(screening, tune, capacity, method):
    tune(gpu_largest_capacity=capacity)
    data, queries = normal(4000, 16), normal(10, 16)
    data = np.r_[data, np.full((4000, 16), 5, data.dtype)]
    queries[7] = 5
    assert +checked_search(data, queries, 5).screened == {"gpu int8": 9 * len(data), method: len(data)}


@pytest.mark.parametrize(
    ("gap", "queries", "method"),
    [(400, 70, "gpu slices rescan"), (400, 60, "gpu exact rescan"), (1e11, 70, "gpu exact rescan")],
)
def test_far_clusters_get_the_slices_if_enough_queries_need_them(screening, tune, gap, queries, method):
    tune(gpu_largest_capacity=1000)
    rows = normal(6000 + queries, 40, float) + gap * (np.arange(6000 + queries) % 2)[:, None]
    job = checked_search(rows[:6000], rows[6000:], 3, mask=np.arange(6000) % 5 > 0)
    assert list(+job.screened) == [method] and (job.measured < 10 * queries) == ("slices" in method)


def test_an_index_learns_how_much_room_its_rows_need(emulator, tune):
    """Each row has near-duplicates that the codes cannot tell apart."""
    tune(gpu_first_survivors=1.4)
    data = np.repeat(normal(30, 16), 620, axis=0) + normal(18_600, 16) / 1000
    index = ak.Index(data, backend="cupy")
    assert "gpu int8 rescan" in index.explain(data[::400], 5).methods
    assert list(index.explain(data[::400], 5).methods) == ["gpu int8"]


def test_a_few_queries_among_many_equal_rows_do_not_defeat_the_screen(emulator):
    data, queries = normal(30_000, 16), normal(512, 16) + 1
    data[::3] = queries[::8] = -2
    index = ak.Index(data, backend="cupy")
    assert [index.explain(queries, 1).methods["gpu int8"] for _ in range(2)] == [7 / 8, 7 / 8]


@pytest.mark.parametrize("extra", [0, 1])
def test_a_buffer_that_is_just_full_and_one_that_overflows(cupy, tune, extra):
    tune(gpu_largest_capacity=128)
    data = np.r_[np.linspace(1, 2, 128 + extra), np.full(130, 20.0)][:, None]
    found, job = [], Job()
    block = load_backend("cupy").prepare(data, metric_named("euclidean"), 1, job)
    block.within(np.zeros((1, 1)), Scope(), 3.0, lambda query, rows, distances: found.extend(rows), job)
    assert sorted(found) == list(range(128 + extra)) and ("gpu exact rescan" in job.screened) == extra


@pytest.mark.parametrize("metric", ["euclidean", "inner_product", "hamming", "manhattan"])
@pytest.mark.parametrize("rows", [1, 127, 128, 129, 257])
def test_padding_is_never_a_result(cupy, metric, rows):
    """Nothing is out of reach here, so the rows and queries that fill up a tile pass every test of distance."""
    data, queries = normal(rows, 9), normal(17, 9)
    checked_search(data, queries, rows, metric)
    found = ak.Index(data, metric=metric, backend="cupy").radius_search(queries, np.inf)
    assert_same([found.indices], [by_full_sort(data, queries, rows, metric).indices.ravel()])


@pytest.fixture
def with_a_tree(cupy, tune):
    tune(gpu_pairs_that_repay_a_tree=0, gpu_queries_that_repay_a_tree=1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "chebyshev", 3.0])
@pytest.mark.parametrize(("rows", "columns", "k"), [(5000, 3, 16), (1025, 7, 256), (33, 2, 33), (1, 1, 1)])
def test_the_tree(with_a_tree, metric, rows, columns, k):
    job = checked_search(normal(rows, columns), normal(9, columns), k, metric)
    assert list(job.screened) == ["gpu tree"] and job.measured <= 9 * 1025


def test_the_tree_on_hard_data_and_with_masks(with_a_tree):
    for name in HARD_DATA:
        job = checked_search(*hard_data(name, 1100, 2, 3), 4, mask=np.arange(1100) % 9 > 0)
        assert job.measured < 3 * 400 or "scale" in name or "far" in name, name
    checked_search(normal(1100, 2), None, 3, mask=np.arange(1100) % 300 == 0)


def test_the_tree_finds_the_rows_within_a_radius(with_a_tree, tune):
    tune(gpu_largest_capacity=500)
    data = normal(2000, 3)
    for radius in (0, 0.3, 1.5, np.inf):
        found, expected = (ak.Index(data, backend=it).radius_search(data[:9], radius) for it in ("cupy", "numpy"))
        assert_same(found, expected)


def test_the_tree_is_built_once_it_is_repaid(cupy, tune):
    tune(gpu_pairs_that_repay_a_tree=10 * 500, gpu_queries_that_repay_a_tree=10)
    index, queries = ak.Index(normal(500, 3), backend="cupy"), normal(12, 3)
    methods = [name for k in (3, 3, 257) for name in index.explain(queries, k).methods]
    assert methods == ["gpu exact", "gpu tree", "gpu exact"]


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
@pytest.mark.parametrize("k", [255, 256, 257, 2049, 5000])
def test_any_k(cupy, metric, k):
    checked_search(normal(5000, 8), normal(2, 8), k, metric)


def test_top_k_beyond_the_buffer(cupy, tiny_pieces):
    matrix = np.random.default_rng(0).integers(300, size=(3, 3000))
    for k in (3, 700):
        assert_same(ak.top_k(matrix, k, backend="cupy"), ak.top_k(matrix, k, backend="numpy"))


@pytest.mark.parametrize("metric", ["euclidean", "hamming", "manhattan"])
@pytest.mark.parametrize("kept", [2, 20, 1000])
def test_a_mask_needs_no_second_scan(screening, tune, metric, kept):
    tune(gpu_first_survivors=2)
    job = checked_search(normal(12_001, 16), normal(9, 16), 5, metric, np.arange(12_001) % kept == 0)
    assert len(job.screened) == 1


@pytest.mark.parametrize(("metric", "kernel"), [("euclidean", "scan"), ("manhattan", "scan_exactly")])
def test_launches_stay_short_and_the_host_keeps_pace(emulator, tune, metric, kernel):
    tune(gpu_screened_terms_per_launch=64 * 300 * 128, gpu_exact_terms_per_launch=64 * 100 * 32)
    checked_search(normal(300, 16), normal(3 * 64, 16), 1, metric)
    assert emulator.synchronisations >= emulator.launches[kernel] == (3 if kernel == "scan" else 9)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i4"])
def test_rows_that_vector_loads_can_and_cannot_read(screening, cupy, dtype):
    values = np.abs(normal(300, 24) * 20).astype(dtype)
    on_card = cupy.asarray(values)
    for view in (lambda x: x, lambda x: x[:, 1:21], lambda x: x[:, :22], lambda x: x[:, ::2]):
        found = ak.search(view(on_card), view(values)[:3], 4, metric="cosine")
        assert_same(found, by_full_sort(view(values), view(values)[:3], 4, "cosine"))


@pytest.mark.parametrize("name", ["euclidean", "hamming", "manhattan"])
def test_row_numbers_beyond_32_bits(cupy, name):
    data, metric, first = normal(300, 8), metric_named(name), 2**40
    best = ak.Neighbors(np.full((300, 3), np.inf), np.full((300, 3), -1))
    block = load_backend("cupy").prepare(metric.operand(data), metric, 300, Job())
    block.nearest(metric.operand(data), Scope(first, own_row=first), best, Job())
    assert_same([best.indices - first], [by_full_sort(data, None, 3, name).indices])


@pytest.mark.parametrize("metric", ["euclidean", "hamming", "manhattan"])
def test_byte_offsets_beyond_32_bits(cupy, metric):
    data, spread_out = normal(20, 8), cupy.empty((20, 2**26), np.float32)[:, :8]
    for i, row in enumerate(data):
        spread_out[i].set(row)
    found = ak.search(spread_out, data, 3, metric=metric, backend="cupy")
    assert_same(found, by_full_sort(data, data, 3, metric))
