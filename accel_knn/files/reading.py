"""A file, a folder of parts, or several of either, as one stream of tables."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..runtime.memory import MB, check_fits
from .columnar import PARQUET_SUFFIXES, read_parquet_parts
from .delimited import read_delimited
from .folders import common_root, is_folder, part_paths, partition_keys
from .formats import check_room_for, read_file
from .notes import Notes, listing, quoted
from .opening import format_suffix, open_bytes, source_name
from .table import ReadOptions, Table, joined
from .text import Text

SMALL_PART_CHARACTERS = MB
COALESCED_BYTES = 4 * MB
_UNNAMED_INDEX = "__index_level_0__"  # pandas stores it only for a part whose rows are not numbered in equal steps.


def read_batches(paths: Path | Sequence[Path], options: ReadOptions, notes: Notes) -> Iterator[Table]:
    """The rows in order, in at least one table, and all with the same columns. The path "-" is standard input."""
    paths = [paths] if isinstance(paths, Path) else paths
    root = common_root(paths)
    if len(paths) == 1 and not is_folder(paths[0]):
        tables = read_file(paths[0], options, notes)
        return (_with_partition_keys(table, root, options.expected_names) for table in tables)
    source = source_name(paths[0]) + f" (with {len(paths) - 1:,} more)" * (len(paths) > 1)
    parts = _without_empty_files(part_paths(paths, notes), notes)
    tables = (_with_partition_keys(table, root, options.expected_names) for table in _read_parts(parts, options, notes))
    return (replace(table, source=source) for table in _coalesced(_agreeing(tables)))


def read_table(paths: Path | Sequence[Path], options: ReadOptions, notes: Notes) -> Table:
    """All the rows at once."""
    for path in part_paths([paths] if isinstance(paths, Path) else paths, Notes()):
        check_room_for(path, with_text=True)
    batches = []
    size = 0
    for batch in read_batches(paths, options, notes):
        batches.append(batch)
        size += sum(column.nbytes for column in batch.columns)
        check_fits(size, f"Reading {batch.source}", "Use a sample of its rows.")
    table = joined(batches)
    if not len(table):
        raise ValueError(f"{table.source} has column names but no rows.")
    return table


def _without_empty_files(parts: list[Path], notes: Notes) -> list[Path]:
    """Spark leaves an empty file for a partition that has no rows. So does a failed export, hence the note."""
    empty = {part for part in parts if part.is_file() and not part.stat().st_size}
    if empty:
        notes.say(f"Empty files, skipped: {listing([str(part) for part in parts if part in empty], 5)}.")
    return [part for part in parts if part not in empty] or parts[:1]


def _read_parts(parts: Sequence[Path], options: ReadOptions, notes: Notes) -> Iterator[Table]:
    for suffix, run in groupby(parts, format_suffix):
        if suffix in PARQUET_SUFFIXES:
            yield from read_parquet_parts(run, options)
        elif suffix in (".csv", ".tsv"):
            yield from _read_delimited_parts(run, options, notes)
        else:
            yield from (table for part in run for table in _read_part(part, options, notes))


def _read_part(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    own_notes = Notes()
    for table in read_file(path, options, own_notes):
        yield replace(table, files=[table.source], file_of_row=np.zeros(len(table), np.int64))
    notes.add_part(own_notes, lambda line: (source_name(path), line))


def _read_delimited_parts(parts: Iterable[Path], options: ReadOptions, notes: Notes) -> Iterator[Table]:
    """Finding a file's layout costs as much as parsing thousands of rows, so small files with one head share it."""
    head = None  # the lines above the rows, in the last part that was read alone
    bodies: dict[Path, str] = {}
    size = 0
    for part in parts:
        text = _small_text(part, options.encoding)
        joins = head is not None and text is not None and text.startswith(head)
        if bodies and (not joins or size > 2 * COALESCED_BYTES or part in bodies):
            yield from _read_together(head or "", bodies, options, notes)
            bodies = {}
            size = 0
        if joins and text:
            bodies[part] = text.removeprefix(head or "")
            size += len(text)
            continue
        head = None
        for table in _read_part(part, options, notes):
            if head is None and text and len(table):
                head = "".join(io.StringIO(text).readlines()[: table.lines[0] - 1])
            yield table
    if bodies:
        yield from _read_together(head or "", bodies, options, notes)


def _small_text(path: Path, encoding: str) -> str | None:
    """None if the file must be read alone: it is large, is a pipe, is no such text, or may end inside quotes."""
    if not path.is_file():
        return None
    try:
        with open_bytes(path) as stream:
            text = io.TextIOWrapper(stream, encoding).read(SMALL_PART_CHARACTERS)
    except UnicodeError:
        return None
    return None if len(text) == SMALL_PART_CHARACTERS or text.count('"') % 2 else text + "\n" * (text[-1:] != "\n")


