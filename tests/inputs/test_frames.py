"""Tables, columns of vectors and tensors give the matrix that their values spell."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import accel_knn as ak
from accel_knn.inputs import arrays, as_array, as_rows, frames

from ..helpers import normal

ROWS = normal(23, 4)
LISTS = ROWS.tolist()


@pytest.fixture(autouse=True)
def _tiny_pieces(monkeypatch):
    monkeypatch.setattr(frames, "_PIECE_BYTES", 100)
    monkeypatch.setattr(frames, "_MIN_PIECE_ROWS", 3)


def polars():
    return pytest.importorskip("polars")


def arrow_lists(kind):
    return pa.array([[9.0] * 4, *LISTS], kind)[1:]  # A slice, so that it has an offset.


VECTORS = {
    "pandas arrays": lambda: pd.Series(list(ROWS), index=range(100, 77, -1)),
    "pandas lists": lambda: pd.Series(LISTS),
    "pandas frame": lambda: pd.DataFrame({"vector": list(ROWS)}),
    "pandas on Arrow": lambda: pd.Series(LISTS, dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
    "NumPy objects": lambda: pd.Series(list(ROWS)).to_numpy(),
    "vectors beside numbers": lambda: pd.DataFrame({"x": ROWS[:, 0], "rest": list(ROWS[:, 1:])}),
    "list": lambda: arrow_lists(pa.list_(pa.float32())),
    "large list": lambda: arrow_lists(pa.large_list(pa.float32())),
    "fixed-size list": lambda: arrow_lists(pa.list_(pa.float32(), 4)),
    "list view": lambda: arrow_lists(pa.list_view(pa.float32())),
    "tensor": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS),
    "chunks": lambda: pa.chunked_array([LISTS[:5], [], LISTS[5:]], pa.list_(pa.float64())),
    "Arrow table": lambda: pa.table({"vector": LISTS}),
    "Polars list": lambda: polars().Series(LISTS),
    "Polars array": lambda: polars().DataFrame({"vector": ROWS}),
}


@pytest.mark.parametrize("form", VECTORS)
def test_a_column_of_vectors_is_a_matrix(form):
    given = VECTORS[form]()
    np.testing.assert_array_equal(as_rows(given, "data"), ROWS)
    assert ak.Index(given, backend="numpy").search(given, 1).indices.ravel().tolist() == list(range(23))


@pytest.mark.parametrize("library", [pd.Series, pa.array, lambda cells: polars().Series(cells)])
@pytest.mark.parametrize("row", [9, 10, 11])
@pytest.mark.parametrize(
    ("cell", "fault"), [(None, "where a vector belongs|None"), ([1.0], "length"), ([1.0, None, 1.0, 1.0], "NaN|None")]
)
def test_a_bad_vector_has_its_row_s_number(library, row, cell, fault):
    with pytest.raises(ValueError, match=f"Row {row} of data.*({fault})"):
        ak.Index(library([*LISTS[:row], cell, *LISTS[row:]]))


def mixed():
    return pd.DataFrame({"x": ROWS[:, 0], "flag": ROWS[:, 1] > 0, "count": np.arange(23), "nnz": ROWS[:, 2]})


TABLES = {
    "pandas": mixed,
    "nullable": lambda: mixed().astype({"x": "Float32", "flag": "boolean", "count": "UInt8"}),
    "pandas on Arrow": lambda: pa.table(mixed()).to_pandas(types_mapper=pd.ArrowDtype),
    "categories and sparse columns": lambda: mixed().astype({"count": "category", "flag": "Sparse[bool]"}),
    "Arrow": lambda: pa.table(mixed()),
    "Arrow batch": lambda: pa.record_batch(mixed().astype({"count": "category"})),
    "Polars": lambda: polars().from_pandas(mixed()),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_mixed_table_converts_without_python_objects(form, monkeypatch):
    monkeypatch.delattr(arrays, "_from_objects")
    np.testing.assert_array_equal(as_rows(TABLES[form](), "data"), mixed().to_numpy(np.float64))


def test_a_plain_frame_is_not_copied():
    assert np.shares_memory(as_rows(pd.DataFrame(ROWS, copy=False), "data"), ROWS)


@pytest.mark.parametrize("library", [pd.Series, pa.array, lambda cells: polars().Series(cells)])
def test_a_column_of_numbers_is_one_row(library):
    assert as_array(library([1.5, 2.0]), "queries").tolist() == [1.5, 2.0]


@pytest.mark.parametrize("library", [lambda frame: frame, pa.table, lambda frame: polars().from_pandas(frame)])
def test_a_gap_among_integers_makes_no_floats_unasked(library):
    table = library(pd.DataFrame({"hash": pd.array([1] * 20 + [None], "UInt64"), "flag": True}))
    with pytest.raises(ValueError, match="Row 20 of data holds a missing value"):
        ak.Index(table, metric="hamming")
    np.testing.assert_array_equal(as_rows(table, "X", gaps=True)[-2:], [[1, 1], [np.nan, 1]])


HASHES = [[2**63], [2**63 + 2**20], [3]]


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda rows: np.array(rows, object),
        lambda rows: [np.array(row) for row in rows],
        lambda rows: pd.DataFrame({"hash": np.array(rows, np.uint64)[:, 0], "signed": 5}),
    ],
)
def test_large_hashes_keep_their_bits(form):
    assert ak.search(form(HASHES), form([[2**63], [1]]), 3, metric="hamming").distances[0].tolist() == [0, 1, 3]


@pytest.mark.parametrize("rows", [[[2**64], [3]], [[2**63], [-1]], pd.DataFrame({"a": [2**63], "b": [-1]})])
def test_integers_that_no_type_holds_are_refused(rows):
    with pytest.raises(ValueError, match="no 64-bit type"):
        ak.Index(rows, metric="hamming")


def test_integers_of_both_signed_kinds_stay_integers():
    assert as_rows([[np.uint64(3)], [np.int64(5)]], "data").dtype == np.int64


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float8_e5m2"])
def test_tensors_keep_their_values_and_may_have_gradients(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(ROWS).to(getattr(torch, dtype)).T.requires_grad_()
    for given in (tensor, list(tensor)):
        np.testing.assert_array_equal(as_rows(given, "data")[:].astype(np.float32), tensor.detach().float().numpy())
