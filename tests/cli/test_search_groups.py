"""`accel-knn search --group`."""

import numpy as np
import pytest

import accel_knn as ak

from ..helpers import normal
from ..sample_files import refusal
from .searches import pairs, refused, written

ROWS = np.rint(normal(40, 2, np.float64) * 9)
SHOPS = np.random.default_rng(0).permutation(np.arange(40) % 3 * 1000)
TABLE = {"x": ROWS[:, 0], "shop": SHOPS, "y": ROWS[:, 1]}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_a_query_meets_only_its_own_group(name):
    written(name, TABLE), written("queries.csv", {key: column[:9] for key, column in reversed(TABLE.items())})
    for queries, expected in [
        ([], ak.search(ROWS, None, 3, groups=SHOPS)),
        (["queries.csv"], ak.search(ROWS, ROWS[:9], 3, groups=SHOPS, query_groups=SHOPS[:9])),
    ]:
        found = pairs(name, *queries, "-k", 3, "--group", "shop", "--batch-size", 7)
        np.testing.assert_array_equal(found[["distance", "index"]].T, np.reshape(expected, (2, -1)))


def test_rows_that_are_left_out_take_their_labels_along():
    written("data.csv", "x,y,kind\n0,0,a\n1,0,b\n1,1,a\n0,1,b\n2,1,a\n")
    found = pairs("data.csv", "-k", 1, "--group", "kind", "--metric", "cosine", "--skip-zero-rows")
    assert found["index"].tolist() == [3, 4, 1, 2]


def test_mistakes_are_named():
    written("data.csv", "x,kind\n0,a\n1,a\n2,b\n"), written("rows.npy", ROWS)
    assert "0 other rows of group 'b'" in refused("data.csv", "--group", "kind")
    assert "label 'c', which no row has" in refused("data.csv", written("c.csv", "x,kind\n0,c\n"), "--group", "kind")
    assert "no column" in refused("data.csv", written("bare.csv", "x\n0\n"), "--group", "kind")
    assert "no label for row 1" in refused(written("gap.csv", "x,kind\n0,a\n1,\n"), "--group", "kind")
    assert "bare array" in refused("rows.npy", "--group", "kind")
    assert "neither --radius" in refusal("search", "data.csv", "--group", "kind", "--radius", 1, "-o", "out.csv")
