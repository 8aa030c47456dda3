"""LIBSVM and SVMlight: each line is a label, and then place:value for the values that are not 0."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..runtime.memory import spans
from .notes import Notes
from .table import ReadOptions, Table, check_width
from .text import Text

LABEL = "label"
_MAX_BATCH_CELLS = 2**22
_FEATURE = re.compile(r"feature ([0-9]+)")
_LABEL_NUMBER = re.compile(r"[-+.,0-9e]+")
_LINE = re.compile(r"([+-]?[\w.]+(e[+-][0-9]+)?(,[0-9]+)*|[0-9]+:[\w.+-]+)(\s+qid:[0-9]+)?(\s+[0-9]+:[\w.+-]+)*+")
_TIMES = re.compile(r"([0-9]+:[0-9][0-9]\s*)+")


class Libsvm(NamedTuple):
    """A whole file."""

    source: str
    lines: np.ndarray
    labels: pa.Array  # blank where a line has none
    values: Any  # a SciPy matrix, whose columns are the places as the file counts them

    def matrix(self, places: range) -> Any:
        self.values.resize(len(self.lines), places.stop)
        return self.values[:, places.start :]

    def tables(self, places: range) -> Iterator[Table]:
        """A column is named after its place, so files agree whether they count from 0 or from 1, and however wide."""
        check_width(len(places), self.source)
        names = [*(f"feature {place}" for place in places), LABEL]
        values = self.matrix(places)
        if (values.data % 1 == 0).all() and (abs(values.data) <= 2**53).all():
            values = values.astype(np.int64)
        numbers = frozenset(names[:-1])
        for span in spans(len(self.lines), _MAX_BATCH_CELLS // len(names)):
            columns = [*map(pa.array, values[span].toarray("F").T), self.labels[span]]
            yield Table(self.source, names, columns, self.lines[span], declared_numbers=numbers, label_name=LABEL)


def is_libsvm(lines: list[str]) -> bool:
    rows = [row for row in map(_without_comment, lines) if row]
    matching = [row for row in rows if _LINE.fullmatch(row)]
    has_pairs = any(":" in row and len(row.split()) > 1 and not _TIMES.fullmatch(row) for row in matching)
    return 2 * len(matching) > len(rows) and has_pairs


def read_libsvm(text: Text, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    file = parse_libsvm(text)
    return file.tables(places_in([file], options.expected_names))


def places_in(files: Sequence[Libsvm], names: Sequence[str] = ()) -> range:
    """The places that cover these files and the features among these names."""
    used = [1, *(int(found[1]) for found in map(_FEATURE.fullmatch, names) if found)]
    used += [int(end(file.values.indices, initial=1)) for file in files for end in (np.min, np.max)]
    return range(min(used), max(used) + 1)


def parse_libsvm(text: Text) -> Libsvm:
    from scipy.sparse import vstack

    numbers: list[int] = []
    labels = []
    blocks = []
    for lines in text.filled_lines():
        pairs = {}
        for number, line in lines.items():
            if not (row := _without_comment(line)):
                continue
            label, *rest = ("", row) if ":" in row.split(None, 1)[0] else row.split(None, 1)
            if not rest and not _LABEL_NUMBER.fullmatch(label):  # A title would pass for a row of zeros.
                raise ValueError(f"{text.source}, line {number} is not LIBSVM, as most lines are.")
            labels.append(label)
            pairs[number] = "".join(rest)
        numbers += pairs
        if pairs:
            blocks.append(_values(pairs, text.source))
    width = max(block.shape[1] for block in blocks)
    for block in blocks:
        block.resize(block.shape[0], width)
    return Libsvm(text.source, np.array(numbers, np.int64), pa.array(labels, pa.string()), vstack(blocks, "csr"))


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
