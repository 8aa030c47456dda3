"""A nightly job: folders of parts, a key column, and a saved model that is scored on new rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import accel_knn as ak

from ..sample_files import PLAIN, evaluated, plants, printed, refusal, saved

QUICK = ["-k", 3, *PLAIN, "--backend", "numpy"]
AS_KEYWORDS = {"k": 3, "metric": "l2", "scale": "minmax", "weights": "uniform", "column_weights": "equal"}
# The key looks like a measurement, and stands where the target would be guessed.
KNOWN = plants().drop(columns="id").assign(tag=np.random.default_rng(0).permutation(90) * 7 + 2**60)
NEW = plants(60, seed=1).drop(columns="id").assign(tag=np.arange(60) * 3)


def in_parts(frame, folder, suffix, rows=10):
    for number, start in enumerate(range(0, len(frame), rows)):
        path = Path(folder, f"part-{number}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        part = frame[start : start + rows].reset_index(drop=True)
        part.to_parquet(path) if suffix == ".parquet" else saved(part, path)
    return folder


@pytest.fixture(autouse=True)
def _fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed("fit", in_parts(KNOWN, "known", ".parquet"), "--id", "tag", *QUICK, "-o", "model")


def predict(*arguments):
    return ["predict", "model", *arguments, "--backend", "numpy"]


@pytest.mark.parametrize(
    ("output", "read"), [("out.csv.gz", pd.read_csv), ("out.arrow", pd.read_feather), ("out", pd.read_parquet)]
)
def test_the_id_is_no_feature_and_names_rows_and_neighbours(output, read):
    NEW[40:].reset_index(drop=True).to_feather("more.arrow")
    printed(*predict(in_parts(NEW[:40], "new", ".parquet"), "more.arrow", "-o", output, "--neighbors"))
    out = read(output)
    assert list(out)[:5] == ["tag", "prediction", "confidence", "neighbor_1_id", "neighbor_1_distance"]
    assert out["tag"].tolist() == NEW["tag"].tolist()
    plain = ak.Model.fit(KNOWN, target="kind", drop="tag", **AS_KEYWORDS)
    assert out["prediction"].tolist() == plain.predict(NEW).tolist()
    assert KNOWN.set_index("tag")["kind"][out["neighbor_2_id"]].tolist() == out["neighbor_2_label"].tolist()


def test_ids_keep_their_spelling_and_their_rows():
    known = KNOWN.assign(tag=[f"{n:04}" for n in range(90)], kind=KNOWN["kind"].mask(np.arange(90) == 2))
    printed("fit", saved(known, Path("known.csv")), "--id", "tag", *QUICK, "-o", "model")
    printed(*predict(saved(known[3:], Path("new.csv")), "-o", "out.csv", "--neighbors"))
    out = pd.read_csv("out.csv", dtype=str)
    assert out["tag"].tolist() == out["neighbor_1_id"].tolist() == known["tag"][3:].tolist()
    assert "lacks the model's id" in printed(*predict(saved(NEW.drop(columns="tag"), Path("new.csv")), "-o", "out.csv"))
    assert "only one of the target, the id" in refusal("fit", "known.csv", "--id", "tag", "--keep", "tag", "-o", "m")


def test_without_an_id_a_neighbour_is_named_by_its_file_and_line():
    printed("fit", in_parts(KNOWN.drop(columns="tag"), "text", ".csv"), *QUICK, "-o", "model")
    printed(*predict("known", "-o", "out.csv", "--neighbors"))
    out = pd.read_csv("out.csv")
    assert out["neighbor_1_file"].tolist() == [str(Path("text", f"part-{row // 10}.csv")) for row in range(90)]
    assert out["neighbor_1_line"].tolist() == [2 + row % 10 for row in range(90)]


@pytest.mark.parametrize("output", ["out.csv.gz", "out.parquet"])
def test_a_bad_part_is_named_and_leaves_no_output(output):
    in_parts(NEW, "new", ".csv")
    saved(NEW[:3].to_csv(index=False) + "1,2\n", Path("new/part-4.csv"))
    before = set(Path().iterdir())
    assert f"{Path('new/part-4.csv')}, line 5" in refusal(*predict("new", "-o", output, "--batch-size", 7))
    assert set(Path().iterdir()) == before


def test_a_run_that_a_bad_part_stopped_goes_on_once_that_is_mended(tune):
    tune(coalesced_bytes=1)
    command = predict(in_parts(NEW, "new", ".csv"), "--batch-size", 7)
    saved("height,kind\n1,fern\n", Path("new/part-4.csv"))
    assert "part-4.csv" in refusal(*command, "-o", "out") and not Path("out/_SUCCESS").exists()
    in_parts(NEW, "new", ".csv")
    tune(coalesced_bytes=2**20)
    assert "9 parts, 5 from the earlier run" in printed(*command, "-o", "out", "--resume")
    printed(*command, "-o", "whole.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out"), pd.read_parquet("whole.parquet"), check_exact=True)


@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("new/part-5.csv").unlink(),
        lambda: saved(NEW[20:30].assign(tag=1), Path("new/part-2.csv")),
        lambda: saved(NEW[:0], Path("new/part-0.csv")),
    ],
    ids=["shorter", "other ids", "shifted"],
)
def test_rows_that_were_predicted_must_not_change(change):
    command = predict(in_parts(NEW, "new", ".csv"), "--batch-size", 10, "-o", "out")
    printed(*command), change()
    assert "the input changed" in refusal(*command, "--resume")


def test_an_input_with_no_rows_gets_a_part():
    printed(*predict(saved(NEW[:0], Path("new.csv")), "-o", "out"))
    assert list(pd.read_parquet("out")) == ["tag", "prediction", "confidence"]


def test_an_output_below_an_input_folder_is_refused():
    Path("known/results").mkdir()
    assert "among the shards" in refusal(*predict("known", "-o", "known/results/out.csv"))


def test_a_saved_model_is_scored_as_a_test_file_is():
    new = NEW.assign(kind=NEW["kind"].mask(np.arange(60) < 3, "weed"))
    result = evaluated(in_parts(new, "new", ".csv"), "--model", "model", "--target", "kind", "--report", "r.html")
    expected = evaluated("known", "--id", "tag", *QUICK, "--test", "new")
    for key in ("accuracy", "baseline_accuracy", "roc_auc", "per_class", "confusion_matrix", "mistakes", "k"):
        assert result[key] == expected[key]
    assert result["rows"] == 60 and result["classes"][-1] == "weed"
    mistake = result["mistakes"][0]
    assert int(mistake["id"]) == pd.read_csv(mistake["file"])["tag"][mistake["line"] - 2]
    page = Path("r.html").read_text(encoding="utf-8")
    assert f"<b>{mistake['id']}</b>" in page and any(f"<td>{tag}</td>" in page for tag in KNOWN["tag"])
    text = printed("evaluate", "new", "--model", "model")
    assert "a saved model of 90 rows" in text and "named by 'tag'" in text and "--keep" not in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-k", 3], "--k cannot change a saved model"),
        (["--no-balance"], "--balance cannot change"),
        (["--target", "mass"], "predicts 'kind'"),
        (["--folds", 3], "only one of"),
        (["--scoring", "mae"], "not for classification"),
    ],
)
def test_options_that_a_saved_model_has_settled(arguments, words):
    assert words in refusal("evaluate", "known", "--model", "model", *arguments)


def test_evaluate_takes_the_model_s_own_target_and_id():
    scored = ["evaluate", saved(NEW.assign(Kind="a"), Path("new.csv")), "--model", "model", "--backend", "numpy"]
    assert "Accuracy" in printed(*scored, "--target", "kind", "--id", "tag")
    assert "predicts 'kind'" in refusal(*scored, "--target", "Kind")
    assert "--id cannot change" in refusal(*scored, "--id", "mass")


def test_a_frame_s_named_index_may_be_the_id():
    ak.Model.fit(KNOWN.set_index("tag"), target="kind", id="tag", **AS_KEYWORDS).save("model")
    NEW.drop(columns="tag").rename_axis("tag").to_parquet("new.parquet")
    printed(*predict("new.parquet", "-o", "out.csv", "--neighbors"))
    out = pd.read_csv("out.csv")
    assert out["tag"].tolist() == list(range(60)) and out["neighbor_1_id"].isin(KNOWN["tag"]).all()
