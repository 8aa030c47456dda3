import json
import re

import numpy as np
import pytest

from accel_knn.cli import run


def test_the_user_s_table_is_read_as_search_reads_it(tmp_path, capsys):
    values = np.random.default_rng(0).normal(size=(300, 3))
    lines = ["name;x;y;z", *(f"row {place};" + ";".join(f"{x:.4f}" for x in row) for place, row in enumerate(values))]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    assert run(["bench", str(tmp_path / "rows.csv"), "--keep", "x,z", "--rounds", "1", "--all"]) == 0
    printed = capsys.readouterr().out
    assert "240 × 2 rows, 60 queries, k = 10, euclidean" in printed
    for name in ("accel_knn numba", "accel_knn numpy", "scikit-learn", "cKDTree"):
        assert re.search(f"{name}.* ms.* 0.0%", printed)


def test_json_is_all_that_is_printed(tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("\n".join(["name,x", *(f"row {i},{i * i}.5" for i in range(100))]))
    assert run(["bench", str(tmp_path / "rows.csv"), "--keep=x", "--metric=chebyshev", "--jobs=1", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["rows"], summary["queries"], summary["threads"], summary["failures"]) == (80, 20, 1, [])
    (ours,) = (line for line in summary["contenders"] if line["name"] == "accel_knn numba")
    assert ours["share_wrong"] == 0 and ours["with_build_seconds"] > 0


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (np.ones((1, 2)), [], "One row is too few"),
        (np.ones((99, 2)), ["--jobs", "0"], "cannot be 0"),
        (np.ones((10, 2)), [], "k"),
        (np.ones((99, 2)), ["--rows", "5"], "--rows and --columns shape generated rows"),
        (np.where(np.arange(99) == 70, np.nan, 1)[:, None], [], "70"),
    ],
)
def test_a_file_that_cannot_be_timed_is_refused(tmp_path, capsys, rows, options, message):
    np.save(tmp_path / "rows.npy", rows)
    assert run(["bench", str(tmp_path / "rows.npy"), *options]) == 1
    assert re.search(rf"{message}\b", capsys.readouterr().err)
