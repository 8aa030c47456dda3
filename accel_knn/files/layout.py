"""Finds the table among the records of a text file or a sheet: its header, its width, and where its rows start."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high, mode
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .cells import decimal_mark, folded, read_number
from .notes import Notes
from .table import ReadOptions, Table, check_width, column_names
from .vector_cells import is_vector

_MAX_LINES_ABOVE_HEADER = 50
_SAMPLE_CELLS = 20_000


class Record(NamedTuple):
    """The cells of a line, before it is known to be a title, a header or a row."""

    line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))

    @property
    def filled(self) -> list[str]:
        return [folded(cell) for cell in self.cells if cell.strip()]

    @property
    def extent(self) -> int:
        """The number of cells up to the last that holds something."""
        return next((end for end in range(len(self.cells), 0, -1) if self.cells[end - 1].strip()), 0)


@dataclass(frozen=True)
class Layout:
    """Where the rows start, and what their columns are called."""

    source: str
    names: list[str]
    fields: int  # in a regular record; more than the names where every line ends in a separator
    first_line: int  # of the rows
    unit: str = "line"
    has_header: bool = True
    decimal: str | None = "."

    def table(self, columns: list[pa.Array], lines: np.ndarray) -> Table:
        return Table(self.source, self.names, columns, lines, self.unit, self.has_header, self.decimal)

    def gather(self, records: Iterable[Record], notes: Notes) -> Table:
        """A table of the records that are rows. One with a surplus empty field is mended."""
        rows = []
        width = len(self.names)
        for record in records:
            if record.line >= self.first_line and not record.is_blank:
                rows.append(record)
            elif record.line >= self.first_line and (record.cells or width == 1):  # it may have been meant as a row
                notes.count("Empty rows, skipped", [record.line], self.unit)
        cells = [row.cells if len(row.cells) == width else self._mended(row, notes) for row in rows]
        columns = [pa.array(column, pa.string()) for column in (zip(*cells, strict=True) if rows else [()] * width)]
        return self.table(columns, np.array([row.line for row in rows], np.int64))

    def _mended(self, record: Record, notes: Notes) -> list[str]:
        width = len(self.names)
        cells = record.cells
        if len(cells) > self.fields:
            notes.count("Rows mended by removing a surplus empty field", [record.line], self.unit)
        cells = cells[: max(width, record.extent)]
        surplus = len(cells) - width
        empty = [place for place, cell in enumerate(cells) if not cell.strip()]
        if surplus == 0:
            return cells
        fault = f"{self.source}, {self.unit} {record.line} has {len(record.cells)} fields where the table has {width}"
        if record.extent == 1 and any(cells[0].count(mark) >= width - 1 for mark in ",;\t|"):
            raise ValueError(f"{fault}. It is wrapped in quotes, or has another separator. Correct it.")
        if not 0 < surplus <= len(empty) or len(record.cells) <= self.fields:
            raise ValueError(f"{fault}. Correct or remove that {self.unit}.")
        if surplus < len(empty) and empty[-1] - empty[0] >= len(empty):
            raise ValueError(f"{fault}, and any of several empty ones could be the surplus. Remove the right one.")
        removed = set(empty[:surplus])
        return [cell for place, cell in enumerate(cells) if place not in removed]


def find_layout(records: Iterable[Record], source: str, unit: str, options: ReadOptions, notes: Notes) -> Layout:
    sample = [record for record in first_records(records, source) if not record.is_blank]
    columns = _Columns(sample)
    start, has_header = columns.find_start(options)
    notes.count("Skipped above the table", [record.line for record in sample[:start]], unit)
    first = sample[start]
    rows = sample[start + has_header :]
    header = first.cells if has_header else []
    if has_header and _lacks_name_for_row_labels(first, rows):
        header = ["", *header]
        notes.say("The header is one name short, so the first column is taken to hold row names.")
    if header[:1] == ["#"] and all(len(row.cells) == len(header) - 1 for row in rows):
        header = header[1:]  # NumPy's savetxt writes the names as a comment
    fields = len(header) or mode(len(row.cells) for row in rows)
    width = max(record.extent for record in [Record(0, header), *rows] if len(record.cells) == fields)
    if not has_header:
        notes.say(f"{source} has no header: {unit} {first.line} is read as data (--header overrules this).")
    elif options.header is None and (not columns.numeric or any(map(_is_number, header))):
        notes.say(f"{source}, {unit} {first.line} is read as the header (--no-header overrules this).")
    names = column_names(header[:width] or [""] * width, source)
    decimal = options.decimal or decimal_mark(cell for row in rows for cell in row.cells)
    return Layout(source, names, fields, first.line + has_header, unit, has_header, decimal)


def first_records(records: Iterable[Record], source: str) -> list[Record]:
    """Enough to find the layout."""
    sample = []
    rows = cells = 0
    for record in records:
        sample.append(record)
        if not record.is_blank:
            check_width(record.extent, source)
            rows += 1
            cells += len(record.cells)
        if cells > _SAMPLE_CELLS and rows > 10:
            break
    if not rows:
        raise ValueError(f"{source} is empty.")
    return sample


def _lacks_name_for_row_labels(header: Record, rows: list[Record]) -> bool:
    """Whether each row starts with a label that the header has no name for, as R's write.table saves a file."""
    longer = all(len(row.cells) == row.extent == len(header.cells) + 1 for row in rows)
    return len(rows) > 2 and longer and len({row.cells[0] for row in rows}) == len(rows)


