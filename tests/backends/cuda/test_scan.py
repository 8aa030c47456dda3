"""Which kernel runs and how much it prunes, on both sides of each switch."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends import load_backend, quantisation
from accel_knn.backends.cuda.rounds import Rounds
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
    assert job.measured < 9 * (20 if kernel == "gpu int8" else 1500)  # The bit screens' first round passes every row.


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", 3.0])
def test_other_metrics_see_each_pair_once(cupy, metric):
    assert checked_search(normal(3001, 20), normal(9, 20), 5, metric).screened == {"gpu exact": 3001 * 9}


@pytest.mark.parametrize(
    ("metric", "columns"), [("euclidean", 40), ("euclidean", 128), ("euclidean", 130), ("hamming", 40)]
)
def test_every_lane_of_blocks_that_take_several_stripes(screening, tune, metric, columns):
    """Queries of one or two stages stay in shared memory, and wider ones are loaded again."""
    tune(gpu_blocks_per_multiprocessor=0, gpu_most_stripes_per_block=3, gpu_largest_capacity=640)
    job = checked_search(normal(1100, columns), normal(140, columns), 3, metric)
    assert job.screened.total() == 1100 * 140 and "gpu exact" not in job.screened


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
    assert ("screen" in emulator.launches) == (screens and metric in ("euclidean", "cosine", "hamming"))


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


def test_rows_sorted_from_far_to_near_do_not_overflow(screening, tune):
    """In their own order, every one of them would beat the bound."""
    tune(gpu_slots_for_few_queries=0)
    data = normal(20_000, 8)
    job = checked_search(data[np.argsort(-np.linalg.norm(data, axis=1))], normal(4, 8) / 100, 5)
    assert job.screened == {"gpu int8": 4 * 20_000}


@pytest.mark.parametrize(("metric", "columns"), [("hamming", 8), ("euclidean", 2)])
def test_ties_do_not_fill_the_buffers(screening, tune, metric, columns):
    tune(gpu_slots_for_few_queries=0)
    job = checked_search(np.ones((20_000, columns)), np.zeros((3, columns)), 5, metric)
    assert job.screened.total() == 3 * 20_000


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_a_guess_that_is_too_low_is_found_out(screening, tune, metric):
    tune(gpu_guess_margin=-20)
    job = checked_search(normal(3000, 16), normal(6, 16), 5, metric)
    assert job.screened == {"gpu int8": 2 * 6 * 3000}


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_guessed_bounds_on_hard_data(screening, tune, metric):
    """The conformance suite's rows are too few for more than one round."""
    tune(gpu_largest_capacity=1024)
    for name in HARD_DATA:
        checked_search(*hard_data(name, 1500, 12, 3), 4, metric)


def test_only_a_query_that_overflows_runs_again(screening, tune):
    tune(gpu_largest_capacity=768)
    data, queries = normal(4000, 16), normal(10, 16)
    data[::2] = queries[7] = 50
    job = checked_search(data, queries, 3)
    assert 10 * 4000 < job.screened["gpu int8"] <= 11 * 4000 and 0 < job.screened["gpu exact"] <= 4000


def test_a_defeated_screen_is_dropped(screening, tune):
    tune(gpu_largest_capacity=512)
    job = checked_search(*hard_data("far clusters in float64", 8000, 16, 6), 3)
    assert job.screened["gpu int8"] < 6 * (8000 + 4000) and job.screened["gpu exact"] > 6 * 4000


@pytest.mark.parametrize("extra", [0, 1])
def test_a_buffer_that_is_just_full_and_one_that_overflows(cupy, tune, monkeypatch, extra):
    """The first round is stripe 0, and the second the other two. Two of the slots hold the first round's best."""
    tune(gpu_largest_capacity=128)
    monkeypatch.setattr(Rounds, "fewest", lambda self, capacity, longest: self._ending_at([1], longest))
    data = np.r_[np.full(128, 10.0), np.linspace(1, 2, 126 + extra), np.full(130 - extra, 20.0)][:, None]
    assert (checked_search(data, np.zeros((1, 1)), 2).screened["gpu exact"] > 384) == extra


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
@pytest.mark.parametrize("k", [255, 256, 257, 2049, 5000])
def test_any_k(cupy, metric, k):
    checked_search(normal(5000, 8), normal(2, 8), k, metric)


def test_top_k_beyond_the_buffer(cupy, tiny_pieces):
    matrix = np.random.default_rng(0).integers(300, size=(3, 3000))
    for k in (3, 700):
        assert_same(ak.top_k(matrix, k, backend="cupy"), ak.top_k(matrix, k, backend="numpy"))


def test_a_mask_costs_no_more_exact_distances(screening):
    data, queries, mask = normal(6001, 16), normal(9, 16), np.arange(6001) % 20 == 0
    assert checked_search(data, queries, 5, mask=mask).measured <= checked_search(data, queries, 5).measured


@pytest.mark.parametrize(
    ("metric", "kernel", "launches"), [("euclidean", "screen", 11), ("manhattan", "scan_exactly", 21)]
)
def test_launches_stay_short_and_the_host_keeps_pace(emulator, tune, metric, kernel, launches):
    tune(gpu_screened_terms_per_launch=4 * 256 * 64, gpu_exact_terms_per_launch=4 * 128 * 32)
    checked_search(normal(128 * 21, 16), normal(4, 16), 1, metric)
    assert emulator.launches[kernel] >= launches and emulator.synchronisations >= launches - 1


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
