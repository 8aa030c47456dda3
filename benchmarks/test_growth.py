"""How the Medium workload grows with cores and with rows. The two sides of each ratio take turns."""

import time
import tracemalloc
from functools import partial

import pytest
from core import MEDIUM

import accel_knn as ak
from accel_knn.bench.workloads import Problem, standard_normal

TURNS = 12
ROWS, COLUMNS, QUERIES = MEDIUM


@pytest.fixture(scope="module")
def searches():
    data, queries = standard_normal(Problem("search", 10 * ROWS, COLUMNS, QUERIES)).values()
    return [partial(ak.Index(rows, backend="numba").search, queries, 10) for rows in (data[:ROWS], data)]


def ratio(benchmark, first, second):
    times = {first: [], second: []}

    def turn():
        for run, seconds in times.items():
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)

    benchmark.group = "Growth"
    benchmark.pedantic(turn, rounds=TURNS)
    return min(times[first]) / min(times[second])


def scratch_megabytes(search):
    tracemalloc.start()
    search(n_jobs=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def test_two_cores(benchmark, searches):
    gain = ratio(benchmark, partial(searches[0], n_jobs=1), partial(searches[0], n_jobs=2))
    benchmark.extra_info["cells"] = ["Two threads against one", f"{gain:.2f} times as fast", "1.8 or more"]


def test_ten_times_the_rows(benchmark, searches):
    growth, (small, large) = ratio(benchmark, *reversed(searches)), map(scratch_megabytes, searches)
    measured = f"{growth:.1f} times as long; result and scratch {large:.2f} MB against {small:.2f}"
    benchmark.extra_info["cells"] = ["Ten times the rows", measured, "11 or less; no more memory"]
