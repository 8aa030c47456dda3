"""JSON, LIBSVM and word vectors, compressed files, and files that are no table."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from accel_knn.files import opening, text
from accel_knn.files.notes import Notes
from accel_knn.files.reading import read_table
from accel_knn.files.table import ReadOptions
from accel_knn.runtime import memory

from ..sample_files import saved

ROWS = (np.random.default_rng(0).normal(size=(30, 4)) * (np.arange(120).reshape(30, 4) % 3 > 0)).round(3)
KEYS = ['"', "NA", "17", "a,b", *(f"w{row}" for row in range(26))]
GLOVE = "".join(f"{key} {' '.join(map(str, row))}\n" for key, row in zip(KEYS, ROWS, strict=True))
RECORDS = [{"hash": 2**64 - 1 - row, "about": {"name": key}, "v": ROWS[row].tolist()} for row, key in enumerate(KEYS)]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture(params=[2**22, 150], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", request.param)


@pytest.fixture
def read(tmp_path):
    return lambda content, **options: read_table(saved(content, tmp_path / "t.txt"), ReadOptions(**options), Notes())


@pytest.mark.parametrize("content", [JSON_LINES, json.dumps(RECORDS), json.dumps(RECORDS, indent=1)], ids=range(3))
def test_json(content, read, blocks):
    table = read(content)
    np.testing.assert_array_equal(table.vectors("v"), ROWS)
    assert table["about.name"].to_pylist() == KEYS
    assert table["hash"][1].as_py() == str(2**64 - 2)
    assert (table.declared_text, table.declared_numbers) == ({"about.name"}, {"hash"})


@pytest.mark.parametrize(
    "line", ["{}", "k,{}", "k\t{}", "k;{}", '"k, l",{}', "k, {}, 5"], ids=lambda line: line.replace("\t", "tab")
)
def test_vectors_with_no_quotes_round_them(line, read, blocks):
    table = read("".join(line.format(row.tolist()) + "\n" for row in ROWS))
    (name,) = filter(table.holds_vectors, table.names)
    np.testing.assert_array_equal(table.vectors(name), ROWS)


@pytest.mark.parametrize("content", [GLOVE, "30 4\n" + GLOVE.replace("\n", " \n")], ids=["GloVe", "word2vec"])
def test_word_vectors(content, read, blocks):
    table = read(content)
    np.testing.assert_array_equal(table.vectors("vector"), ROWS)
    assert (table["key"].to_pylist(), table.index_names) == (KEYS, {"key"})


def test_a_key_may_hold_spaces(read):
    assert read(GLOVE + ". . . 1 2 3 4\n")["key"][-1].as_py() == ". . ."


@pytest.mark.parametrize(
    "content",
    [
        "a 1.5 2.5\nb 0.5 0.25\na 3.5 4.5\n",
        "p 1.5 1\nq 0.5 2\n",
        '"p" 1.5 2.5\n"q" 0.5 0.25\n',
        "1 1.5 2.5\n2 0.5 1.5\n",
    ],
)
def test_other_tables_with_spaces_are_no_word_vectors(content, read):
    assert read(content).names == ["column 1", "column 2", "column 3"]


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(zero_based, read, blocks):
    file = io.BytesIO()
    dump_svmlight_file(ROWS, np.arange(30) % 2, file, zero_based=zero_based, comment="made up", query_id=np.arange(30))
    table = read(file.getvalue().decode().replace("\n1 ", "\n+1 "))
    assert table.names == [*(f"feature {place + 1 - zero_based}" for place in range(4)), table.label_name]
    np.testing.assert_array_equal(np.transpose(table.columns[:-1]), ROWS)
    assert table["label"].to_pylist() == ["0", "+1"] * 15


def test_libsvm_has_the_features_that_are_expected(read):
    table = read("1 2:0.5\n-1\n", expected_names=["feature 0", "feature 3", "label"])
    assert np.transpose(table.columns[:-1]).tolist() == [[0, 0, 0.5, 0], [0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (JSON_LINES + '{"v": [1, 2\n', "line 31 is not JSON"),
        ("# exported in May\n" + JSON_LINES, "line 1 is not JSON"),
        ("Title\n" + "1 1:2\n" * 40, "line 1 is not LIBSVM"),
        (JSON_LINES + "5\n", "line 31 holds '5', where a row"),
        ('{"x": {"0": 1, "1": 2}, "y": {"0": 3, "1": 4}}', "not a list of rows"),
        (GLOVE + "w 1 2 3\n", "line 31 has 3 numbers"),
        (GLOVE + "w 1 2 3 4 5\n", "line 31 has 5 numbers"),
        (GLOVE + "w 1 2 x 4\n", "line 31 has 'x'"),
        ("31 4\n" + GLOVE, "30 vectors, where its first line promises 31"),
        ("1 1:2\n" * 40 + "1 2:1 1:2\n", "line 41 is not LIBSVM"),
        ("1 1:2 30000:1\n", "30,000 columns; the limit"),
    ],
    ids=range(11),
)
def test_damage_is_named(content, words, read, blocks):
    with pytest.raises(ValueError, match=words):
        read(content)


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_text(suffix, module, tmp_path):
    (path := tmp_path / f"t.jsonl{suffix}").write_bytes(module.compress(JSON_LINES.encode()))
    np.testing.assert_array_equal(read_table(path, ReadOptions(), Notes()).vectors("v"), ROWS)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="truncated"):
        read_table(path, ReadOptions(), Notes())


def test_a_file_that_unpacks_beyond_the_memory_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**20) * 3_000)
    monkeypatch.setattr(memory, "free_bytes", lambda: 20e9)
    monkeypatch.setattr(text.Text, "read_block", None)
    with pytest.raises(MemoryError, match=r"t.csv.gz unpacks to roughly \d\d?\.\d GB"):
        read_table(path, ReadOptions(), Notes())


def write_hdf5(file):
    with pytest.importorskip("h5py").File(file, "w") as store:
        store["rows"] = ROWS


def write_sqlite(file):
    with closing(sqlite3.connect(file.name)) as database:
        database.execute("create table t (x)")


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda file: np.save(file, ROWS), "is a NumPy array"),
        (lambda file: np.savez(file, ROWS), "is a NumPy .npz archive"),
        (write_hdf5, "is an HDF5 file"),
        (write_sqlite, "is an SQLite database"),
        (lambda file: pickle.dump(ROWS, file), "is a Python pickle"),
        (lambda file: file.write(gzip.compress(b"1,2\n")), "is compressed with gzip"),
        (lambda file: file.write(b"30 4\nw " + ROWS.astype("f4").tobytes()), "is word2vec's binary format"),
        (lambda file: file.write(ROWS.tobytes()), "is a binary file of an unknown kind"),
    ],
)
def test_a_binary_file_is_named_for_what_it_is(write, words, tmp_path):
    with (path := tmp_path / "t.dat").open("w+b") as file:
        write(file)
    with pytest.raises(ValueError, match=f"t.dat {words}"):
        read_table(path, ReadOptions(), Notes())


def test_utf16_is_not_taken_for_binary():
    opening.refuse_binary("a,b\n1,2\n".encode("utf-16"), "t", is_utf8=False)
    with pytest.raises(ValueError, match="--encoding utf-16"):
        opening.refuse_binary("a,b\n1,2\n".encode("utf-16"), "t", is_utf8=True)
