"""Any supported file as tables. The suffix tells the binary formats apart, and the first lines the text formats."""

import codecs
import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from ..runtime.memory import check_fits
from .arff import is_arff, read_arff
from .cells import folded
from .columnar import read_parquet
from .delimited import read_delimited
from .json_rows import is_json, read_json
from .libsvm import is_libsvm, read_libsvm
from .notes import Notes
from .opening import (
    PARQUET_SIGNATURE,
    format_suffix,
    head_of,
    open_bytes,
    refuse_binary,
    source_name,
    unpacked_start,
)
from .table import ReadOptions, Table
from .text import Text
from .word_vectors import is_word_vectors, read_word_vectors
from .workbook import read_workbook

TextReader = Callable[[Text, ReadOptions, Notes], Iterator[Table]]

PARQUET_SUFFIXES = (".parquet", ".pq")
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}
_BINARY_READERS = {
    **dict.fromkeys(PARQUET_SUFFIXES, read_parquet),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], read_workbook),
}
# Each with the test that knows it by its first lines. Any other text is a table with separators.
_TEXT_READERS = [
    (is_arff, read_arff),
    (is_json, read_json),
    (is_libsvm, read_libsvm),
    (is_word_vectors, read_word_vectors),
]


def read_batches(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    """The file's rows in order, in at least one table. The path "-" is standard input."""
    source = source_name(path)
    reader = _BINARY_READERS.get(format_suffix(path))
    with open_bytes(path, unpack=reader is None) as stream:
        if reader or head_of(stream).startswith(PARQUET_SIGNATURE):
            yield from (reader or read_parquet)(stream, source, options, notes)
            return
        refuse_binary(head_of(stream), source, is_utf8=codecs.lookup(options.encoding).name.startswith("utf-8"))
        yield from _read_text(stream, path, options, notes)


def check_room_for(path: Path, *, with_text: bool) -> None:
    """Refuses at once a compressed table whose numbers, or numbers and text, would fill the memory."""
    if format_suffix(path) in _BINARY_READERS or not (sample := unpacked_start(path)):
        return
    start, share = sample
    # A cell becomes a float64, and all that is kept is held twice while the batches are joined.
    needed = 2 * (8 * sum(map(start.count, b",;\t\n")) + with_text * len(start)) / share
    what = f"{path} unpacks to roughly {len(start) / share / 1e9:,.1f} GB. Reading it"
    check_fits(int(needed), what, "Use a sample of its rows.")


def _read_text(stream: IO[bytes], path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    decoded = io.TextIOWrapper(stream, options.encoding)
    try:
        text = Text(decoded, source_name(path))
        yield from _text_reader(text, format_suffix(path), options)(text, options, notes)
    except UnicodeError:
        raise ValueError(
            f"{source_name(path)} is not {options.encoding.removesuffix('-sig').upper()} text. "
            "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None


def _text_reader(text: Text, suffix: str, options: ReadOptions) -> TextReader:
    if suffix == ".arff":
        return read_arff
    if options.delimiter or not text.first_lines:
        return read_delimited
    return next((reader for knows, reader in _TEXT_READERS if knows(text.first_lines)), read_delimited)


def read_table(path: Path, options: ReadOptions, notes: Notes) -> Table:
    source = source_name(path)
    batches = []
    size = 0
    check_room_for(path, with_text=True)
    for batch in read_batches(path, options, notes):
        batches.append(batch)
        size += sum(column.nbytes for column in batch.columns)
        check_fits(size, f"Reading {source}", "Use a sample of its rows.")
    try:
        columns = [pa.concat_arrays(parts) for parts in zip(*(batch.columns for batch in batches), strict=True)]
    except pa.ArrowInvalid:
        raise ValueError(f"{source} has a column of over 2 GB, which is the limit. Use a sample of its rows.") from None
    lines = np.concatenate([batch.lines for batch in batches])
    levels = {  # each row group of a Parquet file has its own
        name: list(dict.fromkeys(level for batch in batches for level in batch.declared_levels[name]))
        for name in batches[0].declared_levels
    }
    table = replace(batches[0], columns=columns, lines=lines, declared_levels=levels)
    if not len(table):
        raise ValueError(f"{source} has column names but no rows.")
    return table


def without_totals(table: Table, notes: Notes) -> Table:
    first = table.columns[0]
    last = first[-1].as_py()
    if (
        isinstance(last, str)
        and folded(last).rstrip(":") in _TOTALS
        and first.index(last).as_py() == len(table) - 1 > 0
        and not any(map(table.take(np.array([len(table) - 1])).holds_vectors, table.names))  # the word's own vector
    ):
        notes.count("Row of totals, left out", table.lines[-1:], table.unit)
        return table.take(np.arange(len(table) - 1))
    return table
