"""An index of sparse rows grows, shrinks, travels and is saved as a dense one is."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import accel_knn as ak
from accel_knn.corpus import storage
from accel_knn.corpus.index_file import FILE_KIND

from ..helpers import ROOT, assert_same
from ..sparse_data import documents


def dense_answer(rows, queries, k, **options):
    return ak.search(rows.toarray(), queries.toarray(), k, backend="numpy", **options)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_rows_are_added_one_by_one_or_many_at_a_time_dense_or_sparse(backend):
    rows = documents(90, 700)
    index = ak.Index.empty(700, metric="cosine", backend=backend)
    count = 0
    for step, length in enumerate([20, 1, 1, 3, 1, 40, 2, 22]):
        more = rows[count : count + length]
        index.add(more.toarray() if step % 3 == 2 else more)
        count += length
        assert_same(index.search(rows[:5], 4), dense_answer(rows[:count], rows[:5], 4, metric="cosine"))
    assert isinstance(index.get([3, 1]), sparse.csr_array)
    np.testing.assert_array_equal(index.get([89, 21, 0]).toarray(), rows[[89, 21, 0]].toarray(), strict=True)


def test_adding_a_row_does_not_copy_the_others():
    rows = documents(100, 700)
    index = ak.Index(rows[:60], backend="numpy")
    buffers = set()
    for row in range(60, 80):
        index.add(rows[[row]])
        buffers.add(index._snapshot.corpus.rows[:].values.ctypes.data)
    assert len(buffers) == 1


def test_a_dense_index_takes_sparse_rows_and_a_sparse_one_widens():
    rows = documents(30, 700)
    dense = ak.Index(rows[:10].toarray(), backend="numpy")
    dense.add(rows[10:])
    np.testing.assert_array_equal(dense.get(range(30)), rows.toarray())
    narrow = ak.Index((rows[:10] != 0).astype(np.uint8), backend="numpy")
    narrow.add(rows[10:])
    np.testing.assert_array_equal(narrow.get(range(10, 30)).toarray(), rows[10:].toarray())


def test_negative_zeros_of_added_rows_keep_their_bit_under_hamming_distance():
    index = ak.Index(sparse.csr_array([[1.0, 0.0]]), metric="hamming", backend="numpy")
    index.add([1.0, -0.0])
    assert index.search([1.0, 0.0], 2).distances.tolist() == [0, 1]


def test_blocks_follow_when_added_rows_turn_narrow_rows_wide():
    full = np.random.default_rng(0).random((40, 200))
    rows = sparse.vstack([sparse.csr_array(full), documents(900, 200, values=1)]).tocsr()
    index = ak.Index(rows[:40], backend="numba")
    methods = set()
    for start in range(40, 940, 30):
        index.add(rows[start : start + 30])
        assert_same(index.search(rows[38:42], 3), dense_answer(rows[: start + 30], rows[38:42], 3))
        methods.add("inverted index" in index.explain(rows[:2], 3).methods)
    assert methods == {False, True}


def test_an_index_keeps_a_copy():
    rows = documents(30, 700)
    queries = rows.copy()
    index = ak.Index(rows, backend="numpy")
    before = index.search(queries, 3)
    rows.data[:] = 1
    rows.indices[:] = 0
    assert_same(index.search(queries, 3), before)


def test_an_empty_index_may_be_as_wide_as_sparse_rows(tmp_path):
    index = ak.Index.empty(2**31 - 1, backend="numpy")
    index.save(tmp_path / "empty")
    index = ak.Index.load(tmp_path / "empty", backend="numpy")
    row = sparse.csr_array(([2.0], [2**31 - 2], [0, 1]), (1, 2**31 - 1))
    index.add(row, ids=["last"])
    assert index.search(row * 4, 1).distances.tolist() == [[6]]


def reopened(index, way, path):
    if way == "pickle":
        return pickle.loads(pickle.dumps(index))
    index.save(path)
    return ak.Index.load(path, mmap=way == "mmap", backend="numpy")


@pytest.mark.parametrize("way", ["load", "mmap", "pickle"])
@pytest.mark.parametrize(
    ("metric", "dtype", "columns"),
    [
        ("cosine", "f8", 700),
        ("manhattan", "f4", 20),
        ("euclidean", "u1", 700),
        ("jaccard", "?", 700),
        ("hamming", "?", 700),
    ],
)
def test_ids_and_removals_survive(way, metric, dtype, columns, tmp_path, monkeypatch, tune):
    monkeypatch.setattr(storage, "CHECKED_BLOCK_BYTES", 100)
    tune(block_bytes=9000)
    rows = (documents(60, columns) * 10).astype(dtype)
    index = ak.Index(rows, ids=np.arange(60) + 100, metric=metric, backend="numpy")
    dense = ak.Index(rows.toarray(), ids=np.arange(60) + 100, metric=metric, backend="numpy")
    for removed in ([104, 159], range(110, 140)):
        index.remove(removed)
        dense.remove(removed)
        index = reopened(index, way, tmp_path / str(len(removed)))
        assert index.dtype == dense.dtype
        assert_same(index.search(rows[:4], 5), dense.search(rows[:4].toarray(), 5))
        assert_same(index.search(None, 2), dense.search(None, 2))
        listed = [[101, 150, 103]] * 4
        assert_same(index.search(rows[:4], 2, candidates=listed), dense.search(rows[:4], 2, candidates=listed))
        np.testing.assert_array_equal(index.get([158, 100]).toarray(), dense.get([158, 100]), strict=True)
    index.prepare()
    index.add(rows[4:5], ids=[104])
    dense.add(rows[4:5], ids=[104])
    assert_same(index.search(rows[:6], 5), dense.search(rows[:6], 5))


@pytest.mark.parametrize("mmap", [False, True])
def test_damage_is_found(tmp_path, mmap):
    path = tmp_path / "index"
    rows = documents(60, 700)
    ak.Index(rows, backend="numpy").save(path)
    contents = storage.load(path, FILE_KIND)
    damaged = bytearray(path.read_bytes())
    damaged[-50] ^= 1
    path.write_bytes(damaged)
    with pytest.raises(ValueError, match="do not match their checksum"):
        ak.Index.load(path, mmap=mmap, backend="numpy").search(rows[:1], 1)

    del contents.header["block_rows"]
    contents.rows[3, :4] = 255  # a column of -1, under a checksum that fits it
    storage.save(path, FILE_KIND, contents)
    with pytest.raises(ValueError, match="sparse rows do not fit together"):
        ak.Index.load(path, mmap=mmap, backend="numpy").search(rows[:1], 1)


def test_a_kept_file_of_version_2_opens():
    index = ak.Index.load(ROOT / "tests/formats/index-v2-sparse.safetensors", backend="numpy")
    assert (index.shape, index.metric, index.ids.tolist()) == ((3, 2**31 - 1), "manhattan", ["a", "b", "c"])
    rows = index.get(["a", "b", "c"])
    assert (rows.indptr.tolist(), rows.indices.tolist()) == ([0, 2, 2, 3], [0, 2**31 - 2, 7])
    assert rows.data.tolist() == [1.5, -2, 4]


@pytest.mark.parametrize(("metric", "backend"), [("cosine", "numpy"), ("cosine", "numba"), ("correlation", "numba")])
def test_memory_stays_within_the_budgets(metric, backend, tune):
    """The dense rows would take 80 MB or 16 GB, and the budgets add up to 5 MB."""
    rows = documents(40_000, 50_000) if metric == "cosine" else documents(1000, 10_000)
    tune(block_bytes=2 * 2**20, batch_bytes=2**20, scratch_bytes=2**20, reference_terms=2**15)
    ak.search(rows[:50], rows[:2], 3, metric=metric, backend=backend)  # Compiling takes memory too.
    queries = rows[:2]
    tracemalloc.start()
    try:
        ak.search(rows, queries, 3, metric=metric, backend=backend)
        if metric == "correlation":
            ak.Index(rows, metric=metric, backend=backend).search(queries, 3)
        assert tracemalloc.get_traced_memory()[1] < (5 if metric == "cosine" else 16) * 2**20
    finally:
        tracemalloc.stop()
