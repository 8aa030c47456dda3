"""Result tables, written a batch at a time and put in place only when whole."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..runtime.atomic import replacing
from .notes import quoted
from .opening import COMPRESSIONS, STANDARD_STREAM, compressed, format_suffix

_TEXT_SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", ".arrow", *(a + b for a in _TEXT_SUFFIXES for b in COMPRESSIONS))
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_SIGNED_NUMBER = r"^ *[+-][0-9]*[.,]?[0-9]*([0-9][eE][+-]?[0-9]+)? *$"  # or "+" or "-" alone, as classes often are


def output_suffix(path: Path) -> str:
    """The format and any compression, such as ".csv.gz". Standard output gets CSV."""
    suffix = ".csv" if path == STANDARD_STREAM else path.suffix.lower()
    return format_suffix(path) + suffix if suffix in COMPRESSIONS else suffix


def is_text_output(suffix: str) -> bool:
    return suffix.startswith(_TEXT_SUFFIXES)


def write_tables(path: Path, tables: Iterable[pa.Table]) -> None:
    with table_writer(path) as write:
        for table in tables:
            write(table)


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """A function that takes one or more tables with the same columns. The name of `path` gives the format."""
    suffix = output_suffix(path)
    schema: pa.Schema | None = None  # of the first table
    writer: Any = None

    def write_text(table: pa.Table) -> None:
        nonlocal schema
        delimiter = "\t" if suffix.startswith(".tsv") else ","
        options = pyarrow.csv.WriteOptions(include_header=schema is None, delimiter=delimiter)
        pyarrow.csv.write_csv(_safe_in_spreadsheets(table), file, options)
        file.flush()  # The next command in a pipe gets each batch as soon as it is ready.
        schema = table.schema

    def write_typed(table: pa.Table) -> None:
        nonlocal schema, writer
        if schema is None:
            schema = table.schema
            writer = closing.enter_context(_typed_writer(file, suffix, schema))
        writer.write_table(_with_types(table, schema, path))

    with _opened(path) as file, ExitStack() as closing:
        yield write_text if is_text_output(suffix) else write_typed


def _typed_writer(file: IO[bytes], suffix: str, schema: pa.Schema) -> Any:
    if suffix == ".arrow":
        return pa.ipc.new_file(file, schema)
    from pyarrow.parquet import ParquetWriter

    return ParquetWriter(file, schema)


def _with_types(table: pa.Table, schema: pa.Schema, path: Path) -> pa.Table:
    """A column that is copied from several parts may have another type in each."""
    for place, field in enumerate(schema):
        if (column := table.column(place)).type != field.type:
            try:
                table = table.set_column(place, field, column.cast(field.type))
            except pa.ArrowException as error:
                fault = f"{quoted(field.name)} is {field.type} in the first rows, and {column.type} later ({error})"
                raise ValueError(f"Cannot write {path}: {fault}. Write CSV instead.") from None
    return table


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    if path == STANDARD_STREAM:
        yield sys.stdout.buffer
        return
    with replacing(path) as draft, draft.open("wb") as file, compressed(file, path, "wb") as stream:
        yield stream


def _safe_in_spreadsheets(table: pa.Table) -> pa.Table:
    columns = [_as_text(column) if pa.types.is_string(column.type) else column for column in table.columns]
    return pa.table(columns, _as_text(pa.array(table.column_names)).to_pylist())


def _as_text(cells: pa.Array) -> pa.Array:
    """An apostrophe stops a spreadsheet from running a cell as a formula."""
    runs = pc.and_not(pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _SIGNED_NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", cells, ""), cells) if pc.any(runs).as_py() else cells
