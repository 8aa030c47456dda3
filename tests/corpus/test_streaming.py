"""Rows that stay on the disk: memory maps and mapped saved indexes."""

import pickle
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

import accel_knn as ak
from accel_knn import metrics
from accel_knn.backends import load_backend
from accel_knn.backends.protocol import Scope
from accel_knn.corpus import storage
from accel_knn.inputs.mapped import WatchedFile
from accel_knn.runtime.job import Job
from tests.thresholds import tuning

from ..helpers import EXACT_METRICS, assert_same, by_full_sort, normal, run_python

DATA, QUERIES = np.tile(normal(100, 6), (3, 1)), normal(9, 6)  # every distance ties across blocks


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(tuning, "block_bytes", 2_500)
    monkeypatch.setattr(storage, "CHECKED_BLOCK_BYTES", 25 * 24)


@pytest.fixture
def saved_index(tmp_path):
    ak.Index(DATA).save(tmp_path / "index")
    return tmp_path / "index"


def mapped(rows, folder):
    np.save(folder / "rows.npy", rows)
    return np.load(folder / "rows.npy", mmap_mode="r")


def damage_row(path, row):
    content = bytearray(path.read_bytes())
    content[content.index(DATA.tobytes()) + row * 24] ^= 1
    path.write_bytes(content)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a map is read in place")
def test_a_map_is_read_once_and_in_order(tmp_path, monkeypatch):
    blocks, read = [], WatchedFile.read
    monkeypatch.setattr(WatchedFile, "read", lambda *given: blocks.append(read(*given)) or blocks[-1])
    assert_same(ak.search(mapped(DATA, tmp_path), QUERIES, 5), by_full_sort(DATA, QUERIES, 5))
    assert len(blocks) > 5 and np.array_equal(np.concatenate(blocks), DATA)


@pytest.mark.parametrize("queries", [QUERIES, None])
@pytest.mark.parametrize(("metric", "value", "fault"), [("euclidean", np.nan, "NaN"), ("cosine", 0, "a zero vector")])
def test_a_bad_row_of_a_map_has_its_number(tmp_path, queries, metric, value, fault):
    data = DATA.copy()
    data[271] = value
    with pytest.raises(ValueError, match=f"Row 271 of data .*{fault}"):
        ak.search(mapped(data, tmp_path), queries, 2, metric=metric)


@pytest.mark.parametrize("metric", EXACT_METRICS)
def test_a_mapped_index_answers_as_a_loaded_one(tmp_path, metric):
    whole, mask = ak.Index(DATA, metric=metric), np.arange(300) % 3 > 0
    whole.save(tmp_path / "index")
    index = ak.Index.load(tmp_path / "index", mmap=True)
    assert repr(index) == repr(whole)
    for queries in (QUERIES, None, []):
        assert_same(index.search(queries, 4, mask=mask), whole.search(queries, 4, mask=mask))
        assert_same(index.radius_search(queries, 1), whole.radius_search(queries, 1))


def test_a_mapped_index_can_be_saved_pickled_and_grown(saved_index):
    index = ak.Index.load(saved_index, mmap=True)
    index.save(saved_index.with_name("copy"))
    assert saved_index.with_name("copy").read_bytes() == saved_index.read_bytes()
    assert_same(pickle.loads(pickle.dumps(index)).search(QUERIES, 4), by_full_sort(DATA, QUERIES, 4))
    index.add(QUERIES)
    assert_same(index.search(QUERIES, 4), by_full_sort(np.vstack([DATA, QUERIES]), QUERIES, 4))


def test_each_block_is_verified_once_when_first_read(saved_index, monkeypatch):
    verified, crc32 = [], zlib.crc32
    monkeypatch.setattr(zlib, "crc32", lambda block: verified.append(block.nbytes) or crc32(block))
    index = ak.Index.load(saved_index, mmap=True)
    assert not verified
    index.search(QUERIES, 1), index.search(QUERIES, 1)
    assert verified == [600] * 12


