"""Which columns are features, and how a table's cells become their values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..memory import allocate_result
from .notes import Notes, listing, quoted
from .roles import IDENTIFYING, Role, holds_numbers, numeric_role, text_role
from .table import Table, unnamed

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
            way_out = "--keep overrules this." if ignored else "If it has more columns, pass --delimiter."
            raise ValueError(f"{table.source} has no feature beside the target {quoted(target)}.{reasons} {way_out}")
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
        shape = len(self.features), len(table)
        values = allocate_result(shape, np.float64, way_out="Use a sample of the rows.")[0].T
        words_in_row, numeric = np.zeros(len(table), np.int64), 0
        for place, (name, levels) in enumerate(self.features):
            if levels is None:
                values[:, place], is_word = _numbers(table, name, notes)
                words_in_row, numeric = words_in_row + is_word, numeric + 1
            else:
                values[:, place] = _codes(table, name, levels, notes)
        # Two markers, such as "unknown", can meet in a row by chance. Units stand first.
        is_text = words_in_row > max(2, numeric / 2)
        is_text[:1] |= words_in_row[:1] > max(1, numeric / 2)
        for row in np.flatnonzero(is_text)[:1]:
            raise ValueError(f"{table.place(row)} has text in most numeric columns, like units or a header. Remove it.")
        return values


def _examine(table: Table, name: str, leads_unnamed: bool, notes: Notes) -> tuple[Role, Feature]:
    numbers = table.numbers(name)
    if holds_numbers(table, name, numbers):
        return numeric_role(name, numbers.values, leads_unnamed), Feature(name)
    categories = table.categories(name)
    role = text_role(name, categories)
    if role == Role.CATEGORIES and not np.isnan(numbers.values).all():
        example = table[name][int(numbers.is_word.argmax())]
        notes.say(f"{quoted(name)} mixes numbers with words, such as {quoted(example)}, and is read as categories.")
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
    if len(words) > max(1, int(np.isfinite(values).sum())):
        example = quoted(table[name][int(words[0])])
        raise ValueError(f"{table.place(words[0])}: {quoted(name)} should hold numbers, but holds text like {example}.")
    notes.count(f"Cells of {quoted(name)} that are no number, read as missing", table.lines[words], table.unit)
    return values, is_word


def _codes(table: Table, name: str, levels: list[str], notes: Notes) -> np.ndarray:
    found, code_of = table.categories(name), {key: code for code, key in enumerate(levels)}
    codes = np.array([*(code_of.get(key, UNSEEN) for key in found.keys), np.nan])[found.codes]
    notes.count(f"Cells of {quoted(name)} with a category unseen in training", table.lines[codes == UNSEEN], table.unit)
    return codes
