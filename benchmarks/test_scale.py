"""Data larger than the memory that a process may use, and a cluster beside one process. docs/scale.md has the figures.

The first group needs 33 GB of disk, and 20 GB of memory for the page cache and the index beside it. Its files are kept
between runs if SCALE_DATA_DIR names a folder.
"""

import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from distributed import wait

import accel_knn as ak
from accel_knn.distributed.cluster import connect
from accel_knn.runtime.memory import spans

ROWS, COLUMNS, QUERIES, K, SHARD_ROWS, CAP = 16_000_000, 128, 2_000, 10, 250_000, 10**9
CLUSTER_ROWS, CLUSTER_QUERIES, QUERY_CHUNK = 2_000_000, 80_000, 2_000

# It searches each time it is sent a line, and watches its own anonymous memory throughout.
CHILD = """
import resource, sys, threading, time
resource.setrlimit(resource.RLIMIT_DATA, ({cap}, {cap}))
import numpy as np, psutil, accel_knn as ak
from accel_knn.cli import run
def command(data):
    assert run(["search", data, "queries.npy", "-k", "{k}", "-o", "found.npz"]) == 0
    return np.load("found.npz").values()
peak = 0
def watch():
    global peak
    while not time.sleep(0.02):
        used = psutil.Process().memory_info()
        peak = max(peak, used.rss - used.shared)
threading.Thread(target=watch, daemon=True).start()
queries, k, mapped = np.load("queries.npy"), {k}, np.load("data.npy", mmap_mode="r")
ak.search(queries, queries, k, backend="numba")
print(file=sys.stderr, flush=True)
for _ in sys.stdin:
    before = psutil.Process().io_counters().read_bytes
    np.savez("answer.npz", *{search})
    print(peak, psutil.Process().io_counters().read_bytes - before, file=sys.stderr, flush=True)
"""


def normal(rows, seed):
    return np.random.default_rng(seed).standard_normal((rows, COLUMNS), np.float32)


def write_data(_, path):
    data = np.lib.format.open_memmap(path, "w+", np.float32, (ROWS, COLUMNS))
    for span in spans(ROWS, SHARD_ROWS):
        data[span] = normal(SHARD_ROWS, span.start)


def write_reference(data, path):
    """The reference back end's answer to the first two queries."""
    np.savez(path, *ak.search(data, normal(QUERIES, 1)[:2], K, backend="numpy"))


def write_index(data, path):
    ak.Index(data).save(path)


def write_npy_shards(data, path):
    path.mkdir(exist_ok=True)
    for number, span in enumerate(spans(len(data), SHARD_ROWS)):
        np.save(path / f"{number}.npy", data[span])


def write_parquet_shards(data, path):
    path.mkdir(exist_ok=True)
    for number, span in enumerate(spans(len(data), SHARD_ROWS)):
        table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(data[span].ravel(), COLUMNS)})
        pyarrow.parquet.write_table(table, path / f"{number}.parquet", use_dictionary=False)


FILES = {
    "data.npy": write_data,
    "reference.npz": write_reference,
    "index": write_index,
    "npy": write_npy_shards,
    "parquet": write_parquet_shards,
}
WAYS = {
    "map": "ak.search(mapped, queries, k)",
    "load": "ak.Index.load('index', mmap=True).search(queries, k)",
    "npy": "command('npy')",
    "parquet": "command('parquet')",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    kept = os.environ.get("SCALE_DATA_DIR")
    folder = Path(kept) if kept else tmp_path_factory.mktemp("scale")
    np.save(folder / "queries.npy", normal(QUERIES, 1))
    for name, write in FILES.items():
        if not (folder / name).exists():
            write(name == "data.npy" or np.load(folder / "data.npy", mmap_mode="r"), folder / f"draft-{name}")
            (folder / f"draft-{name}").rename(folder / name)
    yield folder
    if not kept:
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def in_memory(folder):
    return ak.Index(np.load(folder / "data.npy", mmap_mode="r"), copy=True)


@pytest.fixture(scope="module")
def first_answers():
    return {}


@pytest.mark.skipif(sys.platform != "linux", reason="only there does RLIMIT_DATA cap all anonymous memory")
@pytest.mark.parametrize("way", WAYS)
def test_larger_than_memory(benchmark, folder, in_memory, way):
    """It takes turns with the index in memory, since a shared machine's speed drifts. One turn fills the cache."""
    command = [sys.executable, "-c", CHILD.format(cap=CAP, k=K, search=WAYS[way])]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    queries, expected, noted = np.load(folder / "queries.npy"), [], defaultdict(list)

    def search_in_memory():
        start = time.perf_counter()
        expected[:] = in_memory.search(queries, K)
        noted["seconds_in_memory"].append(time.perf_counter() - start)

    def search_capped():
        child.stdin.write("\n")
        line = child.stderr.readline()
        assert line[:1].isdigit(), line + child.stderr.read()
        for name, figure in zip(["peak_anonymous_bytes", "bytes_from_disk"], line.split(), strict=True):
            noted[name].append(int(figure))

    benchmark.group = "8 GB of rows in 1 GB of memory"
    with subprocess.Popen(command, cwd=folder, text=True, bufsize=1, **pipes) as child:
        assert child.stderr.readline() == "\n", child.stderr.read()
        benchmark.pedantic(search_capped, setup=search_in_memory, rounds=2)
    benchmark.extra_info.update(noted)
    assert max(noted["peak_anonymous_bytes"]) < CAP
    with np.load(folder / "answer.npz") as answer, np.load(folder / "reference.npz") as reference:
        assert_same(answer.values(), expected)
        assert_same((field[:2] for field in expected), reference.values())


@pytest.mark.parametrize("way", ["one-process", "two-workers"])
def test_cluster(benchmark, first_answers, way):
    """Each side starts with the rows in its memory and the kernels loaded, and ends with the result in this process."""
    benchmark.group = "Two workers beside one process"
    data = da.random.default_rng(0).standard_normal((CLUSTER_ROWS, COLUMNS), chunks=(SHARD_ROWS, -1), dtype="f4")
    queries = normal(CLUSTER_QUERIES, 1)
    if way == "one-process":
        data = data.compute()
        ak.search(data[:1000], queries[:1000], K, backend="numba")
        found = benchmark.pedantic(ak.search, (data, queries, K), {"backend": "numba", "n_jobs": 2}, rounds=2)
    else:
        with connect("local", 2) as client:
            assert list(client.nthreads().values()) == [1, 1]
            data, chunked = data.persist(), da.from_array(queries, (QUERY_CHUNK, -1))
            wait(data)
            client.run(ak.search, queries[:1000], queries[:1000], K, backend="numba")

            def search():
                return dask.compute(*ak.distributed.search(data, chunked, K, backend="numba"))

            found = benchmark.pedantic(search, rounds=2)
    assert_same(found, first_answers.setdefault("cluster", found))


def test_row_numbers_past_32_bits(benchmark, tmp_path):
    """The file is sparse where the system allows it."""
    rows = 2**31 + 10
    data = np.lib.format.open_memmap(tmp_path / "data.npy", "w+", np.uint8, (rows, 1))
    data[[5, rows - 7, rows - 1], 0] = 201, 202, 200
    del data
    benchmark.group = "Row numbers past 2³¹"
    found = benchmark.pedantic(ak.search, (np.load(tmp_path / "data.npy", mmap_mode="r"), [200], 3))
    assert found.indices.tolist() == [rows - 1, 5, rows - 7]


def assert_same(found, expected):
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
