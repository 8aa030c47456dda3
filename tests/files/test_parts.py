"""Folders and several files as one table, Arrow files, and compressed output."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from accel_knn.files import columnar, reading
from accel_knn.files.columnar import frame_table
from accel_knn.files.notes import Notes
from accel_knn.files.reading import read_batches, read_table
from accel_knn.files.table import ReadOptions
from accel_knn.files.writing import TABLE_SUFFIXES, write_tables

from ..sample_files import plants, read_dataset, saved

FRAME = plants()
WRITERS = {
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".csv.gz": lambda frame, path: frame.to_csv(path, index=False, quoting=2),
    ".parquet": lambda frame, path: frame.to_parquet(path, index=False),
    ".arrow": lambda frame, path: frame.reset_index(drop=True).to_feather(path),
    ".jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def in_parts(folder, suffix, frame=FRAME, rows=7):
    folder.mkdir(exist_ok=True, parents=True)
    for number, start in enumerate(range(0, len(frame), rows)):
        WRITERS[suffix](frame[start : start + rows], folder / f"part-{number}{suffix}")
    return folder


def read(paths, **options):
    notes = Notes()
    return read_table(paths, ReadOptions(**options), notes), "\n".join(notes)


@pytest.mark.parametrize("suffix", WRITERS)
def test_parts_read_as_one_file_does(suffix, tmp_path):
    folder = in_parts(tmp_path / "parts", suffix)
    for name in ("_SUCCESS", ".part-0.crc", "README.md", f"part-99{suffix}"):
        (folder / name).touch()
    data, notes = read_dataset(folder)
    np.testing.assert_array_equal(data.values, read_dataset(saved(FRAME, tmp_path / "whole.csv"))[0].values)
    assert "not tables: 'README.md'" in notes
    first = 1 + suffix.startswith(".csv")
    places = [f"{folder / f'part-{row // 7}{suffix}'}, {data.table.unit} {row % 7 + first}" for row in range(90)]
    assert list(map(data.table.place, range(90))) == places
    assert len(list(read_batches(folder, ReadOptions(), Notes()))) == 1


def test_files_of_several_formats_with_their_columns_in_any_order(tmp_path):
    FRAME[:40].to_parquet(tmp_path / "b.parquet", index=False)
    saved(FRAME[40:60].iloc[:, ::-1].to_csv(index=False, sep=";", decimal=","), tmp_path / "a.csv")
    data, _ = read_dataset([tmp_path / "b.parquet", tmp_path / "a.csv", in_parts(tmp_path / "c", ".csv", FRAME[60:])])
    np.testing.assert_array_equal(data.values[:, :2], FRAME[["height", "mass"]])


def test_hive_keys_become_the_first_columns(tmp_path):
    frame = FRAME.assign(soil=FRAME["soil"].replace("loam", "loam/silt"), year=2020 + np.arange(90) % 2)
    root = tmp_path / "run=3" / "parts"
    pq.write_to_dataset(pa.Table.from_pandas(frame, preserve_index=False), root, ["year", "soil"])
    table, _ = read(root)
    assert table.names == ["year", "soil", "id", "height", "mass", "kind"]
    found = {row[0]: row[1:] for row in zip(*(table[name].to_pylist() for name in ("id", "year", "soil")), strict=True)}
    assert found == {row.id: (str(row.year), None if pd.isna(row.soil) else row.soil) for row in frame.itertuples()}
    assert "year" not in read(root / "year=2020")[0]
    one_file = next(root.glob("year=2021/soil=clay/*"))
    assert read(one_file, expected_names=["year", "soil"])[0]["year"][0].as_py() == "2021"


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("change", [{"columns": {"mass": "weight"}}, {"columns": {"id": "weight", "mass": "id"}}])
def test_a_part_with_other_columns_is_named(suffix, change, tmp_path):
    WRITERS[suffix](FRAME.rename(**change), in_parts(tmp_path, suffix) / f"part-5{suffix}")
    with pytest.raises(
        ValueError, match=rf"only \S*part-0{suffix} has 'mass', and only \S*part-5{suffix} has 'weight'"
    ):
        read(tmp_path)


def test_types_may_differ_only_as_numbers_do(tmp_path):
    for name, cells in {"a": [None], "b": [1, 2], "c": [2.5, None]}.items():
        pq.write_table(pa.table({"x": cells}), tmp_path / f"{name}.parquet")
    assert read(tmp_path)[0]["x"].to_pylist() == [None, 1, 2, 2.5, None]
    pq.write_table(pa.table({"x": ["many"]}), tmp_path / "d.parquet")
    with pytest.raises(ValueError, match=r"d.parquet stores 'x' as text, and \S*b.parquet as numbers"):
        read(tmp_path)


@pytest.mark.parametrize("row", ["p,1,2", 'p,1,2,clay,"fern', "p,1,2,clay,fern,6"])
def test_a_bad_row_names_its_file_and_line(row, tmp_path):
    in_parts(tmp_path, ".csv")
    for number in (5, 6):
        with (tmp_path / f"part-{number}.csv").open("a") as file:
            file.write(row + "\n")
    with pytest.raises(ValueError, match=r"part-5.csv, line 9 "):
        read(tmp_path)


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".csv.gz"])
def test_a_damaged_part_is_named(suffix, tmp_path):
    part = in_parts(tmp_path, suffix) / f"part-5{suffix}"
    part.write_bytes(part.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"part-5{suffix} is .*damaged"):
        read(tmp_path)


def test_notes_name_the_file(tmp_path):
    with (in_parts(tmp_path, ".csv") / "part-5.csv").open("a") as file:
        file.write(",,,,\np,1,2,clay,")
    notes = read_dataset(tmp_path)[1]
    assert f"Empty rows, skipped: 1 ({tmp_path / 'part-5.csv'}, line 9)" in notes
    assert f"without a label, left out: 1 ({tmp_path / 'part-5.csv'}, line 10)" in notes


@pytest.mark.parametrize("suffix", WRITERS)
def test_parts_are_read_only_as_they_are_needed(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "BATCH_CELLS", 1_000)
    monkeypatch.setattr(reading, "COALESCED_BYTES", 400)
    batches = read_batches(in_parts(tmp_path, suffix, rows=3), ReadOptions(), Notes())
    rows = len(next(batches))
    WRITERS[suffix](FRAME[:10], tmp_path / f"part-29{suffix}")
    assert rows + sum(map(len, batches)) == 97


def test_a_delta_table_is_not_taken_for_its_files(tmp_path):
    (in_parts(tmp_path, ".parquet") / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="deleted rows"):
        read(tmp_path)


def test_an_arrow_stream_under_any_name(tmp_path):
    table = pa.table({"x": [1.5, 2.5], "kind": pa.array(["a", "b"]).dictionary_encode()})
    with pa.ipc.new_stream(tmp_path / "data.bin", table.schema) as writer:
        writer.write_table(table, 1)
    found, _ = read(tmp_path / "data.bin")
    assert (found["x"].to_pylist(), found.declared_levels) == ([1.5, 2.5], {"kind": ["a", "b"]})


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_what_is_written_is_read_back(suffix, tmp_path):
    path = tmp_path / f"out{suffix}"
    write_tables(path, [pa.table({"id": [1, 2], "x": [0.5, 1.5]}), pa.table({"id": [3.0], "x": [2.5]})])
    assert [read(path)[0].numbers(name).values.tolist() for name in ("id", "x")] == [[1, 2, 3], [0.5, 1.5, 2.5]]
    if suffix == ".csv.gz":
        assert gzip.decompress(path.read_bytes()).startswith(b'"id","x"\n1,0.5\n')


def test_plain_files_are_read_without_the_large_libraries(tmp_path):
    paths = [str(in_parts(tmp_path / suffix[1:], suffix, rows=50)) for suffix in (".csv", ".parquet")]
    script = f"""
