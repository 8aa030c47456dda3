"""Weka's ARFF: a list of attributes, and then delimited text."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from .cells import read_number
from .delimited import Dialect, TextBlocks, open_text
from .layout import Layout
from .notes import Notes
from .table import ReadOptions, Table, check_width, column_names

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'((?:\\.|[^'\\])*)'|"([^"]*)"|([^\s{]+))\s*(.+)""", re.IGNORECASE)


def read_arff(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    with open_text(path, options.encoding) as stream:
        text = TextBlocks(stream, str(path))
        attributes = _read_attributes(text, path)
        names = column_names([name for name, _ in attributes], str(path))
        words = frozenset(name for name, (_, kind) in zip(names, attributes, strict=True) if _has_word_levels(kind))
        layout = Layout(str(path), names, len(names), text.lines_read + 1, declared_text=words)
        block = text.read_block()
        if re.search(r"^[ \t]*\{", block, re.MULTILINE):
            raise ValueError(f"{path} is sparse ARFF, which is not supported. Save it in the dense form.")
        quote = max("'\"", key=lambda mark: len(re.findall(rf"[\n,] *{mark}", "\n" + block)))
        dialect = Dialect("," if "," in block or "\t" not in block else "\t", quote, escape="\\", comment="%")
        yield from chain([layout.gather(text.records(block, dialect), notes)], text.tables(layout, dialect, notes))


def _read_attributes(text: TextBlocks, path: Path) -> list[tuple[str, str]]:
    """Each attribute's name and type."""
    attributes: list[tuple[str, str]] = []
    for line in map(str.strip, iter(text.read_line, "")):
        text.lines_read += 1
        if line.lower().startswith("@data") and attributes:
            return attributes
        if line.lower().startswith("@attribute"):
            found = _ATTRIBUTE.match(line)
            if not found or found[4].lower().startswith("relational"):
                raise ValueError(f"{path}, line {text.lines_read}: this attribute is malformed or relational.")
            attributes.append((found[1] or found[2] or found[3] or "", found[4]))
            check_width(len(attributes), str(path))
    raise ValueError(f"{path} is not ARFF: it has no @attribute lines followed by @data.")


def _has_word_levels(kind: str) -> bool:
    levels = kind[1:].partition("}")[0].split(",") if kind.startswith("{") else []
    return any(read_number(level.strip(" \t'\"")) is None for level in levels)
