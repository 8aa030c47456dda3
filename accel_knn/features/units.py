"""Numbers that all carry one unit or currency, such as "800 cc" or "R$ 34,50"."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..files.cells import CURRENCY_SIGNS, Numbers, decimal_mark, folded, spellings, tidy
from ..files.notes import quoted
from ..files.table import Table, evenly_spaced
from .roles import holds_numbers

_SAMPLED_CELLS = 200
# Only a currency may stand before the number, since "A12" and "Room 12" are names.
_CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|Rs\.?|Rp\.?|RM|[kK]r\.?|Fr\.|zł|S/\.?|USD|EUR|GBP|JPY|CNY|RMB|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN"
    r"|CZK|HUF|BRL|MXN|ZAR|SGD|HKD|KRW|RUB|TRY|AED|SAR|IDR|MYR|THB|PHP|PKR|NGN|KES|EGP|ILS|VND"
)
# Any later word of a unit is in lower case, which keeps "12 High Street" an address.
_UNIT = r"""[\pL\p{Sc}°℃℉‰"/][\pL\p{Sc}²³./-]{0,15}(?: [a-z.]{1,10}){0,2}"""
_UNIT += r"|Sq\.? \pL+\.?|[a-z/]*m\^?[23]|[lL]/100 ?km"
_AMOUNT = (  # in the notation of RE2, which Arrow uses
    rf"^[\s\pZ]*(?P<sign>[-\x{{2212}}]?)(?P<before>{_CURRENCY})?[\s\pZ]*"
    r"(?P<number>[-+\x{2212}]?[.,]?\d(?:[\d.,'\pZ]*\d)?(?:[eE][-+]?\d+)?)[\s\pZ]*"
    rf"(?P<after>{_UNIT})?[\s\pZ\pC]*$"
)
_LAKHS = r"^-?\d\d?(,\d\d)+,\d{3}(\.\d+)?$"  # India groups digits as in 12,34,567.
_DURATION_EXPONENTS = {"s": 0, "ms": -3, "us": -6, "ns": -9}  # Each library that writes Arrow has its own default.
_MAGNITUDES = {"k", "M", "B", "mn", "bn", "thousand", "million", "billion", "lakh", "cr", "crore"}


class Unit(NamedTuple):
    name: str
    decimal: str | None  # the mark that the training column's own numbers showed


def find_unit(table: Table, name: str) -> Unit | None:
    """The unit of all the column's numbers, if they share one, and its other cells are gaps or slips."""
    column = table[name]
    if not pa.types.is_string(column.type) or name in table.declared_levels:
        return None
    spread = evenly_spaced(len(column), _SAMPLED_CELLS)
    if not any(_split(column.drop_null()[:_SAMPLED_CELLS])[1]) and not any(_split(column.take(spread))[1]):
        return None
    digits, units, places = _split(column)
    names = sorted({unit for unit in units if unit}, key=units.index)
    if len(set(map(_key, names))) != 1:
        return None
    unit = Unit(names[0], decimal_mark(digits.drop_null()[:_SAMPLED_CELLS].to_pylist()))
    bare = _without_unit(table, name, digits, unit.decimal)
    numbers = bare.numbers(name)
    # 800 beside 1.2k or 2 kg may be on another scale, but 0 is the same on all.
    has_no_unit = np.array([not each for each in units])[places] & (np.abs(numbers.values) > 0)
    return unit if holds_numbers(bare, name, numbers) and not has_no_unit.any() else None


def unit_of_numbers(table: Table, name: str) -> Unit | None:
    """For a column that already reads as numbers: a stored duration's unit, or a currency that cells.py passes over."""
    if name in table.duration_units:
        return Unit(table.duration_units[name], ".")
    column = table[name]
    if not pa.types.is_string(column.type):
        return None
    sample = column.take(evenly_spaced(len(column), _SAMPLED_CELLS)).drop_null()
    if not re.search(f"[{CURRENCY_SIGNS}]", "".join(sample.to_pylist())):
        return None
    rows = [pc.index(pc.match_substring(column, sign), True).as_py() for sign in CURRENCY_SIGNS]
    first, *others = sorted({row for row in rows if row >= 0})
    if others:
        raise ValueError(
            f"{table.place(others[0])}: {quoted(name)} holds {quoted(column[others[0]])}, in another currency than "
            f"{quoted(column[first])}. Convert the column to one currency."
        )
    return find_unit(table, name)


def percent_unit(table: Table, name: str) -> Unit | None:
    """For a column that already reads as numbers, if they are written as percentages."""
    column = table[name]
    is_text = pa.types.is_string(column.type)
    if not (
        is_text and pc.any(pc.match_substring(column.take(evenly_spaced(len(column), _SAMPLED_CELLS)), "%")).as_py()
    ):
        return None
    return None if _lacks_percent_sign(table, name).any() else Unit("%", None)


def _lacks_percent_sign(table: Table, name: str) -> np.ndarray:
    """Up to 1, a bare number is the share that a spreadsheet holds for a percentage. 12 could be 12% or 1,200%."""
    has_sign = pc.match_substring(table[name].cast(pa.string()), "%").fill_null(False).to_numpy(zero_copy_only=False)
    return ~has_sign & (np.abs(table.numbers(name).values) > 1)


def read_amounts(table: Table, name: str, unit: Unit | None) -> Numbers:
    """The column's numbers, with or without their unit. Any other unit is an error."""
    if unit is not None and unit[0] == "%":
        for row in np.flatnonzero(_lacks_percent_sign(table, name))[:1].tolist():
            raise ValueError(
                f"{table.place(row)}: {quoted(name)} holds {quoted(table[name][row])}, where the training file has "
                "percentages. Write it with %."
            )
        return table.numbers(name)
    if unit is None or not pa.types.is_string(table[name].type):
        return table.numbers(name)
    known, decimal = unit  # A saved model has it as a list.
    if known in _DURATION_EXPONENTS and name in table.duration_units:
        values, is_word = table.numbers(name)
        shift = _DURATION_EXPONENTS[table.duration_units[name]] - _DURATION_EXPONENTS[known]
        return Numbers(values * 10**shift if shift >= 0 else values / 10**-shift, is_word)
    digits, units, places = _split(table[name])
    decimal = decimal_mark(digits.drop_null()[:_SAMPLED_CELLS].to_pylist()) or decimal
    numbers = _without_unit(table, name, digits, decimal).numbers(name)
    fitting = {_key(known)} if _key(known) in _MAGNITUDES else {_key(known), ""}
    is_other = np.array([_key(each) not in fitting for each in units], bool)[places] & (np.abs(numbers.values) > 0)
    for row in np.flatnonzero(is_other)[:1].tolist():
        raise ValueError(
            f"{table.place(row)}: {quoted(name)} holds {quoted(table[name][row])}, where the training file's numbers "
            f"are in {quoted(known)}. Convert it."
        )
    return numbers


def _split(column: pa.Array) -> tuple[pa.Array, list[str], np.ndarray]:
    """The cells without their units, the distinct units, and each cell's place among those."""
    sign, before, number, after = pc.extract_regex(column, _AMOUNT).flatten()
    digits = pc.coalesce(pc.binary_join_element_wise(sign, number, ""), column)
    digits = pc.if_else(pc.match_substring_regex(digits, _LAKHS), pc.replace_substring(digits, ",", ""), digits)
    units, places = spellings(pc.binary_join_element_wise(before, after, " "))
    return digits, list(map(tidy, units)), places


def _without_unit(table: Table, name: str, digits: pa.Array, decimal: str | None) -> Table:
    return replace(table, names=[name], columns=[digits], decimal=decimal or table.decimal)


def _key(unit: str) -> str:
    """The same for kg and Kg, and for year and years, but not for mW and MW, or Mb and MB."""
    word = re.sub(r"(?<=[^\W\d]{2})s$", "", unit.rstrip("."))
    return re.sub(r"^M(?!(?i:[aeiou]\w))|B$|(.)", lambda letter: folded(letter[1]) if letter[1] else letter[0], word)
