"""A search runs on the columns that are meant, or stops."""

import base64
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from accel_knn.files import text

from ..cli.searches import from_first_row, pairs, refused, written

ROWS = np.random.default_rng(0).normal(size=(12, 3)).round(3)
DISTANCES = pytest.approx(np.linalg.norm(ROWS - ROWS[0], axis=1))
BESIDE = {"tokens": np.arange(12) * 37 % 50, "label": list("ab") * 6}
XYZ = dict(zip("xyz", ROWS.T, strict=True))


def lines(template, separator=" "):
    return "".join(template.format(row, separator.join(map(str, values))) + "\n" for row, values in enumerate(ROWS))


HELD_IN = {
    "lists.parquet": {**BESIDE, "embedding": ROWS.tolist()},
    "tensors.parquet": {**BESIDE, "embedding": pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS)},
    "text.parquet": {**BESIDE, "embedding": [*map(str, ROWS.tolist())]},
    "cells.csv": {**BESIDE, "embedding": [*map(str, ROWS.tolist())]},
    "printed.csv": {**BESIDE, "id_vector": [*map(str, ROWS)]},
    "cells.xlsx": {**BESIDE, "embedding": [*map(str, ROWS.tolist())]},
    "columns.csv": XYZ,
    "rows.jsonl": lines('{{"name": "r{}", "n": 5, "v": [{}]}}', ", "),
    "rows.json": json.dumps(ROWS.tolist()),
    "libsvm.txt": "".join(f"{7 * row} 1:{x} 2:{y} 3:{z}\n" for row, (x, y, z) in enumerate(ROWS)),
    "nodes.emb": "12 3\n" + lines("{}7 {}"),
    "words.txt": lines("w{} {}").replace("w2", '"').replace("w11", "mean"),
    "tuples.txt": lines("k{}, ({})", ", "),
    "braces.txt": lines("k{},{{{}}}", ","),
    "spaces.tsv": lines("k{}\t{}"),
    "spaces.csv": lines("k{},{}"),
    "commas.tsv": lines("k{}\t{}", ","),
}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", HELD_IN)
def test_vectors_however_they_are_held(name, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 200)
    written(name, HELD_IN[name])
    assert from_first_row(name) == DISTANCES
    for other in (written("t.npy", ROWS), written("t.parquet", {"embedding": ROWS.tolist()})):
        assert from_first_row(name, queries=other) == DISTANCES
        assert from_first_row(other, queries=name) == DISTANCES


def test_libsvm_files_of_different_widths():
    narrow, wide = written("narrow.txt", "1 1:3\n"), written("wide.txt", "1 0:12 4:4\n")
    assert from_first_row(narrow, queries=wide) == from_first_row(wide, queries=narrow) == [13]


@pytest.mark.parametrize("index", [pd.Index(np.arange(12) ** 3, name="station"), pd.Index(ROWS[:, 0] * 50, name="t")])
def test_a_pandas_index_is_no_coordinate(index):
    pd.DataFrame(XYZ, index).to_parquet("t.parquet")
    assert from_first_row("t.parquet") == DISTANCES


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_keep_chooses_the_columns(name):
    written(name, {"id": range(12), **XYZ, "w": ROWS[:, 0] * 9, "embedding": np.tile(ROWS, 2).tolist()})
    assert from_first_row(name, "--keep", "x,y,z") == DISTANCES
    assert from_first_row(name, "--drop", "embedding,w") == DISTANCES
    assert from_first_row(name) == pytest.approx(np.linalg.norm(ROWS - ROWS[0], axis=1) * 2**0.5)


def test_keep_adds_a_column_that_would_be_left_out():
    assert from_first_row(written("t.csv", "id,x\n0,0\n3,4\n"), "--keep", "id") == [0, 5]


def test_names_and_a_label_are_left_out():
    names = {"name": [f"n{row}" for row in range(12)], "city": [f"c{row}" for row in range(12)]}
    assert (
        from_first_row(written("t.csv", {**names, **XYZ, "label": BESIDE["label"], "ok": True, "remarks": ""}))
        == DISTANCES
    )
    arff = "@attribute x real\n@attribute class {1,9}\n@data\n0,1\n2,9\n"
    assert from_first_row(written("t.arff", arff)) == [0, 2]


@pytest.mark.parametrize(
    ("beside", "words"),
    [
        ({"v": [base64.b64encode(np.tile(row, 9)).decode() for row in ROWS]}, "--keep"),
        ({"v": [f"x={x} y={y} z={z}" for x, y, z in ROWS]}, "--keep"),
        ({name: [f"{value} kg" for value in values] for name, values in XYZ.items()}, "--keep"),
        (
            {"text": [f"sentence {row} of a rather long text that nobody has embedded" * 3 for row in range(12)]},
            "--keep",
        ),
        ({"v": [f"[{x} {y} ... {z}]" for x, y, z in ROWS]}, "holds '...'"),
        ({"v": ROWS.tolist(), "w": ROWS.tolist()}, "several columns of vectors"),
        ({"box": ROWS[:, :2].tolist(), **XYZ}, "more columns of numbers"),
        ({"x": [*ROWS[:8, 0], *"abcd"]}, "line 10: 'x' holds 'a'"),
    ],
    ids=range(8),
)
def test_a_search_never_runs_on_the_leftovers(beside, words):
    assert words in refused(written("t.csv", {"tokens": BESIDE["tokens"], **beside}))
    assert len(pairs("t.csv", "--keep", "tokens", "-k", 1)) == 12


@pytest.mark.parametrize("held", [np.ndarray.tobytes, lambda row: {"values": row.tolist()}], ids=["bytes", "records"])
def test_nor_on_the_leftovers_of_parquet(held):
    assert "--keep" in refused(written("t.parquet", {"tokens": BESIDE["tokens"], "v": [*map(held, ROWS)]}))


@pytest.mark.parametrize("template", ["tensor([{1}])", "k{};{}"])
def test_nor_on_the_middle_of_a_vector(template):
    assert "cut into columns wrongly" in refused(written("t.txt", lines(template, ",")), "--delimiter", ",")
