"""The files of a search: NumPy and TEXMEX files, and tables of numbers."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..features.roles import (
    IDENTIFYING,
    has_identifier_name,
    holds_numbers,
    is_saved_index,
    name_may_identify,
    numeric_role,
)
from ..neighbors import Neighbors
from ..runtime.atomic import replacing
from ..runtime.memory import MB, allocate_result, spans
from .cells import folded
from .notes import Notes, listing, quoted
from .parquet_shards import ParquetShard, all_columns, list_columns
from .reading import read_batches, read_table, without_totals
from .shards import TEXMEX_TYPES, NpyShard, Shards, TexmexShard, shard_paths
from .table import ReadOptions, Table, unnamed
from .writing import TABLE_SUFFIXES, write_tables

NEIGHBOR_SUFFIXES = (*TABLE_SUFFIXES, ".npz", ".npy", ".ivecs")
_PARQUET = (".parquet", ".pq")
_SHARD_SUFFIXES = (".npy", *TEXMEX_TYPES, *_PARQUET)
_DASK_INDEX = "__null_dask_index__"


class Vectors(NamedTuple):
    rows: np.ndarray | Shards
    files: list[Path]
    names: list[str] | None = None  # of the columns used, where a header gives them


def read_vectors(
    path: Path, options: ReadOptions, notes: Notes, drop: Sequence[str] = (), keep: Sequence[str] = ()
) -> Vectors:
    """A file, or a folder of shards. A table's columns are `options.expected_names`, if it has a header."""
    files = shard_paths(path, _SHARD_SUFFIXES, notes) if path.is_dir() else [path]
    suffixes = sorted({file.suffix.lower() for file in files})
    if suffixes == [".npy"]:
        return Vectors(Shards([NpyShard(file) for file in files]), files)
    if all(suffix in TEXMEX_TYPES for suffix in suffixes):
        return Vectors(Shards([TexmexShard(file) for file in files]), files)
    if all(suffix in _PARQUET for suffix in suffixes):
        return _read_parquet(files, options, notes, drop, keep)
    if len(suffixes) > 1:
        raise ValueError(f"{path} mixes {' and '.join(suffixes)} files. Shards must be of one kind.")
    table = without_totals(read_table(path, options, notes), notes)
    names = _chosen_names(table, options, notes, drop, keep)
    rows = np.stack([_complete(table, name) for name in names], axis=1)
    return Vectors(rows, files, names if table.has_header else None)


