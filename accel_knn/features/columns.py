"""What one column is, and how its cells become values. Nothing here looks at the labels."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..files.cells import NO_NUMBER, Numbers, folded, has_leading_zero, read_number, spellings, tidy
from ..files.notes import Notes, quoted
from ..files.table import Table, evenly_spaced
from .dates import (
    POSIX_FIRST_YEAR,
    Clock,
    DateStyle,
    as_declared,
    is_date,
    is_lap_time,
    is_minutes_and_seconds,
    learn_style,
    read_dates,
)
from .levels import UNSEEN, Levels, Matching
from .options import ColumnOptions, DateOrder, LetterCase
from .roles import (
    MAX_CATEGORIES,
    MAX_MARKERS,
    Role,
    are_markers,
    are_slips,
    has_identifier_name,
    holds_numbers,
    is_saved_index,
    is_stored_as_text,
    numeric_role,
    text_role,
)
from .units import Unit, find_unit, percent_unit, read_amounts, unit_of_numbers

_SAMPLED_SPELLINGS = 200


@dataclass(frozen=True)
class Feature:
    name: str
    role: Role  # numbers, dates, categories or vectors
    levels: Levels | None = None  # of categories
    width: int = 1  # the length of a vector
    date_order: DateOrder | None = None  # where the training file needed one
    # The defaults below are how models of format versions 1 and 2 read their cells.
    first_year: int = POSIX_FIRST_YEAR  # this and `clock` as in `DateStyle`
    clock: str = Clock.HOURS
    unit: Unit | None = None
    date_format: str | None = None  # as the training file declared it; it serves files that declare none
    follows_declarations: bool = False  # a file's format of dates, and the permutation of a tensor's axes

    def read(self, table: Table, notes: Notes) -> Numbers:
        """A row of `width` values for each cell: numbers, days or a category's code, and NaN for a gap."""
        if self.role == Role.VECTORS:
            return Numbers(self._vectors(table), np.zeros(len(table), bool))
        if self.levels is not None:
            return Numbers(self._codes(self.levels, table, notes)[:, None], np.zeros(len(table), bool))
        if self.role == Role.DATES:
            declared = table.declared_dates.get(self.name, self.date_format) if self.follows_declarations else None
            cells = as_declared(table, self.name, declared)
            values, is_word = read_dates(cells, self.name, DateStyle(self.date_order, self.first_year, self.clock))
        else:
            values, is_word = read_amounts(table, self.name, self.unit)
        self._report_words(table, np.flatnonzero(is_word), np.isfinite(values), notes)
        return Numbers(values[:, None], is_word)

    def _report_words(self, table: Table, words: np.ndarray, is_readable: np.ndarray, notes: Notes) -> None:
        """A few unreadable cells count as missing. A column that is mostly unreadable, in any one file, is refused."""
        if not len(words):
            return
        name = quoted(self.name)
        cells = table[self.name].take(words)
        if self.date_order:
            for row, cell in zip(words, cells.to_pylist(), strict=True):
                if is_date(str(cell)):
                    fault = f"{quoted(cell)} in {name} is no date when read {self.date_order}"
                    raise ValueError(f"{table.place(row)}: {fault}. Correct it, or give the order with --dates.")
        files = np.zeros(len(table), np.int64) if table.file_of_row is None else table.file_of_row
        readable = np.bincount(files, is_readable)
        for file in np.flatnonzero(np.bincount(files[words], minlength=len(readable)) > np.maximum(1, readable)):
            own = words[files[words] == file]
            if not is_readable.any() or len(table[self.name].take(own).unique()) > MAX_MARKERS:
                fault = f"{name} should hold {self.role}, but holds text like {quoted(table[self.name][int(own[0])])}"
                raise ValueError(f"{table.place(own[0])}: {fault}.")
        what = self.role.removesuffix("s")
        table.report(notes, f"Cells of {name} that are no {what}, read as missing", words)

    def _codes(self, levels: Levels, table: Table, notes: Notes) -> np.ndarray:
        codes = levels.codes(table, self.name)
        unseen = np.flatnonzero(codes == UNSEEN)
        name = quoted(self.name)
        table.report(notes, f"Cells of {name} with a category unseen in training", unseen)
        if levels.matching == Matching.TEXT:
            texts, _ = spellings(table[self.name].take(unseen))
            if any(map(levels.other_case_of, texts)):
                notes.say(f"Some of those in {name} differ from a known one only in letter case (see --case ignore).")
        return codes

    def _vectors(self, table: Table) -> np.ndarray:
        column = table.stored(self.name)
        if not self.follows_declarations and hasattr(column, "storage"):
            table = replace(table, names=[self.name], columns=[column.storage])
        try:
            vectors = table.vectors(self.name)
        except ValueError:
            if table.holds_vectors(self.name):
                raise
            vectors = None
        if vectors is None or (vectors.shape[1] != self.width and not table.holds_vectors(self.name)):
            texts, places = spellings(table[self.name])
            for row in np.flatnonzero(np.array([folded(text) not in NO_NUMBER for text in texts], bool)[places])[:1]:
                fault = f"{quoted(self.name)} should hold vectors, but holds {quoted(texts[places[row]])}"
                raise ValueError(f"{table.place(row)}: {fault}.")
            return np.full((len(table), self.width), np.nan)
        if not vectors.size:
            return np.full((len(table), self.width), np.nan)
        if vectors.shape[1] != self.width:
            raise ValueError(
                f"{table.source}: the vectors in {quoted(self.name)} have {vectors.shape[1]:,} numbers, "
                f"and those of the training file have {self.width:,}."
            )
        return vectors


