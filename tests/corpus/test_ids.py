"""The life of an index: ids, `add`, `remove` and `get`."""

import copy
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import accel_knn as ak

from ..helpers import assert_same, by_full_sort, normal

DATA, QUERIES = normal(60, 6), normal(7, 6)
NAMES = [f"row {number}" for number in range(60)]


def described(index):
    return index.ids.tolist(), index.get(index.ids).tolist(), index.dtype


@pytest.mark.parametrize(
    "ids",
    [
        range(1000, 940, -1),
        np.arange(60, dtype=">u2") * 7,
        [2**63 - 1, -(2**63), -1, *range(57)],
        pd.Series(range(60, 120), dtype="Int64"),
        NAMES,
        np.array(NAMES),
        np.array(NAMES, np.dtypes.StringDType()),
        list(np.array(NAMES)),
        pd.Index(NAMES),
        pa.array(NAMES),
        dict.fromkeys(NAMES).keys(),
        ["", " ", "a", "a\0", "A", "é", "e\u0301", "\ud800", "1", "01", '"\\\n', *NAMES[11:]],
    ],
)
def test_ids_as_people_hold_them_are_returned_and_saved_exactly(ids, tmp_path):
    listed = ids.to_pylist() if isinstance(ids, pa.Array) else list(ids)
    index = ak.Index(DATA, ids=ids)
    index.save(tmp_path / "index")
    expected = by_full_sort(DATA, QUERIES, 3)
    for each in (index, ak.Index.load(tmp_path / "index")):
        assert each.ids.tolist() == listed
        assert each.ids.dtype == (object if isinstance(listed[0], str) else np.int64)
        assert_same(each.search(QUERIES, 3), (expected.distances, each.ids[expected.indices]))
        assert np.array_equal(each.get(listed[::-1]), DATA[::-1])


def test_results_hold_ids_after_removals_on_every_back_end(backend):
    ids = np.arange(60) * 3 + 5
    index = ak.Index(DATA, ids=ids, backend=backend)
    for stop in (4, 30):  # The first removal leaves a mask, and the second drops the rows.
        index.remove(index.ids[index.ids < ids[stop]])
        expected = by_full_sort(DATA[stop:], QUERIES, 3)
        assert_same(index.search(QUERIES, 3), (expected.distances, ids[stop:][expected.indices]))


def test_ties_go_to_the_row_added_first():
    index = ak.Index(np.zeros((3, 2)), ids=["z", "m", "a"])
    index.remove("z")
    index.add([0, 0], ids="z")
    assert index.search([1, 1], 3).indices.tolist() == ["m", "a", "z"]


def test_editing_the_given_or_the_returned_ids_changes_nothing():
    given = np.arange(60)
    index = ak.Index(DATA, ids=given)
    given[:] = 0
    index.ids[:] = 0
    index.get(3)[:] = 0
    assert described(index)[:2] == (list(range(60)), DATA.tolist())


def test_get_keeps_the_shape_of_the_ids():
    index = ak.Index(DATA, ids=NAMES)
    assert np.array_equal(index.get(index.search(QUERIES, 3).indices), DATA[by_full_sort(DATA, QUERIES, 3).indices])
    assert index.get([]).shape == (0, 6)
    assert "row 7" in index and not any(other in index for other in ("row 60", 7, None))
    assert np.uint8(7) in ak.Index(DATA) and not any(other in ak.Index(DATA) for other in (60, -1, True, "7", 2**70))


@pytest.mark.parametrize(
    ("ids", "change", "message"),
    [
        (None, lambda index: index.add(QUERIES[0], ids=99), "numbers its rows"),
        (None, lambda index: index.remove([3, 60]), "id 60, which no row"),
        (None, lambda index: index.remove(-1), "id -1"),
        (None, lambda index: index.remove([3, 0]), "id 0, which no row"),
        (None, lambda index: index.remove([3, 4, 3]), "3 more than once"),
        (None, lambda index: index.remove("3"), "holds strings, but the ids of this index are row numbers"),
        (None, lambda index: index.remove([3.0]), "not float"),
        (None, lambda index: index.remove(np.ones(59, bool)), "not bool"),
        (None, lambda index: index.remove([True]), "not bool"),
        (None, lambda index: index.remove([[3], [4]]), "1-D"),
        (None, lambda index: index.remove(None), "not NoneType"),
        (None, lambda index: index.get(0), "id 0, which no row"),
        (range(60), lambda index: index.add(QUERIES[0]), "need ids"),
        (range(60), lambda index: index.add(QUERIES[:2], ids=[70]), "1 ids for 2 rows"),
        (range(60), lambda index: index.add(QUERIES[:2], ids=[70, 70]), "70 more than once"),
        (range(60), lambda index: index.add(QUERIES[:2], ids=[70, 5]), "already has a row with the id 5"),
        (range(60), lambda index: index.add(QUERIES[:2], ids=[70, "a"]), "not int and str"),
        (range(60), lambda index: index.add(QUERIES[0], ids=2**63), "int64"),
        (range(60), lambda index: index.add(QUERIES[0], ids=[2**70]), "int64"),
        (range(60), lambda index: index.add(QUERIES[0, :5], ids=70), "Unequal widths"),
        (range(60), lambda index: index.add(QUERIES[0] * np.nan, ids=70), "NaN"),
        (NAMES, lambda index: index.add(QUERIES[:2], ids=["a", "a"]), "'a' more than once"),
        (NAMES, lambda index: index.add(QUERIES[:2], ids=["a", None]), "NoneType and str"),
        (NAMES, lambda index: index.add(QUERIES[:2], ids={"a", "b"}), "a set, which has no order"),
        (NAMES, lambda index: index.get({"row 1", "row 2"}), "a set, which has no order"),
        (range(60), lambda index: index.remove(np.ma.array([3, 4], mask=[0, 1])), "masked"),
        (NAMES, lambda index: index.add(QUERIES[0], ids=b"a"), "not bytes"),
        (NAMES, lambda index: index.add(QUERIES[0], ids=70), "holds integers"),
        (NAMES, lambda index: index.remove(["row 1", "Row 2"]), "id 'Row 2'"),
    ],
)
def test_a_refused_call_names_its_cause_and_changes_nothing(ids, change, message):
    index = ak.Index(DATA, ids=ids)
    index.remove(index.ids[0])
    before = described(index)
    with pytest.raises((ValueError, TypeError), match=message):
        change(index)
    assert described(index) == before