import pathlib, sys
from accel_knn.files import notes, opening, reading, table
opening.keep_pandas_unloaded()
for path in {paths!r}:
    reading.read_table(pathlib.Path(path), table.ReadOptions(), notes.Notes()).numbers("mass")
print(sorted({{"pandas", "sklearn", "scipy.stats", "clevercsv"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b"[]"


@pytest.mark.parametrize("number", [0, 5])
@pytest.mark.parametrize("line", ["<html>503 Service Unavailable</html>", "north,clay,fern"])
def test_a_part_of_one_line_that_is_no_header_stops(number, line, tmp_path):
    (in_parts(tmp_path, ".csv") / f"part-{number}.csv").write_text(line)
    with pytest.raises(ValueError, match=rf"only \S*part-{number}.csv has"):
        read(tmp_path)


def test_parts_without_rows(tmp_path):
    in_parts(tmp_path, ".csv")
    for number in (0, 5):
        FRAME[:0].to_csv(tmp_path / f"part-{number}.csv", index=False)
    (tmp_path / "part-6.csv").write_text("")
    table, notes = read(tmp_path)
    assert len(table) == 90 - 3 * 7
    assert "Empty files, skipped" in notes


@pytest.mark.parametrize("shuffled", [0, 1])
def test_pandas_stores_its_index_in_only_some_parts(shuffled, tmp_path):
    parts = [FRAME[:45], FRAME[45:]]
    parts[shuffled] = parts[shuffled].sample(frac=1, random_state=0)
    for number, part in enumerate(parts):
        part.to_parquet(tmp_path / f"part-{number}.parquet")
    np.testing.assert_array_equal(read_dataset(tmp_path)[0].values[:, :2], pd.concat(parts)[["height", "mass"]])


def test_a_named_index_that_counts_is_a_column(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "BATCH_CELLS", 100)
    frame = FRAME.set_axis(pd.RangeIndex(100, 280, 2, name="key"))
    frame[:40].to_parquet(tmp_path / "a.parquet")
    frame[40:].to_parquet(tmp_path / "b.parquet")
    for table, rows in [(read(tmp_path)[0], 90), (read(tmp_path / "a.parquet")[0], 40), (frame_table(frame), 90)]:
        assert (table.names, table.index_names) == (["key", *FRAME], {"key"})
        assert table["key"].to_pylist() == frame.index[:rows].tolist()
    pq.write_table(pa.Table.from_pandas(frame)[40:], tmp_path / "b.parquet")  # with the whole frame's metadata
    assert "key" not in read(tmp_path / "b.parquet")[0]


def test_a_part_with_text_for_numbers_stops_though_the_others_outnumber_it(tmp_path):
    schema = read_dataset(in_parts(tmp_path, ".csv"))[0].schema
    FRAME[:7].assign(mass=list("abcdefg")).to_csv(tmp_path / "part-5.csv", index=False)
    with pytest.raises(ValueError, match=r"part-5.csv, line 2: 'mass' should hold numbers"):
        schema.values(read(tmp_path)[0], Notes())


def test_a_key_that_the_first_object_lacks_keeps_its_place(tmp_path):
    path = saved('{"a": 1, "y": "p"}\n{"a": 2, "b": 3, "y": "q"}\n', tmp_path / "rows.jsonl")
    assert read(path)[0].names == ["a", "b", "y"]
