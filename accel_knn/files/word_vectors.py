"""word2vec, fastText and GloVe text: each line is a key and its numbers, with single spaces and no quoting.

word2vec and fastText start with a line that gives the counts of rows and of numbers in a row. GloVe does not.
"""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .notes import Notes, quoted
from .table import ReadOptions, Table
from .text import Text

_COUNTS = re.compile(r"([0-9]+) ([0-9]+)")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# A first field like this belongs to some other table: it is a number, is in quotes, or runs on past a separator.
_NO_WORD = re.compile(rf"""{_NUMBER.pattern}|".+"|'.+'|.*[,;|\t]\W?{_NUMBER.pattern}|""")


def is_word_vectors(lines: list[str]) -> bool:
    rows = [line.rstrip(" ").split(" ") for line in lines]
    if counts := _COUNTS.fullmatch(lines[0].strip()):
        return len(rows) > 1 and int(counts[2]) > 1 and len(rows[1]) == int(counts[2]) + 1
    keys = [row[0] for row in rows]
    # A table's first column could be its classes, which repeat, and its last the classes' numbers, which are whole.
    return (
        len(rows[0]) > 2
        and all(len(row) == len(rows[0]) and all(map(_NUMBER.fullmatch, row[1:])) for row in rows)
        and len(set(keys)) == len(keys)
        and 2 * sum(bool(_NO_WORD.fullmatch(key)) for key in keys) < len(keys)
        and any(float(row[-1]) % 1 for row in rows)
    )


def read_word_vectors(text: Text, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    counts = _COUNTS.fullmatch(text.first_lines[0].strip())
    width = int(counts[2]) if counts else text.first_lines[0].rstrip(" ").count(" ")
    notes.say(f"{text.source} is read as {'word2vec' if counts else 'GloVe'} text (--delimiter ' ' overrules this).")
    rows = 0
    for block, lines in enumerate(text.filled_lines()):
        if counts and block == 0:
            del lines[min(lines)]
        rows += len(lines)
        yield _table(lines, width, text.source)
    if counts and rows != int(counts[1]):
        raise ValueError(f"{text.source} has {rows:,} vectors, where its first line promises {int(counts[1]):,}.")


def _table(lines: dict[int, str], width: int, source: str) -> Table:
    keys = []
    bodies = []
    for number, line in lines.items():
        line = line.rstrip(" ")
        spaces_in_key = line.count(" ") - width  # a few of GloVe's keys have some, as ". . ." does
        *words, body = line.split(" ", max(0, spaces_in_key) + 1)
        if spaces_in_key < 0 or (spaces_in_key and _NUMBER.fullmatch(words[-1])):
            raise ValueError(f"{source}, line {number} has {line.count(' '):,} numbers, where the first has {width:,}.")
        keys.append(" ".join(words))
        bodies.append(body)
    entries = pc.split_pattern(pa.array(bodies, pa.string()), " ").flatten()
    numbers = np.array(list(lines), np.int64)
    try:
        vectors = pa.FixedSizeListArray.from_arrays(entries.cast(pa.float64()), width)
    except pa.ArrowInvalid:
        place = next(place for place, entry in enumerate(entries.to_pylist()) if not _NUMBER.fullmatch(entry))
        fault = f"{quoted(entries[place])}, which is no number"
        raise ValueError(f"{source}, line {numbers[place // width]} has {fault}.") from None
    columns = [pa.array(keys, pa.string()), vectors]
    key = frozenset(["key"])
    return Table(source, ["key", "vector"], columns, numbers, has_header=False, declared_text=key, index_names=key)
