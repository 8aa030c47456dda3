"""CSV and its kin, read a block at a time."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .cells import folded, read_number
from .layout import Layout, Record, find_layout, first_records
from .notes import Notes, quoted
from .table import MAX_CELL_CHARACTERS, ReadOptions, Table, joined
from .text import Text
from .vector_cells import is_vector

_DELIMITERS = [",", ";", "\t", "|"]
_SNIFFED_CHARACTERS = 20_000
# Each pattern starts with its opening mark and only then looks behind it, which makes the search many times faster.
_QUOTED_CELL = re.compile(r'"(?<![^\n,;\t| ].)(?:[^"]++|"")*+"(?![^\n,;\t| ])')
# A vector that was written with no quotes round it, though it may hold the separator.
_BARE_VECTOR = re.compile(r"[\[({](?<![^\n,;\t| ].)[-+.,; 0-9eE]++[\])}](?![^\n,;\t| ])")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None
    comment: str | None = None


def read_delimited(text: Text, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    block = text.read_block()
    dialect = Dialect(options.delimiter) if options.delimiter else _detect_dialect(block, options.expected_names)
    delimited = DelimitedText(text, dialect)
    records = delimited.records(block)
    sample = first_records(records, text.source)
    if block.lstrip().startswith('"') or '\n"' in block[:_SNIFFED_CHARACTERS]:
        _refuse_quoted_lines(sample, text.source)
    layout = find_layout(sample, text.source, "line", options, notes)
    may_have_decimal_commas = dialect.delimiter == ";" or (dialect.delimiter != "," and "," in block)
    if layout.decimal is None and not may_have_decimal_commas:
        layout = replace(layout, decimal=".")
    start = layout.gather(sample, notes)
    rest = "".join(block.split("\n", text.lines_read)[text.lines_read :])
    yield joined([start, delimited.regular_rows(rest, layout) or layout.gather(records, notes)])
    del block, rest, records
    yield from delimited.tables(layout, notes)


def _refuse_quoted_lines(sample: list[Record], source: str) -> None:
    """A spreadsheet that opened a file as one column saves each line as one quoted cell."""
    rows = [record for record in sample if not record.is_blank]
    cells = [record.cells[0] for record in rows if record.extent == 1]
    if 2 * len(cells) <= len(rows) or len(cells) < 2 or is_vector(cells[0]) or read_number(cells[0]) is not None:
        return
    for mark in _DELIMITERS:
        if (count := cells[0].count(mark)) and all(cell.count(mark) >= count for cell in cells):
            raise ValueError(
                f"Each line of {source} is wrapped in quotes, which makes it one cell, such as {quoted(cells[0])}. "
                "Remove those quotes, or split the column in a spreadsheet and save it again."
            )


def _detect_dialect(block: str, expected_names: Sequence[str]) -> Dialect:
    block = "\n".join(block.split("\n", 2_000)[:2_000])
    header = folded(block.lstrip().partition("\n")[0]).strip('"')
    block = _QUOTED_CELL.sub('"text"', block)  # separators and line breaks inside quotes must not count
    block = _BARE_VECTOR.sub("vector", block)
    # Under one name, "3500 cc" and "34,50" are one cell each, unless they are R's row names beside a value.
    if header in map(folded, expected_names) and not re.search(r'\n"text"[ ,;\t]', block):
        return Dialect(";" if "," in block else ",")
    # The sample is the end of the first 200 lines, since a title at their start would mislead.
    lines = [line[:_SNIFFED_CHARACTERS].strip(" ") for line in block.split("\n", 200)[:200] if line.strip()] or [""]
    lines = lines[-max(2, _SNIFFED_CHARACTERS // max(1, *map(len, lines))) :]
    sample = "\n".join(lines)
    # A separator stands on most lines, which stray tabs and commas do not.
    likely = [mark for mark in _DELIMITERS if 2 * sum(mark in line for line in lines) > len(lines)]
    likely = likely or [mark for mark in _DELIMITERS if mark in lines[-1]]
    if not likely or (likely == ["\t"] and re.match(r"([-\d.]+ +){2}[-\d.]+\s", lines[-1])):
        return Dialect(" " if " " in lines[-1] else ",")
    if len(likely) > 1 and _is_cut_by_tabs(lines[1:]):
        return Dialect("\t")
    if likely == [","] and _has_decimal_commas_between_spaces(lines[1:]):
        return Dialect(" ")
    if len(likely) == 1 and ('"' in sample or "'" not in sample):
        return Dialect(likely[0])
    import clevercsv  # It takes 0.1 s, so it is left for the files that are in doubt.

    found = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=likely)
    delimiter = found.delimiter if found and found.delimiter else likely[0]
    return Dialect(delimiter, "'" if found and found.quotechar == "'" and '"' not in sample else '"')


def _is_cut_by_tabs(lines: list[str]) -> bool:
    """Whether every line has as many tabs, none of them padding. Its commas then lie within cells."""
    counts = {line.count("\t") for line in lines}
    return len(counts) == 1 and counts != {0} and not any(re.search(r"[,;|] *\t|\t *[,;|]|\t$", line) for line in lines)


def _has_decimal_commas_between_spaces(lines: list[str]) -> bool:
    """Whether the lines are like "5,1 3,5 1,4"."""
    with_commas = [[word for word in line.split() if "," in word] for line in lines]
    all_numbers = all(re.fullmatch(r"-?\d+,\d+(e[+-]?\d+)?", word) for words in with_commas for word in words)
    return all_numbers and any(len(words) > 1 for words in with_commas)


def _with_vectors_quoted(line: str, quote: str) -> str:
    def quoted(vector: re.Match[str]) -> str:
        starts_cell = not line[: vector.start()].rstrip(" ")[-1:].strip(",;\t|")
        is_bare = line.count(quote, 0, vector.start()) % 2 == 0
        return quote + vector[0] + quote if starts_cell and is_bare else vector[0]

    return _BARE_VECTOR.sub(quoted, line)


class DelimitedText:
    """The records and rows in the rest of a text."""

    def __init__(self, text: Text, dialect: Dialect) -> None:
        self._text = text
        self._dialect = dialect

    def tables(self, layout: Layout, notes: Notes) -> Iterator[Table]:
        while block := self._text.read_block():
            yield self.regular_rows(block, layout) or layout.gather(self.records(block), notes)

    def records(self, block: str) -> Iterator[Record]:
        """The block's records. If the last has a line break inside quotes, more lines are read to finish it."""
        dialect = self._dialect
        before = self._text.lines_read
        lines = re.findall(".*\n|.+", block)
        if dialect.comment:
            comment = re.compile(rf"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|(?:^|\s){dialect.comment}.*""")
            lines = [comment.sub(r"\1", line) if dialect.comment in line else line for line in lines]
        if any(bracket in block for bracket in "[({"):
            lines = [_with_vectors_quoted(line, dialect.quote) for line in lines]
        if dialect.delimiter == " ":
            lines = [line.strip().replace("\t", " ") + "\n" for line in lines]
        reader = csv.reader(
            chain(lines, iter(self._text.read_line, ""), self._unclosed_quote()),
            delimiter=dialect.delimiter,
            quotechar=dialect.quote,
            escapechar=dialect.escape,
            skipinitialspace=True,
        )
        while reader.line_num < len(lines):
            try:
                record = Record(self._text.lines_read + 1, next(reader))
            except csv.Error:
                raise ValueError(
                    f"{self._text.source}, line {self._text.lines_read + 1} has a quote that is never closed, "
                    f"or a cell longer than the limit of {MAX_CELL_CHARACTERS:,} characters."
                ) from None
            self._text.lines_read = before + reader.line_num
            if self._text.lines_read > record.line:
                self._refuse_swallowed_rows(record)
            yield record

    def _unclosed_quote(self) -> Iterator[str]:
        """A generator that raises. It is reached if the file ends inside quotes, which the csv module would accept."""
        yield from ()
        raise ValueError(f"{self._text.source}, line {self._text.lines_read + 1} has a quote that is never closed.")

    def _refuse_swallowed_rows(self, record: Record) -> None:
        """Two stray quotes in one column turn the rows between them into one cell."""
        separators = len(record.cells) - 1
        for cell in record.cells:
            breaks = cell.count("\n")
            if breaks and separators > 2 and cell.count(self._dialect.delimiter) == breaks * separators:
                raise ValueError(f"{self._text.source}, line {record.line} has a quote that runs on over whole rows.")

    def regular_rows(self, block: str, layout: Layout) -> Table | None:
        """Arrow parses many times faster, but cannot count lines or mend rows. None if the block needs that."""
        delimiter, quote = self._dialect.delimiter, self._dialect.quote
        if delimiter == " " or any(mark and mark in block for mark in (self._dialect.escape, self._dialect.comment)):
            return None
        lines = "\n" + block.removesuffix("\n")
        has_blank_row = re.search(rf"\n[\s{re.escape(delimiter + quote)}]*?(\n|\Z)", lines)
        if has_blank_row or lines.count(quote, lines.rfind("\n")) % 2:
            return None
        unquoted = _QUOTED_CELL.sub("", lines) if " " in lines else ""
        is_padded = f"{delimiter} " in unquoted or "\n " in unquoted
        if is_padded and quote in block:  # Arrow does not see a quote that follows a space.
            return None
        data = block.encode()
        try:
            parsed = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=layout.names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=quote, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(layout.names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if len(parsed) != lines.count("\n"):  # A cell has a line break.
            return None
        first = self._text.lines_read + 1
        self._text.lines_read += len(parsed)
        columns = [(pc.ascii_ltrim(cells, " ") if is_padded else cells).combine_chunks() for cells in parsed.columns]
        return layout.table(columns, first + np.arange(len(parsed)))
