"""The published benchmark in benchmarks/: a smoke run, the data file, and the pages written from it."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.bench.judge import WrongAnswerError
from accel_knn.runtime.job import Job
from benchmarks import report, results
from benchmarks.__main__ import main, measure, parse
from benchmarks.many_cores import SimulatedClock
from benchmarks.rows import GROUPS
from benchmarks.search_tasks import checked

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
    assert measure([broken, good], parse(["--smoke", "--results", str(path)])) == ["Wide"]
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
    assert "| Flights | 9,000 × 15, 10 | cKDTree, pykdtree | 6.0 to 12.0× |" in readme
    assert f"The range over 2 CPUs: New; Old; version {ak.__version__}." in readme
    assert "| 500 ms | cKDTree | 6.0 |" in page and "| 500 ms | pykdtree | 12.0 |" in page


def test_the_page_marks_another_version_s_figures_and_shows_every_loss(tmp_path, monkeypatch):
    path = tmp_path / "speed.json"
    with monkeypatch.context() as earlier:
        earlier.setattr(results, "__version__", "0.0.1")
        results.save(path, ROWS["Wide"], figures(0.5, "old"))
    results.save(path, ROWS["Narrow"], figures(0.9, "new"))
    results.save(path, ROWS["float64"], figures(3, "beaten"))
    table = report._tables_of_group("more", results.load(path))
    assert "| Wide† |" in table and "| Narrow |" in table and "beaten" not in table
    assert table.endswith(f"version {ak.__version__}, † version 0.0.1.")
    chosen = parse(["--row", "wide, cos", "--row", "float64", "--outdated", "--results", str(path)]).rows
    assert [row.name for row in chosen] == ["Wide, cosine"]


def test_a_peer_stays_out_only_if_it_was_far_behind_in_every_row_of_a_workload(tmp_path):
    times = {"scan": (9, 9), "tree": (1, 30), "hopeless": (40, 40)}
    timed = [{"name": name, "ours": False, "search": a, "with_build": b} for name, (a, b) in times.items()]
    rows = [ROWS["Flights"], ROWS["Flights, with the build"]]
    for row in rows:
        results.save(tmp_path / "speed.json", row, figures(5, "tree") | {"contenders": timed, "left_out": ["before"]})
    saved = results.load(tmp_path / "speed.json")
    assert results.far_behind(saved, rows) == {"hopeless", "before"}
    assert results.far_behind(saved, rows[:1]) == {"scan", "hopeless", "before"}
    assert not results.far_behind(saved, [ROWS["Wide"]])


def test_the_simulation_gives_each_task_to_the_core_that_is_free_first():
    passed = []
    clock = SimulatedClock(lambda: sum(passed))
    passed.append(1)  # serial work
    clock.run_all(passed.append, [4, 1, 2, 3], Job(2), work=1e18)
    assert clock.now() == 1 + 6
    clock.run_all(passed.append, [1, 1], Job(2), work=0)  # too little for a second thread
    assert clock.now() == 9


def test_neighbours_that_stand_in_for_the_reference_s_are_checked():
    true = ak.Neighbors(np.ones((50, 2)), np.ones((50, 2), int))
    with pytest.raises(WrongAnswerError):
        checked(true._replace(distances=true.distances * 2), lambda sample: [part[sample] for part in true])


def test_a_capped_instruction_set_is_not_published(monkeypatch, capsys):
    monkeypatch.setenv("ACCEL_KNN_ISA", "avx2")
    with pytest.raises(SystemExit):
        main(["--report"])
    assert "ACCEL_KNN_ISA is set" in capsys.readouterr().err
