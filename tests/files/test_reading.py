import csv
import gzip
import re

import numpy as np
import pandas as pd
import pytest

from accel_knn.files import text as text_module
from accel_knn.files.notes import Notes
from accel_knn.files.reading import read_table
from accel_knn.files.table import ReadOptions

from ..sample_files import plants, read_dataset, saved

FRAME = plants()
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
SAVED_OTHERWISE = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t", na_rep="NA"),
    "bars": FRAME.to_csv(index=False, sep="|", na_rep="?"),
    "aligned with spaces": FRAME.to_string(index=False),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "no header": FRAME.to_csv(index=False, header=False),
    "a title and no header": "Plants of 2024\n\n" + FRAME.to_csv(index=False, header=False),
    "a title": "Plants, by plot; 2024\n\n" + CLEAN,
    "padded details": "Survey,,,,\nRows,90,,,\n,,,,\n" + CLEAN,
    "group names": ",size,size,,\n" + CLEAN,
    "row names as R writes them": CLEAN.removeprefix("id,"),
    "an unnamed index": FRAME.to_csv(),
    "empty rows": CLEAN.replace("\np0-3", "\n\n \n,,,,\np0-3") + "\n\n",
    "stray spaces and tabs": CLEAN.replace(",", " ,\t"),
    "letter case": CLEAN.replace("clay", "CLAY", 5).replace("fern", "Fern", 5),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a NUL": CLEAN.replace("clay", "clay\0"),
    "averages": CLEAN + f"Average,{FRAME.height.mean():.1f},{FRAME.mass.mean():.0f},,moss\n",
    "comments with commas": "# by Ann, Bo, Cy, Di, Ed\n# in May\n" + CLEAN,
    "spaces and a long title": "Plants of the northern plots in May\n" + FRAME.to_csv(index=False, sep=" ", na_rep="?"),
    "spaces and decimal commas": FRAME.to_csv(index=False, header=False, sep=" ", decimal=",", na_rep="?"),
    "remarks of several lines": FRAME.assign(id=FRAME["id"] + ", a\nb, c\nd, e\nf, g").to_csv(index=False, sep=";"),
    "totals": CLEAN + f"Total,{FRAME.height.sum()},{FRAME.mass.sum()},,\n",
}


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(text_module, "BLOCK_CHARACTERS", 400)


def assert_reads_as_clean(path):
    data, clean = read_dataset(path)[0], read_dataset(saved(CLEAN, path.with_name("clean.csv")))[0]
    np.testing.assert_array_equal(data.values[:, :2], FRAME[["height", "mass"]])
    np.testing.assert_array_equal(data.values, clean.values)
    assert [data.target.shown(label) for label in data.labels] == FRAME["kind"].tolist()
    return data


def table_of(text, tmp_path, name="table.csv", **options):
    notes = Notes()
    return read_table(saved(text, tmp_path / name), ReadOptions(**options), notes), "\n".join(notes)


@pytest.mark.parametrize("way", SAVED_OTHERWISE)
def test_text_saved_another_way(way, blocks, tmp_path):
    assert_reads_as_clean(saved(SAVED_OTHERWISE[way], tmp_path / "plants.txt"))


def test_gzip(tmp_path):
    (path := tmp_path / "plants.CSV.GZ").write_bytes(gzip.compress(CLEAN.encode()))
    assert_reads_as_clean(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="truncated"):
        read_dataset(path)


def test_parquet(tmp_path):
    FRAME.astype({"soil": "category"}).to_parquet(tmp_path / "plants.parquet", row_group_size=20)
    assert_reads_as_clean(tmp_path / "plants.parquet")


def test_a_workbook_keeps_its_row_numbers(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "plants.xlsx") as book:
        pd.Series(["Exported in May"]).to_excel(book, sheet_name="About", index=False)
        FRAME.to_excel(book, sheet_name="All", index=False, startrow=3, startcol=1)
        book.sheets["All"]["A2"] = "Plants"
        FRAME[:30].to_excel(book, sheet_name="Some", index=False)
    assert assert_reads_as_clean(path).lines[0] == 5
    assert len(read_dataset(path, ReadOptions(sheet="some"))[0]) == 30


