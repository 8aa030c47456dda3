"""`search` on folders of shards, and on Parquet."""

import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import accel_knn as ak
from accel_knn.batch.search_input import SearchReader
from accel_knn.files import shards
from accel_knn.files.array_files import NpyShard
from accel_knn.files.neighbor_files import Answer, NeighborWriter
from accel_knn.files.notes import Notes
from accel_knn.files.table import ReadOptions
from accel_knn.metrics import metric_named
from tests.thresholds import tuning

from ..helpers import assert_same, by_full_sort, normal
from ..sample_files import printed, refusal

DATA, QUERIES = np.tile(normal(40, 4), (3, 1)), normal(11, 4)  # every distance ties across shards
EXPECTED = by_full_sort(DATA, QUERIES, 5)
CUTS = [0, 1, 1, 4, 50, 52, 54, 56, 58, 60, 62, 64, 120]  # more than ten, some shorter than k, and one empty
NAMES = list("abcd")


def write_parquet(path, **columns):
    pq.write_table(pa.table(columns), path.with_suffix(".parquet"), row_group_size=17)


def write_frame(path, rows, start):
    frame = pd.DataFrame(rows, start + 2 * np.arange(len(rows)), NAMES).assign(id=7, tag="x")
    frame.iloc[:, :: -1 if start == 4 else 1].to_parquet(path.with_suffix(".parquet"), index=True, row_group_size=17)


WRITERS = {
    "npy": lambda path, rows, start: np.save(path, rows),
    "mixed npy": lambda path, rows, start: np.save(path, np.asfortranarray(rows, ">f8") if start % 4 else rows),
    "columns": write_frame,
    "text": lambda path, rows, start: write_parquet(
        path, **dict(zip(NAMES, rows.T.astype("f8").astype(str), strict=True))
    ),
    "lists": lambda path, rows, start: write_parquet(
        path, n=np.arange(len(rows)), vector=pa.array(rows.tolist(), pa.list_(pa.float32()))
    ),
    "fixed lists": lambda path, rows, start: write_parquet(
        path, vector=pa.FixedSizeListArray.from_arrays(rows.ravel(), 4)
    ),
}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tuning, "block_bytes", 1_000)
    monkeypatch.setattr(shards, "RUN_BYTES", 200)
    np.save("queries.npy", QUERIES)


def write_shards(kind, rows=DATA, cuts=CUTS, folder="data"):
    Path(folder).mkdir()
    for number, (start, stop) in enumerate(pairwise(cuts)):
        WRITERS[kind](Path(folder, f"part-{number}"), rows[start:stop], start)


def stored_rows():
    return SearchReader(metric_named("l2"), ReadOptions(), Notes()).read(Path("data")).rows


def found(*arguments):
    text = printed("search", *arguments, "-k", 5, "-o", "out.npz")
    with np.load("out.npz") as file:
        return (file["distances"], file["indices"]), text


@pytest.mark.parametrize("kind", WRITERS)
def test_a_folder_is_one_matrix(kind):
    write_shards(kind), write_shards(kind, QUERIES, [0, 4, 11], "queries")
    for name in ("_SUCCESS", ".part-0.npy", "notes.txt"):
        Path("data", name).touch()
    for queries in ("queries", "queries.npy")[: 1 if kind == "columns" else 2]:
        neighbors, text = found("data", queries, "--batch-size", 3)
        assert_same(neighbors, EXPECTED)
        assert "not shards: 'notes.txt'." in text and "120 × 4" in text


@pytest.mark.parametrize("kind", ["npy", "lists", "text"])
def test_any_span_can_be_read(kind):
    write_shards(kind)
    rows = stored_rows()
    for start, stop in [(0, 120), (1, 4), (21, 38), (22, 23), (49, 65), (81, 200), (7, 7)]:
        np.testing.assert_array_equal(rows[start:stop], DATA[start:stop])


def test_only_small_shards_are_joined_into_blocks():
    write_shards("npy")
    cuts = stored_rows().cuts(80)
    assert [(cut.start, cut.stop) for cut in cuts] == list(pairwise([0, 4, 44, 50, 64, 104, 120]))


def test_each_batch_reads_the_shards_once_and_in_order(monkeypatch):
    write_shards("npy")
    read, runs = [], NpyShard.runs
    monkeypatch.setattr(NpyShard, "runs", lambda shard, *span: read.append(shard.path) or runs(shard, *span))
    found("data", "queries.npy", "--batch-size", 6)
    in_order = [Path("data", f"part-{number}.npy") for number in range(12) if number != 1]
    assert [path for path in read if path.parent.name == "data"] == 2 * in_order


def test_lists_of_bytes_are_packed_bits():
    packed = (np.abs(DATA) * 70).astype(np.uint8)
    write_parquet(Path("bits"), one=pa.array(list(packed)), other=pa.array(list(DATA)))
    assert "Choose one with --keep" in refusal("search", "bits.parquet", "bits.parquet", "-o", "out.npz")
    neighbors, _ = found("bits.parquet", "bits.parquet", "--metric", "hamming", "--keep", "one")
    assert_same(neighbors, by_full_sort(packed, packed, 5, "hamming"))


