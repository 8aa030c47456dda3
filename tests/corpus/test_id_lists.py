"""The forms in which `exclude` and `candidates` are taken, and those that are refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import accel_knn as ak
from accel_knn.corpus import storage
from accel_knn.inputs.rows import StoredRows

from ..helpers import assert_same, normal

LINE = np.arange(6)[:, None]
QUERIES = [[0], [5]]


@pytest.mark.parametrize(
    "lists",
    [
        [[10, 11], [15]],
        ((11, 10), (15, 15)),
        [{10, 11}, range(15, 16)],
        np.array([[11, 10], [15, 15]], np.uint8),
        [np.array([10, 11], np.uint64), np.array([15], np.int8)],
        pd.Series([[10, 11], [15]], index=[1, 0]),
        pd.DataFrame([[10, 11], [15, 15]]),
        pa.array([[10, 11], [15]]),
    ],
)
def test_lists_as_people_hold_them(lists):
    index = ak.Index(LINE, ids=range(10, 16))
    assert index.search(QUERIES, 1, exclude=lists).indices.tolist() == [[12], [14]]
    assert index.radius_search(QUERIES, np.inf, candidates=lists).indices.tolist() == [10, 11, 15]


@pytest.mark.parametrize(("listed", "nearest"), [("aa", "b"), (["aa", "b"], "c"), ([["aa", "b"]], "c"), ([], "aa")])
def test_one_query_takes_a_flat_list(listed, nearest):
    assert ak.Index(LINE[:3], ids=["aa", "b", "c"]).search([0], 1, exclude=listed).indices.tolist() == [nearest]


def test_no_queries_and_empty_lists():
    index = ak.Index(LINE)
    assert index.search([], 2, exclude=[], candidates=np.empty((0, 4), int)).indices.shape == (0, 2)
    assert index.search(QUERIES, 1, exclude=np.empty((2, 0))).indices.tolist() == [[0], [5]]
    assert index.radius_search(QUERIES, 9, candidates=[[], []]).offsets.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": [[0]]}, "each of the 2 queries, but has 1"),
        ({"exclude": [0, 1]}, r"pass ids\[:, None\]"),
        ({"exclude": np.array([0, 1])}, r"pass ids\[:, None\]"),
        ({"exclude": 3}, "a list of ids for each query"),
        ({"exclude": np.zeros((2, 1, 1), int)}, "flat list"),
        ({"exclude": [[0], [6]]}, "exclude holds the id 6"),
        ({"exclude": [[0], ["1"]]}, "not int and str"),
        ({"exclude": [np.array([0]), np.array([True])]}, "not bool and int64"),
        ({"exclude": np.ones((2, 6), bool)}, "not bool"),
        ({"candidates": np.array([[0, 1], [2, -1]])}, "id -1.*padding"),
        ({"candidates": [[0, 1], [2, 2]]}, "more than the 1 candidates of query 1.*radius_search"),
        ({"candidates": [[0, 1], [2, 3]], "exclude": [[1], []]}, "more than the 1 candidates of query 0"),
        ({"exclude": [[0], range(5)]}, "more than the 1 rows that query 1 does not exclude"),
        ({"exclude": [[0, 5], [4, 5]], "mask": np.arange(6) < 2}, "more than the 1 rows that query 0"),
    ],
)
def test_bad_lists(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ak.Index(LINE).search(QUERIES, 2, **options)


def test_rescoring_reads_only_the_listed_rows_of_a_map(tmp_path):
    data = normal(50, 4)
    expected = ak.search(data, data[:2], 2, candidates=[[3, 9, 40], [1, 9]])
    data[20] = np.nan
    np.save(tmp_path / "rows.npy", data)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert_same(ak.search(mapped, data[:2], 2, candidates=[[3, 9, 40], [1, 9]]), expected)
    with pytest.raises(ValueError, match=r"Row 20 of data .* NaN"):
        ak.search(mapped, data[:2], 2, candidates=[[3, 9, 40], [1, 20]])


def test_listed_rows_of_a_saved_file_are_verified(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "CHECKED_BLOCK_BYTES", 160)
    data, path = normal(45, 4), tmp_path / "index"
    ak.Index(data).save(path)
    path.write_bytes(path.read_bytes().replace(data[41].tobytes(), bytes(16)))
    index = ak.Index.load(path, mmap=True)
    assert np.array_equal(index.get([39, 2]), data[[39, 2]])
    with pytest.raises(ValueError, match="rows from 40 on"):
        index.search(data[0], 1, candidates=[2, 44])


def test_listed_rows_are_read_together_only_across_short_gaps(tune):
    class Recorded(StoredRows):
        def read(self, cuts):
            reads.extend((cut.start, cut.stop) for cut in cuts)
            return (data[cut] for cut in cuts)

    data, reads = normal(100, 4), []
    tune(max_read_gap_bytes=2 * data[0].nbytes)
    positions = np.array([99, 3, 0, 7, 3, 8])
    assert np.array_equal(Recorded(data.shape, data.dtype)[positions], data[positions])
    assert reads == [(0, 4), (7, 9), (99, 100)]


def test_explain_counts_the_candidates():
    told = ak.Index(LINE).explain(QUERIES, 1, candidates=[[0, 1, 2], [3]])
    assert (list(told.methods), told.exact_per_query) == (["listed"], 2)