def test_arff(blocks, tmp_path):
    head = "% plants\n@RELATION p\n@attribute id string\n@attribute 'leaf height' real\n@ATTRIBUTE mass NUMERIC\n"
    head += "@attribute soil {clay, loam, sand}\n@attribute kind {fern,moss,reed}\n@DATA\n% it's rows\n"
    rows = FRAME.to_csv(index=False, header=False, na_rep="?", lineterminator="\n").replace("clay", "'clay'")
    rows = rows.replace("fern\n", "fern % it's green\n", 3).replace("p0-1,", "'p0 %1',")
    data = assert_reads_as_clean(saved(head + rows, tmp_path / "plants.arff"))
    assert (data.schema.features[0].name, data.lines[0]) == ("leaf height", 10)


def test_arff_levels_are_categories_even_if_they_are_numbers(tmp_path):
    head = "@attribute a {1,2,4}\n@attribute b {1,2,more}\n@attribute c {x,y}\n@data\n"
    data, _ = read_dataset(saved(head + "1,1,x\n4,2,y\n2,more,x\n" + "1,2,y\n" * 30, tmp_path / "t.arff"))
    assert [feature.levels.names for feature in data.schema.features] == [["1", "2", "4"], ["1", "2", "more"]]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.arff", "t.csv.gz"])
def test_a_file_that_is_not_what_it_is_called(name, tmp_path):
    with pytest.raises(ValueError, match=f"{name} is .*not"):
        table_of(CLEAN, tmp_path, name)


def test_line_numbers_count_blank_lines_and_quoted_breaks(blocks, tmp_path):
    rows = [f'{row},"a\nb",x\n\n' if 50 < row < 150 else f"{row},c,x\n" for row in range(300)]
    table, _ = table_of("n,text,label\n" + "".join(rows), tmp_path)
    assert table["n"].to_pylist() == list(map(str, range(300)))
    assert table.lines.tolist() == np.cumsum([2, *(row.count("\n") for row in rows[:-1])]).tolist()


@pytest.mark.parametrize(
    ("row", "mended"), [("1,2,3,4,", "1234"), ("1,,2,3,4", "1234"), ("1,,,3,4", ["1", "", "3", "4"])]
)
def test_a_surplus_empty_field_is_mended_and_reported(row, mended, blocks, tmp_path):
    table, notes = table_of("a,b,c,d\n" + "5,6,7,9\n" * 99 + row + "\n", tmp_path)
    assert [column[-1].as_py() for column in table.columns] == list(mended)
    assert "surplus empty field: 1 (line 101)" in notes


@pytest.mark.parametrize("row", ["1,2,3", "1,2,3,4,5", ",1,,3,4", '1,2,3,"4', '1,2,3,"4\n5,6,7,9"'])
def test_a_row_that_cannot_be_mended_names_its_line(row, blocks, tmp_path):
    with pytest.raises(ValueError, match="line 101 "):
        table_of("a,b,c,d\n" + "5,6,7,9\n" * 99 + row + "\n5,6,7,9\n", tmp_path)


@pytest.mark.parametrize(
    ("text", "has_header"),
    [
        ("0,1,2\n5,3,8\n2,9,1\n", True),
        ("name,2019,2020,2021\nx,5,3,8\ny,2,9,1\n", True),
        ("colour,size\nred,big\nred,small\nblue,big\n", True),
        ("red,big\nred,small\nblue,big\n", False),
        ("1,2,3,a\n5,3,8,a\n2,9,1,b\n", False),
        ("?,?,3,a\n5,3,8,a\n2,9,1,b\n", False),
        (",,,a\n5,3,8,a\n2,9,1,b\n", False),
        ("1,2x,4,a\n5,3,8,a\n2,9,1,b\n", False),
        pytest.param("400.5,402.1,403.9,kind\n" + "5,3,8,a\n2,9,1,b\n" * 6, True, id="wavelengths"),
        pytest.param("1.5,2.1,9.9,rare\n" + "5,3,8,a\n2,9,1,b\n" * 6, False, id="a row that happens to rise"),
    ],
)
def test_finding_the_header(text, has_header, tmp_path):
    lines = text.count("\n")
    assert len(table_of(text, tmp_path)[0]) == lines - has_header
    assert len(table_of(text, tmp_path, header=not has_header)[0]) == lines - (not has_header)