def _read_together(head: str, bodies: dict[Path, str], options: ReadOptions, notes: Notes) -> Iterator[Table]:
    own_notes = Notes()
    files = list(map(str, bodies))
    try:
        tables = list(
            read_delimited(Text(io.StringIO(), files[0], "".join([head, *bodies.values()])), options, own_notes)
        )
    except ValueError:  # Read alone, the part at fault names its own line.
        yield from (table for part in bodies for table in _read_part(part, options, notes))
        return
    lines_before = np.array([0, *accumulate(body.count("\n") for body in bodies.values())])
    first_lines = lines_before[1:] + head.count("\n") + 1  # of each file after the first

    def locate(line: int) -> tuple[str, int]:
        file = np.searchsorted(first_lines, line, "right")
        return files[file], line - lines_before[file]

    notes.add_part(own_notes, locate)
    for table in tables:
        file_of_row = np.searchsorted(first_lines, table.lines, "right")
        yield replace(table, lines=table.lines - lines_before[file_of_row], files=files, file_of_row=file_of_row)


def _with_partition_keys(table: Table, root: str, expected: Sequence[str]) -> Table:
    """The keys come first, so that the file's last column is still the usual target."""
    files = table.files or [table.source]
    if not any("=" in path for path in (root, *files)):
        return table
    keys = [partition_keys(file, root, expected) for file in files]
    for file, own in zip(files, keys, strict=True):
        _refuse_other_columns([*own], file, [*keys[0]], files[0])
    names = [name for name in keys[0] if name not in table]
    rows = np.zeros(len(table), np.int64) if table.file_of_row is None else table.file_of_row
    columns = [pa.array([own[name] for own in keys], pa.string()).take(rows) for name in names]
    return replace(table, names=names + table.names, columns=columns + table.columns)


def _agreeing(tables: Iterable[Table]) -> Iterator[Table]:
    """The tables that have rows, with their columns in the order of the first. If none has any, the last table."""
    names: list[str] = []
    kinds: dict[str, tuple[str, str]] = {}  # what each column was first stored as, and where
    has_rows = False
    for table in tables:
        # Text with no rows is checked too, since its supposed header may be a lone row or an error message.
        if not len(table) and table.unit != "line":
            continue
        file = table.file(0) if len(table) else table.source
        if not names:
            names, first_file = table.names, file
        elif table.names != names:
            table = _with_columns(table, file, names, first_file)
        for name, column in zip(names, table.columns, strict=True):
            if (kind := _stored_kind(table, name)) and column.null_count < len(column):
                known, where = kinds.setdefault(name, (kind, file))
                if kind != known:
                    raise ValueError(f"{file} stores {quoted(name)} as {kind}, and {where} as {known}.")
        if len(table):
            has_rows = True
            yield table
    if not has_rows:
        yield table


def _stored_kind(table: Table, name: str) -> str | None:
    if name in table.duration_units:
        return f"durations in {table.duration_units[name]}"
    return "numbers" if name in table.declared_numbers else "text" if name in table.declared_text else None


def _with_columns(table: Table, file: str, names: list[str], first_file: str) -> Table:
    """The table with the first file's columns. Only pandas' unnamed index may be in one and not the other."""
    lacking = table.lacking(names)
    wanted = [name if name in lacking else table.resolve(name) for name in names if name != _UNNAMED_INDEX]
    _refuse_other_columns(wanted, first_file, [name for name in table.names if name != _UNNAMED_INDEX], file)
    columns = [pa.nulls(len(table), pa.int64()) if name in lacking else table.stored(name) for name in names]
    index_names = frozenset(name for name in names if name in table.index_names or name == _UNNAMED_INDEX)
    return replace(table, names=names, columns=columns, index_names=index_names)


def _refuse_other_columns(names: list[str], file: str, others: list[str], other_file: str) -> None:
    sides = [(file, names, others), (other_file, others, names)]
    only = {where: [name for name in own if name not in rest] for where, own, rest in sides}
    if faults := [f"only {where} has {listing(extra)}" for where, extra in only.items() if extra]:
        raise ValueError(f"The columns of {file} and {other_file} disagree: {', and '.join(faults)}.")


def _coalesced(tables: Iterable[Table]) -> Iterator[Table]:
    """Small tables joined, since whoever takes them pays for each table as well as for each row."""
    waiting: list[Table] = []
    size = 0
    for table in tables:
        if waiting and not table.reads_like(waiting[0]):
            yield joined(waiting)
            waiting, size = [], 0
        waiting.append(table)
        size += sum(column.get_total_buffer_size() + 500 for column in table.columns)  # 500 for the array itself
        if size >= COALESCED_BYTES:
            yield joined(waiting)
            waiting, size = [], 0
    if waiting:
        yield joined(waiting)
