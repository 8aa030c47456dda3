"""LIBSVM and SVMlight: each line is a label, and then place:value for the values that are not 0."""

import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..runtime.memory import spans
from .notes import Notes
from .table import ReadOptions, Table, check_width
from .text import Text

LABEL = "label"
_CELLS_AT_ONCE = 2**22
_FEATURE = re.compile(r"feature ([0-9]+)")
_LABEL_NUMBER = re.compile(r"[-+.,0-9e]+")
_LINE = re.compile(r"\s*([+-]?[\w.]+(e[+-][0-9]+)?(,[0-9]+)*)(\s+qid:[0-9]+)?(\s+[0-9]+:[\w.+-]+)*+\s*")


def is_libsvm(lines: list[str]) -> bool:
    rows = [row for row in map(_without_comment, lines) if row]
    matching = [row for row in rows if _LINE.fullmatch(row)]
    return 2 * len(matching) > len(rows) and any(":" in row for row in matching)


def read_libsvm(text: Text, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    """A column is named after its place, so files agree whether they count from 0 or from 1, and however wide."""
    blocks = []
    for lines in text.filled_lines():
        rows = {
            number: _without_comment(line).split(None, 1) for number, line in lines.items() if _without_comment(line)
        }
        for number, row in rows.items():
            # A title would pass for the label of a row of zeros, and a first value for the label that a line lacks.
            if ":" in row[0] or (len(row) == 1 and not _LABEL_NUMBER.fullmatch(row[0])):
                raise ValueError(f"{text.source}, line {number} is not LIBSVM, as most lines are.")
        if rows:
            labels = pa.array([row[0] for row in rows.values()], pa.string())
            values = _values({number: "".join(row[1:]) for number, row in rows.items()}, text.source)
            blocks.append((np.array(list(rows), np.int64), labels, values))
    expected = [int(found[1]) for found in map(_FEATURE.fullmatch, options.expected_names) if found]
    first = min(1, *expected, *(values.indices.min(initial=1) for _, _, values in blocks))
    last = max(1, *expected, *(int(values.indices.max(initial=1)) for _, _, values in blocks))
    check_width(last - first + 1, text.source)
    names = [*(f"feature {place}" for place in range(first, last + 1)), LABEL]
    is_whole = all((values.data % 1 == 0).all() and (abs(values.data) <= 2**53).all() for _, _, values in blocks)
    for numbers, labels, values in blocks:
        values = values.astype(np.int64) if is_whole else values
        values.resize(len(numbers), last + 1)
        for span in spans(len(numbers), _CELLS_AT_ONCE // len(names)):
            columns = [*map(pa.array, values[span].toarray("F").T[first:]), labels[span]]
            yield Table(
                text.source, names, columns, numbers[span], declared_numbers=frozenset(names[:-1]), label_name=LABEL
            )


def _without_comment(line: str) -> str:
    return line.partition("#")[0].strip()


def _values(pairs: dict[int, str], source: str) -> Any:
    """A SciPy matrix from each line's place:value pairs."""
    from sklearn.datasets import load_svmlight_file

    # scikit-learn would turn the labels into floats, so they are kept apart, and it gets a 0 for each.
    content = "".join(f"0 {line}\n" for line in pairs.values())
    try:
        return load_svmlight_file(io.BytesIO(content.encode()), zero_based=True)[0]
    except (ValueError, OverflowError) as error:
        if len(pairs) == 1:
            raise ValueError(f"{source}, line {min(pairs)} is not LIBSVM, as most lines are ({error}).") from None
        lines = list(pairs.items())
        for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):  # one of them raises, and names the line
            _values(dict(half), source)
        raise
