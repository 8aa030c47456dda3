"""Parquet files and data frames, whose columns already have types."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .notes import Notes
from .table import ReadOptions, Table, column_names

BATCH_CELLS = 2**20


def read_parquet(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as raw:
        try:
            file = ParquetFile(raw, buffer_size=2**16, pre_buffer=False)
            order = _index_first(file.schema_arrow)
            names, rows_read = column_names([file.schema_arrow.names[place] for place in order], str(path)), 0
            batches = file.iter_batches(max(1, BATCH_CELLS // max(1, len(names))), use_threads=False)
            for batch in batches if file.metadata.num_rows else [file.schema_arrow.empty_table()]:
                columns = [_numbers_or_text(batch.column(place)) for place in order]
                rows = rows_read + 1 + np.arange(len(batch))
                rows_read += len(batch)
                yield Table(str(path), names, columns, rows, "row", decimal=options.decimal or ".")
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is damaged or not a Parquet file ({error}).") from None


def _index_first(schema: pa.Schema) -> list[int]:
    """pandas stores its index last, where it would be taken for the target."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return sorted(range(len(schema)), key=lambda place: schema.field(place).name not in index)


def frame_table(frame: Any) -> Table:
    """A pandas, Polars or Arrow table, or a dict of columns. Its rows count from 0."""
    source = "The data frame"
    if isinstance(frame, pa.Table | pa.RecordBatch):
        given = frame.column_names
    elif isinstance(frame, dict) or hasattr(frame, "columns"):
        given = list(getattr(frame, "columns", frame))
    else:
        raise TypeError(f"Expected a data frame or a dict of named columns, not {type(frame).__name__}.")
    columns = [_numbers_or_text(_as_arrow(frame[name])) for name in given]
    if len(set(map(len, columns))) != 1 or len(set(given)) < len(given):
        raise ValueError(f"{source} must have columns, of equal length and with distinct names.")
    named = given != list(range(len(given)))
    return Table(source, column_names(list(map(str, given)), source), columns, np.arange(len(columns[0])), "row", named)


def _as_arrow(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers and text in one column
        return pa.array([None if value is None else str(value) for value in values], pa.string())


def _numbers_or_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    try:
        return column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # lists, structures and raw bytes
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
