"""One sheet of a spreadsheet."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile, is_zipfile

import pyarrow as pa

from ..runtime.memory import check_fits
from .cells import folded
from .layout import Record, find_layout
from .notes import Notes, listing, quoted
from .sheet_sizes import SheetSize, sheet_sizes
from .table import ReadOptions, Table, check_width

_BYTES_PER_CELL = 120  # as Python objects
_SMALL_SHEET_CELLS = 200_000
_MAX_EMPTY_PER_FILLED = 50  # A sheet with more cells than that is refused if it is emptier than this.
_COVER_NAME = re.compile(r"\b(about|cover|read ?me|notes|info|contents|summary|metadata|dictionary)\b", re.IGNORECASE)
_WAY_OUT = "Save the table as CSV."


class _Sheet(NamedTuple):
    name: str
    rows: dict[int, list[Any]]  # by their numbers; the empty rows are left out
    width: int

    @property
    def filled(self) -> int:
        return sum(len(row) - row.count("") for row in self.rows.values())

    @property
    def numbers(self) -> int:
        return sum(type(cell) in (int, float) for row in self.rows.values() for cell in row)


def read_workbook(file: IO[bytes], source: str, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    from python_calamine import CalamineError

    try:
        sheets = _load(file, source, options.sheet)
    except (CalamineError, BadZipFile, KeyError, ParseError, zlib.error) as error:
        raise ValueError(f"{source} is damaged or not a workbook ({error}).") from None
    sheet = _data_sheet(sheets, source)
    if len(sheets) > 1:
        names = listing([each.name for each in sheets])
        notes.say(f"Read the sheet {quoted(sheet.name)} of {names} (--sheet chooses another).")
    numbers = range(min(sheet.rows), max(sheet.rows) + 1)
    records = [Record(row, list(map(_text, sheet.rows[row])) if row in sheet.rows else [""]) for row in numbers]
    table = find_layout(records, source, "row", options, notes).gather(records, notes)
    yield _with_types(table, [sheet.rows[row] for row in table.lines.tolist()])


def _load(file: IO[bytes], source: str, asked: str | None) -> list[_Sheet]:
    """The sheet that was asked for, or else all that are visible. Empty ones are left out."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    sizes = {}
    if is_zipfile(file):
        with ZipFile(file) as archive:
            check_fits(4 * sum(member.file_size for member in archive.infolist()), f"Unpacking {source}", _WAY_OUT)
            sizes = sheet_sizes(archive)
            if "content.xml" in archive.namelist():  # opening an .ods file loads every sheet
                for name, size in sizes.items():
                    _check_size(size, name, source)
    file.seek(0)
    book = CalamineWorkbook.from_filelike(file)
    grids = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    hidden = [sheet.name for sheet in grids if sheet.visible != SheetVisibleEnum.Visible]
    if asked is None:
        names = [sheet.name for sheet in grids if sheet.name not in hidden]
    elif not (names := [name for name in book.sheet_names if folded(name) == folded(asked)]):
        raise ValueError(f"{source} has no sheet {quoted(asked)}. It has {listing(book.sheet_names)}.")
    for name in filter(sizes.__contains__, names):
        _check_size(sizes[name], name, source)
    sheets = [_cells_of(book.get_sheet_by_name(name, load_merged_cells=False), source) for name in names]
    if not any(sheet.rows for sheet in sheets):
        hint = f", but for the hidden {listing(hidden)} (--sheet reads one)" if hidden and asked is None else ""
        raise ValueError(f"{source} is empty{hint}.")
    return [sheet for sheet in sheets if sheet.rows]


def _cells_of(loaded: Any, source: str) -> _Sheet:
    if loaded.start is None:
        return _Sheet(loaded.name, {}, 0)
    check_fits(_BYTES_PER_CELL * loaded.width * loaded.height, f"Reading {source}", _WAY_OUT)
    rows = enumerate(loaded.to_python(), loaded.start[0] + 1)
    sheet = _Sheet(loaded.name, {number: row for number, row in rows if row.count("") < len(row)}, loaded.width)
    _check_size(SheetSize(loaded.end[0] + 1, loaded.end[1] + 1, sheet.filled), sheet.name, source)  # for .xls
    return sheet


def _check_size(size: SheetSize, name: str, source: str) -> None:
    if size.rows * size.columns > max(_SMALL_SHEET_CELLS, _MAX_EMPTY_PER_FILLED * size.filled):
        raise ValueError(
            f"{source}: the sheet {quoted(name)} reaches to row {size.rows:,} and column {size.columns:,}, but only "
            f"{size.filled:,} cells are filled. Clear the cells that lie far from the table."
        )
    check_width(size.columns, source)
    check_fits(_BYTES_PER_CELL * size.rows * size.columns, f"Reading {source}", _WAY_OUT)


def _data_sheet(sheets: list[_Sheet], source: str) -> _Sheet:
    """The first sheet that is more than a column of remarks, unless another one looks more like the data."""
    tables = [sheet for sheet in sheets if sheet.width > 1 or 2 * sheet.numbers > sheet.filled] or sheets
    first = tables[0]
    has_cover_name = _COVER_NAME.search(first.name)
    if any(has_cover_name or other.filled > first.filled or other.numbers > first.numbers for other in tables[1:]):
        sizes = ", ".join(f"{quoted(sheet.name)} ({len(sheet.rows):,} × {sheet.width:,})" for sheet in sheets[:30])
        raise ValueError(f"{source} has the sheets {sizes}, and the first may be a cover. Choose one with --sheet.")
    return first


def _with_types(table: Table, rows: Sequence[Sequence[Any]]) -> Table:
    """A sheet gives each cell a type. A column has the type that all its filled cells share, if they share one."""
    columns = list(table.columns)
    texts = set()
    numbers = set()
    for place, name in enumerate(table.names):
        values = [None if row[place] == "" else row[place] for row in rows]
        kinds = set(map(type, values)) - {type(None)}
        if kinds == {str}:
            texts.add(name)
        elif kinds and kinds <= {int, float}:
            numbers.add(name)
            floats = pa.array([None if value is None else float(value) for value in values])
            # Above 2**53 a spreadsheet has already rounded a whole number, which must not pass for an exact one.
            whole = all(value is None or (value % 1 == 0 and abs(value) <= 2**53) for value in values)
            columns[place] = floats.cast(pa.int64()) if whole else floats
    return replace(table, columns=columns, declared_text=frozenset(texts), declared_numbers=frozenset(numbers))


def _text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    # Among text, a stored 1.234 is written 1.2340, so that its point cannot pass for a thousands mark.
    return text + "0" if len(text.partition(".")[2]) == 3 else text
