"""Which columns are features, and how a table's cells become their values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..files.cells import folded
from ..files.notes import Notes, listing, quoted
from ..files.table import Table, unnamed
from ..runtime.memory import allocate_result
from .roles import IDENTIFYING, MOST_MARKERS, Role, holds_numbers, is_saved_index, numeric_role, text_role

MAX_CATEGORIES = 1_000
UNSEEN = -1


class Feature(NamedTuple):
    name: str
    levels: list[str] | None = None  # the keys of its categories; None for numbers


@dataclass(frozen=True)
class Schema:
    columns: list[str]  # all of the training file's, in order
    target: str
    features: list[Feature]
    ignored: dict[str, Role]

    @classmethod
    def infer(cls, table: Table, target: str, drop: Sequence[str], keep: Sequence[str], notes: Notes) -> "Schema":
        for name in {*drop} & {*keep} | {*drop, *keep} & {target}:
            raise ValueError(f"{quoted(name)} can be only one of the target, dropped and kept.")
        features: list[Feature] = []
        ignored: dict[str, Role] = {}
        for position, name in enumerate(table.names):
            if name in drop:
                ignored[name] = Role.DROPPED
            elif name != target:
                role, feature = _examine(table, name, not features and name == unnamed(position), notes)
                if role in (Role.NUMBERS, Role.CATEGORIES) or name in keep:
                    features.append(_within_limit(feature))
                else:
                    ignored[name] = role
        if not features:
            reasons = "".join(f" {quoted(name)}: {role}." for name, role in list(ignored.items())[:10])
            fault = f"{table.source} has no feature beside the target {quoted(target)}"
            raise ValueError(f"{fault}.{reasons} --keep overrules this.")
        return cls(table.names, target, features, ignored)

    @property
    def identifiers(self) -> list[str]:
        return [name for name, role in self.ignored.items() if role in IDENTIFYING]

    def named(self, table: Table) -> Table:
        """`table`, checked to have every feature. One without a header takes its names by position."""
        features = [feature.name for feature in self.features]
        if not table.has_header:
            for names in (self.columns, [name for name in self.columns if name != self.target], features):
                if len(names) == len(table.names):
                    return replace(table, names=names)
            raise ValueError(
                f"{table.source} has no header and {len(table.names)} columns, where the training file has "
                f"{len(self.columns)} with its target. Add a header that names {listing(features)}."
            )
        if missing := [name for name in features if name not in table]:
            raise ValueError(f"{table.source} lacks the column{'s' * (len(missing) > 1)} {listing(missing)}.")
        return table

    def values(self, table: Table, notes: Notes) -> np.ndarray:
        """A column for each feature: its numbers or category codes, and NaN where a cell is missing."""
        _refuse_repeated_header(table)
        shape = len(self.features), len(table)
        values = allocate_result(shape, np.float64, way_out="Use a sample of the rows.")[0].T
        is_word: dict[str, np.ndarray] = {}
        for place, (name, levels) in enumerate(self.features):
            if levels is None:
                values[:, place], is_word[name] = _numbers(table, name, notes)
            else:
                values[:, place] = _codes(table, name, levels, notes)
        _refuse_rows_of_text(table, is_word)
        return values


def _refuse_repeated_header(table: Table) -> None:
    """As where files were joined end to end."""
    if not table.has_header or not all(pa.types.is_string(column.type) for column in table.columns):
        return
    named = [name for position, name in enumerate(table.names) if name != unnamed(position)]
    for row in pc.indices_nonzero(pc.equal(table[named[-1]], named[-1]))[:1].to_pylist() if named[1:] else []:
        if all(folded(table[name][row].as_py() or "") == folded(name) for name in named):
            raise ValueError(f"{table.place(row)} repeats the header. Remove it.")


def _refuse_rows_of_text(table: Table, is_word: dict[str, np.ndarray]) -> None:
    """Markers such as "unknown" can fill a row too, but they are few, and other rows have them as well."""
    words_in_row = sum(is_word.values(), np.zeros(len(table), np.int64))
    suspect = words_in_row > max(MOST_MARKERS, len(is_word) / 2)
    suspect[:1] = words_in_row[:1] > max(1, len(is_word) / 2)  # units stand first
    for row in np.flatnonzero(suspect).tolist():
        words = {name: table[name][row] for name, flags in is_word.items() if flags[row]}
        are_units = row == 0 and len(table) > 1 and all(table[n].index(w, 1).as_py() < 0 for n, w in words.items())
        if are_units or len(set(words.values())) > MOST_MARKERS:
            raise ValueError(f"{table.place(row)} has text in most numeric columns, like units or a header. Remove it.")


def _examine(table: Table, name: str, leads_unnamed: bool, notes: Notes) -> tuple[Role, Feature]:
    numbers = table.numbers(name)
    if holds_numbers(table, name, numbers):
        role = numeric_role(name, numbers.values, leads_unnamed)
        is_index = role == Role.NUMBERS and is_saved_index(table, name, numbers.values)
        return Role.IDENTIFIER if is_index else role, Feature(name)
    categories = table.categories(name)
    role = text_role(name, categories)
    numeric = int(np.isfinite(numbers.values).sum())
    if numbers.is_word.any() and numeric > (0 if role == Role.CATEGORIES else numbers.is_word.sum()):
        row = int(numbers.is_word.argmax())
        example = f"{quoted(table[name][row])} ({table.unit} {table.lines[row]})"
        outcome = "categories" if role == Role.CATEGORIES else "text"
        notes.say(f"{quoted(name)} mixes numbers with words, such as {example}, and is read as {outcome}.")
    return role, Feature(name, categories.keys)


def _within_limit(feature: Feature) -> Feature:
    if feature.levels and len(feature.levels) > MAX_CATEGORIES:
        raise ValueError(
            f"{quoted(feature.name)} has {len(feature.levels):,} categories; the limit is {MAX_CATEGORIES:,}. "
            "Leave it out with --drop."
        )
    return feature


def _numbers(table: Table, name: str, notes: Notes) -> tuple[np.ndarray, np.ndarray]:
    values, is_word = table.numbers(name)
    words = np.flatnonzero(is_word)
    numeric = int(np.isfinite(values).sum())
    if len(words) > max(1, numeric) and (not numeric or len(table[name].take(words).unique()) > MOST_MARKERS):
        example = quoted(table[name][int(words[0])])
        raise ValueError(f"{table.place(words[0])}: {quoted(name)} should hold numbers, but holds text like {example}.")
    notes.count(f"Cells of {quoted(name)} that are no number, read as missing", table.lines[words], table.unit)
    return values, is_word


def _codes(table: Table, name: str, levels: list[str], notes: Notes) -> np.ndarray:
    found, code_of = table.categories(name), {key: code for code, key in enumerate(levels)}
    codes = np.array([*(code_of.get(key, UNSEEN) for key in found.keys), np.nan])[found.codes]
    notes.count(f"Cells of {quoted(name)} with a category unseen in training", table.lines[codes == UNSEEN], table.unit)
    return codes
