"""The published benchmark in benchmarks/: a smoke run, the data file, and the pages written from it."""

import shutil
from dataclasses import replace

import pytest

from benchmarks import report, results
from benchmarks.__main__ import main, measure
from benchmarks.rows import GROUPS

ROWS = {row.name: row for group in GROUPS.values() for row in group}


def figures(lead, peer):
    shape = {"rows": 9_000, "columns": 15, "queries": 10}
    marks = {"peer_share": 1.0, "peer_wrong": 0.0, "peer_recall": 1.0}
    return shape | marks | {"seconds": 0.5, "peer": peer, "peer_seconds": 0.5 * lead}


def test_no_two_rows_have_one_name():
    assert len(ROWS) == sum(map(len, GROUPS.values()))


def test_a_smoke_run_saves_each_row_and_goes_on_past_a_failure(tmp_path):
    path = tmp_path / "speed.json"
    good = ROWS["Radius search, 1,400,000 sorted hits"]
    broken = replace(ROWS["Wide"], workload=replace(good.workload, make=lambda problem: 1 / 0))
    results.save(path, broken, figures(5, "outdated"))
    results.save(path, ROWS["Flights"], figures(5, "kept"))
    assert measure([broken, good], path, turns=0, smoke=True) == ["Wide"]
    saved = results.load(path)[results.cpu_name()]["rows"]
    assert list(saved) == ["Flights", good.name]
    assert (saved[good.name]["peer"], saved[good.name]["rows"]) == ("scikit-learn", 1024)


def test_the_readme_gives_the_range_over_the_cpus_in_the_file(tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    for page in ("README.md", "docs/speed.md"):
        shutil.copy(results.ROOT / page, tmp_path / page)
    for cpu, lead, peer in [("New", 30, "gone"), ("Old", 6, "cKDTree"), ("New", 12, "pykdtree")]:
        monkeypatch.setattr(results, "cpu_name", lambda cpu=cpu: cpu)
        results.save(tmp_path / "speed.json", ROWS["Flights"], figures(lead, peer))
    report.write_pages(results.load(tmp_path / "speed.json"), tmp_path)
    readme, page = ((tmp_path / page).read_text("utf-8") for page in ("README.md", "docs/speed.md"))
    assert (
        "| Flights | 9,000 × 15, 10 | cKDTree, pykdtree | 6.0 to 12.0× |\n\nThe range over 2 CPUs: New; Old." in readme
    )
    assert "| 500 ms | cKDTree | 3 s | **6.0**, missed | 8 |" in page
    assert "| 500 ms | pykdtree | 6 s | **12.0** | 8 |" in page


def test_a_capped_instruction_set_is_not_published(monkeypatch, capsys):
    monkeypatch.setenv("ACCEL_KNN_ISA", "avx2")
    with pytest.raises(SystemExit):
        main(["--report"])
    assert "ACCEL_KNN_ISA is set" in capsys.readouterr().err
