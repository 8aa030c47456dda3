import os
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from ..sample_files import PLAIN, evaluated, plants, printed, real_file, refusal, saved


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved(plants(), tmp_path / "plants.csv")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.text += text


def test_the_three_kidney_files_agree():
    names = ["chronic_kidney_disease.arff", "ckd_tutorial.csv", "kidney_disease.csv"]

    def numeric(name):  # Only the ARFF file declares these three as nominal.
        return ["--numeric", "sg,al,su"] * name.endswith(".arff")

    results = [evaluated(real_file(name), "--test-size", 0.3, *numeric(name)) for name in names]
    for result in results:
        assert (result["rows"], result["features"], result["classes"]) == (400, 24, ["ckd", "notckd"])
        assert result["accuracy"] == results[0]["accuracy"] >= 0.97
    assert "3 (lines 99, 102, 399)" in results[0]["notes"][0]
    assert results[2]["ignored_columns"] == ["id"]


@pytest.mark.parametrize(
    ("name", "rows", "features", "least"), [("biopsy.csv", 699, 9, 0.96), ("iris.data", 150, 4, 0.93)]
)
def test_real_accuracies(name, rows, features, least):
    result = evaluated(real_file(name), *PLAIN)
    assert (result["rows"], result["features"]) == (rows, features) and result["accuracy"] >= least


def test_the_wine_duplicates_do_not_favour_one_neighbour():
    result = evaluated(real_file("winequality-red.csv"), "--target", "quality", *PLAIN)
    assert result["duplicate_rows"] == 240 and result["k"] > 1 and result["accuracy"] > result["baseline_accuracy"]


def test_abalone_is_regression():
    result = evaluated(real_file("abalone.csv"), "--test-size", 0.25, *PLAIN)
    assert (result["task"], result["features"], result["tested_rows"]) == ("regression", 8, 1044)
    assert result["rmse"] < 0.75 * result["baseline_rmse"]


def test_the_text_says_what_the_json_says(table):
    result, text = evaluated(table, *PLAIN), printed("evaluate", table, *PLAIN)
    assert f"Accuracy: {result['accuracy']:.2%}   Majority baseline: {result['baseline_accuracy']:.2%}" in text
    assert "Task: classification" in text and "'id' (identifier)" in text and "last column, 'kind'" in text
    lines, first = [line.split() for line in text.splitlines()], result["mistakes"][0]
    assert ["moss", *map(str, result["confusion_matrix"][1])] in lines
    assert [first["id"], str(first["line"]), first["actual"], first["predicted"], f"{first['confidence']:.0%}"] in lines


def test_a_test_file_may_have_its_own_order_and_classes(table, tmp_path):
    other = plants(30, seed=1)
    other.loc[0, "kind"], other.loc[1] = "alder", plants().loc[1]
    result = evaluated(table, "--test", saved(other.iloc[:, ::-1], tmp_path / "test.csv"), "--report", "r.html")
    assert (result["tested_rows"], result["test_rows_also_in_training"]) == (30, 1)
    assert result["per_class"]["alder"]["recall"] == 0 and result["accuracy"] > 0.6


def test_a_file_s_text_stays_text(tmp_path):
    attack = '<img src=x onerror="go()">[red]\x1b[2J'
    frame = plants().replace({"fern": attack, "clay": "</td><script>go()</script>"}).rename(columns={"mass": "<hr>"})
    name = "t.csv" if os.name == "nt" else "<u>.csv"
    text = printed("evaluate", saved(frame, tmp_path / name), *PLAIN, "--report", tmp_path / "r.html")
    assert "\x1b" not in text and r"[red]\x1b[2J" in text
    page = Page(tmp_path / "r.html")
    assert attack.replace("\x1b", r"\x1b") in page.text and "<hr>" in page.text
    assert not {"img", "script", "hr", "u", "link"} & {*page.tags} and not {"src", "href", "onerror"} & page.attributes


def test_long_and_reversing_labels_are_cut_short_and_escaped(tmp_path):
    frame = plants().replace({"fern": "x" * 100_000 + "!", "moss": "\u202emoss", "clay": "y" * 100_000})
    path = saved(frame.rename(columns={"kind": "k\u202e" + "z" * 100_000}), tmp_path / "t.csv")
    text = printed("evaluate", path, *PLAIN, "--report", tmp_path / "r.html")
    for output in (text, (tmp_path / "r.html").read_text(encoding="utf-8")):
        assert len(output) < 200_000 and "xxx...xxxxxxxxxxx!" in output
        assert "\u202e" not in output and r"\u202emoss" in output


