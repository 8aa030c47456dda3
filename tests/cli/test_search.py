import numpy as np
import pandas as pd
import pytest

import accel_knn as ak

from ..sample_files import printed, real_file, refusal, saved
from .searches import pairs, written

DATA, QUERIES = (np.random.default_rng(rows).integers(256, size=(rows, 5)) for rows in (50, 7))
EXPECTED = ak.search(DATA, QUERIES, 3, metric="manhattan", backend="numpy")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("data.npy", DATA), np.save("queries.npy", QUERIES)


def search(data, queries, output):
    return printed("search", data, queries, "-k", 3, "--metric", "manhattan", "-o", output)


def write_texmex(path, rows, dtype):
    path.write_bytes(b"".join(len(row).to_bytes(4, "little") + row.astype(dtype).tobytes() for row in rows))
    return path


@pytest.mark.parametrize(("suffix", "dtype"), [("fvecs", "<f4"), ("ivecs", "<i4"), ("bvecs", "u1")])
def test_texmex_files(suffix, dtype, tmp_path):
    path = write_texmex(tmp_path / f"data.{suffix}", DATA, dtype)
    search(path, "queries.npy", "out.npz")
    with np.load("out.npz") as found:
        np.testing.assert_array_equal([found["distances"], found["indices"]], EXPECTED)
    path.write_bytes(path.read_bytes()[:-1])
    assert "truncated" in refusal("search", path, "queries.npy", "-o", "out.npz")


def test_row_numbers_alone(tmp_path):
    search("data.npy", "queries.npy", "out.npy"), search("data.npy", "queries.npy", "out.ivecs")
    np.testing.assert_array_equal(np.load("out.npy"), EXPECTED.indices)
    assert (tmp_path / "out.ivecs").read_bytes() == write_texmex(tmp_path / "x", EXPECTED.indices, "<i4").read_bytes()


def test_tables_are_matched_by_name(tmp_path):
    saved(pd.DataFrame(DATA, columns=list("abcde")).assign(id=range(50), tag="x"), tmp_path / "data.csv")
    saved(pd.DataFrame(QUERIES, columns=list("ABCDE")).iloc[:, ::-1], tmp_path / "queries.csv")
    assert "'id', 'tag'" in search("data.csv", "queries.csv", "out.csv")
    out = pd.read_csv("out.csv")
    np.testing.assert_array_equal(
        [out.pivot(index="query", columns="rank")[c] for c in ("distance", "index")], EXPECTED
    )


def test_a_gap_in_a_table_names_its_line(tmp_path):
    assert "line 3" in refusal("search", saved("a,b\n1,2\n3,\n", tmp_path / "t.csv"), "t.csv", "-o", "out.csv")


def test_each_sift_query_is_its_own_nearest():
    path = real_file("siftsmall_query.fvecs")
    assert "100 × 128" in search(path, path, "out.npy")
    assert np.load("out.npy")[:, 0].tolist() == list(range(100))


def test_a_saved_index_is_no_coordinate():
    pd.DataFrame(DATA, index=np.arange(50) % 25 * 1000, columns=list("abcde")).to_csv("data.csv")
    search("data.csv", "queries.npy", "found.npy")
    np.testing.assert_array_equal(np.load("found.npy"), EXPECTED.indices)


def test_no_row_is_dropped_for_its_name():
    found = pairs(written("words.csv", "word,x,y\nant,1,2\nbee,3,6\nmean,2,4\n"), "--id", "word", "-k", 1)
    assert found["query"].tolist() == ["ant", "bee", "mean"]
