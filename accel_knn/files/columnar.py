"""Parquet files, Arrow files and data frames, whose columns already have types."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ..runtime.memory import MB, spans
from .notes import Notes
from .table import ReadOptions, Table, column_names, printed
from .vector_cells import stores_vectors

PARQUET_SUFFIXES = (".parquet", ".pq")
PARQUET_SIGNATURE = re.compile(rb"PAR1\x15")
ARROW_SIGNATURE = re.compile(rb"ARROW1\0|\xff\xff\xff\xff..\0\0\x10\0", re.DOTALL)  # a file, or a stream
BATCH_CELLS = 2**20
_SMALL_PART_MAX_ROWS = 1_000  # Such a part is read at once, since sizing its batches would take a fifth of the time.


def read_parquet(stream: IO[bytes], source: str, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    return _tables(_parquet_batches(stream, source), source, options)


def read_parquet_parts(paths: Iterable[Path], options: ReadOptions) -> Iterator[Table]:
    """Small parts of one schema are joined before they are converted, which costs the same for few rows as for many."""
    waiting: list[tuple[str, int, pa.RecordBatch]] = []  # each batch with its file and its first row
    size = 0

    def table() -> Table:
        files, firsts, batches = zip(*waiting, strict=True)
        counts = list(map(len, batches))
        rows = np.concatenate([first + np.arange(count) for first, count in zip(firsts, counts, strict=True)])
        places = np.repeat(np.arange(len(files)), counts)
        return _stored_table(pa.Table.from_batches(batches), files[0], rows, options, files=files, file_of_row=places)

    for path in paths:
        row = 1
        with pa.BufferReader(path.read_bytes()) if path.stat().st_size < MB else path.open("rb") as stream:
            for batch in _parquet_batches(stream, str(path)):
                if waiting and (size >= 8 * BATCH_CELLS or batch.schema != waiting[0][2].schema):
                    yield table()
                    waiting.clear()
                    size = 0
                waiting.append((str(path), row, batch))
                row += len(batch)
                size += batch.get_total_buffer_size() + 500 * batch.num_columns  # 500 for an array itself
    yield table()


def read_arrow(stream: Any, source: str, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    """Arrow's file format, which Feather shares, or its stream format, which Hugging Face's data sets use."""

    def pieces(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        return (batch[span] for span in spans(len(batch), 8 * BATCH_CELLS * len(batch) // (batch.nbytes + 1) + 1))

    try:
        if stream.peek(6).startswith(b"ARROW1"):
            reader = pa.ipc.open_file(stream if stream.seekable() else stream.read())
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(stream)
        filled = (piece for batch in batches for piece in pieces(batch))
        yield from _tables(chain([next(filled, reader.schema.empty_table())], filled), source, options)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{source} is damaged or not an Arrow file ({error}).") from None


def _parquet_batches(stream: IO[bytes], source: str) -> Iterator[pa.RecordBatch]:
    """At least one."""
    with open_parquet(stream, source) as file:
        rows = file.metadata.num_rows
        if 0 < rows <= _SMALL_PART_MAX_ROWS and isinstance(stream, pa.BufferReader):
            batches = file.read(use_threads=False).to_batches()
        elif rows:
            batches = file.iter_batches(max(1, BATCH_CELLS // _values_in_a_row(file.metadata)), use_threads=False)
        else:
            batches = [pa.RecordBatch.from_pylist([], file.schema_arrow)]
        indexes = range_indexes(file)
        row = 0
        for batch in batches:
            for name, numbers in indexes.items():
                batch = batch.append_column(name, pa.array(numbers[row : row + len(batch)], pa.int64()))
            row += len(batch)
            yield batch


def range_indexes(file: Any) -> dict[str, range]:
    """pandas stores a named index that counts in equal steps in a Parquet file's metadata, and not as a column."""
    described = (file.metadata.metadata or {}).get(b"pandas", b"")
    if b'"range"' not in described or b'"range", "name": null' in described:  # Parsing it adds 5% for small parts.
        return {}
    found = {}
    for index in json.loads(described).get("index_columns", []):
        if isinstance(index, dict) and isinstance(index["name"], str) and index["name"] not in file.schema_arrow.names:
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == file.metadata.num_rows:  # A part may carry the metadata of the whole table.
                found[index["name"]] = numbers
    return found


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
    group = metadata.row_group(0)
    return max(1, sum(group.column(place).num_values for place in range(group.num_columns)) // max(1, group.num_rows))


def _tables(batches: Iterable[pa.RecordBatch], source: str, options: ReadOptions) -> Iterator[Table]:
    row = 1
    for batch in batches:
        yield _stored_table(batch, source, row + np.arange(len(batch)), options)
        row += len(batch)


def _stored_table(batch: Any, source: str, rows: np.ndarray, options: ReadOptions, **more: Any) -> Table:
    stored = batch.schema.names
    described = (batch.schema.pandas_metadata or {}).get("index_columns", [])
    index = [each["name"] if isinstance(each, dict) else each for each in described]
    # pandas stores its index last, where it would be taken for the target.
    order = sorted(range(len(stored)), key=lambda place: stored[place] not in index)
    names = column_names([stored[place] for place in order], source)
    index_names = frozenset(names[: sum(name in index for name in stored)])
    columns = [batch.column(place) for place in order]
    return _typed_table(source, names, columns, rows, decimal=options.decimal or ".", index_names=index_names, **more)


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
    has_header = given != list(range(len(given)))
    levels = getattr(getattr(frame, "index", None), "names", []) if has_header else []
    index = [name for name in levels if name is not None and name not in given]  # as if it were read from Parquet
    columns = [*(_as_arrow(frame.index.get_level_values(name)) for name in index), *columns]
    names = column_names(list(map(str, index + given)), source)
    rows = np.arange(len(columns[0]))
    return _typed_table(source, names, columns, rows, has_header=has_header, index_names=frozenset(names[: len(index)]))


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


def _typed_table(source: str, names: list[str], stored: Sequence[Any], rows: np.ndarray, **more: Any) -> Table:
    columns = []
    texts = set()
    numbers = set()
    levels = {}
    units = {}
    for name, column in zip(names, stored, strict=True):
        pieces = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        if pa.types.is_dictionary(column.type):
            dictionaries = pa.chunked_array([piece.dictionary for piece in pieces], column.type.value_type)
            levels[name] = _as_text(dictionaries.drop_null()).unique().to_pylist()
        elif column.type in (pa.string(), pa.large_string(), pa.string_view()):
            texts.add(name)
        elif pa.types.is_duration(column.type):
            units[name] = column.type.unit
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        if is_number or pa.types.is_decimal(column.type):
            numbers.add(name)
        column = column if is_number or stores_vectors(column.type) else _as_text(column)
        columns.append(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)
    more |= {"declared_text": frozenset(texts), "declared_numbers": frozenset(numbers), "declared_levels": levels}
    return Table(source, names, columns, rows, "row", duration_units=units, **more)


def _as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return printed(column)