def examine(table: Table, name: str, options: ColumnOptions, leads_unnamed: bool, notes: Notes) -> Feature | Role:
    """The column as a feature, or the reason why it is none. `numeric_role` explains `leads_unnamed`."""
    wanted = name in options.keep or name in options.numeric or name in options.categorical
    if name in table.index_names and not wanted:
        return Role.IDENTIFIER
    if name in options.categorical:
        return _as_categories(table, name, options, wanted, notes)
    if table.holds_vectors(name):
        width = table.vectors(name).shape[1]
        return Feature(name, Role.VECTORS, width=width, follows_declarations=True) if width else Role.EMPTY
    if name in options.numeric:
        return Feature(name, Role.NUMBERS, unit=find_unit(table, name))
    if name in table.declared_dates:
        return _as_dates(table, name, options.dates, notes)
    if name in table.declared_levels:
        return _as_categories(table, name, options, wanted, notes)

    numbers = table.numbers(name)
    if reason := reason_for_codes(table, name, numbers):
        found = _as_categories(table, name, options, wanted, notes)
        if isinstance(found, Feature):
            notes.say(f"{quoted(name)} is read as categories, since it {reason} (--numeric overrules this).")
        return found
    if holds_numbers(table, name, numbers):
        role = numeric_role(name, numbers.values, leads_unnamed)
        if role == Role.CONSTANT and np.isnan(numbers.values).any():
            # One number and gaps, such as 1 or blank, tell the rows apart only as two categories.
            return _as_categories(table, name, options, wanted, notes)
        if role == Role.NUMBERS and is_saved_index(table, name, numbers.values):
            role = Role.IDENTIFIER
        if role != Role.NUMBERS and not wanted:
            return role
        return Feature(name, Role.NUMBERS, unit=unit_of_numbers(table, name) or percent_unit(table, name))
    if _holds_dates(table, name):
        is_identifier = has_identifier_name(name) and not wanted
        return Role.IDENTIFIER if is_identifier else _as_dates(table, name, options.dates, notes)
    if (unit := find_unit(table, name)) and not (has_identifier_name(name) and not wanted):
        values = read_amounts(table, name, unit).values
        if len(np.unique(values[~np.isnan(values)])) > 1:
            notes.say(f"{quoted(name)} is read as numbers in {quoted(unit.name)} (--categorical overrules this).")
            return Feature(name, Role.NUMBERS, unit=unit)
    found = _as_categories(table, name, options, wanted, notes)
    _note_mixed_column(table, name, numbers, isinstance(found, Feature), notes)
    return found