def test_the_report_shows_a_mistake_by_its_identifier_and_cells_as_the_file_has_them(table, tmp_path):
    frame = plants().replace({"clay": "FR"}).assign(zip=["01429", "75001"] * 45, fee=["$1,200.50", "$7", "$7"] * 30)
    result = evaluated(saved(frame, table), "--target", "kind", *PLAIN, "--report", "r.html")
    first, page = result["mistakes"][0], (tmp_path / "r.html").read_text(encoding="utf-8")
    assert first["id"] == frame["id"][first["line"] - 2] and f"<b>{first['id']}</b> (line {first['line']})" in page
    assert all(f"<td>{cell}</td>" in page for cell in ("FR", "01429", "$1,200.50"))
    assert result["missing_by_column"] == frame[["height", "soil"]].isna().sum().to_dict()
    assert "Missing cellsColumnCellsShare of rowsheight55.56%" in Page(tmp_path / "r.html").text.replace("\n", "")


def test_a_useless_model_is_called_that_first_and_a_rare_class_is_announced(table, tmp_path):
    random = np.random.default_rng(0)
    left = random.random(1500) < 0.1
    saved(pd.DataFrame({"x": random.normal(size=1500) + 0.8 * left, "left": left}), table)
    options = [table, *PLAIN[:-1], "-k", 40, "--test-size", 0.4]
    text = printed("evaluate", *options, "--scoring", "accuracy", "--report", "r.html")
    assert text.startswith("This model is no better than the baseline") and "almost none of the rows of 'True'" in text
    page = Page(tmp_path / "r.html").text
    assert page.index("no better than the baseline") < page.index("Majority baseline")
    text = printed("evaluate", *options)
    assert "balanced accuracy took over" in text and "Balanced accuracy: " in text and "no better" not in text
    assert "no better" in printed("fit", table, *PLAIN, "-k", "39,40", "-o", "model").splitlines()[0]


@pytest.mark.parametrize(
    ("arguments", "charts", "words"),
    [
        ([], 5, "Principal component 2"),
        (["--drop", "soil", "-k", 3], 4, "height"),
        (["--drop", "soil,mass", "--metric", "cosine,manhattan"], 5, "manhattan"),
        (["--target", "mass"], 3, "Predicted against actual"),
    ],
)
def test_the_report(arguments, charts, words, table, tmp_path):
    result = evaluated(table, *PLAIN, *arguments, "--report", "r.html")
    page = Page(tmp_path / "r.html")
    assert page.tags.count("svg") == charts and words in page.text
    assert page.tags.count("details") == len(result["mistakes"]) > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("missing.csv", "missing.csv: No such file"),
        ("plants.csv --target knid", "no column 'knid'"),
        ("plants.csv --target id", "differs in nearly every row"),
        ("plants.csv --task regression", "line 2"),
        ("plants.csv --drop height,mass,soil", "no feature"),
        ("plants.csv --drop kind", "only one of"),
        ("plants.csv -k 0", "--k takes"),
        ("plants.csv -k 80 --scale none --metric l1 --weights uniform --column-weights equal", "k is 80, more than"),
        ("plants.csv --folds 1", "--folds"),
        ("plants.csv --folds 100", "too few for 100 folds"),
        ("plants.csv --folds 3 --test-size 0.2", "only one of"),
        ("plants.csv --test-size 25", "between 0 and 1"),
        ("plants.csv --metric taxi", "Unknown metric"),
        ("plants.csv --backend abacus", "Unknown backend"),
        ("plants.csv --scale log", "--scale"),
        ("plants.csv --scoring rmse", "not for classification"),
        ("plants.csv --scoring roc_auc", "needs two classes"),
        ("plants.csv --target mass --balance", "not for regression"),
        ("plants.csv --numeric mass --categorical mass", "only one of"),
        ("plants.csv --metric haversine", "does not suit scaled columns"),
        ("plants.csv --encoding runes", "--encoding"),
        ("plants.csv --report nowhere/r.html", "no folder"),
    ],
)
def test_a_mistake_is_one_line(arguments, words, table):
    assert words in refusal("evaluate", *arguments.split())
