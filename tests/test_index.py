import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends.reference import ReferenceBackend
from accel_knn.runtime import memory
from tests.thresholds import tuning

from .helpers import assert_same, by_full_sort, normal, run_python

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
    assert ak.Index(DATA, copy=False)._snapshot.corpus.rows.values is DATA


@pytest.mark.parametrize("change", ["write", "replace", "truncate", "remove"])
def test_a_read_only_map_is_used_in_place_until_its_file_changes(path, change):
    if sys.platform == "win32" or (change == "write" and sys.platform != "linux"):
        pytest.skip("This system forbids that change, or may not record it.")
    mapped = np.load(path, mmap_mode="r")
    index, copied = ak.Index(mapped[:], backend="numba"), ak.Index(mapped, copy=True)
    assert np.shares_memory(np.asarray(index._snapshot.corpus.rows), mapped)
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


def test_add_widens_rather_than_narrows():
    index = ak.Index(np.array([[0], [1]], np.float32), backend="numba")
    index.add([1 + 1e-12])
    assert index.search([2], 2).indices.tolist() == [2, 1]


@pytest.mark.parametrize("rows", [np.full((2, 8), np.nan), np.ones((2, 7)), [[2**53 + 1] * 8], "text"])
def test_a_failed_add_changes_nothing(rows):
    index = ak.Index(DATA)
    with pytest.raises((ValueError, TypeError)):
        index.add(rows)
    assert len(index) == 300
    assert_same(index.search(QUERIES, 3), EXPECTED)


def test_add_copies_borrowed_mapped_and_added_rows(path):
    borrowed, added = DATA.copy(), DATA[200:].copy()
    indexes = [ak.Index(borrowed[:200], copy=False), ak.Index(np.load(path, mmap_mode="r")[:200])]
    for index in indexes:
        index.add(added)
    borrowed[:], added[:] = 0, 0
    path.unlink()
    for index in indexes:
        assert_same(index.search(QUERIES, 3), EXPECTED)


def test_a_copy_grows_apart_from_its_original():
    index = ak.Index(DATA[:280])
    index.add(DATA[280:290])
    twin = copy.copy(index)
    index.add(DATA[290:])
    twin.add(QUERIES)
    assert_same(index.search(QUERIES, 3), EXPECTED)
    assert twin.search(QUERIES, 1).indices.ravel().tolist() == list(range(290, 310))


def test_adding_row_by_row_prepares_each_row_only_a_few_times(monkeypatch):
    prepared, prepare = [], ReferenceBackend.prepare
    monkeypatch.setattr(ReferenceBackend, "prepare", lambda *given: prepared.append(len(given[1])) or prepare(*given))
    index = ak.Index(DATA[:1], backend="numpy")
    for row in DATA[1:]:
        index.add(row)
        assert index.search(row, 1).indices == len(index) - 1
    assert sum(prepared) < 10 * len(DATA) and len(index._snapshot.corpus.prepared["numpy"]) < 9


def test_blocks_outlast_the_first_add_and_one_that_overtakes_a_search(monkeypatch):
    prepared, prepare = [], ReferenceBackend.prepare
    monkeypatch.setattr(ReferenceBackend, "prepare", lambda *given: prepared.append(len(given[1])) or prepare(*given))
    index = ak.Index(DATA[:256], backend="numpy")
    index.add(DATA[256])
    index.search(QUERIES, 3)
    index.add(DATA[257:298])  # The rows move.
    earlier = copy.copy(index)
    earlier._snapshot = index._snapshot  # as a search holds it
    index.add(DATA[298:])
    for each in (earlier, index, earlier):
        assert_same(each.search(QUERIES, 3), by_full_sort(DATA[: len(each)], QUERIES, 3))
    assert prepared == [256, 1, 298, 2]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_after_prepare_no_search_builds_or_compiles(monkeypatch, metric):
    from accel_knn.backends.cpu import NumbaBackend
    from accel_knn.backends.cpu.codegen import compiler

    data = normal(700, 23)
    index = ak.Index(data[:600], ids=range(5, 605), metric=metric, backend="numba")
    index.add(data[600:], range(605, 705))
    index.remove(5)
    index.prepare()
    monkeypatch.delattr(NumbaBackend, "prepare")
    monkeypatch.delattr(compiler.Native, "__init__")
    for queries in (1, 7, 30, 400):
        expected = by_full_sort(data[1:], data[:queries], 3, metric)
        assert_same(index.search(data[:queries], 3), (expected.distances, expected.indices + 6))


