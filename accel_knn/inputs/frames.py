"""Reads pandas, Polars and Arrow tables, and single columns of them, as a matrix.

Each column is converted on its own, a run of rows at a time. Asked for the whole matrix, those libraries would make
a Python object of every cell of a mixed table, or round its large integers. A column of vectors gives as many
columns of the matrix as its vectors are long.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..runtime.dtypes import is_bfloat16, is_float
from ..runtime.loading import load
from ..runtime.memory import MB, allocate_result, spans
from .arrays import MAX_EXACT_INTEGER, integer_dtype, real_numbers, too_wide, unequal_lengths
from .bad_rows import BadRowError, counting_from, refuse_rounding
from .rows import CopiedRows

_TABLES = {"pandas": ("DataFrame",), "polars": ("DataFrame",), "pyarrow": ("Table", "RecordBatch")}
_COLUMNS = {"pandas": ("Series",), "polars": ("Series",), "pyarrow": ("Array", "ChunkedArray")}
_PIECE_BYTES = 2 * MB  # Of the matrix, so that writing it column by column stays within the CPU's cache.
_MIN_PIECE_ROWS = 1024


def is_frame(given: object) -> bool:
    """Whether it is a table or a column of one of those libraries."""
    return bool(_library(given, _TABLES) or _library(given, _COLUMNS))


def plain_view(frame: Any) -> np.ndarray | None:
    """The array of numbers that a pandas frame merely wraps, if it does."""
    if not _library(frame, {"pandas": ("DataFrame", "Series")}):
        return None
    dtypes = set(frame.dtypes) if frame.ndim == 2 else {frame.dtype}
    if len(dtypes) != 1 or not _is_numpy_number(*dtypes):
        return None
    first = frame.iloc[:1]
    return frame.to_numpy() if np.shares_memory(first.to_numpy(), first.to_numpy()) else None


class FrameRows(CopiedRows):
    """A table, converted as it is read.

    A missing value is NaN in a matrix of floats. It turns a table of integers or booleans into one only if `gaps`
    are expected, since Hamming distance would then compare other bits without a word.
    """

    def __init__(self, frame: Any, name: str, gaps: bool = False) -> None:
        self._name = name
        self._columns = [_Column(cells, len(frame), name, gaps) for cells in _columns_of(frame)]
        width = sum(column.width for column in self._columns)
        super().__init__((len(frame), width), self._common_dtype(gaps))
        self.is_one_series = bool(_library(frame, _COLUMNS)) and not self._columns[0].holds_vectors

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return map(self._converted, cuts)

    def _converted(self, span: slice) -> np.ndarray:
        count = span.stop - span.start
        (rows,) = allocate_result((count, self.shape[1]), self.dtype, way_out=f"Pass fewer rows of {self._name}.")
        for piece in spans(count, max(_MIN_PIECE_ROWS, _PIECE_BYTES // max(1, rows[:1].nbytes))):
            place = 0
            for column in self._columns:
                column.copy_into(rows[piece, place : place + column.width], span.start + piece.start)
                place += column.width
        return rows

    def _common_dtype(self, gaps: bool) -> np.dtype:
        dtypes = set().union(*(column.dtypes for column in self._columns)) or {np.dtype(np.float64)}
        if any(map(is_float, dtypes)):
            if len(dtypes) == 1:
                return dtypes.pop()
            return np.result_type(*(np.float32 if is_bfloat16(dtype) else dtype for dtype in dtypes))
        if first_gaps := [column.first_gap for column in self._columns if column.first_gap is not None]:
            if gaps:
                return np.dtype(np.float64)
            fault = "a missing value. Fill or drop it, or cast the columns to float, which makes it NaN"
            raise BadRowError(min(first_gaps), f"{self._name} holds {fault}.")
        if np.result_type(*dtypes).kind != "f":
            return np.result_type(*dtypes)
        ends = [int(end) for column in self._columns for end in column.extremes()]
        if (dtype := integer_dtype(min(ends), max(ends))) is None:
            raise ValueError(too_wide(self._name))
        return dtype


class _Cells(NamedTuple):
    """How to read one column of any library."""

    cut: Callable[[slice], Any]  # Gives those rows as an Arrow array, or as anything that NumPy converts.
    is_plain: bool = False  # Whether it is a NumPy array of numbers, whose first row tells all about its type.


class _Column:
    """It is read once when it is made, since the types of objects, and gaps, show only in the values."""

    def __init__(self, cells: _Cells, rows: int, name: str, gaps: bool) -> None:
        self._cut = cells.cut
        self._rows = rows
        self._name = name
        self._gaps = gaps
        first, _ = self._convert(slice(0, min(1, rows)))
        self.holds_vectors = first.ndim > 1
        self.width = int(np.prod(first.shape[1:]))
        self.dtypes = {first.dtype}
        self.first_gap: int | None = None
        for span in [] if cells.is_plain else self._pieces():
            values, missing = self._read(span)
            self.dtypes.add(values.dtype)
            if missing is not None and self.first_gap is None:
                self.first_gap = span.start + int(missing.any(axis=1).argmax())

    def extremes(self) -> Iterator[np.generic]:
        yield np.int64(0)
        for span in self._pieces():
            values, _ = self._read(span)
            yield from (values.min(), values.max())

    def copy_into(self, out: np.ndarray, first_row: int) -> None:
        values, missing = self._read(slice(first_row, first_row + len(out)))
        may_round = out.dtype.kind == "f" and values.dtype.kind in "iu" and values.size
        if may_round and max(-int(values.min()), int(values.max())) > MAX_EXACT_INTEGER:
            with counting_from(first_row):
                refuse_rounding(values, self._name)
        out[...] = values
        if missing is not None:
            out[missing] = np.nan

    def _pieces(self) -> list[slice]:
        return spans(self._rows, _PIECE_BYTES // (8 * max(1, self.width)))

    def _read(self, span: slice) -> tuple[np.ndarray, np.ndarray | None]:
        """Rows × width values, and which of them are missing if any is."""
        overlap = min(1, span.start)  # With the row before, a change of length between two pieces shows too.
        values, missing = self._convert(slice(span.start - overlap, span.stop))
        shape = (len(values), self.width)
        return values.reshape(shape)[overlap:], None if missing is None else missing.reshape(shape)[overlap:]

    def _convert(self, span: slice) -> tuple[np.ndarray, np.ndarray | None]:
        cells = self._cut(span)
        if type(cells) is np.ndarray and cells.dtype.kind in "biuf":
            return cells, None
        with counting_from(span.start):
            if _library(cells, _COLUMNS) == "pyarrow":
                return _from_arrow(cells, self._name)
            return real_numbers(cells, self._name, self._gaps), None


def _columns_of(frame: Any) -> list[_Cells]:
    is_table = _library(frame, _TABLES)
    library = is_table or _library(frame, _COLUMNS)
    if library == "pandas":
        columns = [series for _, series in frame.items()] if is_table else [frame]
        return [_pandas_cells(series) for series in columns]
    if library == "polars":
        return [_polars_cells(series) for series in (frame.get_columns() if is_table else [frame])]
    return [_Cells(column.__getitem__) for column in (frame.columns if is_table else [frame])]


def _pandas_cells(series: Any) -> _Cells:
    if _is_numpy_number(series.dtype):
        return _Cells(series.to_numpy().__getitem__, is_plain=True)
    if hasattr(series.dtype, "numpy_dtype"):  # The nullable types, and those that Arrow holds.
        return _Cells(load("pyarrow").array(series.array).__getitem__)
    return _Cells(series.array.__getitem__)


def _polars_cells(series: Any) -> _Cells:
    if str(series.dtype) in ("Object", "Int128", "UInt128"):  # Arrow has no such types.
        return _Cells(lambda span: np.fromiter(series[span], object))
    return _Cells(lambda span: series[span].to_arrow())


def tensors_as_lists(tensors: Any) -> Any:
    """Each of Arrow's tensors as a list, row after row. Its axes may be stored in another order than that."""
    lists, kind = tensors.storage, tensors.type
    if not kind.permutation:
        return lists
    size = lists.type.list_size
    stored = np.arange(lists.offset * size, (lists.offset + len(lists)) * size).reshape(-1, *kind.shape)
    values = lists.values.take(stored.transpose(0, *np.add(kind.permutation, 1)).ravel())
    return lists.from_arrays(values, size, mask=lists.is_null())


