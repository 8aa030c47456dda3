"""The categories of a column, or the classes of a target, and which spellings stand for each.

Two spellings are one category only where nobody would mean two things by them. Yes and YES are one word, but mW and
MW are two units, and 3.1 and 3.10 are two sections.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pyarrow as pa

from ..files.cells import (
    CURRENCY_SIGNS,
    MISSING,
    NO_NUMBER,
    folded,
    has_leading_zero,
    read_number,
    spellings,
    standardised,
    tidy,
)
from ..files.notes import Notes, listing, quoted, some_of
from ..files.table import Table
from ..runtime.cached import cached_property
from .options import ColumnOptions, LetterCase
from .roles import is_stored_as_text
from .version1 import category_key

UNSEEN = -1  # the code of a cell that is none of the levels

_LETTERS = re.compile(r"[^\W\d_]+")
_DOUBLED_LETTERS = re.compile(r"(?:(.)\1+)+")  # genotypes and ratings: aabb, aaa
_SHORT_WORDS = {"no", "ok", "on", "of", "to", "up", "ja", "si", "sí"}
_ANSWERS = {"yes", "no", "ok", "true", "false", "on", "off"}
_INITIALS = [{"y", "n"}, {"t", "f"}, {"m", "f"}]


class Matching(StrEnum):
    """How a cell is compared with the levels."""

    TEXT = "text"  # letter case is ignored in ordinary words only
    ANY_CASE = "any case"
    NUMBER = "number"  # by value, so that 1.0 is 1
    VERSION_1 = "version 1"  # as in the first saved models


@dataclass(frozen=True)
class Levels:
    """A level's code is its position in both lists."""

    keys: list[str]  # what cells are compared with
    names: list[str]  # the commonest spelling in the training file
    matching: Matching

    @classmethod
    def learn(cls, table: Table, name: str, options: ColumnOptions, notes: Notes) -> "Levels":
        """The levels that the column holds, in sorted order."""
        declared = {standardised(level) for level in table.declared_levels.get(name, ())}
        uses = _spellings_in_use(table, name, declared, options)
        levels = None if is_stored_as_text(table, name) else _as_numbers(uses, table, name, declared, options)
        return levels or _as_text(uses, name, declared, options.case, notes)

    def __len__(self) -> int:
        return len(self.keys)

    def codes(self, table: Table, name: str) -> np.ndarray:
        """Each cell's code as a float: NaN where it is missing, and `UNSEEN` where it is none of the levels."""
        texts, places = spellings(table[name])
        if self.matching == Matching.VERSION_1:
            codes = [self._code_of_key(category_key(text, table.decimal)) for text in texts]
        elif self.matching == Matching.NUMBER:
            decimal = _decimal_mark(table, name)
            codes = [self._code_of_number(text, decimal) for text in texts]
        else:
            stored_as_numbers = not pa.types.is_string(table[name].type)
            codes = [self._code_of_text(text, stored_as_numbers) for text in texts]
        return np.array(codes, np.float64)[places]

    def extended(self, more: "Levels") -> "Levels":
        """These levels with their codes, and then those of `more`."""
        if more.matching == self.matching:
            return Levels(self.keys + more.keys, self.names + more.names, self.matching)
        keys = [
            (self.matching == Matching.NUMBER and _number_key(name, ".")) or standardised(name) for name in more.names
        ]
        return Levels(self.keys + keys, self.names + more.names, self.matching)

    def other_case_of(self, text: str) -> str | None:
        """The name of a level that differs from `text` in letter case alone, if there is one."""
        return next((self.names[code] for code in self._codes_by_outline.get(_outline(standardised(text)), ())), None)

    def _code_of_key(self, key: str | None) -> float:
        return np.nan if key is None else self._codes_by_key.get(key, UNSEEN)

    def _code_of_number(self, text: str, decimal: str | None) -> float:
        if folded(text) in NO_NUMBER:
            return self._codes_by_key.get(standardised(text), np.nan)
        return self._code_of_key(_number_key(text, decimal) or standardised(text))

    def _code_of_text(self, text: str, stored_as_number: bool) -> float:
        key = standardised(text)
        if key in self._codes_by_key:
            return self._codes_by_key[key]
        if folded(text) in MISSING:
            return np.nan
        for code in self._codes_by_outline.get(_outline(key), ()):
            if self.matching == Matching.ANY_CASE or _same_words(key, self.keys[code]):
                return code
        if stored_as_number:
            # A data frame holds the postcode 02137 as 2137, so only the value can be compared.
            equal = self._codes_by_value.get(_number_key(text, "."), [])
            return equal[0] if len(equal) == 1 else UNSEEN
        return UNSEEN

    @cached_property
    def _codes_by_key(self) -> dict[str, int]:
        return {key: code for code, key in enumerate(self.keys)}

    @cached_property
    def _codes_by_outline(self) -> dict[str | None, list[int]]:
        return _positions(map(_outline, self.keys))

    @cached_property
    def _codes_by_value(self) -> dict[str | None, list[int]]:
        return _positions(_number_key(key, ".") for key in self.keys)


def _positions(items: Iterable[str | None]) -> dict[str | None, list[int]]:
    positions: dict[str | None, list[int]] = defaultdict(list)
    for position, item in enumerate(items):
        if item is not None:
            positions[item].append(position)
    return dict(positions)


