"""Data frames are matched by the names of their columns."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import accel_knn as ak

from ..helpers import assert_same, by_full_sort, normal

DATA, QUERIES = normal(50, 3), normal(5, 3)
EXPECTED = by_full_sort(DATA, QUERIES, 3)
NAMES = ["select", "columns", "z"]  # Two of them are also attributes of tables.


def frame(rows, order=(0, 1, 2), library="pandas"):
    columns = {NAMES[column]: rows[:, column].copy() for column in order}
    return pa.table(columns) if library == "arrow" else pytest.importorskip(library).DataFrame(columns)


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_another_order_gives_the_same_answer(library, tmp_path):
    data, queries = frame(DATA, library=library), frame(QUERIES, (2, 0, 1), library)
    index = ak.Index.empty(3)
    index.add(frame(DATA[:20]))
    index.add(frame(DATA[20:], (1, 2, 0), library))
    index.save(tmp_path / "index")
    for each in (index, ak.Index(data), ak.Index.load(tmp_path / "index"), pickle.loads(pickle.dumps(index))):
        assert_same(each.search(queries, 3), EXPECTED)
    assert_same(ak.search(data, queries, 3), EXPECTED)
    assert np.array_equal(ak.pairwise_distances(queries, data), ak.pairwise_distances(QUERIES, DATA))


def test_one_row_of_a_frame_is_matched_too():
    assert_same(ak.Index(frame(DATA)).search(frame(QUERIES, (2, 0, 1)).iloc[1], 3), EXPECTED.of(1))


def test_without_names_on_one_side_columns_match_by_position():
    assert_same(ak.search(frame(DATA), QUERIES, 3), EXPECTED)
    assert_same(ak.search(frame(DATA), pd.DataFrame(QUERIES), 3), EXPECTED)
    assert_same(ak.search(DATA, frame(QUERIES), 3), EXPECTED)


@pytest.mark.parametrize(
    ("data_names", "query_names", "message"),
    [("abc", "abd", "lacks 'c' and adds 'd'"), ("abc", "aab", "lacks 'c'"), ("aab", "aba", "repeats a name")],
)
def test_other_columns_are_refused(data_names, query_names, message):
    with pytest.raises(ValueError, match=message):
        ak.search(pd.DataFrame(DATA, columns=[*data_names]), pd.DataFrame(QUERIES, columns=[*query_names]), 3)
