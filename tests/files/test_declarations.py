"""What a file says about its columns reaches the table."""

import pandas as pd
import pytest

from accel_knn.files.notes import Notes
from accel_knn.files.reading import read_table
from accel_knn.files.table import ReadOptions

from ..sample_files import saved

FRAME = pd.DataFrame({"size": [1.234, 2.0], "count": [3, 4], "section": ["3.1", "3.10"], "grade": ["NA", "2"]})
ARFF = "@attribute size real\n@attribute note string\n@attribute grade {1, 'a, b' , NA}\n@data\n"


def read(path):
    return read_table(path, ReadOptions(), Notes())


def cells(table):
    return {name: table[name].to_pylist() for name in table.names}


def test_parquet(tmp_path):
    FRAME.astype({"grade": "category"}).set_axis(pd.Index([7, 3], name="n")).to_parquet(tmp_path / "t.pq", index=True)
    table = read(tmp_path / "t.pq")
    assert (table.names[0], table.index_names) == ("n", {"n"})
    assert (table.declared_numbers, table.declared_text) == ({"n", "size", "count"}, {"section"})
    assert sorted(table.declared_levels["grade"]) == ["2", "NA"]


def test_workbook(tmp_path):
    FRAME.to_excel(tmp_path / "t.xlsx", index=False)
    table = read(tmp_path / "t.xlsx")
    assert cells(table) == FRAME.to_dict("list")
    assert (table.declared_numbers, table.declared_text) == ({"size", "count"}, {"section", "grade"})


def test_dense_and_sparse_arff(tmp_path):
    dense = read(saved(ARFF + "0,x,1\n2.5,'y, z','a, b'\n?,x,NA\n", tmp_path / "dense.arff"))
    sparse = read(saved(ARFF + "{1 x}\n% a remark\n{0 2.5, 1 'y, z',2 'a, b'}\n{0 ?,1 x,2 NA}\n", tmp_path / "s.arff"))
    assert cells(sparse) == cells(dense)
    assert sparse.lines.tolist() == [5, 7, 8]
    for table in (dense, sparse):
        assert (table.declared_numbers, table.declared_text) == ({"size"}, {"note"})
        assert table.declared_levels == {"grade": ["1", "a, b", "NA"]}


@pytest.mark.parametrize("row", ["{3 x}", "{x 1}", "{1}", "1,x,1"])
def test_a_bad_sparse_row_names_its_line(row, tmp_path):
    with pytest.raises(ValueError, match="line 6"):
        read(saved(ARFF + "{1 x}\n" + row, tmp_path / "t.arff"))
