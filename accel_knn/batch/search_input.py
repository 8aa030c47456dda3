"""The data and the queries of a search, from files in any format."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..files import array_files
from ..files.columnar import PARQUET_SUFFIXES
from ..files.coordinates import Coordinates, Meaning, is_whole
from ..files.formats import check_room_for, read_file
from ..files.notes import Notes, listing, quoted
from ..files.opening import NPY_SIGNATURE, STANDARD_STREAM, head_of, open_bytes, source_name
from ..files.parquet_shards import ParquetShard, range_index_names, read_column
from ..files.shards import Shard, Shards, shard_paths
from ..files.table import ReadOptions, Table
from ..files.vector_cells import vector_cells
from ..metrics import HAMMING, Metric
from ..metrics.bits import holds_packed_bits
from ..runtime.memory import check_fits
from .search_columns import choose_columns

_SHARD_READERS: dict[str, Callable[[Path], Shard]] = {
    ".npy": array_files.NpyShard,
    **dict.fromkeys(array_files.TEXMEX_TYPES, array_files.TexmexShard),
    **dict.fromkeys(array_files.BIG_ANN_TYPES, array_files.BigAnnShard),
}
_WITH_MEMBER = re.compile(r"(.+\.(?:npz|h5|hdf5)):(.+)", re.IGNORECASE)


class SearchRows(NamedTuple):
    rows: np.ndarray | Shards
    files: list[Path]
    coordinates: Coordinates | None = None  # if the rows come from a table
    has_header: bool = False
    is_sparse: bool = False  # a column that the file lacks holds zeros
    ids: pa.Array | None = None


def file_and_member(path: Path) -> tuple[Path, str | None]:
    """Splits "rows.hdf5:train" into the file and the name of an array in it."""
    found = _WITH_MEMBER.fullmatch(str(path))
    return (Path(found[1]), found[2].replace("\\", "/")) if found and not path.exists() else (path, None)


@dataclass(frozen=True)
class SearchReader:
    metric: Metric
    options: ReadOptions
    notes: Notes
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    id_column: str | None = None

    def read_both(self, data_path: Path, queries_path: Path | None) -> tuple[SearchRows, SearchRows]:
        """The data, and queries with the same columns and type. With no path for them, they are the data."""
        data = self.read(data_path)
        if not len(data.rows):
            raise ValueError(f"{source_name(data_path)} has no rows.")
        if self.id_column and data.ids is None:
            raise ValueError(f"--id names a column, and {source_name(data_path)} is a bare array with no names.")
        if queries_path is None or queries_path == data_path:
            return data, data
        queries = self.read(queries_path, data)
        if self.id_column and queries.ids is None:
            self.notes.say(f"{source_name(queries_path)} has no {quoted(self.id_column)}, so queries count from 0.")
        if data.is_sparse and queries.is_sparse:
            data = _padded(data, queries)
        return _with_one_width_of_bits(data, queries) if self.metric.compares_bits else (data, queries)

    def read(self, path: Path, data: SearchRows | None = None) -> SearchRows:
        """A file or a folder of shards. If these are the queries, `data` is what they must match."""
        path, member = file_and_member(path)
        is_folder = path != STANDARD_STREAM and path.is_dir()
        files = shard_paths(path, [*_SHARD_READERS, *PARQUET_SUFFIXES], self.notes) if is_folder else [path]
        suffixes = sorted({file.suffix.lower() for file in files})
        if all(suffix in PARQUET_SUFFIXES for suffix in suffixes):
            return self._read_parquet(files, data)
        if len({_SHARD_READERS.get(suffix) for suffix in suffixes}) > 1:
            raise ValueError(f"{path} mixes {' and '.join(suffixes)} files. Shards must be of one kind.")
        if reader := _SHARD_READERS.get(suffixes[0]):
            return SearchRows(Shards([reader(file) for file in files]), files)
        if suffixes[0] in array_files.HDF5_SUFFIXES:
            return SearchRows(Shards([array_files.Hdf5Shard(path, member)]), files)
        if suffixes[0] == ".npz":
            return SearchRows(array_files.read_npz(path, member), files)
        if path == STANDARD_STREAM:
            with open_bytes(path) as stream:
                if head_of(stream).startswith(NPY_SIGNATURE):
                    return SearchRows(array_files.read_npy(stream, source_name(path)), files)
        return self._read_table(path, data)

    def _read_parquet(self, files: list[Path], data: SearchRows | None) -> SearchRows:
        """The start of the largest file decides which columns are used."""
        largest = max(files, key=lambda file: file.stat().st_size)
        sample = next(read_file(largest, self.options, self.notes))
        if not len(sample) and data is None:
            raise ValueError(f"{sample.source} has column names but no rows.")
        id_name = self._id_name(sample, data, range_index_names(largest))
        ids = self._checked_ids([read_column(file, id_name) for file in files], sample, data) if id_name else None
        coordinates = self._coordinates(sample, id_name, data)
        rows = Shards([ParquetShard(file, coordinates, self.options.decimal or ".") for file in files])
        return SearchRows(rows, files, coordinates, has_header=True, ids=ids)

    def _read_table(self, path: Path, data: SearchRows | None) -> SearchRows:
        """The first batch decides which columns are used. Only the numbers of each batch are kept."""
        expected = data.coordinates.names if data and data.coordinates and data.has_header else ()
        check_room_for(path, with_text=False)
        tables = filter(len, read_file(path, replace(self.options, expected_names=expected), self.notes))
        first = next(tables, None)
        if first is None:
            raise ValueError(f"{source_name(path)} has column names but no rows.")
        id_name = self._id_name(first, data)
        coordinates = self._coordinates(first, id_name, data)
        parts = []
        ids = []
        widths: dict[str, int] = {}
        size = 0
        for table in chain([first], tables):
            parts.append(coordinates.rows([*map(table.stored, coordinates.names)], table.decimal, table.place, widths))
            if id_name:
                ids.append(table[id_name])
            size += parts[-1].nbytes
            check_fits(size, f"Reading {table.source}", "Save its rows as Parquet or .npy, which are read in pieces.")
        rows = np.concatenate(parts)
        if self.metric == HAMMING and rows.dtype.kind == "u":  # the narrowest type has the fewest words to compare
            rows = rows.astype(bool if rows.max() <= 1 else np.min_scalar_type(rows.max()))
        checked = self._checked_ids(ids, first, data) if ids else None
        return SearchRows(rows, [path], coordinates, first.has_header, first.label_name is not None, checked)

    def _id_name(self, table: Table, data: SearchRows | None, unstored: Sequence[str] = ()) -> str | None:
        """The data must have the column, and the queries need not. `unstored` names those that `table` omits."""
        if self.id_column is None or self.id_column in unstored:
            return self.id_column
        if data and not _resolve_those_present(table, [self.id_column]):
            return None
        return table.resolve(self.id_column)

    def _coordinates(self, table: Table, id_name: str | None, data: SearchRows | None) -> Coordinates:
        names = _names_like(data, table) if data else None
        if names is None:
            # Options that name the data's columns need not fit a table of queries that has other columns.
            resolve = _resolve_those_present if data and data.coordinates else Table.resolve_all
            drop = [*resolve(table, self.drop), *filter(None, [id_name])]
            names = choose_columns(table, drop, resolve(table, self.keep), self.metric.compares_bits, self.notes)
        vector_names = frozenset(filter(table.holds_vectors, names))
        return Coordinates(names, vector_names, self._meaning(table, names, data), self.metric.allows_nan)

    def _meaning(self, table: Table, names: Sequence[str], data: SearchRows | None) -> Meaning:
        if not self.metric.compares_bits:
            return Meaning.QUANTITIES
        columns = {
            name: vector_cells(table.stored(name)).entries if table.holds_vectors(name) else table[name]
            for name in names
        }
        if self.metric != HAMMING:  # the metrics on sets, for which a count such as 3 must not pass for two bits
            packed = holds_packed_bits(data.rows.dtype) if data else all(map(_is_typed_as_bits, columns.values()))
            return Meaning.PACKED_BITS if packed else Meaning.FLAGS
        if data:
            return Meaning.FLOAT_BITS if data.rows.dtype.kind == "f" else Meaning.PACKED_BITS
        for name, column in columns.items():
            if not is_whole(column, table.decimal):
                self.notes.say(f"{quoted(name)} holds floats, so all of {table.source} is compared as floats.")
                return Meaning.FLOAT_BITS
        return Meaning.PACKED_BITS

    def _checked_ids(self, parts: list[pa.Array], table: Table, data: SearchRows | None) -> pa.Array:
        """Integers where no spelling is lost that way, and otherwise text. The queries' ids may repeat."""
        ids = pa.concat_arrays([part.cast(pa.string()) for part in parts])
        what = f"The column {quoted(self.id_column)} of {table.source}"
        if (row := pc.index(pc.equal(pc.utf8_trim_whitespace(ids.fill_null("")), ""), True).as_py()) >= 0:
            raise ValueError(f"{what} has no id for row {row}, counting from 0.")
        counts = ids.value_counts()
        if data is None and len(counts) < len(ids):
            repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
            raise ValueError(f"{what} repeats the id {quoted(repeated[0])}, so it cannot name the rows.")
        for integer_type in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                if ids.cast(integer_type).cast(pa.string()).equals(ids):
                    return ids.cast(integer_type)
        return ids


