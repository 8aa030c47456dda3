"""Turns chosen columns into the rows that are searched. A value keeps its exact meaning, or is refused."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import AmbiguousNumberError, read_numbers
from .notes import quoted
from .vector_cells import vector_cells

_EXACT_IN_FLOAT64 = 2**53  # float64 holds every whole number up to this one.
_EXACT_IN_FLOAT32 = 2**24
_BOOLEANS = pa.array(["false", "true"])

# Raises for the value at a place in a column. It gets the end of the sentence, in which {} stands for that value.
Refuse = Callable[[int, str], NoReturn]


class Meaning(Enum):
    """What a metric takes a table's numbers for."""

    QUANTITIES = auto()
    FLAGS = auto()  # each is one bit
    PACKED_BITS = auto()  # whole numbers, whose bits are compared
    FLOAT_BITS = auto()  # floats, whose 32 bits are compared


@dataclass(frozen=True)
class Coordinates:
    """Which columns make a row, and how they are read."""

    names: Sequence[str]
    vector_names: frozenset[str] = frozenset()  # those that hold a vector in each cell
    meaning: Meaning = Meaning.QUANTITIES
    allows_gaps: bool = False  # as NaN

    def rows(
        self, columns: Sequence[pa.Array], decimal: str | None, place: Callable[[int], str], widths: dict[str, int]
    ) -> np.ndarray:
        """`place` names a row in a message. `widths` remembers each vector column's width from batch to batch."""
        parts = [
            self._vectors(column, name, place, widths)
            if name in self.vector_names
            else self._numbers(column, decimal, _refusal(column, name, place, 1))[:, None]
            for name, column in zip(self.names, columns, strict=True)
        ]
        dtype = np.result_type(*{part.dtype for part in parts})
        is_numeric = self.meaning in (Meaning.QUANTITIES, Meaning.FLOAT_BITS)
        if is_numeric and not self.vector_names and dtype != np.float32:
            dtype = np.dtype(np.float64)  # so that shards agree, whether or not a column happens to be whole
        if len(parts) == 1:
            return parts[0].astype(dtype, copy=False)
        return np.concatenate([part.T for part in parts], dtype=dtype).T

    def _vectors(self, column: pa.Array, name: str, place: Callable[[int], str], widths: dict[str, int]) -> np.ndarray:
        entries, lengths = vector_cells(column)
        width = widths.setdefault(name, int(lengths[0])) if len(lengths) else widths.get(name, 1)
        for row in np.flatnonzero(lengths != width if width else lengths == 0)[:1]:
            held = f"{lengths[row]:,} numbers, where the first has {width:,}" if width else "no numbers"
            raise ValueError(f"{place(row)}: {quoted(name)} holds {held}.")
        refuse = _refusal(entries, name, place, width)
        if entries.null_count and not self.allows_gaps:
            refuse(pc.index(entries.is_null(), True).as_py(), "a gap")
        return self._numbers(entries, ".", refuse).reshape(-1, width)

    def _numbers(self, column: pa.Array, decimal: str | None, refuse: Refuse) -> np.ndarray:
        if not _is_typed(column):
            text = column.cast(pa.string())
            column = pc.equal(_bare(text), "true") if is_boolean(text) else text
        if _is_typed(column):
            values = column.to_numpy(zero_copy_only=False)
            values = values.astype(np.float64) if values.dtype == object else values  # booleans with gaps
            is_word = np.zeros(1, bool)
        else:
            values, is_word = _from_text(column, decimal, refuse)
        if values.dtype.kind == "f" and (unusable := is_word if self.allows_gaps else np.isnan(values)).any():
            refuse(int(unusable.argmax()), "{}, and a search needs a number in every cell (--drop leaves a column out)")
        if self.meaning == Meaning.FLAGS:
            for position in np.flatnonzero((values != 0) & (values != 1))[:1].tolist():
                refuse(position, "{}, where the metric needs 0 or 1. Packed bits need an unsigned type")
            return values.astype(bool)
        if self.meaning == Meaning.PACKED_BITS:
            return _packed_bits(values, column, refuse)
        _refuse_rounding(values, column, refuse)
        if self.meaning == Meaning.FLOAT_BITS:
            _refuse_rounding_to_float32(values, refuse)
            return values if values.dtype.kind == "f" else values.astype(np.float32)
        return values


def is_boolean(column: pa.Array) -> bool:
    """Whether a column of text holds only "true" and "false", in any letter case."""
    if not pa.types.is_string(column.type) or not len(column):
        return False
    pieces = column[:1], column  # the first cell settles it for most columns
    return all(pc.all(pc.is_in(_bare(piece), _BOOLEANS)).as_py() for piece in pieces)


def is_whole(column: pa.Array, decimal: str | None) -> bool:
    """Whether a column has no fractions. One that is stored as floats holds floats, whatever their values."""
    if _is_typed(column):
        return not pa.types.is_floating(column.type)
    return not (read_numbers(column, decimal).values % 1 > 0).any()


