"""Output folders, and finishing a run that was interrupted."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from accel_knn import Model
from accel_knn.batch import file_search, parts
from accel_knn.files import text

from ..helpers import normal
from ..sample_files import command as run_command
from ..sample_files import plants, printed, refusal, saved

SEARCH = ["search", "data.npy", "queries.npy", "-k", 3, "--batch-size", 10]
PREDICT = ["predict", "model", "new.csv", "--probabilities", "--batch-size", 10]
BOTH = pytest.mark.parametrize("command", [SEARCH, PREDICT], ids=["search", "predict"])

# The command, which stops for good when its fourth part is written but not yet in place.
STALLING = """
import pathlib, sys, time
from accel_knn.cli import main
replace = pathlib.Path.replace
def stall(draft, target):
    if target.stem == "part-00000003":
        print("stalled", flush=True)
        time.sleep(600)
    return replace(draft, target)
pathlib.Path.replace = stall
main()
"""


@pytest.fixture(autouse=True)
def _inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", normal(50, 4)), np.save("queries.npy", normal(65, 4))
    saved(plants(65, seed=1).drop(columns="kind"), tmp_path / "new.csv")
    printed("fit", saved(plants(), tmp_path / "plants.csv"), "-k", 5, "-o", "model")


@pytest.fixture
def searched(monkeypatch):
    """The number of queries in each batch that is searched or predicted."""
    counts, find, answer = [], file_search.Search, Model.answer
    monkeypatch.setattr(file_search, "Search", lambda *given: counts.append(len(given[1])) or find(*given))
    monkeypatch.setattr(
        Model, "answer", lambda *given, **named: counts.append(len(given[1])) or answer(*given, **named)
    )
    return counts


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def assert_folder_has_the_rows_of_one_file(command):
    printed(*command, "-o", "whole.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out"), pd.read_parquet("whole.parquet"), check_exact=True)


@BOTH
def test_a_killed_run_is_finished_with_no_row_lost_or_doubled(command, searched):
    arguments = [sys.executable, "-c", STALLING, *map(str, command), "-o", "out"]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ) as process:
        assert process.stdout.readline().strip() == b"stalled"
        assert "Another run is writing" in refusal(*command, "-o", "out", "--resume")
        process.kill()
    draft, *finished = contents()
    assert draft.endswith(".tmp") and finished == [
        "_checksums",
        "_lock",
        "_run.json",
        *(f"part-{n:08}.parquet" for n in range(3)),
    ]
    assert "7 parts, 3 from the earlier run" in printed(*command, "-o", "out", "--resume")
    assert searched == [10, 10, 10, 5] and list(contents())[:3] == ["_SUCCESS", "_checksums", "_run.json"]
    assert_folder_has_the_rows_of_one_file(command)


@BOTH
def test_only_missing_parts_are_made_again(command, searched, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 700)
    first = printed(*command, "-o", "out.csv/", "--resume")
    whole = contents("out.csv")
    Path("out.csv/part-00000001.csv").unlink(), searched.clear()
    again = printed(*command, "-o", "out.csv", "--resume", "--backend", "numpy", "--jobs", 1)
    printed(*command, "-o", "out.csv", "--resume")
    assert searched == [10] and contents("out.csv") == whole
    assert again.splitlines()[:-1] == first.splitlines()[:-1]  # the notes cover every row


@BOTH
@pytest.mark.parametrize("damage", [lambda part: part[:100], lambda part: part[:200] + b"?" + part[201:]], ids="AB")
def test_a_damaged_part_is_made_again(command, damage, searched):
    printed(*command, "-o", "out")
    whole = contents()
    Path("out/part-00000002.parquet").write_bytes(damage(whole["part-00000002.parquet"])), searched.clear()
    assert "6 from the earlier run, 1 made again" in printed(*command, "-o", "out", "--resume")
    assert searched == [10] and contents() == whole


def test_a_folder_with_a_damaged_part_is_not_marked_finished():
    printed(*SEARCH, "-o", "out")
    Path("out/part-00000002.parquet").write_text("")
    refusal(*SEARCH, "-o", "out", "--resume", "--backend", "abacus")
    assert not Path("out/_SUCCESS").exists()


@pytest.mark.parametrize(
    ("moment", "words"), [("FileSearch", "holds an earlier run"), ("Search", "Another run is writing")]
)
def test_of_two_runs_into_one_new_folder_one_is_refused(moment, words, monkeypatch):
    """A second run starts and ends while the first reads its input, or while it searches its first batch."""
    other = ["search", "queries.npy", "data.npy", "--batch-size", 10]
    original, runs = getattr(file_search, moment), []

    def let_the_other_run(*arguments):
        monkeypatch.setattr(file_search, moment, original)
        runs.append(run_command(*other, "-o", "out"))
        return original(*arguments)

    monkeypatch.setattr(file_search, moment, let_the_other_run)
    runs.append(run_command(*SEARCH, "-o", "out"))
    (refused,) = (done for done in runs if done.status)
    assert words in refused.err
    assert_folder_has_the_rows_of_one_file(SEARCH if runs[0].status else other)


def rewrite(name, old, new):
    """With the same size and time."""
    path = Path(name)
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("command", "change", "options", "words"),
    [
        (SEARCH, lambda: rewrite("data.npy", normal(50, 4)[9].tobytes(), bytes(16)), [], "the data changed"),
        (SEARCH, lambda: np.save("queries.npy", normal(66, 4)), [], "the queries changed"),
        (SEARCH, None, ["-k", 4, "--metric", "cosine"], "--k and --metric changed"),
        (SEARCH, None, ["--batch-size", 11], "--batch-size changed"),
        (SEARCH, lambda: Path("out/_run.json").write_text("{"), [], "_run.json is damaged"),
        (PREDICT, lambda: rewrite("new.csv", b"clay", b"sand"), [], "the input changed"),
        (PREDICT, lambda: printed("fit", "plants.csv", "-k", 3, "-o", "model"), [], "the model changed"),
        (PREDICT, None, ["--neighbors"], "--neighbors changed"),
        (PREDICT, None, ["--decimal", "comma"], "--decimal changed"),
    ],
)
def test_a_changed_run_is_not_resumed(command, change, options, words):
    printed(*command, "-o", "out")
    Path("out/part-00000006.parquet").unlink()
    change and change()
    before = contents()
    assert words in refusal(*command, *options, "-o", "out", "--resume")
    assert contents() == before


def test_a_renamed_folder_does_not_get_parts_of_two_formats():
    printed(*SEARCH, "-o", "out")
    Path("out").rename("out.csv")
    assert "format changed" in refusal(*SEARCH, "-o", "out.csv", "--resume")


def test_a_small_input_is_known_by_its_content_and_a_large_one_by_its_time(monkeypatch):
    printed(*SEARCH, "-o", "small"), os.utime("data.npy", (1, 1)), printed(*SEARCH, "-o", "small", "--resume")
    monkeypatch.setattr(parts, "HASHED_INPUT_MAX_BYTES", 10)
    printed(*SEARCH, "-o", "large"), printed(*SEARCH, "-o", "large", "--resume"), os.utime("data.npy", (2, 2))
    assert "the data changed" in refusal(*SEARCH, "-o", "large", "--resume")


@BOTH
def test_nothing_is_overwritten(command):
    (
        Path("mine").mkdir(),
        Path("mine/part-00000000.parquet").write_text("precious"),
        Path("plain").write_text("precious"),
    )
    printed(*command, "-o", "out")
    assert "Pass --resume" in refusal(*command, "-o", "out")
    assert "holds other files" in refusal(*command, "-o", "mine", "--resume")
    assert "is a file" in refusal(*command, "-o", "plain")
    assert "needs a folder" in refusal(*command, "-o", "out.csv", "--resume")
    assert contents("mine") == {"part-00000000.parquet": b"precious"} and Path("plain").read_text() == "precious"


@BOTH
def test_a_run_that_fails_at_once_leaves_nothing_in_the_way(command):
    assert "Unknown backend" in refusal(*command, "-o", "out", "--backend", "abacus")
    assert not Path("out").exists()


def test_a_bad_query_is_refused_before_any_search(searched):
    np.save("queries.npy", np.vstack([normal(65, 4), [[np.inf] * 4]]))
    assert "Row 65 of queries" in refusal(*SEARCH, "-o", "out")
    assert not searched


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks(code, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    Path("out").mkdir()
    Path("out/_lock").touch()  # as a killed run leaves it
    assert "7 parts; its file system has no locks" in printed(*SEARCH, "--backend", "numpy", "-o", "out")
    assert not Path("out/_lock").exists()
