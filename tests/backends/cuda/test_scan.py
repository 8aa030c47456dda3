"""Which kernel runs and how much it prunes, on both sides of each switch."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends import load_backend
from accel_knn.backends.cuda import operands, scan, sieves
from accel_knn.backends.protocol import Scope
from accel_knn.metrics import metric_named
from accel_knn.runtime.job import Job

from ...helpers import METRICS, assert_agrees, assert_same, by_full_sort, hard_data, normal, search_with_tally


def checked_search(data, queries, k, metric="euclidean", mask=None):
    """The job's tally, after comparing its answer with the reference's."""
    found, job = search_with_tally(data, queries, k, metric, "cupy", mask=mask)
    assert_agrees(found, by_full_sort(data, queries, k, metric, mask), metric)
    return job


@pytest.fixture
def screening(cupy):
    if not load_backend("cupy").device.can_screen:
        pytest.skip("This card has no screen.")


@pytest.mark.parametrize(
    ("metric", "kernel"),
    [("euclidean", "gpu int8"), ("cosine", "gpu int8"), ("hamming", "gpu bits")]
    + [(metric, "gpu exact") for metric in ("manhattan", "chebyshev", 3.0)],
)
def test_one_kernel_sees_each_pair_once_and_few_survive(screening, metric, kernel):
    job = checked_search(normal(6001, 70), normal(9, 70), 5, metric)
    assert job.screened == {kernel: 6001 * 9}
    assert job.refined < 9 * 250


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_every_lane_of_several_full_tiles(screening, metric):
    job = checked_search(normal(900, 40), normal(300, 40), 3, metric)
    assert "gpu exact" not in job.screened and job.refined < 300 * 200


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("capability", "screens"), [(75, False), (80, True)])
def test_screens_start_at_sm_80(emulator, metric, capability, screens):
    emulator.capability = capability
    checked_search(normal(500, 20), normal(9, 20), 5, metric)
    assert ("screen" in emulator.launches) == (screens and metric in ("euclidean", "cosine", "hamming"))


@pytest.mark.parametrize(
    ("metric", "columns", "kernel"),
    [
        ("euclidean", operands.FEWEST_SCREENED_COLUMNS - 1, "gpu exact"),
        ("euclidean", operands.FEWEST_SCREENED_COLUMNS, "gpu int8"),
        ("euclidean", operands.MOST_SCREENED_COLUMNS, "gpu int8"),
        ("euclidean", operands.MOST_SCREENED_COLUMNS + 1, "gpu exact"),
        ("hamming", operands.FEWEST_SCREENED_WORDS - 1, "gpu exact"),
        ("hamming", operands.FEWEST_SCREENED_WORDS, "gpu bits"),
    ],
)
def test_widths_that_have_a_screen(screening, metric, columns, kernel):
    assert set(checked_search(normal(4, columns), normal(2, columns), 2, metric).screened) == {kernel}


def test_rows_sorted_from_far_to_near_do_not_overflow(screening):
    """In their own order, every one of them would beat the bound."""
    data = normal(20_000, 8)
    job = checked_search(data[np.argsort(-np.linalg.norm(data, axis=1))], normal(4, 8) / 100, 5)
    assert set(job.screened) == {"gpu int8"} and job.refined < 4 * 2000


@pytest.mark.parametrize(("metric", "columns"), [("hamming", 8), ("euclidean", 2)])
def test_ties_do_not_fill_the_buffers(screening, metric, columns):
    job = checked_search(np.ones((20_000, columns)), np.zeros((3, columns)), 5, metric)
    assert job.screened.total() == 3 * 20_000 and job.refined == 3 * 128


def test_only_a_query_that_overflows_runs_again(screening, monkeypatch):
    monkeypatch.setattr(scan, "LARGEST_CAPACITY", 256)
    data, queries = normal(4000, 16), normal(10, 16)
    data[::2] = queries[7] = 50
    job = checked_search(data, queries, 3)
    assert job.screened["gpu int8"] == 10 * 4000 and 0 < job.screened["gpu exact"] <= 4000


def test_a_defeated_screen_is_dropped(screening, monkeypatch):
    monkeypatch.setattr(scan, "LARGEST_CAPACITY", 256)
    job = checked_search(*hard_data("far clusters in float64", 8000, 16, 6), 3)
    assert 0 < job.screened["gpu int8"] < 6 * 2000 < job.screened["gpu exact"]


@pytest.mark.parametrize("extra", [0, 1])
def test_a_buffer_that_is_just_full_and_one_that_overflows(cupy, monkeypatch, extra):
    """The first round is stripe 0, and the second the other two."""
    monkeypatch.setattr(scan, "LARGEST_CAPACITY", 128)
    monkeypatch.setattr(scan.Scan, "_round_length", lambda self, done, total, sieve: done + 1)
    data = np.r_[np.full(128, 10.0), np.linspace(1, 2, 128 + extra), np.full(128 - extra, 20.0)][:, None]
    assert checked_search(data, np.zeros((1, 1)), 2).screened == {"gpu exact": 384 + 256 * extra}


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
@pytest.mark.parametrize("k", [255, 256, 257, 2049, 5000])
def test_any_k(cupy, metric, k):
    checked_search(normal(5000, 8), normal(2, 8), k, metric)


def test_top_k_beyond_the_buffer(cupy, tiny_pieces):
    matrix = np.random.default_rng(0).integers(300, size=(3, 3000))
    for k in (3, 700):
        assert_same(ak.top_k(matrix, k, backend="cupy"), ak.top_k(matrix, k, backend="numpy"))


def test_a_mask_costs_no_more_refinement(screening):
    data, queries, mask = normal(6001, 16), normal(9, 16), np.arange(6001) % 20 == 0
    assert checked_search(data, queries, 5, mask=mask).refined <= checked_search(data, queries, 5).refined


def test_launches_stay_short(emulator, monkeypatch):
    monkeypatch.setattr(sieves, "SCREENED_TERMS_PER_LAUNCH", 4 * 256 * 64)
    monkeypatch.setattr(sieves, "EXACT_TERMS_PER_LAUNCH", 4 * 128 * 32)
    monkeypatch.setattr(scan, "LARGEST_CAPACITY", 128)
    checked_search(normal(128 * 21, 16), normal(4, 16), 1)
    assert emulator.launches["screen"] >= 11
    checked_search(normal(128 * 21, 16), normal(4, 16), 1, "manhattan")
    assert emulator.launches["scan_exactly"] == 21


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
