"""Vectors in Parquet: a column for each coordinate, or one column of lists."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from ..metrics.validation import BadRowError, refuse_rounding
from . import shards
from .cells import folded, read_numbers
from .notes import listing, quoted
from .table import column_names


class ParquetShard(shards.Shard):
    decoded = True

    def __init__(self, path: Path, names: Sequence[str], decimal: str) -> None:
        """`names` are the columns that hold the rows. `decimal` is for numbers that are stored as text."""
        super().__init__(path)
        with _opened(path) as file:
            count, fields = file.metadata.num_rows, _fields(file, path)
        by_key, uses = {folded(name): field for name, field in fields.items()}, Counter(f.name for f in fields.values())
        if missing := [name for name in names if folded(name) not in by_key]:
            raise ValueError(f"{path} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}.")
        chosen = [by_key[folded(name)] for name in names]
        self._columns, self._decimal = [field.name for field in chosen], decimal
        for name in (name for name in self._columns if uses[name] > 1):
            raise ValueError(f"{path} has several columns called {quoted(name)}.")
        self._listed = len(chosen) == 1 and _is_list_of_numbers(chosen[0].type)
        if self._listed:
            self.dtype = pa.array([], chosen[0].type.value_type).to_numpy(zero_copy_only=False).dtype
            self.shape = count, self._first_length() if count else 1
        else:
            narrow = all(field.type == pa.float32() for field in chosen)
            self.shape, self.dtype = (count, len(chosen)), np.dtype(np.float32 if narrow else np.float64)

    def runs(self, start: int, stop: int) -> Iterator[np.ndarray]:
        step = max(1, shards.RUN_BYTES // (8 * self.shape[1]))
        with _opened(self._whole_path) as file:
            groups = range(file.num_row_groups)
            starts = list(accumulate((file.metadata.row_group(group).num_rows for group in groups), initial=0))
            wanted = groups[bisect_right(starts, start) - 1 : bisect_left(starts, stop)]
            row = starts[wanted[0]]
            for batch in file.iter_batches(step, list(wanted), self._columns, use_threads=False):
                first, last = max(row, start), min(row + len(batch), stop)
                if first < last:
                    piece = batch.slice(first - row, last - first)
                    yield self._from_lists(piece.column(0), first) if self._listed else self._from_columns(piece, first)
                row += len(batch)

    def _from_lists(self, lists: pa.Array, first_row: int) -> np.ndarray:
        width, values = self.shape[1], lists.flatten()
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        for row in np.flatnonzero(lengths != width)[:1]:
            raise self._error(first_row + row, self._columns[0], f"{lengths[row]} numbers, where the first has {width}")
        if values.null_count:
            raise self._error(first_row + pc.index(values.is_null(), True).as_py() // width, self._columns[0], "a gap")
        return values.to_numpy(zero_copy_only=False).reshape(-1, width)

    def _from_columns(self, batch: pa.RecordBatch, first_row: int) -> np.ndarray:
        transposed = np.empty((self.shape[1], len(batch)), self.dtype)
        for values, name in zip(transposed, self._columns, strict=True):
            values[:] = self._numbers(batch.column(name), name, first_row)
        if np.isnan(transposed).any():
            row, place = np.argwhere(np.isnan(transposed.T))[0]
            name = self._columns[place]
            cell = quoted(batch.column(name)[int(row)])
            raise self._error(first_row + row, name, f"{cell}, and a search needs a number in every cell")
        return transposed.T

    def _numbers(self, column: pa.Array, name: str, first_row: int) -> np.ndarray:
        """NaN where a cell holds none."""
        if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
            return read_numbers(column.cast(pa.string()), self._decimal).values
        values = column.to_numpy(zero_copy_only=False)
        try:
            refuse_rounding(values[:, None], name)
        except BadRowError as error:
            fault = "an integer that float64 would round. Subtract an origin first"
            raise self._error(first_row + error.args[0], name, fault) from None
        return values

    def _first_length(self) -> int:
        with _opened(self._whole_path) as file:
            first = next(file.iter_batches(1, columns=self._columns, use_threads=False)).column(0)
        if not len(first.flatten()):
            raise self._error(0, self._columns[0], "no numbers")
        return len(first.flatten())

    def _error(self, row: int, name: str, held: str) -> ValueError:
        return ValueError(f"{self.path}, row {row + 1}: {quoted(name)} holds {held}.")


def list_columns(path: Path) -> list[str]:
    """The names of the columns that hold a list of numbers in each row."""
    with _opened(path) as file:
        return [name for name, field in _fields(file, path).items() if _is_list_of_numbers(field.type)]


def all_columns(path: Path) -> list[str]:
    with _opened(path) as file:
        return list(_fields(file, path))


@contextmanager
def _opened(path: Path) -> Iterator[ParquetFile]:
    with path.open("rb") as raw:
        try:
            yield ParquetFile(raw, buffer_size=2**16, pre_buffer=False)  # by the page, not by the row group
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is damaged or not a Parquet file ({error}).") from None


def _fields(file: ParquetFile, path: Path) -> dict[str, pa.Field]:
    return dict(zip(column_names(file.schema_arrow.names, str(path)), file.schema_arrow, strict=True))


def _is_list_of_numbers(kind: pa.DataType) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean
    return is_list and any(test(kind.value_type) for test in tests)
