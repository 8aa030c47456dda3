"""Result tables, written a batch at a time and put in place only when whole."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..runtime.atomic import replacing
from .opening import STANDARD_STREAM

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^ *[+-][0-9]*[.,]?[0-9]*([0-9][eE][+-]?[0-9]+)? *$"  # or "+" or "-" alone, as classes often are


def output_suffix(path: Path) -> str:
    return ".csv" if path == STANDARD_STREAM else path.suffix.lower()


def write_tables(path: Path, tables: Iterable[pa.Table]) -> int:
    """Write one or more tables with the same columns, and return the count of rows.

    The suffix of `path` names the format. The path "-" is standard output, which gets CSV.
    """
    suffix = output_suffix(path)
    batches = iter(tables if suffix == ".parquet" else map(_safe_in_spreadsheets, tables))
    rows = 0
    with _opened(path) as file:
        first = next(batches)
        if suffix == ".parquet":
            from pyarrow.parquet import ParquetWriter

            writer = ParquetWriter(file, first.schema)
        else:
            options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
            writer = pyarrow.csv.CSVWriter(file, first.schema, write_options=options)
        with writer:
            for table in chain([first], batches):
                writer.write_table(table)
                file.flush()  # the next command in a pipe gets each batch as soon as it is ready
                rows += len(table)
    return rows


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        return
    with replacing(path) as draft, draft.open("wb") as file:
        yield file


def _safe_in_spreadsheets(table: pa.Table) -> pa.Table:
    columns = [_as_text(column) if pa.types.is_string(column.type) else column for column in table.columns]
    return pa.table(columns, _as_text(pa.array(table.column_names)).to_pylist())


def _as_text(cells: pa.Array) -> pa.Array:
    """An apostrophe stops a spreadsheet from running a cell as a formula."""
    runs = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells)