def reason_for_codes(table: Table, name: str, numbers: Numbers) -> str | None:
    """Why a column is categories even if its cells look like numbers. None if there is no such reason."""
    if name in table.declared_levels:
        return "is declared as nominal"
    column = table[name]
    if name in table.declared_numbers or not pa.types.is_string(column.type) or not holds_numbers(table, name, numbers):
        return None
    is_number = ~np.isnan(numbers.values)
    if not is_number.any() or (numbers.values[is_number] % 1).any():
        return None
    cells = pc.utf8_trim_whitespace(column.filter(is_number))
    padded = cells.filter(pc.starts_with(cells, "0")).value_counts()
    padded_rows = sum(each["counts"] for each in padded.to_pylist() if has_leading_zero(each["values"]))
    # A lone 05 among numbers of all lengths is a slip, and no sign of a code.
    if padded_rows > 1 or (padded_rows and len(pc.utf8_length(cells).unique()) == 1):
        return "has leading zeros"
    return "is stored as text" if is_stored_as_text(table, name) else None


def without_marks(table: Table, marks: list[str] | None) -> Table:
    """The table with those of its cells blanked that the user's `marks` call missing."""
    if marks is None:
        return table
    numbers = [number for number in map(read_number, marks) if number is not None]
    columns = []
    for name, column in zip(table.names, table.columns, strict=True):
        if not table.holds_vectors(name):
            texts, places = spellings(column)
            marked = np.array([tidy(text) in marks for text in texts], bool)[places]
            if numbers:
                marked |= np.isin(table.numbers(name).values, numbers)
            column = pc.if_else(marked, pa.scalar(None, column.type), column)
        columns.append(column)
    return replace(table, columns=columns)


def _holds_dates(table: Table, name: str) -> bool:
    """Whether the column's cells are dates or times, but for slips and markers. A single date measures nothing."""
    texts, places = spellings(table[name])
    rows = np.bincount(places).tolist()
    sample = evenly_spaced(len(texts), _SAMPLED_SPELLINGS)
    has_laps = any(is_lap_time(texts[place]) for place in sample)
    dates = []  # the count of rows for each spelling
    words = []
    for place in sample:
        if is_date(texts[place]) or (has_laps and is_minutes_and_seconds(texts[place])):
            dates.append(rows[place])
        elif folded(texts[place]) not in NO_NUMBER:
            words.append(rows[place])
    return len(dates) > 1 and (are_slips(sum(words), sum(dates)) or are_markers(len(words), len(dates)))


def _as_dates(table: Table, name: str, order: DateOrder | None, notes: Notes) -> Feature:
    order, first_year, clock = learn_style(table, name, order, notes)
    feature = Feature(name, Role.DATES, date_order=order, first_year=first_year, clock=clock, follows_declarations=True)
    return replace(feature, date_format=table.declared_dates.get(name))


def _as_categories(table: Table, name: str, options: ColumnOptions, wanted: bool, notes: Notes) -> Feature | Role:
    if not wanted:
        # Letter case is no reason to stop, nor worth a note, in a column that will be left out.
        levels = Levels.learn(table, name, replace(options, case=options.case or LetterCase.KEEP), Notes())
        role = text_role(name, levels.names, levels.codes(table, name))
        if role != Role.CATEGORIES:
            return role
    levels = Levels.learn(table, name, options, notes)
    if len(levels) > MAX_CATEGORIES:
        raise ValueError(f"{quoted(name)} has {len(levels):,} categories; the limit is {MAX_CATEGORIES:,}.")
    return Feature(name, Role.CATEGORIES, levels)


def _note_mixed_column(table: Table, name: str, numbers: Numbers, is_feature: bool, notes: Notes) -> None:
    numeric = int(np.isfinite(numbers.values).sum())
    if numbers.is_word.any() and numeric > (0 if is_feature else numbers.is_word.sum()):
        row = int(numbers.is_word.argmax())
        place = table.place(row) if table.files else f"{table.unit} {table.lines[row]}"
        example = f"{quoted(table[name][row])} ({place})"
        outcome = "categories" if is_feature else "text"
        notes.say(f"{quoted(name)} mixes numbers with words, such as {example}, and is read as {outcome}.")
