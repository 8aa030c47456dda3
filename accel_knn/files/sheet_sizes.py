"""How far each sheet of a workbook reaches, found before it is loaded.

Loading a sheet takes memory for every cell between its corners, so one note in a far corner would take gigabytes.
"""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile

from ..runtime.memory import MB

# A cell of an .xlsx sheet that has content. One that has only a style ends in "/>".
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]{1,3})([0-9]+)["'][^>]*(?<!/)>(?=[^<]*<[^/])""")
_OPEN_DOCUMENT = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass
class SheetSize:
    rows: int = 0  # up to the last filled cell
    columns: int = 0
    filled: int = 0

    def add(self, row: int, column: int, cells: int) -> None:
        self.rows = max(self.rows, row)
        self.columns = max(self.columns, column)
        self.filled += cells


def sheet_sizes(archive: ZipFile) -> dict[str, SheetSize]:
    """By the sheets' names, for an .xlsx or .ods file."""
    if "content.xml" in archive.namelist():
        with archive.open("content.xml") as content:
            return _open_document_sizes(content)
    relations = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {relation.get("Id"): relation.get("Target", "") for relation in relations}
    sizes = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        target = next((targets[value] for key, value in sheet.items() if key.endswith("}id")), "")
        if (member := str(PurePosixPath("xl", target)).lstrip("/")) in archive.namelist():
            with archive.open(member) as content:
                sizes[sheet.get("name", "")] = _excel_size(content)
    return sizes


def _excel_size(content: IO[bytes]) -> SheetSize:
    size = SheetSize()
    overlap = b""  # so that a tag which is cut in two is still seen
    while piece := content.read(4 * MB):
        cells = _FILLED_CELL.findall(overlap + piece)
        overlap = piece[-100:]
        if cells:
            letters, rows = map(set, zip(*cells, strict=True))
            size.add(max(map(int, rows)), max(map(_column_number, letters)), len(cells))
    return size


def _column_number(letters: bytes) -> int:
    """1 for A, and 27 for AA."""
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _open_document_sizes(content: IO[bytes]) -> dict[str, SheetSize]:
    """Here a row or a cell has no address, only a count of repeats."""
    sizes = {}
    size = SheetSize()
    row = 0
    for _, element in ElementTree.iterparse(content):
        if element.tag == f"{_OPEN_DOCUMENT}table-row":
            repeats = int(element.get(f"{_OPEN_DOCUMENT}number-rows-repeated", 1))
            row += repeats
            column = 0
            for cell in element:
                width = int(cell.get(f"{_OPEN_DOCUMENT}number-columns-repeated", 1))
                column += width
                if any(key.endswith("}value-type") for key in cell.attrib):
                    size.add(row, column, repeats * width)
            element.clear()
        elif element.tag == f"{_OPEN_DOCUMENT}table":
            sizes[element.get(f"{_OPEN_DOCUMENT}name", "")] = size
            size = SheetSize()
            row = 0
    return sizes
