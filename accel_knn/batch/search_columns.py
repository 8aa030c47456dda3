"""Decides which of a table's columns a search uses, and stops where that would leave out most of the table."""

import re
from collections.abc import Sequence
from statistics import median_low

import numpy as np
import pyarrow as pa

from ..features.roles import IDENTIFYING, has_identifier_name, is_saved_index, name_may_identify, numeric_role
from ..files.coordinates import is_boolean
from ..files.notes import Notes, listing, quoted
from ..files.table import Table, unnamed
from ..files.vector_cells import vector_cells

_DASK_INDEX = "__null_dask_index__"
_SAMPLED_CELLS = 100
_FRACTION = re.compile(r"(?<![\w.])[0-9]*\.[0-9]+(?![0-9.])")  # but no part of a date or an IP address
# Text that runs on into a number, as in "key;0.5" or "tensor([0.5", was cut from a row or a vector in the wrong place.
_WRONGLY_CUT = re.compile(r".*[,;|\t(\[{] *[+-]?[0-9]*\.[0-9]+(e[+-]?[0-9]+)?", re.DOTALL)
_MIN_BLOB_LENGTH = 65  # characters; a SHA-256 digest has 64


def choose_columns(table: Table, drop: Sequence[str], keep: Sequence[str], of_bits: bool, notes: Notes) -> list[str]:
    """The coordinates' names, in the order of `keep` or else the table's. `of_bits` is for metrics on bits."""
    for name in {*drop} & {*keep}:
        raise ValueError(f"{quoted(name)} can be only one of an id, dropped and kept.")
    offered = [name for name in table.names if name not in drop]
    identifiers = {name for name in offered if _is_identifier(table, name)}
    others = [name for name in offered if name not in identifiers]
    vectors = list(filter(table.holds_vectors, others))
    booleans = [name for name in others if is_boolean(table.stored(name))]
    numbers = [name for name in others if name not in vectors and _holds_numbers(table, name)]
    if {*keep} & {*vectors, *numbers}:  # Naming a column that would be used anyway can only mean "just these".
        order = list(dict.fromkeys(keep))
        used = set(keep)
    else:
        order = table.names
        used = {*keep, *_usual_columns(table, vectors, numbers, booleans, of_bits)}
        if not vectors:
            _refuse_leftovers(table, [name for name in others if name not in used], used)
    if left_out := [name for name in offered if name not in used]:
        reason = f", whose rows are in {listing([*used])}" if len(used) == 1 else ""
        notes.say(f"Left out of {table.source}{reason}: {listing(left_out)}.")
    return [name for name in order if name in used]


def _is_identifier(table: Table, name: str) -> bool:
    if name in table.index_names or name in (table.label_name, _DASK_INDEX):
        return True
    may_be_unnamed = table.has_header and name.startswith("column ")
    if not (name_may_identify(name) or may_be_unnamed) or table.holds_vectors(name):
        return False
    if has_identifier_name(name):
        return True
    # Coordinates can look like counters, as on a grid, so the name must agree.
    values = table.numbers(name).values
    is_suspect = name_may_identify(name) or name == unnamed(0)
    return (is_suspect and numeric_role(name, values, False) in IDENTIFYING) or is_saved_index(table, name, values)


def _holds_numbers(table: Table, name: str) -> bool:
    """A column with more numbers than words counts, so that its first word is an error and is not passed over."""
    if name in table.declared_levels:
        return False
    if not len(table):
        return name in table.declared_numbers
    values, is_word = table.numbers(name)
    return np.count_nonzero(~np.isnan(values)) > is_word.sum()


def _usual_columns(
    table: Table, vectors: list[str], numbers: list[str], booleans: list[str], of_bits: bool
) -> list[str]:
    if len(vectors) > 1:
        raise ValueError(f"{table.source} has several columns of vectors: {listing(vectors)}. Choose one with --keep.")
    if not vectors:
        return numbers + booleans if of_bits or not numbers else numbers
    width = vector_cells(table.stored(vectors[0])[:_SAMPLED_CELLS]).lengths.max(initial=0)
    if len(table) and len(numbers) > width:
        raise ValueError(
            f"{table.source} has vectors of {width:,} numbers in {quoted(vectors[0])}, and more columns of numbers "
            f"beside them: {listing(numbers)}. Choose with --keep."
        )
    return vectors


def _refuse_leftovers(table: Table, left_out: list[str], used: set[str]) -> None:
    if not used:
        raise ValueError(f"{table.source} has no column of numbers or of vectors.")
    samples = {name: table[name][:_SAMPLED_CELLS].cast(pa.string()).to_pylist() for name in left_out}
    samples = {name: list(filter(None, cells)) for name, cells in samples.items()}
    for name, cells in samples.items():
        if cells and all(map(_WRONGLY_CUT.fullmatch, cells)):
            raise ValueError(
                f"{table.source} seems to be cut into columns wrongly: {quoted(name)} holds {quoted(cells[0])}. "
                "Name its separator with --delimiter, put its vectors in quotes, or choose columns with --keep."
            )
    values = {name: _values_in_a_cell(cells) for name, cells in samples.items()}
    if sum(values.values()) > len(used):
        largest = max(values, key=values.__getitem__)
        raise ValueError(
            f"Most of {table.source} is text, such as {quoted(samples[largest][0])} in {quoted(largest)}, and only "
            f"{listing([name for name in table.names if name in used])} would be searched. "
            "If that is meant, name those columns with --keep."
        )


def _values_in_a_cell(cells: list[str]) -> int:
    """Roughly how many coordinates a column of text would be worth. A column of names is worth none."""
    if not cells:
        return 0
    length = median_low(map(len, cells))
    words = median_low(len(cell.split()) for cell in cells)
    is_encoded = length >= _MIN_BLOB_LENGTH and len(set(map(len, cells))) == words == 1  # as base64 or hexadecimal
    if is_encoded or cells[0].startswith(("b'", 'b"')):  # or raw bytes, as Python prints them
        return length // 8
    if fractions := median_low(len(_FRACTION.findall(cell)) for cell in cells):
        return fractions
    if words >= 5:
        return 2  # sentences say more than one number beside them, such as their length
    return 0 if len(set(cells)) == len(cells) and not cells[0][:1].isdigit() else 1
