"""From a CSV file to a CSV file of predictions, each side as a whole process that starts from a saved model."""

import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from core import FILES
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from accel_knn.bench.contenders import fair_environment

PROBLEM, TURNS = FILES.workload.problem, 1
TRAINING_ROWS, NEW_ROWS, COLUMNS, K = PROBLEM.rows, PROBLEM.queries, PROBLEM.columns, PROBLEM.k

# The quickest settings found: Arrow's parser, brute force on every core, and one search for both columns.
PEER = """
import joblib, pandas as pd
model, new = joblib.load("peer.joblib"), pd.read_csv("new.csv", engine="pyarrow")
shares = model.predict_proba(new.drop(columns="id"))
answers = {"id": new["id"], "prediction": model.classes_[shares.argmax(axis=1)], "confidence": shares.max(axis=1)}
pd.DataFrame(answers).to_csv("peer.csv", index=False)
"""
COMMANDS = {
    "accel-knn predict": ["-m", "accel_knn", "predict", "ours.model", "new.csv", "-o", "ours.csv"],
    "pandas and scikit-learn": ["-c", PEER],
}


def python(folder, *arguments):
    subprocess.run([sys.executable, *arguments], cwd=folder, env=fair_environment(), check=True, capture_output=True)


def generated(rows, seed):
    """Two overlapping classes. With an odd k no vote ties, so both sides must give the same answers."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=rows)
    values = (random.normal(size=(rows, COLUMNS)) + 0.3 * labels[:, None]).round(5)
    frame = pd.DataFrame(values, columns=[f"x{column}" for column in range(COLUMNS)])
    return frame, np.array(["no", "yes"])[labels]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    features, labels = generated(TRAINING_ROWS, 0)
    features.assign(label=labels).to_csv(folder / "train.csv", index=False)
    generated(NEW_ROWS, 1)[0].to_csv(folder / "new.csv", index_label="id")
    peer = make_pipeline(MinMaxScaler(), KNeighborsClassifier(K, algorithm="brute", n_jobs=-1))
    joblib.dump(peer.fit(features, labels), folder / "peer.joblib")
    as_the_peer = [
        "--metric=euclidean",
        "--scale=minmax",
        "--weights=uniform",
        "--column-weights=equal",
        "--no-balance",
    ]
    python(folder, "-m", "accel_knn", "fit", "train.csv", "-k", str(K), *as_the_peer, "-o", "ours.model")
    python(folder, *COMMANDS["accel-knn predict"])  # compiles the kernels
    return folder


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("turn", range(TURNS))
def test_csv_to_csv(benchmark, folder, name, turn):
    benchmark.group = FILES.workload.name
    benchmark.extra_info.update(contender=name, ours=name.startswith("accel-knn"))
    benchmark.pedantic(python, (folder, *COMMANDS[name]))
    if (folder / "peer.csv").exists():
        pd.testing.assert_frame_equal(pd.read_csv(folder / "ours.csv"), pd.read_csv(folder / "peer.csv"))
