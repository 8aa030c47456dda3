"""The data and the queries of a search, from files in any format."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..files import array_files, libsvm
from ..files.columnar import PARQUET_SUFFIXES
from ..files.coordinates import Coordinates, Meaning, is_whole
from ..files.folders import is_folder
from ..files.formats import check_room_for, open_file, read_file
from ..files.notes import Notes, listing, quoted
from ..files.opening import NPY_SIGNATURE, STANDARD_STREAM, head_of, open_bytes, source_name
from ..files.parquet_shards import ParquetShard, read_column
from ..files.shards import Shards, shard_paths
from ..files.table import ReadOptions, Table, refuse_lacking
from ..files.vector_cells import vector_cells
from ..inputs.sparse_rows import SparseRows, is_sparse
from ..metrics import HAMMING, Metric
from ..metrics.bits import holds_packed_bits
from ..runtime.memory import check_fits
from .search_columns import choose_columns

_FILE_AND_MEMBER = re.compile(r"(.+\.(?:npz|h5|hdf5)):(.+)", re.IGNORECASE)
_MAX_DENSE_LIBSVM_COLUMNS = 1_000


class SearchRows(NamedTuple):
    rows: Any  # an array, `SparseRows`, or rows that stay in their files
    files: list[Path]
    coordinates: Coordinates | None = None  # if the rows come from a table
    has_header: bool = False
    ids: pa.Array | None = None
    libsvm_file: libsvm.Libsvm | None = None
    labels: np.ndarray | None = None  # of each row's group


def file_and_member(path: Path) -> tuple[Path, str | None]:
    """Splits "rows.hdf5:train" into the file and the name of an array in it."""
    found = _FILE_AND_MEMBER.fullmatch(str(path))
    return (Path(found[1]), found[2].replace("\\", "/")) if found and not path.exists() else (path, None)


@dataclass(frozen=True)
class SearchReader:
    metric: Metric
    options: ReadOptions
    notes: Notes
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    id_column: str | None = None
    dtype: str | None = None  # of a big-ann file whose name does not give it
    group_column: str | None = None

    def read_both(self, data_path: Path, queries_path: Path | None) -> tuple[SearchRows, SearchRows]:
        """The data, and queries with the same columns and type. With no path for them, they are the data."""
        data = self._labelled(data_path)
        if not len(data.rows):
            raise ValueError(f"{source_name(data_path)} has no rows.")
        if self.id_column and data.ids is None:
            raise ValueError(f"--id names a column, and {source_name(data_path)} is a bare array with no names.")
        if queries_path is None or queries_path == data_path:
            return data, data
        queries = self._labelled(queries_path, data)
        if self.id_column and queries.ids is None:
            self.notes.say(f"{source_name(queries_path)} has no {quoted(self.id_column)}, so queries count from 0.")
        if data.libsvm_file and queries.libsvm_file and data.rows.shape[1] != queries.rows.shape[1]:
            places = libsvm.places_in([data.libsvm_file, queries.libsvm_file])
            data = self._from_libsvm(data.libsvm_file, places, data_path, None)
        if isinstance(data.rows, SparseRows) and isinstance(queries.rows, SparseRows):
            width = max(data.rows.width, queries.rows.width)  # A sparse file does not show its last, empty columns.
            data, queries = (side._replace(rows=replace(side.rows, width=width)) for side in (data, queries))
        if self.metric.name == "haversine" and data.has_header and not queries.has_header and data.coordinates:
            self.notes.say(
                f"{source_name(queries_path)} has no names, and is read as {listing(data.coordinates.names)}."
            )
        return _with_one_width_of_bits(data, queries) if self.metric.compares_bits else (data, queries)

    def read(self, path: Path, data: SearchRows | None = None) -> SearchRows:
        """A file or a folder of shards. If these are the queries, `data` is what they must match."""
        path, member = file_and_member(path)
        files = shard_paths(path, self._shard_kind, self.notes) if is_folder(path) else [path]
        kinds = sorted({self._shard_kind(file) or "" for file in files})
        if kinds == [".parquet"]:
            return self._read_parquet(files, data)
        if len(kinds) > 1:
            raise ValueError(f"{path} mixes {' and '.join(kinds)} files. Shards must be of one kind.")
        if shards := list(filter(None, (array_files.open_shard(file, self.dtype) for file in files))):
            return SearchRows(Shards(shards), files)
        if path.suffix.lower() in (".npz", *array_files.HDF5_SUFFIXES):
            rows = (array_files.read_npz if path.suffix.lower() == ".npz" else array_files.open_hdf5)(path, member)
            return SearchRows(SparseRows.from_scipy(rows, str(path)) if is_sparse(rows) else rows, files)
        if path == STANDARD_STREAM:
            with open_bytes(path) as stream:
                if head_of(stream).startswith(NPY_SIGNATURE):
                    return SearchRows(array_files.read_npy(stream, source_name(path)), files)
        expected = data.coordinates.names if data and data.coordinates and data.has_header else ()
        options = replace(self.options, expected_names=expected)
        check_room_for(path, with_text=False)
        with open_file(path, options) as (reader, content):
            if reader is not libsvm.read_libsvm:
                return self._from_tables(reader(*content, options, self.notes), path, data)
            file = libsvm.parse_libsvm(*content)
        together = [file, data.libsvm_file] if data and data.libsvm_file else [file]
        return self._from_libsvm(file, libsvm.places_in(together, expected), path, data)

    def _labelled(self, path: Path, data: SearchRows | None = None) -> SearchRows:
        side = self.read(path, data)
        if self.group_column and side.labels is None:
            raise ValueError(f"--group names a column, and {source_name(path)} is a bare array with no names.")
        return side

    def _shard_kind(self, path: Path) -> str | None:
        suffix = path.suffix.lower()
        if suffix in PARQUET_SUFFIXES:
            return ".parquet"
        return suffix if suffix == ".bin" and self.dtype else array_files.shard_kind(path)

    def _from_libsvm(self, file: libsvm.Libsvm, places: range, path: Path, data: SearchRows | None) -> SearchRows:
        """A narrow file is a table like any other. A wide one stays sparse, and all its columns are searched."""
        needs_table = self.keep or self.drop or self.group_column or self.id_column not in (None, libsvm.LABEL)
        counts_bits = self.metric == HAMMING and (file.values.data != 1).any()
        if needs_table or counts_bits or len(places) <= _MAX_DENSE_LIBSVM_COLUMNS:
            return self._from_tables(file.tables(places), path, data)._replace(libsvm_file=file)
        rows = SparseRows.from_scipy(file.matrix(places).astype(bool if self.metric == HAMMING else float), file.source)
        ids = self._checked_ids([file.labels], file.source, data) if self.id_column else None
        return SearchRows(rows, [path], ids=ids, libsvm_file=file)

    def _read_parquet(self, files: list[Path], data: SearchRows | None) -> SearchRows:
        """The start of the largest file decides which columns are used."""
        largest = max(files, key=lambda file: file.stat().st_size)
        sample = next(read_file(largest, self.options, self.notes))
        if not len(sample) and data is None:
            raise ValueError(f"{sample.source} has column names but no rows.")
        id_name = self._id_name(sample, data)
        id_parts = [read_column(file, id_name) for file in files] if id_name else []
        ids = self._checked_ids(id_parts, sample.source, data) if id_parts else None
        coordinates = self._coordinates(sample, id_name, data)
        rows = Shards([ParquetShard(file, coordinates, self.options.decimal or ".") for file in files])
        group_name = self.group_column and sample.resolve(self.group_column)
        labels = _labels([read_column(file, group_name) for file in files], sample.source) if group_name else None
        return SearchRows(rows, files, coordinates, has_header=True, ids=ids, labels=labels)

    def _from_tables(self, batches: Iterable[Table], path: Path, data: SearchRows | None) -> SearchRows:
        """The first batch decides which columns are used. Only the numbers of each batch are kept."""
        tables = filter(len, batches)
        first = next(tables, None)
        if first is None:
            raise ValueError(f"{source_name(path)} has column names but no rows.")
        id_name = self._id_name(first, data)
        coordinates = self._coordinates(first, id_name, data)
        group_name = self.group_column and first.resolve(self.group_column)
        parts = []
        ids = []
        groups = []
        widths: dict[str, int] = {}
        size = 0
        for table in chain([first], tables):
            parts.append(coordinates.rows([*map(table.stored, coordinates.names)], table.decimal, table.place, widths))
            if id_name:
                ids.append(table[id_name])
            if group_name:
                groups.append(table[group_name])
            size += parts[-1].nbytes
            check_fits(size, f"Reading {table.source}", "Save its rows as Parquet or .npy, which are read in pieces.")
        rows = np.concatenate(parts)
        if self.metric == HAMMING and rows.dtype.kind == "u":  # the narrowest type has the fewest words to compare
            rows = rows.astype(bool if rows.max() <= 1 else np.min_scalar_type(rows.max()))
        checked = self._checked_ids(ids, first.source, data) if ids else None
        labels = _labels(groups, first.source) if groups else None
        return SearchRows(rows, [path], coordinates, first.has_header, checked, labels=labels)

    def _id_name(self, table: Table, data: SearchRows | None) -> str | None:
        """The data must have the column, and the queries need not."""
        if self.id_column is None:
            return None
        if data and not _resolve_those_present(table, [self.id_column]):
            return None
        return table.resolve(self.id_column)

    def _coordinates(self, table: Table, id_name: str | None, data: SearchRows | None) -> Coordinates:
        names = _names_like(data, table) if data else None
        if names is None:
            # Options that name the data's columns need not fit a table of queries that has other columns.
            resolve = _resolve_those_present if data and data.coordinates else Table.resolve_all
            group_name = self.group_column and table.resolve(self.group_column)
            drop = [*resolve(table, self.drop), *filter(None, [id_name, group_name])]
            names = choose_columns(table, drop, resolve(table, self.keep), self.metric.compares_bits, self.notes)
            names = self.metric.column_order(tuple(names))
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

    def _checked_ids(self, parts: list[pa.Array], source: str, data: SearchRows | None) -> pa.Array:
        """Integers where no spelling is lost that way, and otherwise text. The queries' ids may repeat."""
        what = f"The column {quoted(self.id_column)} of {source}"
        ids = _filled_text(parts, f"{what} has no id")
        counts = ids.value_counts()
        if data is None and len(counts) < len(ids):
            repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
            raise ValueError(f"{what} repeats the id {quoted(repeated[0])}, so it cannot name the rows.")
        for integer_type in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                if ids.cast(integer_type).cast(pa.string()).equals(ids):
                    return ids.cast(integer_type)
        return ids