def test_an_unknown_id_is_also_a_key_error():
    with pytest.raises(KeyError):
        ak.Index(DATA).get(60)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming"])
def test_an_empty_index_takes_its_type_and_kind_of_id_from_the_first_rows(metric):
    index = ak.Index.empty(6, metric=metric)
    rows = (np.abs(DATA) * 50 + 1).astype(np.uint32)
    assert (len(index), index.shape, index.ids.tolist()) == (0, (0, 6), [])
    assert index.radius_search(rows[:2], 1).offsets.tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="more than the 0 rows"):
        index.search(rows, 1)
    with pytest.raises(ValueError, match="Unequal widths"):
        index.add(rows[:, :5], ids=range(60))
    index.add([])
    index.add(rows, ids=NAMES)
    assert_same(index.search(rows[:5], 3), ak.Index(rows, ids=NAMES, metric=metric).search(rows[:5], 3))


@pytest.mark.parametrize(("columns", "message"), [(0, "at least 1"), (2.0, "integer"), (2**40, "limit")])
def test_an_empty_index_needs_a_width(columns, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ak.Index.empty(columns)


def test_many_removed_rows_stop_taking_memory():
    index = ak.Index(DATA)
    index.remove(range(12))
    assert len(index._snapshot.corpus.rows) == 60
    index.remove(12)
    assert index._snapshot.corpus.rows.shape == (47, 6) and index._snapshot.corpus.rows.values.base is None


def test_a_removed_row_is_in_no_file_and_no_pickle(tmp_path):
    index = ak.Index(DATA, ids=NAMES)
    index.remove("row 17")
    index.save(tmp_path / "index")
    for content in ((tmp_path / "index").read_bytes(), pickle.dumps(index)):
        assert DATA[16].tobytes() in content and b"row 16" in content
        assert DATA[17].tobytes() not in content and b"row 17" not in content


def test_removing_from_a_mapped_index_leaves_the_rows_in_their_file(tmp_path, tiny_pieces):
    ak.Index(DATA).save(tmp_path / "index")
    index = ak.Index.load(tmp_path / "index", mmap=True)
    index.remove(range(0, 60, 2))
    index.remove(range(1, 30, 2))
    assert not index._snapshot.corpus.resident
    expected = by_full_sort(DATA[31::2], None, 3)
    assert_same(index.search(None, 3), (expected.distances, 31 + 2 * expected.indices))


def test_a_copy_changes_apart_from_its_original():
    index = ak.Index(DATA[:50], ids=NAMES[:50])
    index.add(DATA[50], ids="first")
    twin = copy.copy(index)
    index.add(DATA[51], ids="mine")
    twin.add(DATA[52], ids="yours")
    twin.remove("first")
    assert index.ids[-2:].tolist() == ["first", "mine"] and twin.ids[-2:].tolist() == ["row 49", "yours"]
    assert np.array_equal([index.get("mine"), twin.get("yours")], DATA[51:53])


def test_searches_see_whole_changes_while_threads_add_and_remove():
    """A row's value is its id, and rows come and go in twos. A torn snapshot would break one of those."""
    index = ak.Index([[0], [1]], ids=[0, 1], backend="numpy")

    def churn(first):
        for number in range(first, first + 120, 2):
            index.add([[number], [number + 1]], ids=[number, number + 1])
            _, distances, ids = index.radius_search([0], np.inf)
            assert np.array_equal(distances, ids) and np.array_equal(ids[::2] + 1, ids[1::2]) and number in ids
            index.remove([number, number + 1])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, [1000, 2000, 3000, 4000]))
    assert index.ids.tolist() == [0, 1]


def test_a_change_in_progress_holds_up_no_search_no_other_index_and_no_forked_child(monkeypatch):
    index, other = ak.Index(DATA), ak.Index(DATA)
    entered, release = threading.Event(), threading.Event()

    class SlowRows:
        def __array__(self, dtype=None, copy=None):
            entered.set()
            assert release.wait(30)
            return QUERIES

    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(index.add, SlowRows())
        assert entered.wait(30)
        other.add(QUERIES)
        assert_same(index.search(QUERIES, 3), by_full_sort(DATA, QUERIES, 3))
        with monkeypatch.context() as child:
            child.setattr(os, "getpid", lambda: -1)
            assert not index._lock().locked()
        assert index._lock().locked()
        release.set()
        adding.result()
    assert len(index) == len(other) == 67
