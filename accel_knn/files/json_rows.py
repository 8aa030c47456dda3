"""JSON Lines, with an object or a list of numbers on each line, and JSON files that hold a list of those."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from .cells import folded
from .notes import Notes, quoted
from .table import ReadOptions, Table, column_names
from .text import Text

_LONE_VECTOR = "vector"  # the name of the column, where a row is a bare list
_STARTS_AN_OBJECT = re.compile(r"""\s*\{\s*["']""")


def is_json(lines: list[str]) -> bool:
    """True also for JSON that is damaged, or has a remark above it, since that must not be read as other text."""
    first = lines[0].strip()
    if first in ("[", "{") or first.startswith(("[{", "[[")) or isinstance(_parsed_or_none(first), list | dict):
        return True
    return 2 * sum(bool(_STARTS_AN_OBJECT.match(line)) for line in lines) >= len(lines)


def read_json(text: Text, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    first = _parsed_or_none(text.first_lines[0])
    is_one_line = len(text.first_lines) == 1
    if first is None or (is_one_line and _holds_rows(first)):
        return _tables(iter([_document_rows(text)]), text.source, "row", options, notes)
    blocks = (
        {number: _parsed(line, text.source, number) for number, line in lines.items()} for lines in text.filled_lines()
    )
    return _tables(blocks, text.source, "line", options, notes)


def _parsed_or_none(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _parsed(document: str, source: str, first_line: int) -> Any:
    try:
        return json.loads(document)
    except json.JSONDecodeError as error:
        raise ValueError(f"{source}, line {first_line + error.lineno - 1} is not JSON ({error.msg}).") from None
    except RecursionError:
        raise ValueError(f"{source}, line {first_line} is nested too deeply.") from None


def _holds_rows(value: Any) -> bool:
    """Whether a lone JSON value is a whole table, by rows or by columns, rather than one row."""
    if isinstance(value, dict):
        return len(value) > 1 and all(isinstance(inner, dict | list) for inner in value.values())
    return isinstance(value, list) and any(isinstance(inner, dict | list) for inner in value)


def _document_rows(text: Text) -> dict[int, Any]:
    document = _parsed("".join(iter(text.read_block, "")), text.source, 1)
    if not isinstance(document, list) or not document:
        raise ValueError(
            f"{text.source} is JSON, but not a list of rows. "
            "Save an object for each row, as pandas does with orient='records'."
        )
    return dict(enumerate(document, 1))


def _tables(
    blocks: Iterator[dict[int, Any]], source: str, unit: str, options: ReadOptions, notes: Notes
) -> Iterator[Table]:
    """The first block decides which columns there are, and their types."""
    expected = set(map(folded, options.expected_names))
    template: Table | None = None
    for block in blocks:
        rows = {number: _cells(value, f"{source}, {unit} {number}") for number, value in block.items()}
        found = list(dict.fromkeys(key for row in rows.values() for key in row))
        if template is None:
            keys = list(dict.fromkeys([*max(rows.values(), key=len), *found]))  # The first row may lack a key.
            kinds = [{_kind(row.get(key)) for row in rows.values()} - {None} for key in keys]
            template = _template(keys, kinds, source, unit)
            template = replace(template, has_header=any(isinstance(value, dict) for value in block.values()))
        for key in (key for key in found if key not in keys):
            lines = [number for number, row in rows.items() if key in row]
            if folded(key) in expected:
                raise ValueError(f"{source}, {unit} {lines[0]} has the key {quoted(key)}, which the first rows lack.")
            notes.count(f"Values of {quoted(key)}, a key that the first rows lack, left out", lines, unit)
        table = replace(template, lines=np.array(list(rows), np.int64))
        columns = [
            _column([row.get(key) for row in rows.values()], empty.type, key, table)
            for key, empty in zip(keys, template.columns, strict=True)
        ]
        yield replace(table, columns=columns)


def _cells(value: Any, place: str) -> dict[str, Any]:
    if isinstance(value, list):
        return {_LONE_VECTOR: value}
    if not isinstance(value, dict) or not value:
        raise ValueError(f"{place} holds {quoted(json.dumps(value))}, where a row should be.")
    return dict(_flattened(value, ""))


def _flattened(row: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """{"a": {"b": 1}} gives the column a.b."""
    for key, value in row.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _kind(value: Any) -> str | None:
    if value is None or value == []:
        return None
    if isinstance(value, list) and (types := set(map(type, value))) <= {int, float}:
        return "fractions" if float in types else "integers"
    return {str: "text", int: "number", float: "number"}.get(type(value), "other")


def _template(keys: list[str], kinds: list[set[str | None]], source: str, unit: str) -> Table:
    """A table with no rows. Lists of integers become text, like other cells, since float64 would round a hash."""
    names = column_names(keys, source)
    types = [pa.large_list(pa.float64()) if kind - {"integers"} == {"fractions"} else pa.string() for kind in kinds]
    table = Table(source, names, [pa.array([], kind) for kind in types], np.arange(0), unit)
    texts = frozenset(name for name, kind in zip(names, kinds, strict=True) if kind == {"text"})
    numbers = frozenset(name for name, kind in zip(names, kinds, strict=True) if kind == {"number"})
    return replace(table, declared_text=texts, declared_numbers=numbers)


def _column(values: list[Any], kind: pa.DataType, key: str, table: Table) -> pa.Array:
    if pa.types.is_string(kind):
        return pa.array([cell if cell is None or isinstance(cell, str) else json.dumps(cell) for cell in values], kind)
    try:
        return pa.array(values, kind)
    except (pa.ArrowException, OverflowError):
        row = next((row for row, value in enumerate(values) if _kind(value) not in ("fractions", "integers", None)), 0)
        raise ValueError(f"{table.place(row)}: {quoted(key)} holds {quoted(values[row])}, not a vector.") from None