def _filled_text(parts: list[pa.Array], fault: str) -> pa.Array:
    cells = pa.concat_arrays([part.cast(pa.string()) for part in parts])
    if (row := pc.index(pc.utf8_trim_whitespace(cells.fill_null("")), "").as_py()) >= 0:
        raise ValueError(f"{fault} for row {row}, counting from 0.")
    return cells


def _labels(parts: list[pa.Array], source: str) -> np.ndarray:
    """The cells as text, so that a number in one format matches the same number in another."""
    coded = pc.utf8_trim_whitespace(
        _filled_text(parts, f"The --group column of {source} has no label")
    ).dictionary_encode()
    return np.array(coded.dictionary.to_pylist(), str)[coded.indices.to_numpy()]


def _is_typed_as_bits(column: pa.Array) -> bool:
    return pa.types.is_integer(column.type) and holds_packed_bits(column[:0].to_numpy().dtype)


def _names_like(data: SearchRows, table: Table) -> Sequence[str] | None:
    """The queries' columns that match the data's by name or by position. None if they must be chosen afresh."""
    if data.coordinates is None or not data.has_header or (data.libsvm_file and table.label_name):
        return None
    names = data.coordinates.names
    missing = table.lacking(names)
    if table.has_header and not missing:
        return names
    if data.coordinates.vector_names or any(map(table.holds_vectors, table.names)):
        return None
    if table.has_header:
        refuse_lacking(missing, table.source)
    return table.names if len(table.names) == len(names) else None


def _resolve_those_present(table: Table, wanted: Sequence[str]) -> list[str]:
    found = []
    for name in table.split_names(wanted):
        with suppress(ValueError):
            found.append(table.resolve(name))
    return found


def _with_one_width_of_bits(data: SearchRows, queries: SearchRows) -> tuple[SearchRows, SearchRows]:
    """A table's whole numbers have no width of their own, and leading zeros change no count of bits."""
    dtypes = data.rows.dtype, queries.rows.dtype
    if (
        dtypes[0] == dtypes[1]
        or not (data.coordinates or queries.coordinates)
        or not all(dtype == np.bool_ or holds_packed_bits(dtype) for dtype in dtypes)
    ):
        return data, queries
    # A signed array must stay as it is, since widening it would repeat its sign bit.
    common = np.result_type(*(np.uint8 if dtype.kind == "i" else dtype for dtype in dtypes))
    data, queries = (
        side if side.rows.dtype.kind == "i" else side._replace(rows=side.rows.astype(common, copy=False))
        for side in (data, queries)
    )
    return data, queries
