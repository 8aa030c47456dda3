"""What macOS and Windows are documented to do differently, imitated."""

import errno
import os
import platform
import signal
import sys
from pathlib import Path

import psutil
import pytest

import accel_knn as ak
from accel_knn.backends.cpu.codegen import isa
from accel_knn.files import text

from ..helpers import run_python
from ..sample_files import plants, printed, refusal, saved


@pytest.fixture
def windows_files(tmp_path, monkeypatch):
    """A fitted model, in a folder where no file can be renamed, replaced or removed while it is open or mapped."""
    if sys.platform == "darwin":
        pytest.skip("macOS does not list a process's memory maps.")

    def guarded(function):
        def call(*paths, **keywords):
            process = psutil.Process()
            in_use = {Path(file.path) for file in process.open_files() + process.memory_maps()}
            if any(Path(path).resolve() in in_use for path in paths):
                raise PermissionError(errno.EACCES, "Access is denied", str(paths[0]), None, *map(str, paths[1:]))
            return function(*paths, **keywords)

        return call

    for name in ("replace", "rename", "unlink"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    monkeypatch.chdir(tmp_path)
    printed("fit", saved(plants(), tmp_path / "t.csv"), "-k", 3, "-o", "model")


def test_no_file_is_in_use_when_it_is_replaced(windows_files):
    model = ak.Model.load("model")
    model.save("model")
    for output in ("out.csv", "out.parquet") * 2:
        printed("predict", "model", "t.csv", "-o", output)
    printed("evaluate", "t.csv", "-k", 3, "--report", "r.html")
    for name in ("model", "t.csv", "out.csv", "out.parquet", "r.html"):
        Path(name).unlink()
    assert not list(Path().iterdir()) and len(model.predict(plants())) == 90


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_half_written_output_is_closed_and_removed(output, windows_files, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 500)
    saved(plants().to_csv(index=False) + "p,1\n", tmp_path / "t.csv")
    assert "line 92" in refusal("predict", "model", "t.csv", "-o", output)
    assert {path.name for path in tmp_path.iterdir()} == {"model", "t.csv"}


def test_an_output_that_is_open_elsewhere_is_named_and_kept(windows_files, tmp_path):
    with saved("precious", tmp_path / "out.csv").open("rb"):
        assert "out.csv" in refusal("predict", "model", "t.csv", "-o", "out.csv")
    assert len(list(tmp_path.iterdir())) == 3 and (tmp_path / "out.csv").read_bytes() == b"precious"


def test_the_commands_need_no_fork_no_affinity_and_no_utf_8(tmp_path):
    folder = tmp_path / "données 植物"
    folder.mkdir()
    saved(plants().replace({"fern": "シダ"}), folder / "t.csv")
    text = run_python(
        f"""
        import os, sys, warnings
        for name in ("fork", "register_at_fork", "sched_getaffinity", "sched_setaffinity"):
            vars(os).pop(name, None)
        warnings.filterwarnings("error", category=EncodingWarning, module="accel_knn")
        from accel_knn.cli import main
        os.chdir({str(folder)!a})
        for line in ["evaluate t.csv -k 3 --report r.html", "fit t.csv -k 3 -o m", "predict m t.csv -o o.csv"]:
            sys.argv[1:] = [*line.split(), "--backend", "numba"]
            try:
                main()
            except SystemExit as stop:
                assert not stop.code
        """,
        PYTHONIOENCODING="ascii",
        PYTHONWARNDEFAULTENCODING="1",
    )
    assert r"\u30b7\u30c0" in text
    assert all("シダ" in (folder / name).read_text("utf-8") for name in ("r.html", "o.csv"))


@pytest.mark.parametrize("stop", [stop for stop in signal.Signals if stop.name in ("SIGTERM", "SIGHUP", "SIGBREAK")])
@pytest.mark.parametrize("inherited", ["SIG_DFL", "SIG_IGN"])
def test_each_system_s_stop_signal_unwinds_unless_it_is_ignored(stop, inherited):
    status = run_python(f"""
        import signal
        from accel_knn import cli
        signal.signal({stop.value}, signal.{inherited})
        cli.run = lambda arguments: signal.raise_signal({stop.value}) or 0
        try:
            cli.main()
        except SystemExit as stopped:
            print(stopped.code)
    """)
    assert int(status) == (128 + stop if inherited == "SIG_DFL" else 0)


@pytest.mark.parametrize(
    ("machine", "triple", "has_neon"),
    [("ARM64", "x86_64-pc-windows-msvc", False), ("AMD64", "aarch64-pc-windows-msvc", True)],
)
def test_an_emulated_python_gets_the_instructions_of_its_own_target(machine, triple, has_neon, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(isa.llvm, "get_process_triple", lambda: triple)
    assert ("neon" in [each.name for each in isa.runnable.__wrapped__()]) == has_neon
