import numpy as np
import pandas as pd
import pytest

from accel_knn.files.table import ReadOptions

from ..sample_files import plants, read_dataset, saved

ROWS = np.arange(90)
SHUFFLED = np.random.default_rng(0).permutation(90)


@pytest.fixture
def read(tmp_path):
    return lambda frame, **choices: read_dataset(saved(frame, tmp_path / "t.csv"), **{"target": "kind"} | choices)


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("n", SHUFFLED + 1, "row counter"),
        ("n", ROWS + ROWS // 10, "row counter"),
        ("PatientID", SHUFFLED // 3, "identifier"),
        ("Sample code number", SHUFFLED * 977, "identifier"),
        ("tag", [f"t{row}" for row in ROWS], "identifier"),
        ("remark", [f"it grew well in plot {row}" for row in ROWS], "free text"),
        ("site", "north", "constant"),
        ("blank", "?", "empty"),
        ("income", SHUFFLED * 977, None),
        ("humid", SHUFFLED / 7, None),
        ("number", SHUFFLED % 4, None),
    ],
)
def test_which_columns_are_features(name, cells, reason, read):
    frame = plants().assign(**{name: cells})
    assert read(frame)[0].schema.ignored.get(name) == reason
    assert read(frame, keep=[name])[0].schema.features[-1].name == name
    assert name in read(frame, drop=[name.upper()])[0].schema.ignored


@pytest.mark.parametrize("index", [SHUFFLED * 7, ROWS % 45], ids=["sampled", "joined"])
@pytest.mark.parametrize("name", ["t.csv", "twice.csv", "t.xlsx", "t.parquet"])
def test_a_saved_index_is_neither_feature_nor_target(index, name, tmp_path):
    frame, path = plants().set_axis(index), tmp_path / name
    getattr(frame, {".csv": "to_csv", ".xlsx": "to_excel", ".parquet": "to_parquet"}[path.suffix])(path)
    if name == "twice.csv":
        pd.read_csv(path).to_csv(path, index=False)
    schema = read_dataset(path)[0].schema
    assert (schema.target, [feature.name for feature in schema.features]) == ("kind", ["height", "mass", "soil"])
    assert set(schema.identifiers) == {schema.columns[0], "id"}


@pytest.mark.parametrize("gaps", [ROWS % 9 == 0, ROWS % 3 > 0], ids=["some", "most"])
def test_markers_may_fill_whole_rows(gaps, read):
    numbers = np.where(gaps[:, None], np.nan, np.random.default_rng(0).random((90, 5)))
    data, _ = read(pd.DataFrame(numbers, columns=[*"abcde"]).assign(kind=ROWS % 2).to_csv(index=False, na_rep="None"))
    np.testing.assert_array_equal(data.values, numbers)


def test_a_column_left_out_for_its_many_words_names_the_first(read):
    data, notes = read(plants().assign(mass=[f"<{row}" if row % 9 == 4 else row / 7 for row in ROWS]))
    assert "mass" in data.schema.ignored and "'mass' mixes numbers with words, such as '<4' (line 6)" in notes


@pytest.mark.parametrize("columns", [["id", "height", "mass", "kind"], ["soil", "kind"]])
def test_the_second_header_of_joined_files_is_refused(columns, tmp_path):
    path = saved(plants(rows=200)[columns].to_csv(index=False) * 2, tmp_path / "t.csv")
    with pytest.raises(ValueError, match="line 202 repeats the header"):
        read_dataset(path, ReadOptions(header=True))


def test_a_typo_leaves_a_column_numeric_and_is_reported(read):
    frame = plants().astype({"mass": object})
    frame.loc[10, "mass"] = "15O0"
    data, notes = read(frame)
    assert data.schema.features[1].levels is None and np.flatnonzero(np.isnan(data.values[:, 1])).tolist() == [10]
    assert "'mass' that are no number, read as missing: 1 (line 12)" in notes


def test_numbers_among_words_are_categories_and_say_so(read):
    data, notes = read(plants().assign(doors=np.array(["2", "4", "more"])[ROWS % 3]))
    assert data.schema.features[-1].levels.names == ["2", "4", "more"] and "'doors' mixes" in notes


def test_a_row_of_units_is_refused(read):
    text = plants().to_csv(index=False).replace("\n", "\n,cm,g,type,name\n", 1)
    with pytest.raises(ValueError, match=r"line 2 (has text in most numeric columns|looks like a second header)"):
        read(text)


def test_a_row_of_remarks_among_numbers_is_refused(read):
    lines = plants().assign(a=ROWS / 3, b=ROWS / 7).to_csv(index=False).splitlines()
    with pytest.raises(ValueError, match="line 51 has text in most numeric columns"):
        read("\n".join([*lines[:50], "plot,tall,heavy,soil,fern,wet,dry", *lines[50:]]))


def test_rows_without_a_label_are_left_out_and_counted(read):
    frame = plants()
    frame.loc[[3, 4], ["soil", "kind"]] = ["peat", "?"]
    data, notes = read(frame)
    assert len(data) == 88 and "without a label, left out: 2 (lines 5, 6)" in notes
    soils = data.schema.features[2].levels.names
    assert [soils[int(code)] for code in data.values[:3, 2]] == frame["soil"][:3].tolist()
    assert "peat" not in soils


@pytest.mark.parametrize(("target", "name"), [(None, "kind"), ("SOIL", "soil"), ("2", "height"), ("-2", "soil")])
def test_naming_the_target(target, name, read):
    data, notes = read(plants(), target=target)
    assert data.target.name == name and ("last column" in notes) == (target is None)


@pytest.mark.parametrize(
    ("cells", "task"), [(ROWS % 12, "classification"), (ROWS % 30, "regression"), (ROWS % 4 / 3, "regression")]
)
def test_the_task_is_guessed(cells, task, read):
    assert read(plants().assign(kind=cells))[0].target.task == task


@pytest.mark.parametrize(("other", "rows", "classes"), [("1", 89, ["1", "2"]), ("m²", 90, ["-", "2", "m²"])])
def test_a_dash_is_no_label_only_among_numbers(other, rows, classes, read):
    data, _ = read(plants().assign(kind=["-", *["2"] * 29, *[other] * 60]))
    assert (len(data), data.target.names) == (rows, classes)


def test_a_typo_in_a_numeric_target_is_refused(read):
    with pytest.raises(ValueError, match=r"line 91.*'1.5x'"):
        read(plants().assign(kind=[*ROWS[1:] / 7, "1.5x"]))


def test_a_column_with_too_many_categories_is_left_out_and_named(read):
    frame = plants(3003).assign(town=[f"t{row % 1001}" for row in range(3003)])
    assert read(frame)[0].schema.ignored["town"] == "too many categories"
    with pytest.raises(ValueError, match="'town' has 1,001 categories; the limit is 1,000"):
        read(frame, keep=["town"])
