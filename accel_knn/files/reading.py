"""Any supported file as tables."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ..runtime.memory import check_fits
from .arff import read_arff
from .cells import folded
from .columnar import read_parquet
from .delimited import read_delimited
from .notes import Notes
from .table import ReadOptions, Table
from .workbook import read_workbook

_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}
_READERS = {
    ".arff": read_arff,
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], read_workbook),
}


def read_batches(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    """The file's rows in order, in at least one table."""
    reader = _READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix, read_delimited)
    try:
        yield from reader(path, options, notes)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {options.encoding.removesuffix('-sig').upper()} text. "
            "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated, damaged or not gzip ({error}).") from None


def read_table(path: Path, options: ReadOptions, notes: Notes) -> Table:
    batches, size = [], 0
    for batch in read_batches(path, options, notes):
        batches.append(batch)
        size += sum(column.nbytes for column in batch.columns)
        check_fits(size, f"Reading {path}", "Use a sample of its rows.")
    columns = [pa.concat_arrays(parts) for parts in zip(*(batch.columns for batch in batches), strict=True)]
    lines = np.concatenate([batch.lines for batch in batches])
    levels = {  # each row group of a Parquet file has its own
        name: list(dict.fromkeys(level for batch in batches for level in batch.declared_levels[name]))
        for name in batches[0].declared_levels
    }
    table = replace(batches[0], columns=columns, lines=lines, declared_levels=levels)
    if not len(table):
        raise ValueError(f"{path} has column names but no rows.")
    return table


def without_totals(table: Table, notes: Notes) -> Table:
    first = table.columns[0]
    last = first[-1].as_py()
    if (
        isinstance(last, str)
        and folded(last).rstrip(":") in _TOTALS
        and first.index(last).as_py() == len(table) - 1 > 0
    ):
        notes.count("Row of totals, left out", table.lines[-1:], table.unit)
        return table.take(np.arange(len(table) - 1))
    return table
