"""Vectors in Parquet, read a few pages at a time."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .columnar import open_parquet, range_indexes
from .coordinates import Coordinates
from .notes import quoted
from .shards import Shard
from .table import NameFinder, column_names, refuse_lacking


class ParquetShard(Shard):
    def __init__(self, path: Path, coordinates: Coordinates, decimal: str) -> None:
        """`decimal` is for numbers that are stored as text."""
        super().__init__(path)
        self._coordinates = coordinates
        self._decimal = decimal
        self._widths: dict[str, int] = {}
        with _opened(path) as file:
            self._stored_names = _stored_names(file, coordinates.names, path)
            count = file.metadata.num_rows
            batches = file.iter_batches(1, columns=self._stored_names, use_threads=False)
            first = next(batches) if count else pa.RecordBatch.from_pylist([], file.schema_arrow)
        first_row = self._rows(first, 0)
        self.shape = count, first_row.shape[1]
        self.dtype = first_row.dtype

    def runs(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        start = cuts[0].start
        stop = cuts[-1].stop
        with _opened(self._whole_path) as file:
            groups = range(file.num_row_groups)
            starts = list(accumulate((file.metadata.row_group(group).num_rows for group in groups), initial=0))
            wanted = groups[bisect_right(starts, start) - 1 : bisect_left(starts, stop)]
            row = starts[wanted[0]]
            for batch in file.iter_batches(self._rows_in_a_run, list(wanted), self._stored_names, use_threads=False):
                first = max(row, start)
                last = min(row + len(batch), stop)
                if first < last:
                    yield self._rows(batch.slice(first - row, last - first), first)
                row += len(batch)

    def _rows(self, batch: pa.RecordBatch, first_row: int) -> np.ndarray:
        def place(row: int) -> str:
            return f"{self.path}, row {first_row + row + 1}"

        columns = [batch.column(name) for name in self._stored_names]
        return self._coordinates.rows(columns, self._decimal, place, self._widths)


def read_column(path: Path, name: str) -> pa.Array:
    """One whole column, or an index of pandas."""
    with _opened(path) as file:
        if numbers := range_indexes(file).get(name):
            return pa.array(np.arange(numbers.start, numbers.stop, numbers.step))
        return file.read(_stored_names(file, [name], path), use_threads=False).column(0).combine_chunks()


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as stream, open_parquet(stream, str(path)) as file:
        yield file


def _stored_names(file: Any, names: Sequence[str], path: Path) -> list[str]:
    """The file's own spelling of each name."""
    stored = file.schema_arrow.names
    finder = NameFinder(column_names(stored, str(path)), str(path))
    refuse_lacking(finder.lacking(names), str(path))
    chosen = [stored[finder[name]] for name in names]
    uses = Counter(stored)
    for name in (name for name in chosen if uses[name] > 1):
        raise ValueError(f"{path} has several columns called {quoted(name)}.")
    return chosen
