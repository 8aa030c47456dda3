"""Columns with a whole vector in each cell: Arrow's lists and tensors, and text such as "[0.1, 0.2]"."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..inputs.frames import tensors_as_lists
from ..runtime.memory import check_fits
from .cells import MISSING

_SAMPLED_CELLS = 20
_MIN_BARE_INTEGERS = 8  # fewer could be a telephone number, a date, or an amount with thousands marks
_SPARK_VECTOR = ["type", "size", "indices", "values"]
# What Python, NumPy and PyTorch print around the numbers, as in "array([0.1, 0.2], dtype=float32)".
_WRAPPING = r""",\s*(dtype|device|grad_fn|requires_grad)=.*|[A-Za-z][\w.]{0,30}\(|[\[\](){}"']"""
_BRACKETED = re.compile(r"([A-Za-z][\w.]*\()?\[.*\](,.*)?(?(1)\))|\{.*\}|\(.*, .*\)", re.DOTALL)
# A band such as pandas and R print: (0.5, 1.5], [0.5, 1.5) or [1.5, inf].
_INTERVAL = re.compile(r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)|[(\[](-inf,[^,]+|[^,]+, ?\+?inf)[)\]]", re.IGNORECASE)
# These leave a vector a vector, so that a shortened print ends in an error, and not in a column that is left out.
_NO_NUMBERS = MISSING | {"...", "…", "none", "inf", "-inf", "infinity", "-infinity"}
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|nan|true|false", re.IGNORECASE)


class VectorCells(NamedTuple):
    """The entries of all the cells, end to end, and how many each cell has. A missing cell has none."""

    entries: pa.Array  # numbers or booleans, or text where the cells are text
    lengths: np.ndarray


def stores_vectors(kind: pa.DataType) -> bool:
    """Whether an Arrow type is a list of numbers, however nested, or a tensor, or a vector of Spark's."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        return [field.name for field in kind] == _SPARK_VECTOR
    if not _is_list(kind):
        return False
    entry = kind.value_type
    is_number = pa.types.is_floating(entry) or pa.types.is_integer(entry) or pa.types.is_boolean(entry)
    return is_number or stores_vectors(entry)


def holds_vectors(column: pa.Array) -> bool:
    """Judges by the first filled cells. Lists of whole numbers that vary in length are tags or tokens, not vectors."""
    if stores_vectors(column.type):
        entries, lengths = vector_cells(column.drop_null()[:_SAMPLED_CELLS])
        return pa.types.is_floating(entries.type) or len(set(lengths.tolist())) <= 1
    if not pa.types.is_string(column.type):
        return False
    sample = _first_filled(column)
    if any(map(_INTERVAL.fullmatch, sample)):
        return False
    lists = [entries for entries in map(_entries_if_vector, sample) if entries]
    has_fractions = any("." in entry for entries in lists for entry in entries)
    return 2 * len(lists) > len(sample) and (has_fractions or len(set(map(len, lists))) == 1)


def is_vector(cell: str) -> bool:
    return len(_entries_if_vector(cell.strip())) > 1


def vector_cells(column: pa.Array) -> VectorCells:
    if isinstance(column.type, pa.FixedShapeTensorType):
        column = tensors_as_lists(column)
    column = getattr(column, "storage", column)
    if pa.types.is_struct(column.type):
        return _from_spark(column)
    if not _is_list(column.type):
        return _from_text(column.cast(pa.string()))
    lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
    if not stores_vectors(column.type.value_type):
        return VectorCells(column.flatten(), lengths)
    inner = vector_cells(column.flatten())  # a cell that holds a matrix is read row after row
    entries_before = np.concatenate([[0], np.cumsum(inner.lengths)])
    return VectorCells(inner.entries, np.diff(entries_before[np.cumsum(lengths)], prepend=0))


def _is_list(kind: pa.DataType) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def _first_filled(column: pa.Array) -> list[str]:
    sample: list[str] = []
    for start in range(0, len(column), 1_000):
        for cell in column.slice(start, 1_000).drop_null().unique():
            if (text := cell.as_py().strip()).lower() not in MISSING:
                sample.append(text)
            if len(sample) == _SAMPLED_CELLS:
                return sample
        if sample:
            break
    return sample


def _separator(cell: str) -> str | None:
    """None stands for spaces. Only one mark parts the entries, so that a decimal comma never cuts a number in two."""
    return next((mark for mark in ";|," if mark in cell), None)


def _entries_if_vector(cell: str) -> list[str]:
    body = re.sub(_WRAPPING, "", cell)
    if ":" in body:  # a dictionary, or times of day
        return []
    entries = [entry.strip() for entry in body.split(_separator(body))]
    words = [entry.lower() for entry in entries if not _NUMBER.fullmatch(entry)]
    if 2 * len(words) >= len(entries) or not _NO_NUMBERS.issuperset(words):
        return []
    mostly_fractions = len(entries) > 1 and 2 * sum("." in entry for entry in entries) > len(entries)
    return entries if _BRACKETED.fullmatch(cell) or mostly_fractions or len(entries) >= _MIN_BARE_INTEGERS else []


def _from_text(column: pa.Array) -> VectorCells:
    bodies = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, _WRAPPING, ""))
    is_missing = pc.is_in(pc.ascii_lower(pc.utf8_slice_codeunits(bodies, 0, 10)), pa.array(MISSING, pa.string()))
    bodies = pc.if_else(is_missing, None, bodies)
    separator = _separator("".join(_first_filled(bodies)[:1]))
    lists = pc.split_pattern(bodies, separator) if separator else pc.utf8_split_whitespace(bodies)
    entries, lengths = vector_cells(lists)
    entries = pc.utf8_trim_whitespace(entries)
    return VectorCells(pc.replace_substring(entries, ",", ".") if separator in (";", "|") else entries, lengths)


def _from_spark(column: pa.Array) -> VectorCells:
    """A dense vector has only its values. A sparse one also has its size, and the place of each value."""
    _, sizes, places, values = column.flatten()
    stored, stored_lengths = vector_cells(values)
    is_sparse = sizes.is_valid().to_numpy(zero_copy_only=False)
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), stored_lengths)
    check_fits(8 * int(lengths.sum()), "Writing out Spark's sparse vectors", "Use fewer rows or columns.")
    place = np.arange(len(stored)) - np.repeat(np.cumsum(stored_lengths) - stored_lengths, stored_lengths)
    place[np.repeat(is_sparse, stored_lengths)] = places.flatten().to_numpy()
    entries = np.zeros(lengths.sum())
    entries[np.repeat(np.cumsum(lengths) - lengths, stored_lengths) + place] = stored.to_numpy(zero_copy_only=False)
    return VectorCells(pa.array(entries), lengths)
