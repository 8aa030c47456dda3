import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import accel_knn as ak
from accel_knn.files import columnar, text

from ..sample_files import PLAIN, evaluated, plants, printed, refusal, saved

NEW = plants(60, seed=1).drop(columns="kind")


@pytest.fixture(autouse=True)
def _fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed("fit", saved(plants(), tmp_path / "plants.csv"), "-k", 5, *PLAIN, "-o", "model")


@pytest.fixture
def small_batches(monkeypatch, tune):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 300)
    monkeypatch.setattr(columnar, "BATCH_CELLS", 50)
    tune(neighbours_per_vote=40)


@pytest.fixture
def predict(tmp_path):
    def run(new, *arguments):
        text = printed("predict", "model", saved(new, tmp_path / "new.csv"), "-o", "out.csv", *arguments)
        return pd.read_csv("out.csv"), text

    return run


def test_fit_chooses_the_settings_that_evaluate_reports():
    printed("fit", "plants.csv", "-o", "model")
    settings, result = ak.Model.load("model").settings, evaluated("plants.csv")
    for name in ("k", "metric", "weights", "scale", "balanced"):
        assert getattr(settings, name) == result[name]
    assert (settings.column_weights or [1, 1, 1]) == [*result["feature_weights"].values()]


def test_predictions_are_the_classifier_s(predict, small_batches):
    known = plants()
    fill = {"height": known["height"].median(), "soil": "missing"}
    train, test = (pd.get_dummies(each[["height", "mass", "soil"]].fillna(fill), dtype=float) for each in (known, NEW))
    train, test = ((each - train.min()) / (train.max() - train.min()) for each in (train, test))
    expected = ak.KNeighborsClassifier(5).fit(train, known["kind"])
    out, _ = predict(NEW, "--probabilities", "--neighbors")
    assert list(out)[:3] == ["id", "prediction", "confidence"] and out["id"].tolist() == NEW["id"].tolist()
    assert out["prediction"].tolist() == expected.predict(test).tolist()
    np.testing.assert_allclose(out["confidence"], expected.predict_with_confidence(test)[1])
    np.testing.assert_allclose(out.filter(like="probability_"), expected.predict_proba(test))
    distances, rows = expected.kneighbors(test)
    np.testing.assert_allclose(out.filter(like="_distance"), distances)
    np.testing.assert_array_equal(out.filter(like="_line"), rows + 2)
    np.testing.assert_array_equal(out.filter(like="_label"), known["kind"].to_numpy()[rows])


def test_columns_are_matched_by_name_or_else_by_position(predict):
    expected = predict(NEW)[0].to_numpy()
    for new in (NEW.iloc[:, ::-1].rename(columns=str.upper).assign(other=1), NEW.to_csv(index=False, header=False)):
        np.testing.assert_array_equal(predict(new)[0], expected)
    np.testing.assert_array_equal(predict(NEW[:1])[0], expected[:1])
    assert predict(NEW[:0])[0].shape == (0, 3)


def test_parquet_in_and_out(predict, small_batches):
    NEW.to_parquet("new.parquet")
    printed("predict", "model", "new.parquet", "-o", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), predict(NEW)[0])


def test_regression_has_no_confidence(predict, tmp_path):
    known = plants().dropna()
    printed("fit", saved(known, tmp_path / "known.csv"), "--target", "mass", "-k", 1, "-o", "model")
    out, _ = predict(known)
    assert list(out) == ["id", "prediction"] and out["prediction"].tolist() == known["mass"].tolist()


def test_unseen_categories_are_counted_over_the_whole_file(predict, small_batches):
    new = NEW.copy()
    new.loc[[0, 30, 59], "soil"] = "peat"
    assert "'soil' with a category unseen in training: 3 (lines 2, 32, 61)" in predict(new)[1]


def test_markers_in_every_numeric_column_of_a_row_are_gaps(predict):
    new = NEW.astype(object)
    new.loc[8, ["height", "mass"]] = "unknown"
    out, text = predict(new)
    assert len(out) == 60 and "'mass' that are no number, read as missing: 1 (line 10)" in text


def test_copied_text_stays_text_in_a_spreadsheet(predict):
    new = NEW[:5].assign(id=["=1+1", "@sum", "-5", "+a,b", "+"], prediction="old", **{"=x": 1})
    out, _ = predict(new, "--copy", "prediction,=x")
    assert out["id"].tolist() == ["'=1+1", "'@sum", "-5", "'+a,b", "+"]
    assert list(out) == ["id", "input_prediction", "'=x", "prediction", "confidence"]


@pytest.mark.parametrize(
    ("new", "output", "words"),
    [
        (NEW.drop(columns="mass"), "out.csv", "lacks the column 'mass'"),
        (NEW.assign(mass="heavy"), "out.csv", "'mass' should hold numbers"),
        (NEW.to_csv(index=False) + "p,1\n", "out.csv", "line 62"),
        (NEW, "new.csv", "also an input"),
        (NEW, "out.xlsx", "must end in"),
    ],
    ids=range(5),
)
def test_a_failure_changes_no_file(new, output, words, small_batches, tmp_path):
    saved(new, tmp_path / "new.csv"), saved("precious", tmp_path / "out.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert words in refusal("predict", "model", "new.csv", "-o", output)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_leaves_no_partial_output(stop, tmp_path):
    saved("precious", tmp_path / "out.csv"), os.mkfifo("new.csv")
    before = set(tmp_path.iterdir())
    process = subprocess.Popen(
        [sys.executable, "-m", "accel_knn", "predict", "model", "new.csv", "-o", "out.csv"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    )
    with (tmp_path / "new.csv").open("w"):  # returns once the command is reading
        assert set(tmp_path.iterdir()) > before
        process.send_signal(stop)
    assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 128 + stop)
    assert set(tmp_path.iterdir()) == before and (tmp_path / "out.csv").read_text() == "precious"


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 20_000)
    answer, held = ak.Model.answer, []

    def watched(*arguments, **options):
        held.append(tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes())
        if len(held) == 2:
            tracemalloc.start()
        return answer(*arguments, **options)

    monkeypatch.setattr(ak.Model, "answer", watched)
    path = saved(plants(30_000), tmp_path / "new.csv")
    try:
        printed("predict", "model", path, "-o", "out.csv", "--backend", "numpy")
    finally:
        tracemalloc.stop()
    assert len(held) > 40 and max(held[5:]) - held[5] < path.stat().st_size / 5
