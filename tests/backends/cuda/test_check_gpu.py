"""scripts/check-gpu must not die on an import when a card is at last there."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import venv
from collections import Counter
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from accel_knn.backends.cuda.selftest import FAMILIES
from accel_knn.backends.cuda.source import source_hash
from benchmarks import gpu

from ...emulator.build import CACHE, COMPILER
from ...helpers import ROOT

# The emulator stands in for CuPy, and PyTorch is too large for CI.
PROMISED = ["numpy", "ml_dtypes", "numba", "scikit-learn", "pytest", "hypothesis"]


def with_requirements(names):
    for name in names:
        yield name
        needs = map(Requirement, metadata.requires(name) or [])
        yield from with_requirements(n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""}))


@pytest.fixture
def bare_python(tmp_path):
    """An interpreter that has the promised packages and no others."""
    if not COMPILER:
        pytest.skip("The GPU emulator needs a C++ compiler.")
    venv.create(tmp_path / "venv", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "venv"}))
    for package in map(metadata.distribution, set(with_requirements(PROMISED))):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))

    def run(*arguments):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYTEST"))}
        command = [tmp_path / "venv/bin/python", *arguments]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=900)

    return run


def test_the_dry_run_needs_no_other_package(bare_python, tmp_path):
    assert "No module named 'rich'" in bare_python("-c", "import rich").stderr
    done = bare_python("scripts/check-gpu", "--dry-run", "--output", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    outcomes = Counter(name.partition(":")[0] for name, outcome in report["checks"].items() if outcome == "passed")
    assert outcomes["kernels"] == len(FAMILIES) and outcomes["tests"] >= 8
    assert outcomes["race"] == len(report["rows"]) >= 18 and all(row["exact"] for row in report["rows"])
    text = (tmp_path / "report.md").read_text("utf-8")
    assert done.stdout.endswith(text + "\n") and "Emulated GPU" in text and source_hash() in text
    assert "| 128 columns | yes |  |  |" in text  # The emulator's times mean nothing.


@pytest.mark.parametrize("name", ["384-cosine", "bits-1024", "graph", "matrix-128", "matrix-bits", "topk-10"])
def test_the_peers_solve_the_same_problem(emulator, name):
    pytest.importorskip("torch")
    figures = gpu.measure(gpu.SHAPES[name].shrunk(), on_gpu=False)
    assert figures["exact"] and {peer.get("wrong", peer) == 0 for peer in figures["peers"].values()} == {True}


def test_wrong_answers_are_counted_and_the_table_takes_the_quickest_fair_peer():
    shape = gpu.SHAPES["128"].shrunk()
    data, queries = gpu.make_rows(shape)
    truth = gpu.true_answer(data, queries, shape, "numpy")
    found = truth.indices.copy()
    found[0, 0] = np.setdiff1d(range(len(data)), found[0])[0]
    assert gpu.wrong_share(found, data, queries, truth, shape) == 1 / 3
    assert not gpu.is_exact([truth.distances, found], truth, shape)
    peers = {"a": {"ms": 1, "wrong": 0.9}, "b": {"ms": 5, "wrong": 0.1}, "c": {"ms": 9, "wrong": 0}, "d": {"error": ""}}
    row = {"title": "Job", "exact": True, "ms": 2, "ms_from_numpy": 1234.5, "peers": peers}
    assert gpu.table([row]).endswith("| Job | yes | 2 | 1,234 | b | 5 | 10% | 2.5 |")


def test_a_faulty_family_is_shown_with_its_values_and_stops_no_other(bare_python, tmp_path):
    copy = tmp_path / "checkout"
    for folder in ("accel_knn", "benchmarks", "scripts", "tests"):
        shutil.copytree(ROOT / folder, copy / folder)
    CACHE.mkdir(parents=True, exist_ok=True)
    (copy / "build").symlink_to(CACHE.parent)
    kernel = copy / "accel_knn/backends/cuda/kernels/matrix.cu"
    kernel.write_text(kernel.read_text().replace("fmaf(q - x, q - x, sum)", "fmaf(q + x, q - x, sum)"))
    done = bare_python(copy / "scripts/check-gpu", "--dry-run", "--stages", "kernels", "--output", tmp_path)
    checks = json.loads((tmp_path / "report.json").read_text())["checks"]
    failed = [name for name in checks if checks[name] != "passed"]
    assert done.returncode == 1 and failed == ["kernels: float32 matrix", "kernels: sliced matrix"]  # which needs it
    assert re.search(r"values differ, such as \S+ for \S+ at \[0, 1\]", done.stdout)


def test_the_large_results_of_a_real_run_need_no_other_package(bare_python):
    done = bare_python("-c", "from accel_knn.runtime import memory; memory.allocate_result((10**8,), 'f8', way_out='')")
    assert done.returncode == 0, done.stderr


def test_with_no_card_it_fails_at_once_and_says_why(bare_python, tmp_path):
    done = bare_python("scripts/check-gpu", "--output", tmp_path)
    assert done.returncode == 1 and "CuPy does not import" in done.stdout
    assert json.loads((tmp_path / "report.json").read_text())["checks"] == {"card": "failed"}
