"""CSV and its kin, read a block at a time."""

import csv
import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from .layout import Layout, Record, find_layout
from .notes import Notes
from .table import MAX_CELL_CHARACTERS, ReadOptions, Table

BLOCK_CHARACTERS = 2**22
MAX_LINE_CHARACTERS = 2**24
_DELIMITERS = [",", ";", "\t", "|"]
_SNIFFED_CHARACTERS = 20_000
_QUOTED_CELL = re.compile(r'(?<![^\n,;\t| ])"(?:[^"]++|"")*+"(?![^\n,;\t| ])')


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None
    comment: str | None = None


def open_text(path: Path, encoding: str) -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding=encoding)


def read_delimited(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    with open_text(path, options.encoding) as stream:
        text = TextBlocks(stream, str(path))
        block = text.read_block()
        dialect = Dialect(options.delimiter) if options.delimiter else _detect_dialect(block)
        records = list(text.records(block, dialect))
        layout = find_layout(records, str(path), "line", options, notes)
        may_have_decimal_commas = dialect.delimiter == ";" or (dialect.delimiter != "," and "," in block)
        if layout.decimal is None and not may_have_decimal_commas:
            layout = replace(layout, decimal=".")
        yield layout.gather(records, notes)
        del records
        yield from text.tables(layout, dialect, notes)


def _detect_dialect(block: str) -> Dialect:
    import clevercsv

    block = _QUOTED_CELL.sub('"text"', block)  # whose line breaks and separators part nothing
    # The last of the first lines, since a title would mislead.
    lines = [line[:_SNIFFED_CHARACTERS].strip(" ") for line in block.split("\n", 200)[:200] if line.strip()] or [""]
    lines = lines[-max(2, _SNIFFED_CHARACTERS // max(1, *map(len, lines))) :]
    sample = "\n".join(lines)
    # Only what stands on most lines can part their fields; stray tabs and the spaces in text do not.
    likely = [mark for mark in _DELIMITERS if 2 * sum(mark in line for line in lines) > len(lines)]
    likely = likely or [mark for mark in _DELIMITERS if mark in lines[-1]]
    if not likely or (likely == ["\t"] and re.match(r"([-\d.]+ +){2}[-\d.]+\s", lines[-1])):
        return Dialect(" " if " " in lines[-1] else ",")
    if likely == [","] and _has_decimal_commas_between_spaces(lines[1:]):
        return Dialect(" ")
    found = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=likely)
    delimiter = found.delimiter if found and found.delimiter else likely[0]
    return Dialect(delimiter, "'" if found and found.quotechar == "'" and '"' not in sample else '"')


def _has_decimal_commas_between_spaces(lines: list[str]) -> bool:
    """As in 5,1 3,5 1,4."""
    with_commas = [[word for word in line.split() if "," in word] for line in lines]
    all_numbers = all(re.fullmatch(r"-?\d+,\d+(e[+-]?\d+)?", word) for words in with_commas for word in words)
    return all_numbers and any(len(words) > 1 for words in with_commas)


class TextBlocks:
    """The rest of a text stream, with count of its lines."""

    def __init__(self, stream: TextIO, source: str) -> None:
        self._stream, self._source = stream, source
        self.lines_read = 0

    def read_line(self) -> str:
        line = self._stream.readline(MAX_LINE_CHARACTERS + 1)
        if len(line) > MAX_LINE_CHARACTERS:
            raise ValueError(f"{self._source} has a line longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
        return line

    def read_block(self) -> str:
        return self._stream.read(BLOCK_CHARACTERS) + self.read_line()

    def tables(self, layout: Layout, dialect: Dialect, notes: Notes) -> Iterator[Table]:
        while block := self.read_block():
            yield self._regular_rows(block, layout, dialect) or layout.gather(self.records(block, dialect), notes)

    def records(self, block: str, dialect: Dialect) -> Iterator[Record]:
        """The block's records. It reads on where the last of them has a quoted line break."""
        before, lines = self.lines_read, io.StringIO(block).readlines()
        if dialect.comment:
            comment = re.compile(rf"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|(?:^|\s){dialect.comment}.*""")
            lines = [comment.sub(r"\1", line) if dialect.comment in line else line for line in lines]
        if dialect.delimiter == " ":
            lines = [line.strip().replace("\t", " ") + "\n" for line in lines]
        reader = csv.reader(
            chain(lines, iter(self.read_line, ""), self._unclosed_quote()),
            delimiter=dialect.delimiter,
            quotechar=dialect.quote,
            escapechar=dialect.escape,
            skipinitialspace=True,
        )
        while reader.line_num < len(lines):
            try:
                record = Record(self.lines_read + 1, next(reader))
            except csv.Error:
                raise ValueError(
                    f"{self._source}, line {self.lines_read + 1} has a quote that is never closed, "
                    f"or a cell longer than the limit of {MAX_CELL_CHARACTERS:,} characters."
                ) from None
            self.lines_read = before + reader.line_num
            if self.lines_read > record.line:
                self._refuse_swallowed_rows(record, dialect)
            yield record

    def _unclosed_quote(self) -> Iterator[str]:
        """Reached only when the file ends inside a record, which the csv module would accept."""
        yield from ()
        raise ValueError(f"{self._source}, line {self.lines_read + 1} has a quote that is never closed.")

    def _refuse_swallowed_rows(self, record: Record, dialect: Dialect) -> None:
        """Two stray quotes in one column turn the rows between them into one cell."""
        separators = len(record.cells) - 1
        for cell in record.cells:
            breaks = cell.count("\n")
            if breaks and separators > 2 and cell.count(dialect.delimiter) == breaks * separators:
                raise ValueError(f"{self._source}, line {record.line} has a quote that runs on over whole rows.")

    def _regular_rows(self, block: str, layout: Layout, dialect: Dialect) -> Table | None:
        """Arrow is several times quicker, but counts no lines and mends nothing. It gets blocks that need neither."""
        marks = [mark for mark in (dialect.quote, dialect.escape, dialect.comment) if mark]
        blank_row = re.compile(rf"\n[\s{re.escape(dialect.delimiter)}]*?\n")
        lines = block.removesuffix("\n")
        if dialect.delimiter == " " or any(mark in block for mark in marks) or blank_row.search(f"\n{lines}\n"):
            return None
        data = block.encode()
        try:
            parsed = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=layout.names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, quote_char=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(layout.names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        first, self.lines_read = self.lines_read + 1, self.lines_read + len(parsed)
        return layout.table([column.combine_chunks() for column in parsed.columns], first + np.arange(len(parsed)))