@pytest.mark.parametrize("suffix", [".csv", ".npy", ".ivecs"])
def test_batches_do_not_show_in_a_file(suffix):
    np.save("data.npy", DATA)
    for size in (4, 100):
        printed("search", "data.npy", "queries.npy", "--batch-size", size, "-o", f"{size}{suffix}")
    assert Path(f"4{suffix}").read_bytes() == Path(f"100{suffix}").read_bytes()


def lists(*rows):
    return lambda path: write_parquet(path, vector=pa.array(rows, pa.list_(pa.float32())))


def columns(**changed):
    return lambda path: write_parquet(path, **dict.fromkeys("abc", (1.0, 2.0)), **changed)


@pytest.mark.parametrize(
    ("kind", "add", "words"),
    [
        ("npy", lambda path: np.save(path, np.ones((2, 3))), "z.npy has 3 columns"),
        ("npy", lambda path: np.save(path, np.ones((2, 4), int)), "z.npy holds int64"),
        ("npy", lambda path: np.save(path, np.full((2, 4), "x")), "z.npy must hold rows × columns of real numbers"),
        ("npy", lambda path: np.save(path, [[1.0] * 4, [np.nan] * 4]), "Row 121 of data"),
        ("npy", lambda path: path.with_suffix(".npy").touch(), "z.npy is truncated"),
        ("npy", lambda path: path.mkdir(), "holds the folder z"),
        ("npy", lists([1] * 4), "mixes .npy and .parquet"),
        ("lists", lambda path: path.with_suffix(".parquet").write_text("PAR1"), "z.parquet is damaged"),
        ("lists", lists([1] * 4, [1] * 3), "z.parquet, row 2: 'vector' holds 3 numbers"),
        ("lists", lists([1] * 4, None), "z.parquet, row 2: 'vector' holds 0 numbers"),
        ("lists", lists([1] * 4, [1, 1, None, 1]), "z.parquet, row 2: 'vector' holds a gap"),
        ("text", columns(), "z.parquet lacks the column 'd'"),
        ("text", columns(d=[1, None]), "z.parquet, row 2: 'd' holds nothing"),
        ("text", columns(d=["1", "many"]), "z.parquet, row 2: 'd' holds 'many'"),
        ("text", columns(d=[1, 2**53 + 1]), "z.parquet, row 2: 'd' holds an integer that float64 would round"),
    ],
)
def test_a_bad_shard_is_named(kind, add, words):
    write_shards(kind), add(Path("data", "z"))
    assert words in refusal("search", "data", "queries.npy", "-o", "out.csv")
    assert sorted(map(str, Path().iterdir())) == ["data", "queries.npy"]


def test_an_empty_folder_and_an_output_among_the_shards_are_refused():
    write_shards("npy"), Path("empty").mkdir()
    assert "holds no .npy or .parquet file" in refusal("search", "empty", "queries.npy", "-o", "out.csv")
    assert "among the shards" in refusal("search", "data", "queries.npy", "-o", "data/part-0.npy")


def test_a_shard_that_changes_during_the_search_ends_it(monkeypatch):
    write_shards("npy")
    runs = NpyShard.runs

    def change_the_first_shard_last(shard, *span):
        if shard.path.stem == "part-11":
            np.save("data/part-0.npy", DATA[:2])
        return runs(shard, *span)

    monkeypatch.setattr(NpyShard, "runs", change_the_first_shard_last)
    assert "part-0.npy has changed" in refusal("search", "data", "queries.npy", "-o", "out.csv")


@pytest.mark.parametrize("kind", ["npy", "lists"])
def test_a_shard_that_is_cut_short_while_it_is_read_ends_the_search(kind):
    write_shards(kind)
    rows = stored_rows()
    pieces = rows.read([slice(64, 70), slice(70, 80), slice(80, 90), slice(90, 120)])
    first = next(pieces)
    os.truncate(next(Path("data").glob("part-11.*")), 10)
    with pytest.raises(RuntimeError, match=r"part-11.* has changed"):
        list(pieces)
    np.testing.assert_array_equal(first, DATA[64:70])


def test_row_numbers_past_32_bits_are_written_or_refused():
    answer = Answer(slice(0, 1), ak.Neighbors(np.zeros((1, 1)), np.array([[2**31]])))
    NeighborWriter(".csv", "euclidean", 2**31 + 1).write(Path("out.csv"), [answer], 1)
    assert pd.read_csv("out.csv")["index"].tolist() == [2**31]
    with pytest.raises(ValueError, match="cannot hold the row number 2,147,483,648"):
        NeighborWriter(".ivecs", "euclidean", 2**31 + 1)