@pytest.mark.parametrize(
    "use",
    [
        lambda index, path: index.search(QUERIES, 1),
        lambda index, path: index.radius_search(None, 1),
        lambda index, path: index.add(QUERIES),
        lambda index, path: index.save(path.with_name("copy")),
        lambda index, path: pickle.dumps(index),
    ],
)
def test_damage_is_found_by_whatever_reads_it(saved_index, use):
    damage_row(saved_index, 299)
    index = ak.Index.load(saved_index, mmap=True)
    for _ in range(2):
        with pytest.raises(ValueError, match="damaged: the rows from 275 on"):
            use(index, saved_index)
    assert list(saved_index.parent.iterdir()) == [saved_index]


def test_a_mapped_index_notices_a_change_after_it_verified(saved_index):
    index = ak.Index.load(saved_index, mmap=True)
    index.search(QUERIES, 1)
    np.memmap(saved_index, np.uint8, "r+")[-100] ^= 1
    with pytest.raises(RuntimeError, match="index has changed"):
        index.search(QUERIES, 1)


def test_a_file_of_version_1_maps():
    index = ak.Index.load(Path(__file__).parents[1] / "formats" / "index-v1.safetensors", mmap=True)
    assert index.search([4, 5], 3).indices.tolist() == [2, 1, 0]


def test_saving_converts_a_block_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "CHECKED_BLOCK_BYTES", 100_000)
    index = ak.Index(mapped(np.arange(2_000_000, dtype=np.uint8).reshape(-1, 100), tmp_path))
    tracemalloc.start()
    index.save(tmp_path / "index")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6 and ak.Index.load(tmp_path / "index").search(np.arange(100, 200), 1).indices == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only there does RLIMIT_DATA cap all anonymous memory")
def test_data_larger_than_the_memory_that_the_process_may_use(tmp_path):
    data = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, (2**20, 128))  # a sparse file
    data[-3], data[77] = 1, 2
    printed = run_python(f"""
        import resource, numpy as np, psutil, accel_knn as ak
        data, queries = np.load({str(tmp_path / "rows.npy")!r}, mmap_mode="r"), np.full((1, 128), 1.25)
        ak.search(queries, queries, 1, backend="numba")
        resource.setrlimit(resource.RLIMIT_DATA, [psutil.Process().memory_info().data + data.nbytes // 2] * 2)
        print(ak.search(data, queries, 3, backend="numba", n_jobs=2).indices)
        try:
            data.copy()
        except MemoryError:
            print("capped")
    """)
    assert printed.split() == ["[[1048573", "77", "0]]", "capped"]


@pytest.mark.parametrize("first_row", [2**31 - 150, 2**32 - 150])
def test_a_block_numbers_its_rows_past_32_bits(backend, first_row):
    job, best = Job(), ak.Neighbors(np.full((9, 5), np.inf), np.full((9, 5), -1))
    block = load_backend(backend).prepare(DATA, metrics.EUCLIDEAN, np.inf, job)
    block.nearest(QUERIES, Scope(first_row), best, job)
    distances, indices = by_full_sort(DATA, QUERIES, 5)
    assert_same(best, (distances, indices + first_row))


@pytest.mark.parametrize("removed", [[], [0, 5], range(200)])
def test_a_mapped_index_saved_over_its_own_file_goes_on_answering(saved_index, removed):
    index, expected = ak.Index.load(saved_index, mmap=True, backend="numpy"), ak.Index(DATA, backend="numpy")
    for each in (index, expected):
        each.remove(removed)
    index.save(str(saved_index))
    assert not index._snapshot.corpus.resident
    for each in (index, ak.Index.load(saved_index, backend="numpy")):
        assert_same(each.search(QUERIES, 4), expected.search(QUERIES, 4))
    expected.save(saved_index)
    with pytest.raises(RuntimeError, match="has changed"):
        index.search(QUERIES, 4)