def _from_arrow(cells: Any, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    arrow = load("pyarrow")
    if isinstance(cells, arrow.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if isinstance(cells.type, arrow.FixedShapeTensorType):
        cells = tensors_as_lists(cells)
    if arrow.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if hasattr(cells.type, "value_field"):  # Every kind of list has one.
        return _from_arrow_lists(cells, name)
    if arrow.types.is_null(cells.type):
        cells = cells.cast(arrow.float64())
    is_number = arrow.types.is_integer(cells.type) or arrow.types.is_boolean(cells.type)
    if cells.null_count and is_number:
        filled = cells.fill_null(arrow.scalar(0).cast(cells.type))
        return filled.to_numpy(zero_copy_only=False), cells.is_null().to_numpy(zero_copy_only=False)
    return real_numbers(cells.to_numpy(zero_copy_only=False), name, gaps=True), None


def _from_arrow_lists(cells: Any, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    if cells.null_count:
        row = cells.is_null().index(True).as_py()
        raise BadRowError(row, f"{name} holds nothing where a vector belongs. Drop that row first.")
    lengths = cells.value_lengths().to_numpy()
    if len(odd := np.flatnonzero(lengths != lengths[:1])):
        raise BadRowError(odd[0], unequal_lengths(name, lengths[odd[0]], lengths[0]))
    width = int(lengths[0]) if len(cells) else getattr(cells.type, "list_size", 0)
    try:
        values, missing = _from_arrow(cells.flatten(), name)
    except BadRowError as error:  # It has counted the vectors' items as rows.
        raise type(error)(error.args[0] // width, error.args[1]) from None
    shape = (len(cells), width, *values.shape[1:])
    return values.reshape(shape), None if missing is None else missing.reshape(shape)


def _is_numpy_number(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _library(given: object, classes: dict[str, tuple[str, ...]]) -> str | None:
    """Which library's class `given` is. None is imported, since its objects cannot exist until it has been."""
    for library, names in classes.items():
        module = sys.modules.get(library)
        if module and any(isinstance(given, getattr(module, name, ())) for name in names):
            return library
    return None
