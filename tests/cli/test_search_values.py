"""A table's values reach the search exactly, or are refused."""

import numpy as np
import pyarrow as pa
import pytest

from accel_knn.files import text

from .searches import from_first_row, refused, written

HAMMING = "--metric", "hamming"
HASHES = [2**64 - 1, 2**64 - 2, 2**63 - 1, 2**64 - 2**16]
TABLES = pytest.mark.parametrize("name", ["t.csv", "t.parquet"])


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@TABLES
@pytest.mark.parametrize("dtype", [np.uint64, np.int64])
def test_hashes_are_packed_bits(name, dtype):
    hashes = (np.array(HASHES, np.uint64) ^ np.uint64(2**50 + 2**40)).view(dtype)
    assert from_first_row(written(name, {"phash": hashes}), *HAMMING) == [0, 1, 1, 16]


@pytest.mark.parametrize("template", ["{}", '"{:,}"', "{}.0", " {} ", '"[{}]"'])
def test_hashes_however_they_are_spelt(template):
    content = "phash\n" + "".join(template.format(value) + "\n" for value in HASHES)
    assert from_first_row(written("t.csv", content), *HAMMING) == [0, 1, 1, 16]


def test_hashes_in_json():
    content = "".join(f'{{"one": {value}, "list": [{value}, 3]}}\n' for value in HASHES)
    for column in ("one", "list"):
        assert from_first_row(written("t.jsonl", content), *HAMMING, "--keep", column) == [0, 1, 1, 16]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
@pytest.mark.parametrize(
    ("rows", "distances"),
    [
        (np.array([[0, 0], [255, 0], [0, 128], [1, 1]], np.uint8), [0, 8, 1, 2]),
        (np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0]]), [0, 1, 2]),
        (np.array([[0, 0], [1, 0], [1, 1]], bool), [0, 1, 2]),
    ],
    ids=["bytes", "bits", "booleans"],
)
def test_bytes_bits_and_booleans(name, rows, distances):
    table = written(name, {f"b{place}": column for place, column in enumerate(rows.T)})
    array = written("t.npy", rows.astype(np.uint16) if rows.dtype == int else rows)
    for data, queries in [(table, table), (table, array), (array, table)]:
        assert from_first_row(data, *HAMMING, queries=queries) == distances


def test_data_and_queries_of_different_ranges():
    data, queries = written("d.csv", "h\n0\n1\n"), written("q.csv", f"h\n{2**40 + 1}\n")
    assert from_first_row(data, *HAMMING, queries=queries) == [2, 1]
    signed = written("d.parquet", {"h": pa.array([-1, 1], pa.int8())})
    assert from_first_row(signed, *HAMMING, queries=written("q.csv", "h\n255\n")) == [0, 7]


def test_round_numbers_are_not_taken_for_rows_of_bits():
    assert from_first_row(written("t.csv", "h\n0\n10\n10000\n"), *HAMMING) == [0, 2, 5]


def test_libsvm_bits():
    assert from_first_row(written("t.txt", "1 1:1 3:1\n0 1:1\n1 2:1\n"), *HAMMING) == [0, 1, 3]


@TABLES
def test_fractions_are_compared_as_floats(name):
    rows = np.array([[0.5, 3], [0.25, 7], [0.5, 2]])
    expected = from_first_row(written("t.npy", rows), *HAMMING)
    table = written(name, {"a": rows[:, 0], "b": rows[:, 1].astype(int)})
    assert from_first_row(table, *HAMMING) == expected
    whole = written("q.csv", "a,b\n1,3\n")
    assert from_first_row(table, *HAMMING, queries=whole) == from_first_row("t.npy", *HAMMING, queries=whole)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.csv", f"h,score\n{2**40},0.5\n{2**40 + 1},0.25\n", "line 3: 'h' holds '1099511627777', which float32"),
        ("t.xlsx", {"h": [float(2**60 + 2**10), float(2**61)]}, "float32 would round"),
        ("t.csv", f"h\n1\n{2**64}\n", "at most 64 bits"),
        ("t.csv", "h\n1\n1.84467E+19\n", "not an exact integer"),
        ("t.csv", "a,b\n1,-1\n-1,1\n", "depend on its width"),
        ("t.csv", "bits\n01100\n11101\n", "looks like a row of bits"),
        ("t.csv", "h\n" + "1\n" * 40 + "0.5\n", "line 42: 'h' holds '0.5', where the data start with whole"),
    ],
    ids=range(7),
)
def test_bits_that_cannot_be_known_are_refused(name, content, words, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 60)
    assert words in refused(written(name, content), *HAMMING)


def test_a_signed_array_is_refused_in_one_line():
    assert "ambiguous under Hamming" in refused(written("t.npy", np.eye(3, dtype=int)), *HAMMING)


@TABLES
@pytest.mark.parametrize("held", [int, str, lambda value: [value, 0]], ids=["integers", "text", "lists"])
def test_nanoseconds_are_refused_and_exact_integers_are_not(name, held):
    start = 1_700_000_000_000_000_000
    assert "'t' holds an integer that float64 would round" in refused(
        written(name, {"t": [*map(held, [start, start + 1])]})
    )
    assert from_first_row(written(name, {"t": [*map(held, [start, start + 1024])]})) == [0, 1024]


@TABLES
def test_booleans_alone_are_0_and_1(name):
    table = written(name, {"a": [False, True, True], "b": [False, False, True]})
    assert from_first_row(table, "--metric", "manhattan") == [0, 1, 2]


@TABLES
def test_sets_are_0_and_1_and_never_counts(name):
    rows = np.array([[1, 1, 0, 0], [1, 0, 1, 1], [0, 0, 1, 0]])
    table = written(name, dict(zip("abcd", rows.T, strict=True)))
    for data, queries in [(table, table), (table, written("t.npy", rows)), (written("f.npy", rows * 1.0), table)]:
        assert from_first_row(data, "--metric", "jaccard", queries=queries) == [0, 0.75, 1]
    assert "'3', where the metric needs 0 or 1" in refused(written(name, {"a": [1, 3]}), "--metric", "jaccard")
    packed = written("p.parquet", {"a": np.array([0b1100, 0b1011], np.uint8)})
    assert from_first_row(packed, "--metric", "jaccard") == [0, 0.75]


@TABLES
def test_gaps_reach_a_metric_that_takes_them(name):
    table = written(name, {"a": [0, 3, None], "b": [0.0, 4.0, 2.0]})
    assert from_first_row(table, "--metric", "nan_euclidean") == [0, 5, 8**0.5]
