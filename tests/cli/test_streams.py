"""Standard input and output, closed streams, and what is shown when the command fails."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import accel_knn as ak
from accel_knn.batch import file_search

from ..helpers import ROOT
from ..sample_files import command, plants, printed, refusal, saved
from .searches import pairs, refused, written

ROWS = np.random.default_rng(0).normal(size=(400, 2))
SEARCH = f"'{sys.executable}' -m accel_knn search --backend numpy"
needs_a_shell = pytest.mark.skipif(sys.platform == "win32", reason="It uses a POSIX shell.")


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture
def pipe_in(monkeypatch):
    def pipe(name):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Pipe(Path(name).read_bytes()))))

    return pipe


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.npy"])
def test_search_reads_standard_input(name, pipe_in):
    written(name, ROWS[:20] if name == "t.npy" else {"x": ROWS[:20, 0], "y": ROWS[:20, 1]})
    expected = pairs(name, name)
    for arguments in [("-", name), (name, "-"), ("-", "-")]:
        pipe_in(name)
        pd.testing.assert_frame_equal(pairs(*arguments), expected)
    assert list(map(str, Path().iterdir())) == [name]


def test_predict_between_pipes(pipe_in):
    printed("fit", saved(plants(), Path("t.csv")), "-k", 3, "-o", "model", "--backend", "numpy")
    printed("predict", "model", "t.csv", "-o", "out.csv", "--backend", "numpy")
    pipe_in("t.csv")
    done = command("predict", "model", "-", "-o", "-", "--backend", "numpy")
    assert done.out == Path("out.csv").read_text() and "90 predictions to standard output" in done.err


def test_what_pipes_cannot_do(pipe_in):
    pipe_in(written("t.csv", "x,y\n1,2\n3,\n"))
    assert "Standard input, line 3" in refused("-")
    pipe_in(written("t.csv", "x,y\n1,2\n3,4\n"))
    assert "could not be resumed" in refusal("search", "-", "-k", 1, "-o", "out/")
    assert "needs a folder" in refusal("search", "t.csv", "-o", "-", "--resume")
    assert "Give the name of a file" in refusal("fit", "t.csv", "-o", "-")


def shell(line):
    return subprocess.run(line, shell=True, capture_output=True, text=True)


@needs_a_shell
def test_with_standard_error_closed():
    done = shell(f"cat {written('t.npy', ROWS)} | {SEARCH} - -k 1 -o - 2>&-")
    assert done.returncode == 0
    assert pd.read_csv(io.StringIO(done.stdout))["query"].tolist() == list(range(400))


@needs_a_shell
def test_a_reader_that_stops_early_causes_no_message():
    done = shell(f"{SEARCH} {written('t.npy', ROWS)} -k 100 -o - | head -1")
    assert (done.stdout, done.stderr) == ('"query","rank","index","distance"\n', "")


@needs_a_shell
def test_a_result_is_not_written_to_a_closed_stream():
    assert "Standard output is closed" in shell(f"{SEARCH} {written('t.npy', ROWS)} -o - >&-").stderr


def test_a_bug_is_not_shown_as_the_user_s_mistake(monkeypatch):
    monkeypatch.setattr(file_search, "Search", None)
    with pytest.raises(TypeError, match="not callable"):
        command("search", written("t.npy", ROWS), "-o", "out.csv", "--backend", "numpy")


def test_version_and_short_help():
    assert printed("--version") == f"accel-knn {ak.__version__}\n"
    assert printed("-h") == printed("--help") and "--radius" in printed("search", "-h")
