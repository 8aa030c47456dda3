import re
import runpy
import sys

from .sample_files import ROOT, plants, saved


def run(name, argument, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(argument)])
    runpy.run_path(str(ROOT / "docs" / "examples" / name))
    return capsys.readouterr().out


def test_two_distances(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MPLBACKEND", "agg")
    text = run("two_distances.py", tmp_path / "plot.png", monkeypatch, capsys)
    for published in ("[0, 257, 112, 169, 282]", "[1, 0, 0, 1, 1, 1, 0, 0, 1, 0]", "[27, 0, 29, 22, 32]"):
        assert published in text
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_hold_out(tmp_path, monkeypatch, capsys):
    frame = plants(200).replace({"reed": "moss"})  # two classes, so that five votes never tie
    text = run("hold_out.py", saved(frame, tmp_path / "plants.csv"), monkeypatch, capsys)
    mistakes = re.findall(r"Line (\d+): '(\w+)', predicted", text)
    assert mistakes and all(frame["kind"][int(line) - 2] == actual for line, actual in mistakes)
    assert re.findall(r"(?:accel_knn|scikit-learn): +(\S+)", text) == [f"{1 - len(mistakes) / 50:.2%}"] * 2
