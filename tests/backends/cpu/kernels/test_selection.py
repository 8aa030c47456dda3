"""Long lists, their buffers, and scans that start from a guess."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import accel_knn as ak
from accel_knn.backends import load_backend
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.kernels import sorting
from accel_knn.backends.cpu.sources.scan import guess
from accel_knn.backends.protocol import Scope
from accel_knn.metrics import MANHATTAN
from accel_knn.runtime.job import Job
from tests.thresholds import tuning

from ....helpers import assert_same, by_full_sort, hard_data, normal, run_python, search_with_tally
from ..calling import from_python

DISTANCES = arrays(float, st.integers(1, 200), elements=st.floats(0, 1e154) | st.floats(0, 1e-305) | st.integers(0, 3))


def in_order(values, indices):
    order = np.lexsort((indices, values))
    return values[order], indices[order]


@given(DISTANCES, st.integers(0, 2**32))
def test_sorting(values, seed):
    indices = np.random.default_rng(seed).permutation(len(values))
    found = np.empty_like(values), np.empty_like(indices)
    from_python(sorting.sort_into)(values, indices, *found, np.empty_like(indices))
    assert_same(found, in_order(values, indices))


@given(DISTANCES, st.data())
def test_merging(values, source):
    indices, new = np.random.default_rng(0).permutation(len(values)), source.draw(st.integers(0, len(values) // 2))
    kept = in_order(values[new:], indices[new:])
    from_python(sorting.merge)(*kept, *in_order(values[:new], indices[:new]))
    assert_same(kept, [part[: len(values) - new] for part in in_order(values, indices)])


@given(DISTANCES.filter(lambda values: len(values) > sorting.INSERTION_LANES), st.sampled_from(isa.runnable()))
def test_inserting_without_a_branch(values, instructions):
    values = np.where(np.arange(len(values)) % 7 == 6, np.inf, values)
    indices = np.random.default_rng(0).permutation(len(values))
    kept = in_order(values[1:], indices[1:])
    arguments = sorting.InsertionCall(*kept, len(values) - 1, values[0], indices[0])
    sorting.insertion_function(instructions).call(arguments)
    assert_same(kept, [part[:-1] for part in in_order(values, indices)])


@pytest.mark.parametrize("k", [3, sorting.INSERTION_LANES, tuning.unbuffered_max_k, tuning.unbuffered_max_k + 1, 1000])
@pytest.mark.parametrize("name", ["normal", "binary", "outliers", "all rows equal"])
@pytest.mark.parametrize("rows", [tuning.guess_min_rows - 1, 2 * tuning.guess_min_rows])
def test_either_side_of_the_buffer_and_the_guess(name, k, rows):
    data, queries = hard_data(name, rows, 14, 20)
    assert_same(search_with_tally(data, queries, k)[0], by_full_sort(data, queries, k))


@pytest.mark.parametrize(("k", "most_measured"), [(1, 600), (10, 1500), (1000, 4500)])
def test_rows_sorted_from_far_to_near_do_not_all_enter(k, most_measured):
    data = normal(60_000, 24)
    data, queries = data[np.argsort(-np.linalg.norm(data, axis=1))], normal(128, 24) / 100
    found, job = search_with_tally(data, queries, k)
    assert_same(found.of(slice(3)), by_full_sort(data, queries[:3], k))
    assert job.measured < 128 * most_measured


@pytest.mark.parametrize("far_first", [False, True])
def test_one_query_gets_a_guess_only_if_the_first_rows_show_a_need(monkeypatch, far_first):
    data, guessed, real = normal(50_000, 14), [], guess._guess
    monkeypatch.setattr(guess, "_guess", lambda *arguments: guessed.append(1) or real(*arguments))
    data, query = data[np.argsort(-np.linalg.norm(data, axis=1))] if far_first else data, np.zeros((1, 14))
    found, job = search_with_tally(data, query, 3)
    assert_same(found, by_full_sort(data, query, 3))
    assert bool(guessed) == far_first and job.measured < len(data) / 10


def test_a_guess_of_zero_raises_no_underflow():
    with np.errstate(all="raise"):
        assert not search_with_tally(np.zeros((5000, 16)), np.zeros((8, 16)), 10)[0].distances.any()


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
@pytest.mark.parametrize("k", [5, 100])
def test_wrong_guesses_change_nothing(monkeypatch, metric, k):
    """Some are 0, some lie on a neighbour, and some one step above it."""
    data, _ = hard_data("binary", tuning.guess_min_rows, 14, 0)
    expected, random = by_full_sort(data, data[:60], k, metric), np.random.default_rng(0)
    guessed = []

    def wrong(scan, lists, part):
        near = random.choice([0, *expected.distances[0]], len(lists.indices))
        guessed.append(np.nextafter(near, near + random.integers(2, size=len(near))))
        return guessed[-1]

    monkeypatch.setattr(guess, "_guess", wrong)
    assert_same(search_with_tally(data, data[:60], k, metric)[0], expected)
    assert guessed


def test_ctrl_c_stops_top_k_within_one_row():
    """A thread that ran on would leave the row sorted."""
    printed = run_python("""
        import signal, threading, numpy as np, accel_knn as ak
        from accel_knn.backends import load_backend
        from accel_knn.runtime.job import Job
        matrix, columns = np.random.default_rng(0).random((1, 2 * 10**7), "f4"), np.zeros((1, 10**7), np.int64)
        ak.top_k(matrix[:, :9], 1, backend="numba")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        try:
            load_backend("numba").top_k(matrix, columns, Job())
        except KeyboardInterrupt:
            for thread in threading.enumerate()[1:]:
                thread.join()
            print("sorted:", (np.diff(matrix[0, columns[0]]) >= 0).all())
    """)
    assert printed == "sorted: False"


def test_a_row_at_the_guessed_bound_wins_its_tie_with_a_later_one(monkeypatch):
    """The list holds row 9,999 from a block that was searched first."""
    monkeypatch.setattr(guess, "_guess", lambda scan, lists, part: np.full(len(lists.indices), 2.0))
    data = np.full((5000, 1), 3.0) + np.arange(5000)[:, None]
    data[700] = 2
    best = ak.Neighbors(np.full((64, 1), 2.0), np.full((64, 1), 9999))
    load_backend("numba").prepare(data, MANHATTAN, 64, Job()).nearest(np.zeros((64, 1)), Scope(), best, Job(1))
    assert (best.indices == 700).all()
