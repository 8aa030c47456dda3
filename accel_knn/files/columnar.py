"""Parquet files and data frames, whose columns already have types."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from .notes import Notes
from .table import ReadOptions, Table, column_names, printed
from .vector_cells import stores_vectors

BATCH_CELLS = 2**20


def read_parquet(stream: IO[bytes], source: str, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    with open_parquet(stream, source) as file:
        schema = file.schema_arrow
        batches = file.iter_batches(max(1, BATCH_CELLS // _values_in_a_row(file.metadata)), use_threads=False)
        yield from _tables(schema, batches if file.metadata.num_rows else [schema.empty_table()], source, options)


@contextmanager
def open_parquet(stream: IO[bytes], source: str) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    if not stream.seekable():  # Parquet is read from its end
        stream = io.BytesIO(stream.read())
    try:
        yield ParquetFile(stream, buffer_size=2**16, pre_buffer=False)  # reads by the page, not by the row group
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source} is damaged or not a Parquet file ({error}).") from None


def _values_in_a_row(metadata: Any) -> int:
    """On average in the first row group. Each entry of a list counts."""
    if not metadata.num_row_groups:
        return 1
    group = metadata.row_group(0)
    return max(1, sum(group.column(place).num_values for place in range(group.num_columns)) // max(1, group.num_rows))


def _tables(schema: pa.Schema, batches: Any, source: str, options: ReadOptions) -> Iterator[Table]:
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    # pandas stores its index last, where it would be taken for the target.
    order = sorted(range(len(schema)), key=lambda place: schema.field(place).name not in index)
    names = column_names([schema.field(place).name for place in order], source)
    index_names = frozenset(names[: sum(name in index for name in schema.names)])
    next_row = 1
    for batch in batches:
        table = _typed_table(source, names, [batch.column(place) for place in order], next_row + np.arange(len(batch)))
        next_row += len(batch)
        yield replace(table, decimal=options.decimal or ".", index_names=index_names)


def frame_table(frame: Any) -> Table:
    """A pandas, Polars or Arrow table, or a dict of columns. Its rows count from 0."""
    source = "The data frame"
    if isinstance(frame, pa.Table | pa.RecordBatch):
        given = frame.column_names
    elif isinstance(frame, dict) or hasattr(frame, "columns"):
        given = list(getattr(frame, "columns", frame))
    else:
        raise TypeError(f"Expected a data frame or a dict of named columns, not {type(frame).__name__}.")
    columns = [_as_arrow(frame[name]) for name in given]
    if len(set(map(len, columns))) != 1 or len(set(given)) < len(given):
        raise ValueError(f"{source} must have columns, of equal length and with distinct names.")
    table = _typed_table(source, column_names(list(map(str, given)), source), columns, np.arange(len(columns[0])))
    return replace(table, has_header=given != list(range(len(given))))


def _as_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):  # Polars
        return values.to_arrow()
    if isinstance(values, np.ndarray) and values.ndim == 2:
        values = list(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers and text in one column
        return pa.array([None if value is None else str(value) for value in values], pa.string())


def _typed_table(source: str, names: list[str], stored: Sequence[Any], rows: np.ndarray) -> Table:
    columns = []
    texts = set()
    numbers = set()
    levels = {}
    for name, column in zip(names, stored, strict=True):
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        if pa.types.is_dictionary(column.type):
            levels[name] = _as_text(column.dictionary.drop_null()).to_pylist()
        elif column.type in (pa.string(), pa.large_string(), pa.string_view()):
            texts.add(name)
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if is_number or pa.types.is_decimal(column.type):
            numbers.add(name)
        columns.append(column if is_number or stores_vectors(column.type) else _as_text(column))
    table = Table(source, names, columns, rows, "row")
    return replace(table, declared_text=frozenset(texts), declared_numbers=frozenset(numbers), declared_levels=levels)


def _as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return printed(column)
