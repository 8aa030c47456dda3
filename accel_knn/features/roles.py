"""Decides what a column is: numbers, categories, or no feature at all. It never looks at the target."""

import re
from enum import StrEnum
from itertools import takewhile

import numpy as np

from ..files.cells import Numbers, read_number
from ..files.table import Categories, Table, unnamed

_TYPO_SHARE = 0.05
_MANY_VALUES = 20
MOST_MARKERS = 3  # distinct words, such as "unknown" or "<0.1", among measurements
_PANDAS_INDEX = re.compile(r"unnamed: 0(\.\d+)*|__index_level_\d+__", re.IGNORECASE)
_ALWAYS_IDENTIFIES = {"id", "uuid", "guid", "identifier", "rownames", "rowname", "rowid"}
_MAY_IDENTIFY = {"index", "idx", "key", "no", "nr", "num", "number", "code", "serial", "row", "unnamed", "phone"}


class Role(StrEnum):
    NUMBERS = "numbers"
    CATEGORIES = "categories"
    IDENTIFIER = "identifier"
    COUNTER = "row counter"
    FREE_TEXT = "free text"
    CONSTANT = "constant"
    EMPTY = "empty"
    DROPPED = "dropped on request"


IDENTIFYING = (Role.IDENTIFIER, Role.COUNTER)


def holds_numbers(table: Table, name: str, numbers: Numbers) -> bool:
    """Whether the column's words, if it has any, are slips among numbers."""
    words, values = int(numbers.is_word.sum()), numbers.values[~np.isnan(numbers.values)]
    if any(read_number(level) is None for level in table.declared_levels.get(name, ())):
        return False
    if not words or (words < len(values) and words <= max(1, _TYPO_SHARE * len(values))):
        return True
    return len(table[name].filter(numbers.is_word).unique()) <= MOST_MARKERS and len(np.unique(values)) > _MANY_VALUES


def is_saved_index(table: Table, name: str, values: np.ndarray) -> bool:
    """Whole numbers that lead a header with no name are a data frame's index, however it was sampled or joined."""
    leading = takewhile(lambda place: table.names[place] == unnamed(place), range(len(table.names)))
    whole = not (values % 1 > 0).any() and not np.isnan(values).any()
    return table.has_header and name in map(unnamed, leading) and whole


def has_identifier_name(name: str) -> bool:
    words = _words(name)
    return bool(_PANDAS_INDEX.fullmatch(name)) or not _ALWAYS_IDENTIFIES.isdisjoint(words[:1] + words[-1:])


def name_may_identify(name: str) -> bool:
    words = _words(name)
    return has_identifier_name(name) or bool(words and (words[-1] in _MAY_IDENTIFY or words[0] == "index"))


def numeric_role(name: str, values: np.ndarray, leads_unnamed: bool) -> Role:
    """`leads_unnamed`: the column has no name, and only identifiers come before it."""
    filled = values[~np.isnan(values)]
    distinct = np.unique(filled)
    if len(distinct) < 2:
        return Role.CONSTANT if len(distinct) else Role.EMPTY
    if has_identifier_name(name):
        return Role.IDENTIFIER
    if (distinct != np.rint(distinct)).any() or len(distinct) < 0.9 * len(filled):
        return Role.NUMBERS
    span, steps = distinct[-1] - distinct[0] + 1, np.diff(filled)
    if len(distinct) == len(filled) >= 10 and span == len(filled):
        return Role.COUNTER
    if len(filled) >= 50 and (steps > 0).all() and (span < 1.5 * len(filled) or leads_unnamed):
        return Role.COUNTER  # of a table from which rows were removed
    long_codes = leads_unnamed and len(filled) >= 50 and distinct[0] >= 1000 and np.median(distinct) >= 100_000
    return Role.IDENTIFIER if long_codes or name_may_identify(name) else Role.NUMBERS


def text_role(name: str, categories: Categories) -> Role:
    distinct, filled = len(categories.keys), int((categories.codes >= 0).sum())
    if distinct < 2:
        return Role.CONSTANT if distinct else Role.EMPTY
    if has_identifier_name(name):
        return Role.IDENTIFIER
    wordy = np.mean([key.count(" ") + 1 for key in categories.keys]) >= 5
    if distinct >= 0.9 * filled and filled >= 6:
        return Role.FREE_TEXT if wordy else Role.IDENTIFIER
    if distinct > _MANY_VALUES and (2 * distinct > filled or (wordy and 10 * distinct > filled)):
        return Role.FREE_TEXT
    return Role.CATEGORIES


def _words(name: str) -> list[str]:
    """Of patient_id, PatientID or "patient id"."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
