"""Weka's ARFF: a list of attributes, and then delimited text, dense or sparse."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, NoReturn

from .delimited import DelimitedText, Dialect
from .layout import Layout, Record
from .notes import Notes, quoted
from .table import ReadOptions, Table, check_width, column_names
from .text import Text

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'((?:\\.|[^'\\])*)'|"([^"]*)"|([^\s{]+))\s*(.+)""", re.IGNORECASE)
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_BRACES = re.compile(rf"\s*\{{((?:{_QUOTED}|[^}}])*+)\}}")
_ENTRY = re.compile(rf"\s*((?:[0-9]+\s+)?(?:{_QUOTED})|[^,]+)\s*")
_WEIGHT = re.compile(r"(?:^|[\s,]+)\{\s*[0-9.]+(?:[eE][+-]?[0-9]+)?\s*\}\s*$")
_MAX_BATCH_CELLS = 2**20
# The fields of Java's SimpleDateFormat, as `strptime` has them. A field's letter may be repeated.
_DATE_FIELDS = {"yy": "%y", "MMM": "%b", "MMMM": "%B", "EEEE": "%A", "E": "%a", "y": "%Y", "M": "%m", "d": "%d"}
_DATE_FIELDS |= {"H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p", "Z": "%z", "X": "%z", "D": "%j"}


class _Attribute(NamedTuple):
    name: str
    kind: str  # "numeric", "string", "date" or "nominal"
    levels: list[str]
    date_format: str = ""


def is_arff(lines: list[str]) -> bool:
    statements = [line.lstrip().lower() for line in lines if not line.lstrip().startswith("%")]
    return bool(statements) and statements[0].startswith(("@relation ", "@attribute "))


def read_arff(text: Text, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    attributes = _read_attributes(text)
    names = column_names([attribute.name for attribute in attributes], text.source)
    layout = Layout(text.source, names, len(names), text.lines_read + 1)
    block = text.read_block() + text.read_block()  # the attributes may have left little of the first
    if re.search(r"^[ \t]*\{", block, re.MULTILINE):
        tables = _sparse_tables(block, text, layout, attributes, notes, bool(options.expected_names))
    else:
        tables = _dense_tables(block, text, layout, notes)
    by_name = dict(zip(names, attributes, strict=True))
    texts = frozenset(name for name in names if by_name[name].kind == "string")
    numbers = frozenset(name for name in names if by_name[name].kind == "numeric")
    levels = {name: by_name[name].levels for name in names if by_name[name].kind == "nominal"}
    dates = {name: by_name[name].date_format for name in names if by_name[name].date_format}
    for table in tables:
        yield replace(
            table, declared_text=texts, declared_numbers=numbers, declared_levels=levels, declared_dates=dates
        )


def _read_attributes(text: Text) -> list[_Attribute]:
    source = text.source
    attributes: list[_Attribute] = []
    for line in map(str.strip, iter(text.read_line, "")):
        text.lines_read += 1
        if line.lower().startswith("@data") and attributes:
            return attributes
        if line.lower().startswith("@attribute"):
            found = _ATTRIBUTE.match(line)
            if not found or found[4].lower().startswith("relational"):
                raise ValueError(f"{source}, line {text.lines_read}: this attribute is malformed or relational.")
            attributes.append(_attribute(found[1] or found[2] or found[3] or "", found[4]))
            check_width(len(attributes), source)
    raise ValueError(f"{source} is not ARFF: it has no @attribute lines followed by @data.")


def _attribute(name: str, declaration: str) -> _Attribute:
    if declaration.startswith("{"):
        return _Attribute(name, "nominal", [_unquoted(level) for level in _entries(declaration + "}") or []])
    kind = declaration.split()[0].lower()
    if kind == "date" and (pattern := re.match(rf"\S+\s+({_QUOTED}|[^\s%]+)", declaration)):
        return _Attribute(name, kind, [], re.sub(r"'([^']*)'|([A-Za-z])\2*", _date_field, _unquoted(pattern[1])))
    return _Attribute(name, kind if kind in ("string", "date") else "numeric", [])


def _date_field(found: re.Match[str]) -> str:
    return found[1] if found[2] is None else _DATE_FIELDS.get(found[0]) or _DATE_FIELDS.get(found[2], found[0])


def _refuse_weight(place: str) -> NoReturn:
    raise ValueError(f"{place} ends in a weight in braces, and rows cannot have weights here. Remove the weights.")


class _DenseText(DelimitedText):
    def records(self, block: str) -> Iterator[Record]:
        for record in super().records(block):
            if len(record.cells) > 1 and _WEIGHT.search(record.cells[-1]):
                _refuse_weight(f"{self._text.source}, line {record.line}")
            yield record


def _entries(text: str) -> list[str] | None:
    """What stands between the commas of {a, 'b c'}, or None if the text does not start with such braces."""
    braces = _BRACES.match(text)
    return [entry.strip() for entry in _ENTRY.findall(braces[1]) if entry.strip()] if braces else None


def _unquoted(value: str) -> str:
    return next(csv.reader([value], quotechar=value[0], escapechar="\\"))[0] if value[0] in "'\"" else value


def _dense_tables(block: str, text: Text, layout: Layout, notes: Notes) -> Iterator[Table]:
    quote = max("'\"", key=lambda mark: len(re.findall(rf"[\n,] *{mark}", "\n" + block)))
    dialect = Dialect("," if "," in block or "\t" not in block else "\t", quote, escape="\\", comment="%")
    delimited = _DenseText(text, dialect)
    yield layout.gather(delimited.records(block), notes)
    yield from delimited.tables(layout, notes)


def _sparse_tables(
    block: str, text: Text, layout: Layout, attributes: list[_Attribute], notes: Notes, are_queries: bool
) -> Iterator[Table]:
    """A row such as {1 X, 3 Y} lists columns from 0. The others hold 0, or the first of their levels."""
    defaults = [attribute.levels[0] if attribute.levels else "0" for attribute in attributes]
    records: list[Record] = []
    lines = chain(block.removesuffix("\n").split("\n"), iter(text.read_line, ""))
    for number, line in enumerate(lines, text.lines_read + 1):
        if line.strip() and not line.lstrip().startswith("%"):
            if _WEIGHT.search(line, line.find("}") + 1) and not are_queries:  # A query's weight changes nothing.
                _refuse_weight(f"{layout.source}, line {number}")
            records.append(Record(number, _sparse_row(line, defaults, f"{layout.source}, line {number}")))
        if len(records) * len(defaults) >= _MAX_BATCH_CELLS:
            yield layout.gather(records, notes)
            records = []
    yield layout.gather(records, notes)


def _sparse_row(line: str, defaults: list[str], place: str) -> list[str]:
    entries = _entries(line)
    if entries is None:
        raise ValueError(f"{place} is not in braces, as the other rows of this sparse file are.")
    cells = defaults.copy()
    for entry in entries:
        column, *value = entry.split(None, 1)
        if not value or not column.isdecimal() or int(column) >= len(cells):
            raise ValueError(f"{place}: {quoted(entry)} is not a column from 0 to {len(cells) - 1} and its value.")
        cells[int(column)] = _unquoted(value[0])
    return cells