def _spellings_in_use(table: Table, name: str, declared: set[str], options: ColumnOptions) -> list[str]:
    """The spellings of the cells that are not missing, the commonest first."""
    texts, places = spellings(table[name])
    uses: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(places).tolist(), strict=True):
        uses[tidy(text)] += count
    ranked = [text for text, _ in uses.most_common() if text]
    if options.missing is not None:  # The cells with those marks have been blanked already.
        return ranked
    values = {text for text in ranked if folded(text) not in MISSING or standardised(text) in declared}
    return [text for text in ranked if text in values or _is_code_among(text, values)]


def _is_code_among(mark: str, values: Collection[str]) -> bool:
    """Whether a spelling of NA is one of a column's short codes, like NA beside EU, or Na beside Mg."""
    if mark.casefold() != "na" or not all(text.isalpha() and len(text) <= 5 for text in values):
        return False
    same_case = [text for text in values if [*map(str.isupper, text)] == [*map(str.isupper, mark)]]
    return any(text.casefold() not in _ANSWERS for text in same_case)


def could_be_code_among(mark: str, values: Collection[str]) -> bool:
    """Whether NA may or may not be a code, as beside EMEA and APAC, or beside LOW and HIGH."""
    return mark == "NA" and all(re.fullmatch("[A-Z]{2,5}", text) and text.casefold() not in _ANSWERS for text in values)


def _decimal_mark(table: Table, name: str) -> str | None:
    if not pa.types.is_string(table[name].type):
        return "."
    if table.decimal is None:
        table.numbers(name)  # This raises the error that names the line, if a number can be read in two ways.
    return table.decimal


def _number_key(text: str, decimal: str | None) -> str | None:
    """The same for all spellings of one amount, and None for a word or a gap."""
    value = read_number(text, decimal)
    if value is None or math.isnan(value):
        return None
    if whole := re.fullmatch(r"([+-]?[0-9]{15,150})([.,]0+)?", tidy(text)):  # A float would round these.
        return str(int(whole[1]))
    return repr(value + 0.0).removesuffix(".0") + "".join(re.findall(f"[{CURRENCY_SIGNS}%]", text))


def _as_numbers(uses: list[str], table: Table, name: str, declared: set[str], options: ColumnOptions) -> Levels | None:
    """The levels of a column of numbers, or None if their spelling matters."""
    decimal = _decimal_mark(table, name)
    name_of: dict[str, str] = {}
    for text in uses:
        is_declared = standardised(text) in declared
        if folded(text) in NO_NUMBER and not is_declared and options.missing is None:
            continue
        key = _number_key(text, decimal)
        if key is None or has_leading_zero(text):
            return None
        if key in name_of and (is_declared or ("." in key and _digits(text) != _digits(name_of[key]))):
            return None  # Both 3.1 and 3.10 occur, or both 1 and 1.0 are declared.
        name_of.setdefault(key, text)
    keys = sorted(name_of, key=lambda key: (float(key.rstrip(CURRENCY_SIGNS + "%")), key))
    return Levels(keys, [name_of[key] for key in keys], Matching.NUMBER) if keys else None


def _digits(number: str) -> str:
    return re.sub("[^0-9]", "", number).lstrip("0")


def _as_text(uses: list[str], name: str, declared: set[str], case: LetterCase | None, notes: Notes) -> Levels:
    key_of = {text: standardised(text) for text in uses}
    outlines = set(map(_outline, key_of.values()))
    any_case = case == LetterCase.IGNORE or (case is None and not declared and outlines in _INITIALS)
    alike: dict[str, list[str]] = defaultdict(list)  # the levels that share each outline
    respelt = []
    for text in sorted(uses, key=lambda text: key_of[text] not in declared):
        key = key_of[text]
        others = alike[_outline(key)]
        if key in declared and not any_case:
            same = [other for other in others if key_of[other] == key]
        else:
            same = [other for other in others if any_case or _same_words(key, key_of[other])]
        if same:
            respelt.append(f"{quoted(text)} as {quoted(same[0])}")
        elif others and case is None and key not in declared:
            clashing = [each for each in uses if _outline(key_of[each]) == _outline(key)]
            raise ValueError(
                f"{quoted(name)} holds {listing(clashing, 5)}, which differ only in letter case. "
                "Pass --case keep if they are different things, or --case ignore if they are the same."
            )
        else:
            others.append(text)
    if respelt:
        notes.say(f"Other spellings in {quoted(name)}: read {some_of(respelt, 5)}.")
    names = sorted((text for texts in alike.values() for text in texts), key=lambda text: (folded(text), text))
    return Levels([key_of[text] for text in names], names, Matching.ANY_CASE if any_case else Matching.TEXT)


def _outline(key: str) -> str:
    """What spellings must share before they can be one level."""
    return key.casefold().removesuffix(".") or key


def _same_words(first: str, second: str) -> bool:
    """Whether two spellings with one outline mean the same: their case agrees, or it differs in an ordinary word."""
    pairs = zip(_LETTERS.findall(first), _LETTERS.findall(second), strict=False)
    differing = [pair for pair in pairs if pair[0] != pair[1]]
    return not differing or any(_is_ordinary_word(*pair) for pair in differing)


def _is_ordinary_word(first: str, second: str) -> bool:
    word = first.casefold()
    if word in _SHORT_WORDS:
        return True
    if len(word) < 3 or _DOUBLED_LETTERS.fullmatch(word):
        return False
    usual_case = [spelling.islower() or spelling.isupper() or spelling.istitle() for spelling in (first, second)]
    # A capital inside a long word is a matter of style, as in McDonald. In a short one it has a meaning, as in mWh.
    return any(usual_case) if len(word) >= 5 else all(usual_case)
