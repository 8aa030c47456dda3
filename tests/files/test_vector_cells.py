import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import accel_knn as ak
from accel_knn.files.columnar import frame_table
from accel_knn.files.notes import Notes
from accel_knn.files.reading import read_table
from accel_knn.files.table import ReadOptions

ROWS = np.array([[0.5, 0.0, -2.25, 4.0], [0.0, 0.0, 1.5, 0.125], [7.5, 8.5, 0.0, 1e-05]])
LISTS = pa.array(ROWS.tolist())
SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
SPARK = [
    {"type": 1, "size": None, "indices": None, "values": ROWS[0].tolist()},
    {"type": 0, "size": 4, "indices": [2, 3], "values": [1.5, 0.125]},
    {"type": 1, "size": None, "indices": None, "values": ROWS[2].tolist()},
]


def spelt(template, separator, mark="."):
    return pa.array([template.format(separator.join(str(x).replace(".", mark) for x in row)) for row in ROWS])


HELD_AS = {
    "lists": LISTS,
    "large lists": LISTS.cast(pa.large_list(pa.float64())),
    "fixed lists": pa.FixedSizeListArray.from_arrays(ROWS.ravel(), 4),
    "list views": pa.ListViewArray.from_arrays([8, 4, 0], [4, 4, 4], ROWS[::-1].ravel()),
    "tensors": pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS.reshape(3, 2, 2)),
    "lists of lists": pa.array(ROWS.reshape(3, 2, 2).tolist()),
    "Spark": pa.array(SPARK, SPARK_VECTOR),
    "JSON": spelt("[{}]", ", "),
    "pgvector": spelt("[{}]", ","),
    "PostgreSQL": spelt("{{{}}}", ","),
    "tuples": spelt("({})", ", "),
    "NumPy's str": spelt("[ {} ]", " \n "),
    "NumPy's repr": spelt("array([{}], dtype=float32)", ", "),
    "NumPy scalars": spelt("[np.float32({})]", "), np.float32("),
    "PyTorch": spelt("tensor([[{}]], device='cuda:0')", ", "),
    "numbers in quotes": spelt('["{}"]', '", "'),
    "spaces": spelt("{}", " "),
    "decimal commas": spelt("[{}]", "; ", ","),
}


@pytest.mark.parametrize("way", HELD_AS)
def test_vectors_however_they_are_held(way):
    table = frame_table(pa.table({"v": HELD_AS[way]}))
    np.testing.assert_array_equal(table.vectors("v"), ROWS)
    with_a_gap = HELD_AS[way].take(pa.array([2, None, 0]))
    np.testing.assert_array_equal(frame_table({"v": with_a_gap}).vectors("v"), [ROWS[2], [np.nan] * 4, ROWS[0]])


@pytest.mark.parametrize(
    "cells",
    [
        ["1,234,567.89", "2,345,678.10"],
        ["(1,234)", "(2,345.50)"],
        ["1.234,56", "7.890,12"],
        ["(0, 5]", "(5, 10]"],
        ["(-inf, 2.5]", "(2.5, 3.5]", "(3.5, 4.5]"],
        ["[0.5, 1.5)", "[1.5, 2.5]", "[1.5, 2.5]"],
        ["0.5 to 1.5", "1.5 to 2.5"],
        ["0.5 - 1.5", "1.5 - 2.5"],
        ["7.5 x 2.1 x 3.2", "6.5 x 2.0 x 3.0"],
        ["POINT (4.35 50.85)", "POINT (2.35 48.85)"],
        ["48.85 N, 2.35 E", "1.5 2.5 3.5 cm"],
        ["555 123 4567", "555 765 4321"],
        ["2024-01-02 03:04:05.5", "2024-01-03 03:04:05.5"],
        ["[red, green]", "[blue]"],
        ["[1, 2, 3]", "[4]"],
        [[1, 2, 3], [4]],
        ["", "NA"],
        [1.5, 2.5],
    ],
)
def test_cells_that_are_no_vectors(cells):
    assert not frame_table({"v": cells}).holds_vectors("v")


@pytest.mark.parametrize(
    ("cell", "words"),
    [("[0.5 0.25]", "holds 2 numbers, where the first has 4"), ("[0.5 0.25 ... 0.75]", "holds '...', which is no")],
)
def test_a_broken_vector_names_its_row(cell, words):
    with pytest.raises(ValueError, match="row 2: ") as error:
        frame_table({"v": ["[0.1 0.2 0.3 0.4]", "", cell]}).vectors("v")
    assert words in str(error.value)


@pytest.mark.parametrize("permutation", [(0, 2, 1), (1, 2, 0), (2, 0, 1)])
def test_a_tensor_is_read_in_its_logical_order(permutation):
    stored = np.arange(48.0).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.float64(), (2, 3, 4), permutation=permutation)
    column = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(stored.ravel(), 24))
    expected = [tensor.transpose(permutation).ravel() for tensor in stored]
    with_a_gap = column.take(pa.array([1, None, 0]))
    np.testing.assert_array_equal(frame_table({"v": with_a_gap}).vectors("v")[::-2], expected)
    assert ak.search(expected, pa.table({"v": column[1:]}), 1, backend="numpy").distances.tolist() == [[0]]


def test_columns_of_frames():
    np.testing.assert_array_equal(frame_table(pd.DataFrame({"v": list(ROWS)})).vectors("v"), ROWS)
    np.testing.assert_array_equal(frame_table({"v": ROWS}).vectors("v"), ROWS)
    np.testing.assert_array_equal(frame_table(pytest.importorskip("polars").DataFrame({"v": ROWS})).vectors("v"), ROWS)


def test_vectors_in_parquet_also_read_as_text(tmp_path):
    pq.write_table(pa.table({"v": LISTS, "t": HELD_AS["tensors"]}), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", ReadOptions(), Notes())
    np.testing.assert_array_equal([table.vectors("v"), table.vectors("t")], [ROWS, ROWS])
    assert table["v"][0].as_py() == "[0.5, 0.0, -2.25, 4.0]"
