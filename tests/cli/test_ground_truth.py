"""The files of ANN benchmarks, ids, a file searched against itself, and a radius."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import accel_knn as ak
from accel_knn.files.array_files import NpyShard

from ..sample_files import printed, refusal
from .searches import pairs, refused, written

DATA, QUERIES = (np.random.default_rng(rows).integers(4, size=(rows, 3)) * 40 for rows in (60, 7))  # with duplicates
INDEX = ak.Index(DATA, backend="numpy")
EXPECTED = INDEX.search(QUERIES, 4)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch, tune):
    monkeypatch.chdir(tmp_path)
    tune(block_bytes=2_000)
    np.save("data.npy", DATA), np.save("queries.npy", QUERIES)


def search(*arguments):
    return printed("search", *arguments, "--backend", "numpy", "--batch-size", 3)


def assert_finds_the_expected(data, queries):
    search(data, queries, "-k", 4, "-o", "out.npz")
    with np.load("out.npz") as found:
        np.testing.assert_array_equal([found["distances"], found["indices"]], EXPECTED)


@pytest.mark.parametrize(
    ("suffix", "dtype", "shift"), [("fbin", "<f4", 0.5), ("u8bin", "u1", 100), ("i8bin", "i1", -99)]
)
def test_big_ann_files(suffix, dtype, shift):
    for name, rows in [("d", DATA), ("q", QUERIES)]:
        Path(f"{name}.{suffix}").write_bytes(
            np.array(rows.shape, "<u4").tobytes() + (rows + shift).astype(dtype).tobytes()
        )
    assert_finds_the_expected(f"d.{suffix}", f"q.{suffix}")
    whole = Path(f"d.{suffix}").read_bytes()
    for damaged in (whole[:-3], whole + b"\0", whole[:5]):
        Path(f"d.{suffix}").write_bytes(damaged)
        assert f"d.{suffix} is truncated" in refused(f"d.{suffix}")


def test_npz():
    np.savez_compressed("one.npz", DATA), np.savez("both.npz", train=DATA, test=QUERIES)
    assert_finds_the_expected("one.npz", "both.npz:test")
    assert "holds 'train', 'test'. Name one, as in both.npz:NAME" in refused("both.npz")
    assert "also an input" in refusal("search", "both.npz:train", "-o", "both.npz")
    assert "damaged or not an .npz" in refused(written("text.npz", "a,b"))


def test_hdf5(monkeypatch):
    with pytest.importorskip("h5py").File("set.hdf5", "w") as file:
        file.create_dataset("train", data=DATA.astype("f4"), compression="gzip")
        file["more/test"], file["names"] = QUERIES, ["a", "b"]
    assert_finds_the_expected("set.hdf5:train", "set.hdf5:/more/test")
    assert "holds 'more/test', 'names', 'train', and not 'base'" in refused("set.hdf5:base")
    assert "real numbers" in refused("set.hdf5:names")
    assert "damaged or not an HDF5 file" in refused(written("text.h5", "a,b"))
    search("set.hdf5:train", "queries.npy", "-k", 1, "-o", "out/")
    again = "search", "set.hdf5:more/test", "queries.npy", "-k", 1, "--batch-size", 3, "-o", "out/", "--resume"
    assert "the array after the colon changed" in refusal(*again)
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "install the extra 'hdf5'" in refused("set.hdf5:train")


def test_no_flipped_bit_in_an_npy_header_gives_a_traceback_or_other_rows():
    whole = Path("data.npy").read_bytes()
    for bit in range(8 * (whole.index(b"}") + 2)):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        Path("flipped.npy").write_bytes(damaged)
        try:
            assert NpyShard(Path("flipped.npy")).shape == DATA.shape
        except ValueError as error:
            assert str(error).startswith("flipped.npy ") and "\n" not in str(error)


@pytest.mark.parametrize(
    ("metric", "score"),
    [
        ("euclidean", lambda q, x: ((q - x) ** 2).sum(axis=-1)),
        ("inner_product", lambda q, x: (q * x).sum(axis=-1)),
        ("cosine", lambda q, x: (q * x).sum(axis=-1) / np.linalg.norm(q, axis=-1) / np.linalg.norm(x, axis=-1)),
    ],
)
def test_big_ann_ground_truth(metric, score):
    data, queries = DATA - 50, QUERIES - 50
    search(written("d.npy", data), written("q.npy", queries), "-k", 4, "--metric", metric, "-o", "truth.ibin")
    header, ids, scores = np.split(np.fromfile("truth.ibin", "<u4"), [2, 2 + 28])
    assert header.tolist() == [7, 4]
    np.testing.assert_array_equal(
        ids.reshape(7, 4), ak.search(data, queries, 4, metric=metric, backend="numpy").indices
    )
    expected = score(queries[:, None], data[ids.reshape(7, 4)]).astype(np.float32)
    np.testing.assert_array_equal(scores.view("<f4").reshape(7, 4), expected)


def test_a_radius_in_every_format():
    offsets, distances, indices = INDEX.radius_search(QUERIES, 40)
    for output in ("out.npz", "out.bin", "out/"):
        search("data.npy", "queries.npy", "--radius", 40, "-o", output)
    with np.load("out.npz") as found:
        for name, expected in [("offsets", offsets), ("distances", distances), ("indices", indices)]:
            np.testing.assert_array_equal(found[name], expected)
    scores = (distances**2).astype("<f4").view("<i4")
    np.testing.assert_array_equal(
        np.fromfile("out.bin", "<i4"), [7, len(indices), *np.diff(offsets), *indices, *scores]
    )
    table = pd.read_parquet("out")
    np.testing.assert_array_equal(table[["index", "distance"]].T, [indices, distances])
    np.testing.assert_array_equal(table["query"], np.repeat(range(7), np.diff(offsets)))
    np.testing.assert_array_equal(table["rank"], table.groupby("query").cumcount() + 1)
    assert ".npy" in refusal("search", "data.npy", "--radius", 40, "-o", "out.npy")


@pytest.mark.parametrize("queries", [["queries.npy"], []], ids=["queries", "itself"])
@pytest.mark.parametrize("k", [2, 100])
def test_k_caps_a_radius(queries, k):
    every = pairs("data.npy", *queries, "--radius", 40)
    capped = pairs("data.npy", *queries, "--radius", 40, "-k", k)
    np.testing.assert_array_equal(capped, every[every["rank"] <= k])


@pytest.mark.parametrize("k", [1, 5, 59])
def test_a_file_against_itself(k):
    search("data.npy", "-k", k, "-o", "out.npz")
    with np.load("out.npz") as found:
        np.testing.assert_array_equal([found["distances"], found["indices"]], INDEX.search(None, k))
    assert "more than the 59 other rows" in refusal("search", "data.npy", "-k", 60, "-o", "out.npz")


def test_inner_product_with_a_negative_radius_and_a_row_that_is_not_its_own_nearest():
    index = ak.Index(DATA, metric="inner_product", backend="numpy")
    found = pairs("data.npy", "queries.npy", "--metric", "ip", "--radius", -9_600)
    np.testing.assert_array_equal(found[["distance", "index"]].T, index.radius_search(QUERIES, -9_600)[1:])
    found = pairs("data.npy", "--metric", "ip", "-k", 3)
    np.testing.assert_array_equal(found["index"], index.search(None, 3).indices.ravel())


def test_duplicates_in_a_file():
    found = pairs("data.npy", "--radius", 0, "--batch-size", 7)
    equal = (DATA[:, None] == DATA).all(axis=2) & ~np.eye(60, dtype=bool)
    np.testing.assert_array_equal(found[["query", "index"]], np.argwhere(equal))
    assert pairs("data.npy", written("far.npy", QUERIES + 1), "--radius", 0).empty


def with_ids(name, rows, ids):
    return written(name, {"sku": ids, **dict(zip("xyz", rows.T, strict=True))})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("ids", [np.arange(60) * 7 + 3, np.char.zfill(np.arange(60).astype(str), 3)], ids=["7", "007"])
def test_ids_take_the_place_of_row_numbers(suffix, ids):
    data, queries = with_ids(f"d.{suffix}", DATA, ids), with_ids(f"q.{suffix}", QUERIES, list("abcdefa"))
    for output in ("out.parquet", "out.npy", "out.npz"):
        search(data, queries, "--id", "SKU", "-k", 4, "-o", output)
    table = pd.read_parquet("out.parquet")
    assert table["query"].tolist() == np.repeat(list("abcdefa"), 4).tolist()
    assert table["index"].tolist() == ids[EXPECTED.indices].ravel().tolist()
    with np.load("out.npz") as found:
        np.testing.assert_array_equal([np.load("out.npy"), found["indices"]], [ids[EXPECTED.indices]] * 2)
    nameless = written(f"n.{suffix}", dict(zip("xyz", QUERIES.T, strict=True)))
    assert "queries count from 0" in search(data, nameless, "--id", "sku", "-o", "out.csv")


def test_the_ids_of_a_pandas_range_and_of_word_vectors():
    pd.DataFrame(DATA, pd.RangeIndex(100, 220, 2, name="n"), list("xyz")).to_parquet("d.parquet")
    assert pairs("d.parquet", "queries.npy", "--id", "n", "-k", 4)["index"].tolist() == [
        *(100 + 2 * EXPECTED.indices).flat
    ]
    words = written("w.txt", "cat 0.1 0.2\n=dog 0.5 0.5\nfox 0.9 0.7\n")
    assert pairs(words, "--id", "key", "-k", 1)[["query", "index"]].values.tolist()[0] == ["cat", "'=dog"]


@pytest.mark.parametrize("name", ["d.csv", "d.parquet"])
def test_bad_ids_are_refused(name):
    assert "repeats the id 'a'" in refused(with_ids(name, DATA[:3], list("aba")), "--id", "sku")
    assert "no id for row 1" in refused(with_ids(name, DATA[:3], ["a", None, "c"]), "--id", "sku")
    assert "'code'" in refused(name, "--id", "code")
    assert "bare array" in refused("data.npy", "--id", "sku")
    named = with_ids(name, DATA[:3], list("abc"))
    assert "cannot hold the id 'a'" in refusal("search", named, "--id", "sku", "-k", 1, "-o", "out.ivecs")
