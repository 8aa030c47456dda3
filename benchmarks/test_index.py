"""What ids, filters, narrow rows and small changes cost. The two sides of each ratio take turns in one process.

Run with `-s` to see each ratio: the other side's time over ours.
"""

import time
import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy.spatial import cKDTree

import accel_knn as ak
from accel_knn.bench.workloads import Problem, fashion_mnist

TURNS = 4
QUERIES = 2_000


def speed_ratio(benchmark, ours, theirs):
    """Each side is a function that sets up a run and returns it."""
    times = {ours: [], theirs: []}

    def turn():
        for set_up, seconds in times.items():
            run = set_up()
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)

    benchmark.group = "Index"
    benchmark.pedantic(turn, rounds=TURNS)
    benchmark.extra_info["ratio"] = ratio = min(times[theirs]) / min(times[ours])
    print(f"{benchmark.name}: {ratio:.2f}")
    return ratio


def prepared(rows):
    index = ak.Index(rows)
    index.prepare()
    return index


@pytest.fixture(scope="module")
def images():
    data, queries = fashion_mnist(Problem("search", 60_000, 784, QUERIES)).values()
    return data, queries, prepared(data)


def searching(index, queries, **options):
    return lambda: partial(index.search, queries, 10, **options)


@pytest.mark.parametrize(("dtype", "most_memory"), [("uint8", 2.3), ("float16", 1.7)])
def test_narrow_rows_against_float32(benchmark, images, dtype, most_memory):
    data, queries, plain = images
    rows = data.astype(dtype)
    tracemalloc.start()
    index = prepared(rows)
    memory = tracemalloc.get_traced_memory()[0] / rows.nbytes
    tracemalloc.stop()
    print(f"{dtype}: {memory:.2f} times the input's bytes")
    assert speed_ratio(benchmark, searching(index, queries), searching(plain, queries)) >= 0.95
    assert memory <= most_memory


def test_excluding_100_ids_against_none(benchmark, images):
    data, queries, plain = images
    excluded = np.random.default_rng(0).integers(len(data), size=(QUERIES, 100))
    assert speed_ratio(benchmark, searching(plain, queries, exclude=excluded), searching(plain, queries)) >= 0.8


def test_one_row_in_100_removed_against_none(benchmark, images):
    data, queries, plain = images
    index = prepared(data)
    index.remove(range(0, len(data), 100))
    assert speed_ratio(benchmark, searching(index, queries), searching(plain, queries)) >= 0.8


@pytest.mark.parametrize("pairs_per_row", [0.1, 5, 50])
def test_pairs_in_three_columns_against_scipy(benchmark, pairs_per_row):
    points = np.random.default_rng(0).random((200_000, 3))
    radius = (2 * pairs_per_row / len(points) / (4 / 3 * np.pi)) ** (1 / 3)
    ours = partial(ak.Index(points, backend="numba").pairs, radius)
    theirs = partial(cKDTree(points).query_pairs, radius, output_type="ndarray")
    assert len(ours().first) == len(theirs())
    assert speed_ratio(benchmark, lambda: ours, lambda: theirs) > 1


@pytest.mark.parametrize(("count", "target"), [(1_000, 0.3), (20_000, 1)])
def test_add_one_row_then_search_against_faiss(benchmark, count, target):
    faiss = pytest.importorskip("faiss")
    rows, added, queries = np.split(
        np.random.default_rng(0).standard_normal((count + 1_000, 128), np.float32), [count, count + 500]
    )

    def steps(index):
        for row, query in zip(added[:, None], queries[:, None], strict=True):
            index.add(row)
            index.search(query, 10)

    def theirs():
        index = faiss.IndexFlatL2(128)
        index.add(rows)
        return partial(steps, index)

    assert speed_ratio(benchmark, lambda: partial(steps, prepared(rows)), theirs) >= target
