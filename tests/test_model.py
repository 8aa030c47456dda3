import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import accel_knn as ak
from accel_knn import model as model_module

from .sample_files import PLAIN, ROOT, evaluated, plants, printed, saved

NEW = plants(40, seed=1)
FORMATS = ROOT / "tests" / "formats"


@pytest.fixture
def path(tmp_path):
    printed("fit", saved(plants(), tmp_path / "plants.csv"), "-k", 5, *PLAIN, "-o", tmp_path / "model")
    return tmp_path / "model"


def test_a_model_of_format_version_1_still_predicts():
    """Made by `accel-knn fit sizes.csv -k 3`, where row n of 30 has x = 1.5 n, a colour, and is small below 15."""
    model = ak.Model.load(FORMATS / "model-v1.safetensors")
    new = {"colour": ["red", "blue", None, "red"], "x": [2.0, 40.0, 43.0, 21.0]}
    labels, confidence = model.predict_with_confidence(new)
    assert labels.tolist() == ["small", "large", "large", "small"] and confidence.tolist() == [1, 1, 1, 2 / 3]


@pytest.mark.parametrize("target", ["fee", "gene", "sign", "price"])
@pytest.mark.parametrize("suffix", ["csv", "arff", "parquet"])
def test_version_1_reads_oddly_spelt_cells_as_it_did(target, suffix, tmp_path):
    """The release that wrote version 1 fitted each model on train.csv, and wrote these lines for each new file."""
    folder, out = FORMATS / "model-v1", tmp_path / "out.csv"
    expected = json.loads((folder / "predictions.json").read_text())[f"{target} {suffix}"]
    ak.Model.load(folder / f"{target}.safetensors").save(tmp_path / "saved again")
    for model in (folder / f"{target}.safetensors", tmp_path / "saved again"):
        extras = ["--neighbors", *["--probabilities"] * (target != "price")]
        printed("predict", model, folder / f"new.{suffix}", "-o", out, *extras)
        assert out.read_text().splitlines() == expected


@pytest.mark.parametrize("version", [2, 3])
def test_a_model_of_a_later_format_version_still_predicts(version, tmp_path):
    """Version 2's has every kind of feature, rank scaling, column weights and balanced votes, from its train.csv.

    Version 3's has ids, rows from two files, a unit, softmax weights, and tied rows that vote.
    """
    folder = FORMATS / f"model-v{version}"
    printed("predict", folder / "model.safetensors", folder / "new.csv", "-o", tmp_path / "out.csv", "--neighbors")
    pd.testing.assert_frame_equal(*(pd.read_csv(path) for path in (tmp_path / "out.csv", folder / "predictions.csv")))


@pytest.mark.parametrize("metric", ["l1", "infinity", "minkowski --p 3", "bit_hamming"])
def test_a_metric_s_other_names(metric, tmp_path):
    printed(
        "fit", saved(plants(20), tmp_path / "t.csv"), "-k", 1, "--metric", *metric.split(), "-o", tmp_path / "model"
    )
    assert ak.Model.load(tmp_path / "model").predict(plants(20)).tolist() == plants(20)["kind"].tolist()


def test_every_kind_of_frame_gives_the_command_s_predictions(path, tmp_path):
    printed("predict", path, saved(NEW, tmp_path / "new.csv"), "-o", tmp_path / "out.tsv")
    expected = [line.split('"')[3] for line in (tmp_path / "out.tsv").read_text().splitlines()[1:]]
    model, mixed = ak.Model.load(path), NEW.astype(object).where(NEW.notna(), "?")
    for frame in (
        NEW,
        mixed,
        NEW.convert_dtypes(),
        NEW.astype({"soil": "category"}),
        pa.table(NEW),
        NEW.to_dict("list"),
    ):
        assert model.predict(frame).tolist() == expected
    assert model.classes[model.predict_proba(NEW).argmax(axis=1)].tolist() == expected
    assert model.predict(NEW[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (range(12), range(12)),
        (["+1", "-1"], [1, -1]),
        (["1.0", "0.00"], [1, 0]),
        ([0.5, 1], [0.5, 1.0]),
        (["TRUE", "FALSE"], [True, False]),
        *[(texts, texts) for texts in (["01", "2"], ["1.10", "2"], ["1E5", "2"], ["true", "maybe"])],
    ],
    ids=str,
)
def test_classes_come_back_in_their_own_type(written, classes, tmp_path):
    frame = plants().assign(kind=np.resize(written, 90))
    printed("fit", saved(frame, tmp_path / "t.csv"), "-k", 1, *PLAIN, "-o", tmp_path / "model")
    predicted = ak.Model.load(tmp_path / "model").predict(frame).tolist()
    assert predicted == np.resize(classes, 90).tolist() and type(predicted[0]) is type(classes[0])


