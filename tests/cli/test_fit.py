"""What a cell says in the training file is what comes out of `predict`."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import accel_knn as ak

from ..sample_files import PLAIN, command, plants, printed, refusal, saved


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labelled(labels):
    """Two rows for each label, far from the others."""
    return saved(pd.DataFrame({"x": np.repeat(range(len(labels)), 2) + 0.25, "y": np.repeat(labels, 2)}), Path("t.csv"))


def arff(attributes, rows):
    lines = ["@relation r", *(f"@attribute {each}" for each in attributes), "@data", *rows]
    return saved("\n".join(lines) + "\n", Path("t.arff"))


def predictions(path, *options, new=None, k=1):
    printed("fit", path, "-k", k, "-o", "model", *options)
    printed("predict", "model", new or path, "-o", "out.csv")
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        return [row["prediction"] for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    "labels",
    [
        ["250", "1,000", "3,000"],
        ["+1", "-1"],
        ["1.0", "0.0"],
        ["02137", "10001", "7"],
        ["1.1", "1.10", "1.2b"],
        ["2.1", "2.10"],
        ["TRUE", "FALSE"],
        ["$5", "€5"],
        ["m²", "m2"],
        ["EU", "NA", "APAC"],
        ["Mg", "Na", "K"],
        ["12345678901234567890", "12345678901234567891"],
    ],
    ids=str,
)
def test_a_label_is_written_as_the_file_spells_it(labels):
    assert predictions(labelled(labels))[::2] == labels


@pytest.mark.parametrize(
    ("labels", "stored"), [(["1,000", "500"], None), (["+1", "-1"], None), (["True", "False"], [True, False])]
)
def test_parquet_output_has_the_labels_type_where_that_loses_nothing(labels, stored):
    predictions(labelled(labels))
    printed("predict", "model", "t.csv", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["prediction"].to_pylist()[::2] == (stored or labels)


def test_genotypes_stop_the_command_until_it_is_told():
    path = labelled(["RR", "Rr", "rr", "WW"])
    assert "'RR', 'Rr', 'rr', which differ only in letter case. Pass --case keep" in refusal("fit", path, "-o", "model")
    assert predictions(path, "--case", "keep")[::2] == ["RR", "Rr", "rr", "WW"]
    assert predictions(path, "--case", "ignore")[::2] == ["RR", "RR", "RR", "WW"]


def test_units_are_kept_apart_in_a_feature_and_in_new_rows():
    path = saved("unit,size\n" + "mJ,small\nMJ,huge\nkJ,mid\n" * 3, Path("t.csv"))
    assert "'mJ', 'MJ'" in refusal("fit", path, "-o", "model")
    assert predictions(path, "--case", "keep")[:3] == ["small", "huge", "mid"]
    printed("fit", saved("unit,size\n" + "mJ,small\nkJ,mid\n" * 3, path), "-k", 1, "-o", "model")
    text = printed("predict", "model", saved("unit\nMJ\nkJ\n", Path("new.csv")), "-o", "out.csv")
    assert "unseen in training: 1 (line 2)" in text and "only in letter case" in text


def test_ordinary_words_fold_and_a_note_names_them():
    path = labelled(["Yes", "Yes", "yes", "YES", "No", "NO"])
    assert "read 'yes' as 'Yes', 'YES' as 'Yes', 'NO' as 'No'" in printed("fit", path, "-k", 1, "-o", "model")
    assert ak.Model.load("model").classes.tolist() == ["No", "Yes"]


def test_a_missing_category_is_one_of_its_own():
    path = saved("garage,price\nNA,10.5\nNA,11.5\n,12.5\nGd,90.5\nGd,95.5\nPo,40.5\n", Path("t.csv"))
    assert predictions(path) == ["11.5"] * 3 + ["93"] * 2 + ["40.5"]


def test_a_declared_level_is_a_value():
    path = arff(["x numeric", "y {NA,null,a,A}"], [f"{n}.5,{y}" for n, y in enumerate(["NA", "null", "a", "A"] * 2)])
    assert predictions(path)[:4] == ["NA", "null", "a", "A"]
    pd.DataFrame({"x": [0.5, 1.5, 2.5], "y": pd.Categorical(["NA", "yes", "Yes"])}).to_parquet("t.parquet")
    assert predictions("t.parquet") == ["NA", "yes", "Yes"]


def test_the_missing_marks_can_be_listed():
    assert "without a label, left out: 2" in printed("fit", labelled(["YES", "NO", "NA"]), "-k", 1, "-o", "model")
    path = labelled(["EMEA", "APAC", "NA"])
    assert "Pass --missing NA if it is a gap, or --missing blank" in refusal("fit", path, "-o", "model")
    assert predictions(path, "--missing", "blank")[-1] == "NA"
    assert predictions(labelled(["EU", "SA", "NA"]), "--missing", "NA")[-1] == "SA"
    path = saved("x,y\n1,a\n5,b\n-999,c\n9,?\n", path)
    new = saved("x\n-999.0\n9\n-50\n", Path("new.csv"))
    assert predictions(path, "--missing", "-999", new=new) == ["b", "?", "a"]


@pytest.mark.parametrize("mark", ["t", "1"])
def test_a_column_that_is_present_or_blank_is_a_feature(mark):
    rows = [f"{mark},?,low"] * 3 + [f"?,{mark},high"] * 3
    declared = arff([f"tea {{{mark}}}", f"gin {{{mark}}}", "bill {low,high}"], rows)
    for path in (declared, saved("tea,gin,bill\n" + "\n".join(rows).replace("?", ""), Path("t.csv"))):
        assert predictions(path) == ["low"] * 3 + ["high"] * 3
        assert len(ak.Model.load("model").schema.features) == 2


def test_many_numbered_classes_are_classes_when_declared_padded_or_stored_as_text():
    codes = [str(7 * n % 25) for n in range(25)]
    x = np.repeat(range(25), 2) + np.tile([0.1, 0.2], 25)
    rows = [f"{value},{code}" for value, code in zip(x, np.repeat(codes, 2), strict=True)]
    assert predictions(arff(["x numeric", f"y {{{','.join(codes)}}}"], rows), k=3)[::2] == codes
    padded = [code.zfill(4) for code in codes]
    assert predictions(labelled(padded), k=3)[::2] == padded
    pq.write_table(pa.table({"x": x, "y": np.repeat(codes, 2)}), "t.parquet")
    assert predictions("t.parquet", k=3)[::2] == codes
    assert ak.Model.load("model").classes.dtype == object


def test_codes_with_leading_zeros_are_categories_even_in_a_frame_that_lost_the_zeros():
    path = saved("zip,y\n" + "01429,a\n01430,b\n75001,c\n" * 2, Path("t.csv"))
    assert "'zip' is read as categories, since it has leading zeros" in printed("fit", path, "-k", 1, "-o", "model")
    assert ak.Model.load("model").predict(pd.read_csv(path)).tolist() == [*"abcabc"]
    assert "categorical" not in printed("fit", path, "-k", 1, "--numeric", "zip", "-o", "model")


VECTORS = [[0, 0.5], [0.5, 0], [0.5, 0.5], [7, 7.5], [7.5, 7], [7.5, 7.5]]
LISTS = pa.array(VECTORS, pa.list_(pa.float32(), 2))


@pytest.mark.parametrize(
    "column",
    [pa.array(VECTORS), pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float32(), [2]), LISTS), None],
    ids=["list", "tensor", "text"],
)
def test_vectors_are_features(column):
    table = pa.table({"words": [3, 30, 31, 4, 32, 33], "v": column or list(map(str, VECTORS)), "y": [*"aaabbb"]})
    path = saved(table.to_pandas(), Path("t.csv")) if column is None else Path("t.parquet")
    if column:
        pq.write_table(table, path)
    assert predictions(path, k=3) == [*"aaabbb"]
    model = ak.Model.load("model")
    assert model.predict({"words": [3, 3], "v": np.array([[7, 7], [0, 1.0]])}).tolist() == ["b", "a"]
    with pytest.raises(ValueError, match="have 3 numbers, and those of the training file have 2"):
        model.predict({"words": [3], "v": [[1, 2, 3]]})
    with pytest.raises(ValueError, match="should hold vectors, but holds 'oops'"):
        model.predict({"words": [3], "v": ["oops"]})
    assert "holds vectors" in refusal("fit", path, "--target", "v", "-o", "model")


def test_json_lines_libsvm_and_word2vec():
    rows = list(zip(VECTORS, "000111", strict=True))
    libsvm = saved("".join(f"{y} 1:{a} 2:{b}\n" for (a, b), y in rows), Path("t.txt"))
    assert predictions(libsvm, k=3) == [*"000111"]
    words = saved("2 2\nfar 7.1 7.2\nnear 0.1 0.2\n", Path("new.vec"))
    lines = saved("".join(f'{{"v": {v}, "y": {y}}}\n' for v, y in rows), Path("t.jsonl"))
    assert predictions(lines, new=words, k=3) == ["1", "0"]
    assert pd.read_csv("out.csv")["key"].tolist() == ["far", "near"]
    assert "holds vectors" in refusal("fit", words, "-o", "model")


def test_a_pandas_index_is_an_identifier():
    plants().drop(columns="id").set_axis(pd.Index(np.arange(90) ** 2 / 2, name="plot")).to_parquet("t.parquet")
    predictions("t.parquet", *PLAIN)
    assert ak.Model.load("model").schema.identifiers == ["plot"] == list(pd.read_csv("out.csv"))[:1]


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"v": "{0}.5 0.25 -1e-3 {0}"}, "Most of the numbers in t.csv are inside the text of 'v'"),
        ({"v": "{{'a': {0}.5, 'b': 2, 'c': 3}}"}, "inside the text of 'v'"),
        ({"mass": "{0}st 5lb", "length": "{0}ft 2in"}, "inside the text of 'mass', 'length'"),
        ({"review": "Review {0}: " + "it was a fine meal and we shall come again. " * 3}, "a table of texts"),
    ],
)
def test_a_model_is_not_fitted_on_the_leftovers_of_a_file(columns, words):
    cells = {name: [form.format(row) for row in range(12)] for name, form in columns.items()}
    path = saved(pd.DataFrame({**cells, "stars": [1, 2, 5] * 4, "y": ["a", "b"] * 6}), Path("t.csv"))
    assert words in refusal("fit", path, "-k", 1, "-o", "model")
    assert command("fit", path, "-k", 1, "-o", "model", "--drop", ",".join(columns)).status == 0


def test_names_and_addresses_are_no_reason_to_stop():
    forms = {"name": "Person {0}", "mail": "p{0}@example.org", "home": "{0} Long Green Lane", "phone": "01 23 45 {0}"}
    cells = {name: [form.format(row) for row in range(12)] for name, form in forms.items()}
    path = saved(pd.DataFrame({**cells, "stars": [1, 2, 5] * 4, "y": ["a", "b"] * 6}), Path("t.csv"))
    assert "1 feature," in printed("fit", path, "-k", 1, "-o", "model")


def test_a_model_s_size_does_not_grow_with_the_categories():
    def size(categories):
        frame = pd.DataFrame({"town": [f"t{row % categories}" for row in range(3000)], "y": ["a", "b", "c"] * 1000})
        printed("fit", saved(frame, Path("t.csv")), "-k", 1, *PLAIN, "-o", "model")
        return Path("model").stat().st_size

    assert size(1000) < 1.5 * size(2) < 150_000


def test_new_dates_follow_the_training_file_s_order_unless_told():
    path = saved("day,y\n01/02/2024,feb\n02/01/2024,jan\n25/12/2024,dec\n", Path("t.csv"))
    assert predictions(path, new=saved("day\n03/01/2024\n2024-12-01\n", Path("new.csv"))) == ["jan", "dec"]
    saved("day\n02/01/2024\n12/24/2024\n", Path("new.csv"))
    assert "'12/24/2024' in 'day' is no date when read day-first" in refusal(
        "predict", "model", "new.csv", "-o", "o.csv"
    )
    printed("predict", "model", "new.csv", "-o", "out.csv", "--dates", "month-first")
    assert pd.read_csv("out.csv")["prediction"].tolist() == ["feb", "dec"]


@pytest.mark.parametrize("rows_of_each", [60, 61], ids=["tied votes", "clear votes"])
def test_a_table_sorted_by_its_label_predicts_what_its_equal_rows_say(rows_of_each):
    cells = [(size, colour) for size in ("small", "medium", "large") for colour in ("red", "green", "blue")]
    sold = [6, 12, 21, 30, 30, 39, 45, 51, 54]
    rows = [
        (*cell, "yes" if n < yes else "no") for cell, yes in zip(cells, sold, strict=True) for n in range(rows_of_each)
    ]
    table = pd.DataFrame(rows, columns=["size", "colour", "sold"])
    new = saved(pd.DataFrame(cells, columns=["size", "colour"]), Path("new.csv"))
    for ascending in (True, False):
        path = saved(table.sort_values("sold", ascending=ascending), Path("t.csv"))
        printed("fit", path, "--backend", "numpy", "-o", "model")
        printed("predict", "model", new, "--probabilities", "-o", "out.csv")
        out = pd.read_csv("out.csv")
        assert out["prediction"].tolist() == ["no"] * 5 + ["yes"] * 4
        np.testing.assert_allclose(out["probability_yes"], np.array(sold) / rows_of_each)
