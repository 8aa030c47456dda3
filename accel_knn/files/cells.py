"""What a cell means, however it is spelt: a number, a piece of text, or nothing.

Saved models read new cells through these functions, so a change here changes what old models predict.
"""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..metrics import MAX_MAGNITUDE

_SPREADSHEET_ERRORS = ["#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"]
MISSING = frozenset(["", "?", "na", "n/a", "n.a.", "<na>", "nan", "null", r"\n", *_SPREADSHEET_ERRORS])
NO_NUMBER = MISSING | {"-", "--", "."}  # These three can be categories, but among numbers they are gaps.

PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,4})?")
_USUAL_NUMBER = re.compile(r"-?[0-9]{1,30}(\.([0-9]{1,2}|[0-9]{4,30}))?")  # as in most cells, with no doubt about it
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")  # 1,234 or 1.234
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}([., '])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)([.,])([0-9]+))?")
_ACCOUNTING_NEGATIVE = re.compile(r"\(([0-9.,' %]+)\)|([0-9.,' %]+)-")  # (12.5) or 12.5-
# Data frames and Parquet spell a date out to the microsecond, and text files and workbooks do not.
ZEROS_AFTER_DATE = re.compile(r"(?<=^\d{4}-\d\d-\d\d) 00:00:00(\.0+)?$|(?<=\d\d:\d\d:\d\d)\.0+$")
CURRENCY_SIGNS = "$€£¥"
_CURRENCIES = str.maketrans("", "", CURRENCY_SIGNS)
_INVISIBLE = str.maketrans("", "", "\0\N{BYTE ORDER MARK}\N{ZERO WIDTH SPACE}\N{SOFT HYPHEN}")
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}", "''\"\"---")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # the East Asian forms of ASCII


class AmbiguousNumberError(ValueError):
    """A number such as 1,234, in a file whose decimal mark is unknown."""


def tidy(text: str) -> str:
    """The text without stray spaces or invisible characters, and with its accents composed."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def folded(text: str) -> str:
    """The text in one case and one typography, for comparing column names and marks such as N/A."""
    if text.isascii() and "\0" not in text:
        return " ".join(text.split()).lower()
    return tidy(unicodedata.normalize("NFKC", text)).translate(_TYPOGRAPHY).casefold()


def standardised(text: str) -> str:
    """The text without the differences that never carry a meaning. Letter case stays, and so does the ² of m²."""
    return ZEROS_AFTER_DATE.sub("", tidy(text).translate(_TYPOGRAPHY).translate(_FULL_WIDTH))


def has_leading_zero(text: str) -> bool:
    """Whether the cell is a code such as 007, which differs from the number 7."""
    return bool(re.fullmatch("0[0-9]+", text))


def read_number(text: str, decimal: str | None = ".") -> float | None:
    """NaN for a missing cell and None for a word. `decimal` only settles what could be read either way."""
    if _USUAL_NUMBER.fullmatch(text):
        return float(text)
    key = folded(text)
    if key in NO_NUMBER:
        return np.nan
    signed = _signed(key)
    digits = signed.removesuffix("%").strip()
    if either_way := _EITHER_WAY.fullmatch(digits):
        if decimal is None:
            raise AmbiguousNumberError(text)
        if either_way[1] != decimal:
            digits = digits.replace(either_way[1], "")
    elif grouped := _GROUPED.fullmatch(digits):
        digits = f"{grouped[1].replace(grouped[2], '')}.{grouped[4] or 0}"
    digits = digits.replace(",", ".")
    if not PLAIN_NUMBER.fullmatch(digits) or abs(float(digits)) > MAX_MAGNITUDE:
        return None
    return float(Decimal(digits) / 100) if signed.endswith("%") else float(digits)


def _signed(key: str) -> str:
    """The amount without a currency sign, and with any minus sign moved to the front."""
    amount = key.translate(_CURRENCIES).strip()
    negative = _ACCOUNTING_NEGATIVE.fullmatch(amount)
    return f"-{(negative[1] or negative[2]).strip()}" if negative else amount


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The commoner decimal mark among the cells that can be read in only one way. None if there are no such cells."""
    cells = list(cells)
    marks = filter(None, map(_own_mark, cells))
    if "," not in "".join(cells):  # One point will do, with nothing to outvote it.
        return next(marks, None)
    found = list(marks)
    return max(".,", key=found.count) if found else None


def _own_mark(cell: str) -> str | None:
    if usual := _USUAL_NUMBER.fullmatch(cell):
        return usual[1] and "."
    digits = _signed(folded(cell)).removesuffix("%").strip()
    last = re.search(r"([.,])[0-9]+$", digits)
    if last and digits.count(last[1]) == 1 and not _EITHER_WAY.fullmatch(digits) and read_number(cell) is not None:
        return last[1]
    return None


def with_decimal_points(column: pa.Array) -> pa.Array:
    """A column with decimal commas, fit to join one with points. Only cells that can be read either way change."""
    if not pa.types.is_string(column.type):
        return column
    for mark, instead in [(r"\.", ""), (",", ".")]:
        column = pc.replace_substring_regex(column, rf"^(\W*[1-9]\d?\d?){mark}(\d\d\d\W*)$", rf"\1{instead}\2")
    return column


class Numbers(NamedTuple):
    values: np.ndarray  # float64; NaN where the cell is missing or a word
    is_word: np.ndarray


def spellings(column: pa.Array) -> tuple[list[str], np.ndarray]:
    """The distinct cells as text, and each row's place among them."""
    encoded = pc.fill_null(column.cast(pa.string()), "").dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def read_numbers(column: pa.Array, decimal: str | None) -> Numbers:
    """What `read_number` gives for each cell."""
    if not pa.types.is_string(column.type):
        return _within_range(column.cast(pa.float64(), safe=False))
    if decimal == ".":
        try:
            return _within_range(column.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass
    # Arrow reads the ordinary cells, so that one gap or typo does not send a whole column through Python.
    fraction = f"([{decimal}][0-9]+)?" if decimal else ""
    trimmed = pc.fill_null(pc.ascii_trim_whitespace(column), "")
    ordinary = pc.match_substring_regex(trimmed, rf"^-?[0-9]{{1,99}}{fraction}([eE]-[0-9]+)?$")
    digits = pc.replace_substring(pc.if_else(ordinary, trimmed, "nan"), ",", ".")
    values, is_word = _within_range(digits.cast(pa.float64()))
    others = np.flatnonzero(np.isnan(values))
    texts, places = spellings(trimmed.take(others))
    read = [read_number(text, decimal) for text in texts]
    values[others] = np.array(read, np.float64)[places]
    is_word[others] = np.array([number is None for number in read], bool)[places]
    return Numbers(values, is_word)


def _within_range(floats: pa.Array) -> Numbers:
    values = floats.to_numpy(zero_copy_only=False)
    too_large = np.abs(values) > MAX_MAGNITUDE
    return Numbers(np.where(too_large, np.nan, values), too_large)