def _refusal(values: pa.Array, name: str, place: Callable[[int], str], per_row: int) -> Refuse:
    def refuse(position: int, fault: str) -> NoReturn:
        cell = "nothing" if values[position].as_py() in (None, "") else quoted(values[position])
        raise ValueError(f"{place(position // per_row)}: {quoted(name)} holds {fault.format(cell)}.")

    return refuse


def _is_typed(column: pa.Array) -> bool:
    return pa.types.is_floating(column.type) or pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)


def _bare(text: pa.Array) -> pa.Array:
    return pc.ascii_lower(pc.utf8_trim_whitespace(text))


def _from_text(text: pa.Array, decimal: str | None, refuse: Refuse) -> tuple[np.ndarray, np.ndarray]:
    try:
        return read_numbers(text, decimal)
    except AmbiguousNumberError as error:
        position = pc.index(pc.ascii_trim_whitespace(text), str(error)).as_py()
        refuse(position, "{}, whose mark may be for decimals or thousands. Pass --decimal comma or --decimal point")


def _long_integers(values: np.ndarray, text: pa.Array) -> dict[int, int | None]:
    """The exact value of each cell that is so large that float64 may have rounded it, or None if it has an exponent."""

    def exact(cell: str, value: float) -> int | None:
        if "e" in cell.lower():
            return None
        digits = int(re.sub(r"\D", "", cell))
        # Whatever the marks between the digits were, the float shows how many of them are decimals.
        whole = digits // 10 ** round(math.log10(digits) - math.log10(abs(value)))
        return whole if value > 0 else -whole

    places = np.flatnonzero(np.abs(values) >= _EXACT_IN_FLOAT64)
    return dict(zip(places.tolist(), map(exact, text.take(places).to_pylist(), values[places].tolist()), strict=True))


def _refuse_rounding(values: np.ndarray, column: pa.Array, refuse: Refuse) -> None:
    if not _is_typed(column):
        exact = _long_integers(values, column)
    elif values.dtype.kind in "iu" and values.itemsize == 8:
        places = np.flatnonzero(np.abs(values.astype(np.float64)) >= _EXACT_IN_FLOAT64)
        exact = dict(zip(places.tolist(), values[places].tolist(), strict=True))
    else:
        return
    for position, integer in exact.items():
        if integer is not None and float(integer) != integer:
            refuse(position, "an integer that float64 would round. Subtract an origin first")


def _refuse_rounding_to_float32(values: np.ndarray, refuse: Refuse) -> None:
    """Long whole numbers beside fractions are likely hashes, which would all look alike as float32."""
    wide = values.astype(np.float64)
    with np.errstate(all="ignore"):
        rounded = (np.abs(wide) > _EXACT_IN_FLOAT32) & (wide.astype(np.float32) != wide)
        if rounded.any() and (wide % 1 == 0).all():
            fault = "{}, which float32 would round. Bits are compared as they stand only if every column holds integers"
            refuse(int(rounded.argmax()), fault)


def _spells_bits(text: pa.Array) -> bool:
    """Whether the cells are like 01101, and not numbers such as 10 or 100 that happen to have no other digit."""
    is_binary = pc.all(pc.match_substring_regex(text, r"^\s*[01]+\s*$")).as_py()
    return bool(is_binary and pc.any(pc.match_substring_regex(text, r"^\s*0[01]|[01]{8}")).as_py())


def _packed_bits(values: np.ndarray, column: pa.Array, refuse: Refuse) -> np.ndarray:
    """Unsigned integers or booleans. A negative number is read in two's complement, if its width is known."""
    if values.dtype.kind in "bu":
        return values
    if values.dtype.kind == "i" and values.itemsize < 8:
        return values.view(f"u{values.itemsize}")
    # A negative number that fits in 32 bits could have come from any width, and its sign fills all of that width.
    for position in np.flatnonzero((values < 0) & (values >= -(2**31)))[:1].tolist():
        refuse(position, "{}, whose bits depend on its width. Save bits as 0 and 1, or as unsigned integers")
    if values.dtype.kind == "i":
        return values.view(np.uint64)
    with np.errstate(invalid="ignore"):
        for position in np.flatnonzero(values % 1 != 0)[:1].tolist():
            refuse(position, "{}, where the data start with whole numbers, whose bits are compared")
    is_long = np.abs(values) >= _EXACT_IN_FLOAT64
    bits = np.where(is_long, 0, values).astype(np.int64).view(np.uint64)
    if _is_typed(column):
        exact: dict[int, int | None] = dict.fromkeys(np.flatnonzero(is_long).tolist())
    else:
        exact = _long_integers(values, column)
        if _spells_bits(column):
            refuse(0, "{}, which looks like a row of bits. Give each bit a column, or write lists such as [0, 1, 1]")
    for position, integer in exact.items():
        if integer is None or not -(2**63) <= integer < 2**64:
            refuse(position, "{}, which is not an exact integer of at most 64 bits")
        bits[position] = integer % 2**64
    return bits