def write_neighbors(path: Path, batches: Iterable[tuple[slice, Neighbors]], queries: int) -> None:
    """Write one or more batches, each with its queries' numbers, that have `queries` in all.

    A table has a row for each query and neighbour. .npy and .ivecs hold the row numbers alone.
    """
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        write_tables(path, (table for batch, found in batches for table in _pairs(found, batch.start)))
        return
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npz":
            np.savez(file, **_joined(batches, queries)._asdict())
            return
        for number, (_, (_, indices)) in enumerate(batches):
            if suffix == ".ivecs":
                indices = _as_texmex(indices)
            elif number == 0:
                header = np.lib.format.header_data_from_array_1_0(indices[:0]) | {"shape": (queries, indices.shape[1])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(indices.tobytes())


def _pairs(found: Neighbors, first_query: int) -> Iterable[pa.Table]:
    queries, k = found.indices.shape
    for span in spans(queries, MB // k) or [slice(0, 0)]:
        query, rank = np.indices(found.indices[span].shape).reshape(2, -1)
        query, (distances, rows) = first_query + span.start + query, map(np.ravel, found.of(span))
        yield pa.table({"query": query, "rank": rank + 1, "index": rows, "distance": distances})


def _joined(batches: Iterable[tuple[slice, Neighbors]], queries: int) -> Neighbors:
    whole, filled = None, 0
    for _, found in batches:
        shape, dtypes = (queries, found.indices.shape[1]), (field.dtype for field in found)
        whole = whole or Neighbors(*allocate_result(shape, *dtypes, way_out="Write a table or a folder, not .npz."))
        place = whole.of(slice(filled, filled := filled + len(found.indices)))
        place.distances[:], place.indices[:] = found
    assert whole
    return whole


def _as_texmex(indices: np.ndarray) -> np.ndarray:
    if indices.max(initial=0) >= 2**31:
        raise ValueError(f"An .ivecs file cannot hold the row number {indices.max():,}. Write another format.")
    return np.insert(indices.astype("<i4"), 0, indices.shape[1], axis=1)


def _read_parquet(
    files: list[Path], options: ReadOptions, notes: Notes, drop: Sequence[str], keep: Sequence[str]
) -> Vectors:
    """The start of the largest file decides which columns are used."""
    sample = max(files, key=lambda file: file.stat().st_size)
    columns = all_columns(sample)
    named = bool(options.expected_names) and {*map(folded, options.expected_names)} <= {*map(folded, columns)}
    listed = None if named else _list_column(sample, drop, keep)
    if listed is None:
        names = _chosen_names(next(read_batches(sample, options, notes)), options, notes, drop, keep)
    else:
        names = [listed]
        if others := [name for name in columns if name != listed]:
            notes.say(f"Left out of {sample}, whose rows are the lists in {quoted(listed)}: {listing(others)}.")
    rows = Shards([ParquetShard(file, names, options.decimal or ".") for file in files])
    if not len(rows):
        raise ValueError(f"{sample} has column names but no rows.")
    return Vectors(rows, files, names if listed is None else None)


def _list_column(path: Path, drop: Sequence[str], keep: Sequence[str]) -> str | None:
    dropped, kept = ({folded(one) for entry in given for one in (entry, *entry.split(","))} for given in (drop, keep))
    lists = [name for name in list_columns(path) if folded(name) not in dropped]
    lists = [name for name in lists if folded(name) in kept] or lists
    if len(lists) > 1:
        raise ValueError(f"{path} has several columns of vectors: {listing(lists)}. Choose one with --keep.")
    return lists[0] if lists else None


def _chosen_names(
    table: Table, options: ReadOptions, notes: Notes, drop: Sequence[str], keep: Sequence[str]
) -> list[str]:
    if table.has_header and options.expected_names:
        if missing := [name for name in options.expected_names if name not in table]:
            raise ValueError(f"{table.source} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}.")
        return list(options.expected_names)
    if len(options.expected_names) == len(table.names):
        return table.names
    return _coordinate_names(table, table.resolve_all(drop), table.resolve_all(keep), notes)


def _coordinate_names(table: Table, drop: list[str], keep: list[str], notes: Notes) -> list[str]:
    def is_coordinate(name: str) -> bool:
        if has_identifier_name(name) or name == _DASK_INDEX:  # even if the rows seen have one value
            return False
        # Coordinates can look like counters, as on a grid, so the name must agree.
        numbers, suspect = table.numbers(name), name_may_identify(name) or (table.has_header and name == unnamed(0))
        identifies = suspect and numeric_role(name, numbers.values, False) in IDENTIFYING
        return holds_numbers(table, name, numbers) and not (identifies or is_saved_index(table, name, numbers.values))

    names = [name for name in table.names if name not in drop and (name in keep or is_coordinate(name))]
    if not names:
        raise ValueError(f"{table.source} has no column of numbers.")
    decided = {*names, *drop}
    if left_out := [name for name in table.names if name not in decided]:
        notes.say(f"Left out of {table.source} as identifiers or text: {listing(left_out)}.")
    return names


def _complete(table: Table, name: str) -> np.ndarray:
    values = table.numbers(name).values
    for row in np.flatnonzero(np.isnan(values))[:1]:
        cell = quoted(table[name][int(row)])
        raise ValueError(f"{table.place(row)}: {quoted(name)} holds {cell}, and a search needs a number in every cell.")
    return values