def test_a_file_from_savetxt(tmp_path):
    rows = FRAME[["height", "mass"]].assign(kind=np.arange(90) % 3).to_numpy()
    np.savetxt(tmp_path / "t.txt", rows, header="height mass kind")
    data, _ = read_dataset(tmp_path / "t.txt")
    assert (data.schema.columns, data.target.names) == (["height", "mass", "kind"], ["0", "1", "2"])
    np.testing.assert_array_equal(np.c_[data.values, data.labels], rows)


def test_an_unusual_separator_must_be_named(tmp_path):
    path = saved(FRAME.to_csv(index=False, sep="~"), tmp_path / "t.csv")
    with pytest.raises(ValueError, match=r"one column.*--delimiter"):
        read_dataset(path)
    assert read_dataset(path, ReadOptions(delimiter="~"))[0].schema.columns == list(FRAME)


def test_numbers_aligned_with_spaces_and_tabs(tmp_path):
    table, _ = table_of('18.0   8   307.0\t"big car"\n 9.5   4    97.0\t"small car"\n', tmp_path)
    assert [column[1].as_py() for column in table.columns] == ["9.5", "4", "97.0", "small car"]


def test_a_row_of_bare_separators_is_counted(blocks, tmp_path):
    assert "Empty rows, skipped: 1 (line 92)" in table_of(CLEAN + ",,,,\n", tmp_path)[1]


def test_repeated_names_stay_apart(tmp_path):
    assert table_of("a,A,,a\n1,2,3,4\n", tmp_path)[0].names == ["a", "A", "column 3", "a (2)"]


def test_another_encoding_must_be_named(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(CLEAN.replace("fern", "fougère").encode("cp1252"))
    with pytest.raises(ValueError, match="--encoding"):
        read_dataset(path)
    assert "fougère" in read_dataset(path, ReadOptions(encoding="cp1252"))[0].target.names


@pytest.mark.parametrize("marks", [".,", ",."])
def test_a_mark_that_could_be_either_is_not_guessed(marks, tmp_path):
    path = saved("a;b\n7;x\n1,234;y\n2,500;x\n".replace(",", marks[1]), tmp_path / "t.csv")
    with pytest.raises(ValueError, match=r"line 3.*'1.234'.*--decimal"):
        read_dataset(path)
    assert [read_dataset(path, ReadOptions(decimal=mark))[0].values[1, 0] for mark in marks] == [1234, 1.234]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ("1," * 20_000 + "1\n") * 2, "20,001 columns; the limit is 20,000"),
        (lambda: "a,b\n" + "1,x\n" * 200 + "2," + "y" * 140_000, "line 202.*131,072 characters"),
        (lambda: "x" * 2**25, "line longer than the limit"),
        (lambda: "\n \n", "is empty"),
        (lambda: "a,b\n", "no rows"),
    ],
)
def test_limits(make, message, blocks, tmp_path):
    with pytest.raises(ValueError, match=re.compile(message)):
        table_of(make(), tmp_path)


@pytest.mark.parametrize("cell", ["3500 cc", "R$ 34,50", "New York", '"2,699"', "1 May 2024 13:45"])
def test_one_expected_column_is_not_cut_up(cell, tmp_path):
    table, _ = table_of(f"x\n{cell}\n{cell}\n", tmp_path, expected_names=["x", "y"])
    assert (table.names, table["x"].to_pylist()) == (["x"], [cell.strip('"')] * 2)
