"""Named columns of cells, each row with its place in the file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..runtime.cached import cached_property
from ..runtime.memory import allocate_result
from .cells import AmbiguousNumberError, Numbers, folded, read_numbers, tidy
from .notes import listing, quoted
from .vector_cells import holds_vectors, stores_vectors, vector_cells

MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 131_072  # the limit of Python's csv module


@dataclass(frozen=True)
class ReadOptions:
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    expected_names: Sequence[str] = ()  # a row of these is the header, whatever else it looks like


@dataclass(frozen=True)
class Table:
    """Some rows of a file, with whatever the file says about its columns."""

    source: str
    names: list[str]
    columns: list[pa.Array]  # of text as it is spelt, or of numbers or vectors where the file stores them as such
    lines: np.ndarray
    unit: str = "line"  # what `lines` counts: "line" or "row"
    has_header: bool = True
    decimal: str | None = "."
    declared_text: frozenset[str] = frozenset()  # stored as text by a format that could have stored numbers
    declared_numbers: frozenset[str] = frozenset()
    declared_levels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of each column of categories
    index_names: frozenset[str] = frozenset()  # columns that only name the rows, such as a pandas index
    label_name: str | None = None  # where the format has a place for the label, as LIBSVM does

    def __post_init__(self) -> None:
        for name, column in zip(self.names, self.columns, strict=True):
            if pa.types.is_string(column.type) and column.nbytes > MAX_CELL_CHARACTERS:
                row = pc.index(pc.greater(pc.utf8_length(column), MAX_CELL_CHARACTERS), True).as_py()
                if row >= 0:
                    limit = f"the limit of {MAX_CELL_CHARACTERS:,} characters"
                    raise ValueError(f"{self.place(row)}: the cell in {quoted(name)} is longer than {limit}.")

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {folded(name): position for position, name in enumerate(self.names)}

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._positions

    def __getitem__(self, name: str) -> pa.Array:
        """The column as numbers or as text."""
        column = self.stored(name)
        return printed(column) if stores_vectors(column.type) else column

    def stored(self, name: str) -> pa.Array:
        """The column as the file stores it, which may be as vectors."""
        return self.columns[self._positions[folded(name)]]

    def resolve(self, wanted: str) -> str:
        """The name of the column that a user gave by name, or by position from 1 (from -1 for the last)."""
        if wanted in self:
            return self.names[self._positions[folded(wanted)]]
        if wanted.removeprefix("-").isdecimal() and 1 <= abs(position := int(wanted)) <= len(self.names):
            return self.names[position - 1 if position > 0 else position]
        raise ValueError(
            f"{self.source} has no column {quoted(wanted)}. "
            f"Give a position from 1 to {len(self.names)}, or one of {listing(self.names)}."
        )

    def resolve_all(self, wanted: Sequence[str]) -> list[str]:
        """As `resolve`, where each entry may also be several, with commas between."""
        return [self.resolve(one) for entry in wanted for one in ([entry] if entry in self else entry.split(","))]

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}"

    def take(self, rows: np.ndarray) -> "Table":
        return replace(self, columns=[column.take(rows) for column in self.columns], lines=self.lines[rows])

    def numbers(self, name: str) -> Numbers:
        try:
            return read_numbers(self[name], self.decimal)
        except AmbiguousNumberError as error:
            row = pc.index(pc.ascii_trim_whitespace(self[name]), str(error)).as_py()
            raise ValueError(
                f"{self.place(row)}: the mark in {quoted(error)} ({quoted(name)}) may be for decimals or thousands. "
                "Pass --decimal comma or --decimal point."
            ) from None

    def holds_vectors(self, name: str) -> bool:
        return name not in self.declared_levels and holds_vectors(self.stored(name))

    def vectors(self, name: str) -> np.ndarray | None:
        """A float64 row for each cell, with NaN for what is missing. None if the column holds no vectors."""
        if not self.holds_vectors(name):
            return None
        entries, lengths = vector_cells(self.stored(name))
        filled = np.flatnonzero(lengths)
        width = int(lengths[filled[0]]) if len(filled) else 0
        for row in filled[lengths[filled] != width][:1]:
            fault = f"{quoted(name)} holds {lengths[row]:,} numbers, where the first has {width:,}"
            raise ValueError(f"{self.place(row)}: {fault}. Correct it, or leave the column out with --drop.")
        values, is_word = read_numbers(entries, ".")
        for place in np.flatnonzero(is_word)[:1].tolist():
            fault = f"the vector in {quoted(name)} holds {quoted(entries[place])}, which is no number"
            raise ValueError(f"{self.place(filled[place // width])}: {fault}.")
        (rows,) = allocate_result((len(self), width), np.float64, way_out="Use a sample of the rows.")
        rows[lengths == 0] = np.nan
        rows[filled] = values.reshape(len(filled), width)
        return rows


def printed(column: pa.Array) -> pa.Array:
    """Cells that Arrow cannot turn into text, such as lists and raw bytes, as Python prints them."""
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def unnamed(position: int) -> str:
    return f"column {position + 1}"


def column_names(cells: Sequence[str], source: str) -> list[str]:
    """A distinct name for each cell of a header."""
    check_width(len(cells), source)
    names = []
    uses = Counter[str]()
    for position, cell in enumerate(cells):
        name = base = tidy(cell) or unnamed(position)
        while folded(name) in uses:
            uses[folded(base)] += 1
            name = f"{base} ({uses[folded(base)]})"
        uses[folded(name)] = 1
        names.append(name)
    return names


def check_width(columns: int, source: str) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")