def test_after_prepare_the_reference_no_longer_stands_in():
    printed = run_python("""
        import numpy as np, accel_knn as ak
        data = np.random.default_rng(0).random((3000, 40), np.float32)
        index = ak.Index(data)
        index.prepare()
        shares = [index.explain(data[:count], 3).methods.get("reference") for count in (1, 100)]
        print(shares)
    """)
    assert printed == "[None, None]"


def test_prepare_verifies_rows_that_stay_in_their_file(tmp_path):
    ak.Index(DATA).save(tmp_path / "index")
    content = (tmp_path / "index").read_bytes()
    (tmp_path / "index").write_bytes(content.replace(DATA[-1].tobytes(), bytes(32)))
    index = ak.Index.load(tmp_path / "index", mmap=True)
    with pytest.raises(ValueError, match="damaged"):
        index.prepare()


def test_threads_may_add_while_others_search():
    index = ak.Index(DATA[:1], backend="numba")

    def add_and_find(row):
        index.add(row)
        return index.search(row, 1).distances[0]

    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(add_and_find, DATA[1:]))
    assert len(index) == 300


@pytest.mark.parametrize(("queries", "offsets"), [([], [0]), (DATA[7], [0, 1])])
def test_radius_search_of_no_query_or_one(backend, queries, offsets):
    assert ak.Index(DATA, backend=backend).radius_search(queries, 0).offsets.tolist() == offsets


def test_a_radius_result_that_cannot_fit_is_refused_before_the_scan_ends(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"at least [67],\d+,\d+ neighbours needs 0.1 GB.*Lower the radius"):
        ak.Index(np.zeros((10**5, 1)), backend="numba").radius_search(None, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.search(QUERIES, 1, mask=np.ones(300, int)), "boolean"),
        (lambda index: index.search(QUERIES, 1, mask=np.ones(299, bool)), "each of the 300 rows"),
        (lambda index: index.search(QUERIES, 3, mask=np.arange(300) < 2), "the 2 rows in the mask"),
        (lambda index: index.search(None, 2, mask=np.arange(300) < 2), "the 1 other rows in the mask"),
        (lambda index: index.radius_search(QUERIES, -1), "at least 0"),
        (lambda index: index.radius_search(QUERIES, np.nan), "at least 0"),
        (lambda index: index.radius_search(QUERIES, [1, 2]), "a number"),
        (lambda index: ak.Index(DATA, metric="minkowski", p=0.5), "at least 1"),
        (lambda index: ak.Index(DATA, p=3), "p belongs to"),
        (lambda index: ak.Index([[1, 2], [0, 0]], metric="cosine"), "Row 1 of data holds a zero vector"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(ak.Index(DATA))


@pytest.mark.parametrize(
    ("name", "p", "metric"),
    [
        ("l2", None, "euclidean"),
        ("minkowski", None, "euclidean"),
        ("minkowski", 2.0, "euclidean"),
        ("l1", None, "manhattan"),
        ("cityblock", None, "manhattan"),
        ("minkowski", 1, "manhattan"),
        ("minkowski", np.inf, "chebyshev"),
    ],
)
def test_other_spellings_are_the_same_metric(name, p, metric):
    assert ak.Index(DATA, metric=name, p=p).metric == metric


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems may not record the write.")
def test_a_write_through_a_map_that_was_open_all_along_is_noticed(tmp_path):
    writer = np.memmap(tmp_path / "rows", np.float32, "w+", shape=DATA.shape)
    writer[:] = DATA
    index = ak.Index(np.memmap(tmp_path / "rows", np.float32, "r", shape=DATA.shape))
    writer[:] = np.nan
    with pytest.raises(RuntimeError, match="has changed"):
        index.search(QUERIES, 3)


def test_a_long_result_is_merged_in_pieces(monkeypatch, tiny_pieces):
    monkeypatch.setattr(tuning, "merged_at_once", 17)
    data = normal(900, 8) > 0
    assert_same(ak.search(data, data[:3], 700, backend="numpy"), by_full_sort(data, data[:3], 700))


def test_a_late_row_that_cosine_distance_must_rescale_is_noticed_on_any_thread(tune):
    tune(checked_bytes_per_task=2000, work_per_thread=1)
    usual = np.random.default_rng(0).standard_normal((500, 8))
    data = usual * np.append(np.ones(499), 2.0**-600)[:, None]
    expected = ak.search(usual, usual[-3:], 2, metric="cosine", backend="numpy")
    options = {"metric": "cosine", "backend": "numba", "n_jobs": 2}
    for found in ak.search(data, usual[-3:], 2, **options), ak.Index(data, **options).search(usual[-3:], 2):
        np.testing.assert_array_equal(found, expected)