def test_dates_are_the_same_in_a_file_and_in_a_frame(tmp_path):
    frame = pd.DataFrame({"day": pd.to_datetime(["2024-01-02", "2024-01-03"] * 9), "kind": ["a", "b"] * 9})
    printed("fit", saved(frame, tmp_path / "t.csv"), "-k", 1, *PLAIN, "-o", tmp_path / "model")
    assert ak.Model.load(tmp_path / "model").predict(frame).tolist() == frame["kind"].tolist()


@pytest.mark.parametrize(
    ("keywords", "flags"),
    [
        ({}, ""),
        (
            {"k": range(2, 9), "metric": ["l1", "cosine"], "drop": "soil", "missing": [-999], "seed": 3, "n_jobs": 1},
            "-k 2..8 --metric l1,cosine --drop soil --missing -999 --seed 3",
        ),
        (
            {"k": 4, "weights": "softmax", "temperature": 0.1, "include_ties": False, "scale": "standard"},
            "-k 4 --weights softmax --temperature 0.1 --no-include-ties --scale standard",
        ),
    ],
)
def test_fit_and_evaluate_in_python_are_the_command_s(keywords, flags, tmp_path):
    plants().to_parquet(tmp_path / "t.parquet"), NEW.to_parquet(tmp_path / "new.parquet")
    arguments = ["--target", "kind", "--id", "id", "--backend", "numpy", *flags.split()]
    printed("fit", tmp_path / "t.parquet", *arguments, "-o", tmp_path / "theirs")
    ak.Model.fit(plants(), target="kind", id="id", backend="numpy", **keywords).save(tmp_path / "ours")
    ours, theirs = (ak.Model.load(tmp_path / name, backend="numpy") for name in ("ours", "theirs"))
    assert (ours.settings, ours.schema, ours.cleaning) == (theirs.settings, theirs.schema, theirs.cleaning)
    result, expected = ours.evaluate(NEW), evaluated(tmp_path / "new.parquet", "--model", tmp_path / "theirs")
    for mistake in expected["mistakes"]:
        mistake["line"] -= 1
    assert result.keys() == expected.keys()
    assert {key for key in result if result[key] != expected[key]} == {"file", "method"}
    assert result["accuracy"] == (ours.predict(NEW) == NEW["kind"]).mean()


def test_fit_warns_of_what_it_guessed_and_refuses_a_wrong_option():
    with pytest.warns(UserWarning) as caught:
        ak.Model.fit(plants(), k=3, backend="numpy")
    assert [str(each.message)[:24] for each in caught] == ["The target is the last c", "'id' is left out (identi"]
    assert caught[0].filename == __file__
    for keywords, words in [({"scale": "log"}, "scale must be one of 'minmax'"), ({"k": 2.5}, "takes numbers")]:
        with pytest.raises(ValueError, match=words):
            ak.Model.fit(plants(), **keywords)
    with pytest.raises(TypeError, match="neighbours"):
        ak.Model.fit(plants(), neighbours=3)


@pytest.mark.parametrize("model", ["model-v1/fee", "model-v1/gene", "model-v1/price", "model-v2/model"])
def test_an_old_model_can_be_scored(model, tmp_path):
    path = FORMATS / f"{model}.safetensors"
    result = evaluated(path.with_name("train.csv"), "--model", path, "--report", tmp_path / "r.html")
    assert not result["include_ties"] and result["test_rows_also_in_training"] == result["tested_rows"]
    assert result["classes"] == (ak.Model.load(path).target.names or None)


def test_a_model_predicts_without_scikit_learn(path, tmp_path):
    new = saved(NEW, tmp_path / "new.csv")
    command = (
        f"run(['predict', {str(path)!r}, {str(new)!r}, '-o', {str(tmp_path / 'out.csv')!r}, '--backend', 'numpy'])"
    )
    program = f"""
import sys, accel_knn as ak
from accel_knn.cli import run
assert {command} == 0
ak.Model.load({str(path)!r}, backend="numpy").predict(dict(height=[1], mass=[2], soil=["clay"]))
assert not {{"sklearn", "scipy", "pandas"}} & {{*sys.modules}}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_faults_in_a_frame(path):
    model = ak.Model.load(path)
    with pytest.raises(ValueError, match="lacks the column 'soil'"):
        model.predict(NEW.drop(columns="soil"))
    with pytest.warns(UserWarning, match="unseen in training: 40"):
        model.predict(NEW.assign(soil="peat"))


def test_damage_anywhere_is_noticed(path):
    whole = path.read_bytes()
    for place in range(0, len(whole), 23):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="damaged"):
                ak.Model.load(path)


def test_a_newer_format_and_an_index_are_refused(path, monkeypatch):
    model = ak.Model.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(model_module, "FILE_KIND", model_module.FILE_KIND._replace(version=4))
        model.save(path)
    with pytest.raises(ValueError, match=r"version 4.*Upgrade"):
        ak.Model.load(path)
    ak.Index(np.eye(3)).save(path)
    with pytest.raises(ValueError, match="not a saved model"):
        ak.Model.load(path)
