"""What a column's name and cells say about its role: a feature of some kind, or a reason to leave it out."""

import re
from enum import StrEnum
from itertools import takewhile

import numpy as np

from ..files.cells import Numbers, read_number
from ..files.table import Table, unnamed

MAX_CATEGORIES = 1_000
_TYPO_SHARE = 0.05
_MANY_VALUES = 20
MAX_MARKERS = 3  # distinct words, such as "unknown" or "<0.1", among measurements
_PANDAS_INDEX = re.compile(r"unnamed: 0(\.\d+)*|__index_level_\d+__", re.IGNORECASE)
_ALWAYS_IDENTIFIES = {"id", "uuid", "guid", "identifier", "rownames", "rowname", "rowid"}
_MAY_IDENTIFY = {"index", "idx", "key", "no", "nr", "num", "number", "code", "serial", "row", "unnamed", "phone"}


class Role(StrEnum):
    NUMBERS = "numbers"
    DATES = "dates"
    CATEGORIES = "categories"
    VECTORS = "vectors"
    IDENTIFIER = "identifier"
    COUNTER = "row counter"
    FREE_TEXT = "free text"
    MANY_CATEGORIES = "too many categories"
    CONSTANT = "constant"
    EMPTY = "empty"
    DROPPED = "dropped on request"


IDENTIFYING = (Role.IDENTIFIER, Role.COUNTER)


def are_slips(unreadable: int, readable: int) -> bool:
    """Whether so few of a column's cells are unreadable that they are mistakes, and do not make it text."""
    return not unreadable or (unreadable < readable and unreadable <= max(1, _TYPO_SHARE * readable))


def are_markers(distinct_words: int, distinct_values: int) -> bool:
    """Whether a column's words stand for gaps, as "unknown" and "ongoing" do, however many rows have them."""
    return distinct_words <= MAX_MARKERS and distinct_values > _MANY_VALUES


def holds_numbers(table: Table, name: str, numbers: Numbers) -> bool:
    """Whether the column's words, if it has any, are slips among numbers."""
    values = numbers.values[~np.isnan(numbers.values)]
    if any(read_number(level) is None for level in table.declared_levels.get(name, ())):
        return False
    if are_slips(int(numbers.is_word.sum()), len(values)):
        return True
    return are_markers(len(table[name].filter(numbers.is_word).unique()), len(np.unique(values)))


def is_stored_as_text(table: Table, name: str) -> bool:
    """Whether the file declares the column as text. A file that stores everything as text says nothing by that."""
    return name in table.declared_text and bool(table.declared_numbers)


def is_saved_index(table: Table, name: str, values: np.ndarray) -> bool:
    """Whether this is a data frame's index: whole numbers in one of the first columns, under a blank name."""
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
    """`leads_unnamed` says that the column has no name, and that no feature comes before it."""
    filled = values[~np.isnan(values)]
    distinct = np.unique(filled)
    if len(distinct) < 2:
        return Role.CONSTANT if len(distinct) else Role.EMPTY
    if has_identifier_name(name):
        return Role.IDENTIFIER
    if (distinct != np.rint(distinct)).any() or len(distinct) < 0.9 * len(filled):
        return Role.NUMBERS
    span = distinct[-1] - distinct[0] + 1
    steps = np.diff(filled)
    if len(distinct) == len(filled) >= 10 and span == len(filled):
        return Role.COUNTER
    if len(filled) >= 50 and (steps > 0).all() and (span < 1.5 * len(filled) or leads_unnamed):
        return Role.COUNTER  # It has gaps where rows were removed from the table.
    long_codes = leads_unnamed and len(filled) >= 50 and distinct[0] >= 1000 and np.median(distinct) >= 100_000
    return Role.IDENTIFIER if long_codes or name_may_identify(name) else Role.NUMBERS


def text_role(name: str, levels: list[str], codes: np.ndarray) -> Role:
    """`codes` has NaN for each missing cell."""
    distinct = len(levels)
    filled = int((~np.isnan(codes)).sum())
    if not distinct:
        return Role.EMPTY
    if distinct == 1 and filled == len(codes):  # With gaps, the column says whether something is present.
        return Role.CONSTANT
    if has_identifier_name(name):
        return Role.IDENTIFIER
    wordy = np.mean([level.count(" ") + 1 for level in levels]) >= 5
    if distinct >= 0.9 * filled and filled >= 6:
        return Role.FREE_TEXT if wordy else Role.IDENTIFIER
    if distinct > _MANY_VALUES and (2 * distinct > filled or (wordy and 10 * distinct > filled)):
        return Role.FREE_TEXT
    return Role.CATEGORIES if distinct <= MAX_CATEGORIES else Role.MANY_CATEGORIES


def _words(name: str) -> list[str]:
    """The words of a name such as patient_id, PatientID or "patient id", in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