def _is_number(cell: str) -> bool:
    number = read_number(cell)
    return number is not None and not math.isnan(number)


class _Columns:
    """What the columns of a sample hold, against which its first records are judged."""

    def __init__(self, sample: list[Record]) -> None:
        self.sample = sample
        lower = sample[len(sample) // 2 :][-50:]
        self.width = median_high(record.extent for record in lower)
        self.max_fields = max(len(record.cells) for record in lower)
        balance = Counter[int]()
        for record in lower:
            for place, cell in enumerate(record.cells):
                balance[place] += -1 if read_number(cell) is None else _is_number(cell)
        self.numeric = {place for place, lead in balance.items() if lead > 0}
        texts = ((place, cell) for row in sample for place, cell in enumerate(row.cells) if place not in self.numeric)
        self.uses = Counter((place, folded(cell)) for place, cell in texts)

    def find_start(self, options: ReadOptions) -> tuple[int, bool]:
        """The place of the table's first record in the sample, and whether that is a header."""
        top = self.sample[:_MAX_LINES_ABOVE_HEADER]
        expected = set(map(folded, options.expected_names))
        full = [place for place, record in enumerate(top) if 2 * len(record.filled) > self.width] or [0]
        headers = []
        for place in full:
            record = top[place]
            words = {cell for cell in record.filled if not _is_number(cell)}
            is_expected = 2 * len(expected & words) > len(record.filled)
            if is_expected or self._names_columns(record) or self._is_scale(place):
                headers.append(place)
            elif len(record.cells) >= self.width:
                break
        if headers and options.header is not False:
            # The fullest candidate wins. In a tie it is the first one after the last empty line, since details of an
            # export stand above an empty line, and a row of units stands below the names.
            gaps = {place: top[place].line - full.index(place) if self.numeric else 0 for place in headers}
            fitting = [place for place in headers if self._fits_rows(top[place])]
            return max(fitting or headers, key=lambda place: (len(set(top[place].filled)), gaps[place])), True
        start = full[0]
        while start and self._could_be_row(top[start - 1]):
            start -= 1
        return start, bool(options.header)

    def _fits_rows(self, header: Record) -> bool:
        """False for a title whose spaces or commas cut it into more fields than any row has."""
        return header.extent <= self.max_fields + (header.cells[0] == "#")

    def _is_scale(self, place: int) -> bool:
        """Whether a record is a header of wavelengths or the like: its numbers are in order, and unlike those below."""
        cells = self.sample[place].cells
        below = self.sample[place + 1 :]
        columns = [column for column, cell in enumerate(cells) if column in self.numeric and _is_number(cell)]
        numbers = np.array([read_number(cells[column]) for column in columns], float)
        if len(columns) < 3 or len(below) < 10 or abs(np.sign(np.diff(numbers)).sum()) < len(numbers) - 1:
            return False
        for column, number in zip(columns, numbers, strict=True):
            others = [row.cells[column] for row in below if column < len(row.cells)]
            known = np.array([read_number(cell) for cell in others if _is_number(cell)], float)
            if not len(known) or abs(number - np.median(known)) <= 2 * np.ptp(known):
                return False
        return True

    def _could_be_row(self, record: Record) -> bool:
        return len(record.cells) >= self.width and not self._names_columns(record)

    def _names_columns(self, record: Record) -> bool:
        """Whether a record looks like a header: words above numbers, or texts that do not come again below."""
        if any(map(is_vector, record.cells)):
            return False
        read = [read_number(cell) for place, cell in enumerate(record.cells) if place in self.numeric]
        numbers = [number for number in read if number is not None and not math.isnan(number)]
        words = read.count(None)
        texts = [(place, folded(cell)) for place, cell in enumerate(record.cells) if place not in self.numeric]
        recurs = [self.uses[text] > 1 for text in texts if text[1]]
        if not numbers and not words:
            return 2 * sum(recurs) < len(recurs)
        # Names can be numbers too, such as 0, 1, 2 or years. Those rise evenly, which a row seldom does.
        if _evenly_rising(numbers) and not any(recurs) and (words or recurs or numbers[:2] == [0, 1]):
            last = [read_number(cell) for cell in self.sample[-1].cells if _is_number(cell)]
            return bool(words) or not _evenly_rising([number for number in last if number is not None])
        return words >= len(numbers)


def _evenly_rising(numbers: Sequence[float]) -> bool:
    steps = {after - before for before, after in pairwise(numbers)}
    return len(numbers) > 2 and len(steps) == 1 and min(steps) >= 1
