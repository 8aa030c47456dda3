"""The files of a search: NumPy and TEXMEX files, and tables of numbers."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..memory import MB, spans
from ..neighbors import Neighbors
from ..storage import replacing
from .notes import Notes, listing, quoted
from .reading import read_table
from .roles import IDENTIFYING, holds_numbers, name_may_identify, numeric_role
from .table import ReadOptions, Table, unnamed
from .writing import TABLE_SUFFIXES, write_tables

NEIGHBOR_SUFFIXES = (*TABLE_SUFFIXES, ".npz", ".npy", ".ivecs")
_TEXMEX_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}


class Vectors(NamedTuple):
    rows: np.ndarray
    names: list[str] | None = None  # of the columns used, where a header gives them


def read_vectors(
    path: Path, options: ReadOptions, notes: Notes, drop: Sequence[str] = (), keep: Sequence[str] = ()
) -> Vectors:
    """A table's columns are `options.expected_names`, if it has a header and those are given."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return Vectors(_read_npy(path))
    if suffix in _TEXMEX_TYPES:
        return Vectors(_read_texmex(path, np.dtype(_TEXMEX_TYPES[suffix])))
    table = read_table(path, options, notes)
    if table.has_header and options.expected_names:
        names = list(options.expected_names)
        if missing := [name for name in names if name not in table]:
            raise ValueError(f"{path} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}.")
    elif len(options.expected_names) == len(table.names):
        names = table.names
    else:
        names = _coordinate_names(table, table.resolve_all(drop), table.resolve_all(keep), notes)
    return Vectors(np.stack([_complete(table, name) for name in names], axis=1), names if table.has_header else None)


def write_neighbors(path: Path, found: Neighbors) -> None:
    """A table has a row for each query and neighbour. .npy and .ivecs hold the row numbers alone."""
    suffix, (queries, k) = path.suffix.lower(), found.indices.shape
    if suffix in TABLE_SUFFIXES:
        write_tables(path, (_pairs(found, span) for span in spans(queries, MB // k) or [slice(0, 0)]))
        return
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npz":
            np.savez(file, distances=found.distances, indices=found.indices)
        elif suffix == ".npy":
            np.save(file, found.indices)
        else:
            np.insert(found.indices.astype("<i4"), 0, k, axis=1).tofile(file)


def _pairs(found: Neighbors, span: slice) -> pa.Table:
    query, rank = np.indices(found.indices[span].shape).reshape(2, -1)
    rows, distances = found.indices[span].ravel(), found.distances[span].ravel()
    return pa.table({"query": span.start + query, "rank": rank + 1, "index": rows, "distance": distances})


def _read_npy(path: Path) -> np.ndarray:
    try:
        return np.atleast_2d(np.lib.format.open_memmap(path, "r"))
    except ValueError as error:
        raise ValueError(f"{path} is truncated, damaged or not an array of numbers ({error}).") from None


def _read_texmex(path: Path, dtype: np.dtype) -> np.ndarray:
    """Each row is its length as an int32, and then its values."""
    size, head = path.stat().st_size, np.fromfile(path, "<i4", 1)
    columns = int(head[0]) if len(head) else 0
    row_bytes = 4 + columns * dtype.itemsize
    if columns < 1 or size % row_bytes:
        raise ValueError(f"{path} is truncated or not {path.suffix}: {size:,} bytes are no whole number of rows.")
    octets = np.memmap(path, np.uint8, "r").reshape(-1, row_bytes)
    for span in spans(len(octets), MB):
        for row in np.flatnonzero(octets[span, :4].view("<i4") != columns)[:1]:
            raise ValueError(f"{path} is damaged: row {span.start + row} is not {columns} long, as the first is.")
    return octets[:, 4:].view(dtype)


def _coordinate_names(table: Table, drop: list[str], keep: list[str], notes: Notes) -> list[str]:
    def is_coordinate(name: str) -> bool:
        # Coordinates can look like counters, as on a grid, so the name must agree.
        numbers, suspect = table.numbers(name), name_may_identify(name) or (table.has_header and name == unnamed(0))
        identifies = suspect and numeric_role(name, numbers.values, False) in IDENTIFYING
        return holds_numbers(table, name, numbers) and not identifies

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
