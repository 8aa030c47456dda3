"""One sheet of a spreadsheet."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..runtime.memory import check_fits
from .cells import folded
from .layout import Record, find_layout
from .notes import Notes, listing, quoted
from .table import ReadOptions, Table, check_width

_BYTES_PER_CELL = 120  # as Python objects


def read_workbook(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        wanted = [name for name in book.sheet_names if options.sheet is None or folded(name) == folded(options.sheet)]
        if not wanted:
            raise ValueError(f"{path} has no sheet {quoted(options.sheet)}. It has {listing(book.sheet_names)}.")
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted)
        first = next((sheet for sheet in sheets if sheet.start), None)
        # A cover sheet is a column of remarks.
        sheet = next((sheet for sheet in chain([first], sheets) if sheet and sheet.width > 1), first)
    except CalamineError as error:
        raise ValueError(f"{path} is damaged or not a workbook ({error}).") from None
    if sheet is None or sheet.start is None:
        raise ValueError(f"{path} is empty.")
    check_width(sheet.width, str(path))
    check_fits(_BYTES_PER_CELL * sheet.width * sheet.height, f"Reading {path}", "Save the table as CSV.")
    if len(wanted) > 1:
        notes.say(f"Read the sheet {quoted(sheet.name)} of {listing(wanted)} (--sheet chooses another).")
    rows = dict(enumerate(sheet.to_python(), sheet.start[0] + 1))
    records = [Record(row, list(map(_text, cells))) for row, cells in rows.items()]
    layout = find_layout(records, str(path), "row", options, notes)
    table = layout.gather(records, notes)
    yield _with_types(table, [rows[row] for row in table.lines.tolist()])


def _with_types(table: Table, rows: Sequence[Sequence[Any]]) -> Table:
    """A sheet gives each cell a type. A column has the type that all its filled cells share, if they share one."""
    columns, texts, numbers = list(table.columns), set(), set()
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
    # A stored 1.234 must not look as if it had a thousands mark.
    return text + "0" if len(text.partition(".")[2]) == 3 else text
