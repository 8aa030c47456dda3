"""One sheet of a spreadsheet."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .cells import folded
from .layout import Record, find_layout
from .notes import Notes, listing, quoted
from .table import ReadOptions, Table


def read_workbook(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        wanted = [name for name in book.sheet_names if options.sheet is None or folded(name) == folded(options.sheet)]
        if not wanted:
            raise ValueError(f"{path} has no sheet {quoted(options.sheet)}. It has {listing(book.sheet_names)}.")
        sheet = next((sheet for sheet in map(book.get_sheet_by_name, wanted) if sheet.start), None)
    except CalamineError as error:
        raise ValueError(f"{path} is damaged or not a workbook ({error}).") from None
    if sheet is None or sheet.start is None:
        raise ValueError(f"{path} is empty.")
    if len(wanted) > 1:
        notes.say(f"Read the sheet {quoted(sheet.name)} of {listing(wanted)} (--sheet chooses another).")
    records = [Record(row, list(map(_text, cells))) for row, cells in enumerate(sheet.to_python(), sheet.start[0] + 1)]
    layout = find_layout(records, str(path), "row", replace(options, decimal=options.decimal or "."), notes)
    yield layout.gather(records, notes)


def _text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    # A stored 1.234 must not look as if it had a thousands mark.
    return text + "0" if len(text.partition(".")[2]) == 3 else text
