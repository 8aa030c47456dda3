"""Which sheet is read, and sheets that reach far."""

from zipfile import ZipFile

import openpyxl
import pytest
import python_calamine

from accel_knn.files.notes import Notes
from accel_knn.files.reading import read_table
from accel_knn.files.table import ReadOptions

DATA = [["x", "kind"], *([row + 0.5, "ab"[row % 2]] for row in range(60))]
OLD = [["x", "kind"], *([-row, "c"] for row in range(90))]
COVER = [["Rows:", 60, "Columns:"], ["Area: demo", None, "x (length)"]]
GLOSSARY = [[f"term {row}", f"meaning {row}"] for row in range(100)]


def workbook(path, hidden=(), note_in=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    if note_in:
        sheet[note_in] = "check this"
    book.save(path / "t.xlsx")
    return path / "t.xlsx"


def rows_in(path, **options):
    return len(read_table(path, ReadOptions(**options), Notes()))


def test_a_hidden_sheet_is_read_only_when_it_is_named(tmp_path):
    path = workbook(tmp_path, hidden=["Old"], Old=OLD, Data=DATA)
    assert (rows_in(path), rows_in(path, sheet="old")) == (60, 90)
    with pytest.raises(ValueError, match="empty, but for the hidden 'Old'"):
        rows_in(workbook(tmp_path, hidden=["Old"], Old=OLD, Blank=[]))


@pytest.mark.parametrize("cover", [COVER, GLOSSARY], ids=["small", "with no numbers"])
def test_a_cover_is_never_taken_for_the_data(cover, tmp_path):
    path = workbook(tmp_path, First=cover, Data=DATA)
    with pytest.raises(ValueError, match=r"'First' \(\d+ × \d\), 'Data' \(61 × 2\).*--sheet"):
        rows_in(path)
    assert rows_in(path, sheet="Data") == 60
    assert rows_in(workbook(tmp_path, Data=DATA, First=cover[:30])) == 60


@pytest.mark.parametrize(("cell", "words"), [("XFD5000", "5,000 and column 16,384"), ("Z1048576", "1,048,576 and")])
def test_a_far_cell_is_refused_before_the_sheet_is_loaded(cell, words, tmp_path, monkeypatch):
    path = workbook(tmp_path, note_in=cell, Good=DATA, Data=DATA)
    assert rows_in(path, sheet="Good") == 60
    monkeypatch.setattr(python_calamine.CalamineWorkbook, "get_sheet_by_name", None)
    with pytest.raises(ValueError, match=f"'Data' reaches to row {words}"):
        rows_in(path)


def test_a_far_cell_with_only_a_style_does_no_harm(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path, Data=DATA))
    book.active["XFD5000"].number_format = "0.00"
    book.save(path)
    assert rows_in(path) == 60


def open_document(path, last_cell):
    def cell(value, repeats=1):
        content = f'office:value-type="float" office:value="{value}"' if value else ""
        return f'<table:table-cell table:number-columns-repeated="{repeats}" {content}/>'

    rows = "".join(f"<table:table-row>{cell(row + 0.5)}{cell(7 * row % 5 + 1)}</table:table-row>" for row in range(60))
    rows += f'<table:table-row table:number-rows-repeated="5000">{cell(None, 16_000)}</table:table-row>'
    rows += f"<table:table-row>{cell(None, 16_000)}{cell(last_cell)}</table:table-row>"
    spaces = " ".join(f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"' for x in ("office", "table"))
    with ZipFile(path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        table = f'<table:table table:name="Data">{rows}</table:table>'
        archive.writestr("content.xml", f"<office:document-content {spaces}>{table}</office:document-content>")
    return path / "t.ods"


def test_a_far_cell_in_an_open_document(tmp_path, monkeypatch):
    assert rows_in(open_document(tmp_path, None)) == 60
    monkeypatch.setattr(python_calamine.CalamineWorkbook, "from_filelike", None)
    with pytest.raises(ValueError, match="reaches to row 5,061 and column 16,001"):
        rows_in(open_document(tmp_path, 1))
