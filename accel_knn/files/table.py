"""Named columns of cells, each row with its place in the file."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..runtime.cached import cached_property
from ..runtime.memory import allocate_result
from .cells import AmbiguousNumberError, Numbers, folded, read_numbers, tidy, with_decimal_points
from .notes import Notes, listing, quoted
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
    declared_dates: Mapping[str, str] = field(default_factory=dict)  # formats, as `strptime` takes them
    duration_units: Mapping[str, str] = field(default_factory=dict)  # what the cells count: s, ms, us or ns
    index_names: frozenset[str] = frozenset()  # columns that only name the rows, such as a pandas index
    label_name: str | None = None  # where the format has a place for the label, as LIBSVM does
    files: Sequence[str] = ()  # where the rows come from a folder or from several files
    file_of_row: np.ndarray | None = None  # places in `files`

    def __post_init__(self) -> None:
        for name, column in zip(self.names, self.columns, strict=True):
            if pa.types.is_string(column.type) and column.get_total_buffer_size() > MAX_CELL_CHARACTERS:
                if (pc.max(pc.binary_length(column)).as_py() or 0) <= MAX_CELL_CHARACTERS:
                    continue
                row = pc.index(pc.greater(pc.utf8_length(column), MAX_CELL_CHARACTERS), True).as_py()
                if row >= 0:
                    limit = f"the limit of {MAX_CELL_CHARACTERS:,} characters"
                    raise ValueError(f"{self.place(row)}: the cell in {quoted(name)} is longer than {limit}.")

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def _finder(self) -> "NameFinder":
        return NameFinder(self.names, self.source)

    def __contains__(self, name: str) -> bool:
        return self._finder.position(name) is not None

    def __getitem__(self, name: str) -> pa.Array:
        """The column as numbers or as text."""
        column = self.stored(name)
        return printed(column) if stores_vectors(column.type) else column

    def stored(self, name: str) -> pa.Array:
        """The column as the file stores it, which may be as vectors."""
        return self.columns[self._finder[name]]

    def lacking(self, wanted: Sequence[str], others: Sequence[str] = ()) -> list[str]:
        return self._finder.lacking(wanted, others)

    def resolve(self, wanted: str) -> str:
        """The name of the column that a user gave by name, or by position from 1 (from -1 for the last)."""
        if wanted in self:
            return self.names[self._finder[wanted]]
        if wanted.removeprefix("-").isdecimal() and 1 <= abs(position := int(wanted)) <= len(self.names):
            return self.names[position - 1 if position > 0 else position]
        raise ValueError(
            f"{self.source} has no column {quoted(wanted)}. "
            f"Give a position from 1 to {len(self.names)}, or one of {listing(self.names)}."
        )

    def resolve_all(self, wanted: Sequence[str]) -> list[str]:
        return list(map(self.resolve, self.split_names(wanted)))

    def split_names(self, wanted: Sequence[str]) -> list[str]:
        """Each entry is one column, or several with commas between."""
        return [one for entry in wanted for one in ([entry] if entry in self else entry.split(","))]

    def file(self, row: int) -> str:
        return self.source if self.file_of_row is None else self.files[self.file_of_row[row]]

    def place(self, row: int) -> str:
        return f"{self.file(row)}, {self.unit} {self.lines[row]}"

    def report(self, notes: Notes, event: str, rows: np.ndarray) -> None:
        """Count an event at these rows, given by position or as a mask."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        notes.count(event, self.lines[rows], self.unit, (self.file(int(row)) for row in rows) if self.files else None)

    def take(self, rows: np.ndarray) -> "Table":
        columns = [column.take(rows) for column in self.columns]
        file_of_row = None if self.file_of_row is None else self.file_of_row[rows]
        return replace(self, columns=columns, lines=self.lines[rows], file_of_row=file_of_row)

    def reads_like(self, other: "Table") -> bool:
        """Whether joining the two tables would leave every cell's type and meaning as they are."""
        fields = "unit", "decimal", "declared_text", "declared_numbers", "duration_units"
        has_same_types = [column.type for column in self.columns] == [column.type for column in other.columns]
        return has_same_types and all(getattr(self, name) == getattr(other, name) for name in fields)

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

    def vectors(self, name: str) -> np.ndarray:
        """A float64 row for each cell, with NaN for what is missing."""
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


