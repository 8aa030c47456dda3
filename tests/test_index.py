import pickle

import numpy as np
import pytest

import accel_knn as ak

from .helpers import assert_same, by_full_sort, normal

DATA, QUERIES = normal(300, 8), normal(20, 8)
EXPECTED = by_full_sort(DATA, QUERIES, 3)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "rows.npy", DATA)
    return tmp_path / "rows.npy"


def test_one_query_gets_a_flat_answer(backend):
    assert_same(ak.Index(DATA, backend=backend).search(QUERIES[4], 3), EXPECTED.of(4))


@pytest.mark.parametrize("queries", [[], np.empty((0, 8))])
@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", np.float64), ("hamming", np.int64)])
def test_zero_queries(backend, queries, metric, dtype):
    found = ak.search(DATA, queries, 3, metric=metric, backend=backend)
    assert_same(found, (np.empty((0, 3), dtype), np.empty((0, 3), np.int64)))


def test_later_edits_change_nothing(path):
    for rows in (DATA.copy(), np.load(path, mmap_mode="r+")):
        index = ak.Index(rows, backend="numba")
        rows[:] = 0
        assert_same(index.search(QUERIES, 3), EXPECTED)


def test_copy_false_borrows():
    assert ak.Index(DATA, copy=False)._corpus.rows is DATA


@pytest.mark.parametrize("change", ["write", "replace", "truncate", "remove"])
def test_a_read_only_map_is_used_in_place_until_its_file_changes(path, change):
    mapped = np.load(path, mmap_mode="r")
    index, copied = ak.Index(mapped[:], backend="numba"), ak.Index(mapped, copy=True)
    assert np.shares_memory(index._corpus.rows, mapped)
    assert_same(index.search(QUERIES, 3), EXPECTED)
    if change == "write":
        np.load(path, mmap_mode="r+")[5] = 1
    elif change == "replace":
        np.save(path.with_name("other.npy"), DATA)
        path.with_name("other.npy").replace(path)
    elif change == "truncate":
        path.write_bytes(b"")
    else:
        path.unlink()
    with pytest.raises(RuntimeError, match=r"rows\.npy has changed"):
        index.search(QUERIES, 3)
    assert_same(copied.search(QUERIES, 3), EXPECTED)


def test_pickle_holds_the_rows_and_no_machine_code(path):
    content = pickle.dumps(ak.Index(np.load(path, mmap_mode="r"), backend="numba"))
    path.unlink()
    assert len(content) < 1.1 * DATA.nbytes
    assert_same(pickle.loads(content).search(QUERIES, 3), EXPECTED)


def test_it_describes_itself():
    index = ak.Index(DATA, metric="bit_hamming")
    assert (len(index), index.shape, index.metric) == (300, (300, 8), "hamming")
    assert repr(index) == "Index(300 × 8, metric='hamming', backend='auto')"


def test_progress_reaches_the_end_on_standard_error(backend, tiny_pieces, capsys):
    options = {"backend": backend, "progress": True}
    for call in [
        lambda: ak.search(DATA, QUERIES, 3, **options),
        lambda: ak.pairwise_distances(DATA, **options),
        lambda: ak.top_k(DATA, 3, **options),
        lambda: ak.KNeighborsRegressor(backend=backend).fit(DATA, DATA[:, 0]).predict(QUERIES, progress=True),
    ]:
        call()
        printed = capsys.readouterr()
        assert "100%" in printed.err and not printed.out