def _is_typed_as_bits(column: pa.Array) -> bool:
    return pa.types.is_integer(column.type) and holds_packed_bits(column[:0].to_numpy().dtype)


def _names_like(data: SearchRows, table: Table) -> Sequence[str] | None:
    """The queries' columns that match the data's by name or by position. None if they must be chosen afresh."""
    if data.coordinates is None or not data.has_header or (data.is_sparse and table.label_name):
        return None
    names = data.coordinates.names
    missing = table.lacking(names)
    if table.has_header and not missing:
        return names
    if data.coordinates.vector_names or any(map(table.holds_vectors, table.names)):
        return None
    if table.has_header:
        raise ValueError(f"{table.source} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}.")
    return table.names if len(table.names) == len(names) else None


def _resolve_those_present(table: Table, wanted: Sequence[str]) -> list[str]:
    found = []
    for name in (one for entry in wanted for one in ([entry] if entry in table else entry.split(","))):
        with suppress(ValueError):
            found.append(table.resolve(name))
    return found


def _padded(data: SearchRows, queries: SearchRows) -> SearchRows:
    """Sparse queries have all of the data's columns, and may have more, in which the data are 0."""
    assert data.coordinates and queries.coordinates
    names = data.coordinates.names
    wider = queries.coordinates.names
    if len(wider) == len(names):
        return data
    check_fits(len(data.rows) * len(wider) * data.rows.dtype.itemsize, "Widening the data", "Use fewer rows.")
    rows = np.zeros((len(data.rows), len(wider)), data.rows.dtype)
    rows[:, np.isin(wider, names)] = data.rows
    return data._replace(rows=rows)


def _with_one_width_of_bits(data: SearchRows, queries: SearchRows) -> tuple[SearchRows, SearchRows]:
    """A table's whole numbers have no width of their own, and leading zeros change no count of bits."""
    dtypes = data.rows.dtype, queries.rows.dtype
    if not (data.coordinates or queries.coordinates) or not all(
        dtype == np.bool_ or holds_packed_bits(dtype) for dtype in dtypes
    ):
        return data, queries
    # A signed array must stay as it is, since widening it would repeat its sign bit.
    common = np.result_type(*(np.uint8 if dtype.kind == "i" else dtype for dtype in dtypes))
    data, queries = (
        side if side.rows.dtype.kind == "i" else side._replace(rows=side.rows.astype(common, copy=False))
        for side in (data, queries)
    )
    return data, queries