class NameFinder:
    """Finds a column by its exact name, or else by the only name that differs from it in case or typography."""

    def __init__(self, names: Sequence[str], source: str) -> None:
        self._names = names
        self._source = source
        self._exact = {name: position for position, name in enumerate(names)}
        self._alike: dict[str, list[str]] = {}
        for name in names:
            self._alike.setdefault(folded(name), []).append(name)

    def __getitem__(self, name: str) -> int:
        if (position := self.position(name)) is None:
            raise KeyError(name)
        return position

    def position(self, name: str) -> int | None:
        if (position := self._exact.get(name, self._exact.get(tidy(name)))) is not None:
            return position
        alike = self._alike.get(folded(name), [])
        if len(alike) > 1:
            raise ValueError(f"{quoted(name)} could be any of {listing(alike)} in {self._source}. Use the exact name.")
        return self._exact[alike[0]] if alike else None

    def lacking(self, wanted: Sequence[str], others: Sequence[str] = ()) -> list[str]:
        """Those of `wanted` that have no column. T does not stand in for t if T is itself wanted, or among `others`."""
        taken = {*wanted, *others}
        found = {name: self.position(name) for name in wanted}
        return [name for name, at in found.items() if at is None or name != self._names[at] in taken]


def joined(tables: Sequence[Table]) -> Table:
    """Tables with the same names, end to end."""
    first = tables[0]
    if len(tables) == 1:
        return first
    marks = {table.decimal for table in tables if table.decimal}
    if len(marks) > 1:
        tables = [replace(t, columns=[*map(with_decimal_points, t.columns)]) if t.decimal == "," else t for t in tables]
    try:
        columns = [_joined_column(parts) for parts in zip(*(table.columns for table in tables), strict=True)]
    except pa.ArrowInvalid:
        fault = f"{first.source} has a column of over 2 GB, which is the limit"
        raise ValueError(f"{fault}. Use a sample of its rows.") from None
    levels = {  # Each part, and each row group of a Parquet file, has its own.
        name: list(dict.fromkeys(level for table in tables for level in table.declared_levels.get(name, ())))
        for name in first.declared_levels
    }
    numbers = frozenset().union(*(table.declared_numbers for table in tables))
    table = replace(
        first,
        columns=columns,
        lines=np.concatenate([table.lines for table in tables]),
        decimal="." if "." in marks else next(iter(marks), None),
        declared_levels=levels,
        declared_numbers=numbers,
        declared_text=first.declared_text - numbers,
        file_of_row=None,
    )
    if not first.files:
        return table
    places: dict[str, int] = {}
    rows = [np.array([places.setdefault(f, len(places)) for f in each.files])[each.file_of_row] for each in tables]
    return replace(table, files=[*places], file_of_row=np.concatenate(rows))


def _joined_column(parts: Sequence[pa.Array]) -> pa.Array:
    """One part may store whole numbers where another, which has a gap, stores floats."""
    if len({part.type for part in parts}) == 1:
        return pa.concat_arrays(parts)
    filled = [pa.schema({"": part.type}) for part in parts if part.null_count < len(part)]
    try:
        kind = pa.unify_schemas(filled, promote_options="permissive").types[0]
        return pa.concat_arrays([p.cast(kind) if p.null_count < len(p) else pa.nulls(len(p), kind) for p in parts])
    except (pa.ArrowException, ValueError):
        return pa.concat_arrays([printed(p) if stores_vectors(p.type) else p.cast(pa.string()) for p in parts])


def evenly_spaced(count: int, size: int) -> np.ndarray:
    """The positions of at most `size` of `count` items, from the first to the last."""
    return np.linspace(0, count - 1, min(count, size)).astype(int)


def printed(column: pa.Array) -> pa.Array:
    """Cells that Arrow cannot turn into text, such as lists and raw bytes, as Python prints them."""
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def unnamed(position: int) -> str:
    return f"column {position + 1}"


def column_names(cells: Sequence[str], source: str, key: Callable[[str], str] = str) -> list[str]:
    """A name for each cell of a header. One whose `key` has come before gets a number."""
    check_width(len(cells), source)
    names = []
    uses = Counter[str]()
    for position, cell in enumerate(cells):
        name = base = tidy(cell) or unnamed(position)
        while key(name) in uses:
            uses[key(base)] += 1
            name = f"{base} ({uses[key(base)]})"
        uses[key(name)] = 1
        names.append(name)
    return names


def refuse_lacking(names: Sequence[str], source: str) -> None:
    if names:
        raise ValueError(f"{source} lacks the column{'s' * (len(names) > 1)} {listing(names)}.")


def check_width(columns: int, source: str) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")
