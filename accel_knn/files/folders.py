"""The files in a folder of parts, and the columns that its subfolders' names stand for, as in day=2024-03-01/."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from .notes import Notes, listing
from .opening import STANDARD_STREAM, format_suffix

_TABLE_SUFFIXES = {".parquet", ".pq", ".arrow", ".feather", ".csv", ".tsv", ".jsonl", ".ndjson", ".arff", ".xlsx"}
_TRANSACTION_LOGS = ("_delta_log", ".hoodie")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def part_paths(paths: Sequence[Path], notes: Notes) -> list[Path]:
    """The paths in the given order, with each folder replaced by the tables at any depth in it."""
    return [part for path in paths for part in (_parts_in(path, notes) if is_folder(path) else [path])]


def is_folder(path: Path) -> bool:
    return path != STANDARD_STREAM and path.is_dir()


def entries_of(folder: Path) -> list[Path]:
    """In the order of their names, in which numbers count by value: part-2 comes before part-10."""

    def by_name(path: Path) -> tuple[list[str | int], str]:
        pieces = re.split("([0-9]+)", path.stem)
        return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path.name

    for log in _TRANSACTION_LOGS:
        if (folder / log).is_dir():
            raise ValueError(f"{folder} has a {log}, so some of its files may hold deleted rows. Export the table.")
    # Names that start with "." or "_" belong to Spark, Dask or the operating system, and "~$" marks Excel's locks.
    return sorted((path for path in folder.iterdir() if not path.name.startswith((".", "_", "~$"))), key=by_name)


def partition_keys(file: str, root: str, expected: Sequence[str]) -> dict[str, str | None]:
    """The key=value folders on the way to a file. Those that lead to `root` count only if the key is `expected`."""
    folders = Path(os.path.abspath(file)).parent.parts  # noqa: PTH100, since resolving would follow links
    keys: dict[str, str | None] = {}
    for depth, folder in enumerate(folders):
        key, is_partition, value = map(unquote, folder.partition("="))
        if key and is_partition and (depth >= len(Path(root).parts) or key in expected):
            keys[key] = None if value == _HIVE_NULL else value
    return keys


def common_root(paths: Sequence[Path]) -> str:
    try:
        return os.path.commonpath(list(map(os.path.abspath, paths)))
    except ValueError:  # They lie on different drives.
        return ""


def _parts_in(folder: Path, notes: Notes) -> list[Path]:
    files = list(_files_below(folder))
    # Hive gives its parts no suffix. Beside known tables, though, any other file is a remark or a manifest.
    parts = [file for file in files if format_suffix(file) in _TABLE_SUFFIXES] or files
    if not parts:
        raise ValueError(f"The folder {folder} holds no files.")
    if len(parts) < len(files):
        left_out = sorted(str(file.relative_to(folder)) for file in {*files} - {*parts})
        notes.say(f"Left out of {folder}, as they are not tables: {listing(left_out)}.")
    return parts


def _files_below(folder: Path) -> Iterator[Path]:
    for entry in entries_of(folder):
        yield from _files_below(entry) if entry.is_dir() else [entry]
