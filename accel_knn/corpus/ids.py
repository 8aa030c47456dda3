"""The ids by which users know rows. Searches work with positions in the corpus, and are translated at both ends."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import islice, repeat
from numbers import Integral
from typing import Any, cast

import numpy as np

from ..runtime.cached import cached_property
from ..runtime.gpu_arrays import to_host
from ..runtime.memory import check_fits
from .growth import capacity_for
from .runs import extend_runs, rows_covered

_NO_POSITIONS = np.empty(0, np.int64)
_MASK_MAX_ROWS_PER_ID = 1000  # Making `live` is O(rows), which adding or removing one row should not be.


class IdKind(StrEnum):
    """The values are written in saved files and pickles."""

    UNDECIDED = "undecided"  # no row has been added yet
    ROW_NUMBERS = "row_numbers"
    INTEGERS = "integers"
    STRINGS = "strings"


class UnknownIdError(KeyError, ValueError):
    """An id that no row has. It is a failed look-up as well as bad input, so either may be caught."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes.


def as_ids(given: Any, name: str) -> np.ndarray:
    """Ids in an array of the given shape: int64, or Python strings as objects."""
    if hasattr(type(given), "filled"):
        raise TypeError(f"{name} is a masked array. Fill or drop its masked entries first.")
    given = to_host(given)
    if isinstance(given, range):
        check_fits(48 * len(given), f"{name}, a range of {len(given):,} ids,", "Check its ends.")  # as Python integers
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | range) and not hasattr(given, "__array__"):
        given = list(given)
    # Left to itself, NumPy would turn a list of integers and strings into strings, and True into 1.
    array = np.array(given, object) if isinstance(given, list | str) else np.asarray(given)
    if array.size == 0:
        return np.empty(array.shape, np.int64)
    if array.dtype.kind in "UT":
        array = array.astype(object)
    types = set(map(type, array.flat)) if array.dtype == object else {array.dtype.type}
    if all(issubclass(each, str) for each in types):
        return array.copy() if types == {str} else np.asarray(np.frompyfunc(str.__str__, 1, 1)(array), object)
    if not all(issubclass(each, Integral) and each not in (bool, np.timedelta64) for each in types):
        found = " and ".join(sorted(each.__name__ for each in types))
        raise TypeError(f"{name} must be all integers or all strings, not {found}.")
    if array.dtype in (object, np.uint64) and not -(2**63) <= int(array.min()) <= int(array.max()) < 2**63:
        raise ValueError(
            f"{name} must fit in int64. Pass 64-bit hashes as .view(np.int64), and longer ones as strings."
        )
    return array.astype(np.int64)


def as_ordered_ids(given: Any, name: str) -> np.ndarray:
    """`as_ids`, for ids that are matched with rows by their place."""
    if isinstance(given, set | frozenset):
        raise TypeError(f"{name} is a set, which has no order to match with that of the rows. Pass a list.")
    return as_ids(given, name)


def _as_list(ids: np.ndarray, name: str) -> np.ndarray:
    """One id or a sequence of them, as a 1-D array."""
    if ids.ndim > 1:
        raise ValueError(f"{name} must be 1-D, but has shape {ids.shape}.")
    return ids.reshape(-1)


class _SortedIntegers:
    """Finds the position of the last row with each id, or -1. It takes an eighth of the memory of a dictionary."""

    def __init__(self, ids: np.ndarray, first_position: int) -> None:
        order = np.argsort(ids, kind="stable")
        self._ids = ids[order]
        self._positions = order + first_position

    def find(self, ids: np.ndarray) -> np.ndarray:
        order = ids.argsort()  # Binary searches in ascending order find nearly all that they read in the cache.
        ascending = ids[order]
        places = self._ids.searchsorted(ascending, "right") - 1
        positions = np.empty(len(ids), np.int64)
        positions[order] = np.where(self._ids[places] == ascending, self._positions[places], -1)
        return positions


class _HashedStrings:
    """The same for strings."""

    def __init__(self, ids: np.ndarray, first_position: int) -> None:
        self._positions = dict(zip(ids.tolist(), range(first_position, first_position + len(ids)), strict=True))

    def find(self, ids: np.ndarray) -> np.ndarray:
        return np.fromiter(map(self._positions.get, ids.tolist(), repeat(-1)), np.int64, len(ids))


@dataclass(frozen=True, eq=False)
class Ids:
    """The id of each position, and the positions whose rows have been removed. Like a corpus, it never changes."""

    kind: IdKind = IdKind.UNDECIDED
    count: int = 0  # of positions, with the removed ones
    values: np.ndarray | None = None  # starts with each position's id; None while every id equals its position
    next_number: int = 0  # for the next row that comes without an id
    removed: np.ndarray = field(default_factory=lambda: _NO_POSITIONS)  # ascending
    # Built when an id is first looked up. The list is replaced in one step, so threads need no lock.
    lookups: list[tuple[slice, _SortedIntegers | _HashedStrings]] = field(default_factory=list)

    @classmethod
    def row_numbers(cls, count: int) -> "Ids":
        return cls(IdKind.ROW_NUMBERS, count, None, count)

    def __len__(self) -> int:
        return self.count - len(self.removed)

    @cached_property
    def live(self) -> np.ndarray | None:
        """False at the removed positions, or None if there are none."""
        if not len(self.removed):
            return None
        live = np.ones(self.count, bool)
        live[self.removed] = False
        return live

    def listed(self) -> np.ndarray:
        """The ids of the live rows, in order."""
        return self.at(np.arange(self.count) if self.live is None else np.flatnonzero(self.live))

    def at(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.values is None else self.values[positions]

    def prepare(self) -> None:
        """Build now what the first look-up of an id would."""
        if self.values is not None:
            self._current_lookups(self.values)

    def holds(self, row_id: object) -> bool:
        if self.kind == IdKind.STRINGS:
            is_id = isinstance(row_id, str)
        else:
            is_id = isinstance(row_id, Integral) and not isinstance(row_id, bool) and -(2**63) <= int(row_id) < 2**63
        return is_id and bool(self._find(as_ids([row_id], "The id"))[0] >= 0)

    def positions_of(self, ids: np.ndarray, name: str) -> np.ndarray:
        """Where the rows with these ids, which come from `as_ids`, lie. Raises if one of them is not here."""
        self._check_type(ids, name)
        positions = self._find(ids.reshape(-1))
        if len(positions) and positions.min() < 0:
            unknown = ids.item(int(np.argmin(positions)))
            hint = " If it is padding, leave it out and pass a list of lists." if unknown == -1 else ""
            raise UnknownIdError(f"{name} holds the id {unknown!r}, which no row of the index has.{hint}")
        return positions.reshape(ids.shape)

    def extended(self, count: int, given: Any = None) -> "Ids":
        """With `count` more rows. It may write to the spare room of `values`, so extend an instance only once."""
        if isinstance(given, Iterator):  # It may have no end.
            given = list(islice(given, count + 1))
            if len(given) > count:
                raise ValueError(f"There are more ids than the {count:,} rows.")
        if isinstance(given, range) and len(given) != count:
            raise ValueError(f"There are {len(given):,} ids for {count:,} rows.")
        if given is not None:
            return self._with_given(count, _as_list(as_ordered_ids(given, "ids"), "ids"))
        if not count:
            return self
        if self.kind not in (IdKind.UNDECIDED, IdKind.ROW_NUMBERS):
            raise ValueError(f"The rows of this index have ids ({self.kind}), so new rows need ids too.")
        next_number = self.next_number + count
        values = None if self.values is None else self._appended(np.arange(self.next_number, next_number))
        return Ids(IdKind.ROW_NUMBERS, self.count + count, values, next_number, self.removed, list(self.lookups))

    def without(self, given: Any) -> "Ids":
        ids = _as_list(as_ids(given, "ids"), "ids")
        positions = np.sort(self.positions_of(ids, "ids"))
        _refuse_repeats(ids)
        return replace(self, removed=np.insert(self.removed, self.removed.searchsorted(positions), positions))

    def compacted(self) -> "Ids":
        """The ids for a corpus that holds only the live rows."""
        return Ids(self.kind, len(self), self.listed(), self.next_number)

    def _with_given(self, count: int, ids: np.ndarray) -> "Ids":
        if len(ids) != count:
            raise ValueError(f"There are {len(ids):,} ids for {count:,} rows.")
        if not count:
            return self
        if self.kind == IdKind.ROW_NUMBERS:
            raise ValueError("This index numbers its rows, since its first rows came without ids. It cannot take ids.")
        self._check_type(ids, "ids")
        _refuse_repeats(ids)
        taken = self._find(ids) >= 0
        if taken.any():
            raise ValueError(
                f"The index already has a row with the id {ids.item(int(taken.argmax()))!r}. Remove it first."
            )
        kind = IdKind.STRINGS if ids.dtype == object else IdKind.INTEGERS
        return Ids(kind, self.count + count, self._appended(ids), 0, self.removed, list(self.lookups))

    def _appended(self, ids: np.ndarray) -> np.ndarray:
        if self.values is None:
            return ids
        total = self.count + len(ids)
        values = self.values
        if len(values) < total:
            values = np.empty(capacity_for(self.count, total), ids.dtype)
            values[: self.count] = self.values[: self.count]
        values[self.count : total] = ids
        return values

    def _check_type(self, ids: np.ndarray, name: str) -> None:
        are_strings = ids.dtype == object
        if ids.size and self.kind != IdKind.UNDECIDED and are_strings != (self.kind == IdKind.STRINGS):
            given = "strings" if are_strings else "integers"
            raise TypeError(f"{name} holds {given}, but the ids of this index are {self.kind.replace('_', ' ')}.")

    def _find(self, ids: np.ndarray) -> np.ndarray:
        """The position of the live row with each id, or -1."""
        if not (len(ids) and self.count):
            return np.full(len(ids), -1)
        if self.values is None:
            positions = np.where(ids.view(np.uint64) < self.count, ids, -1)  # A negative id looks huge as unsigned.
        else:
            positions = np.full(len(ids), -1)
            # An id that was removed and added again has several positions. Only the last can be live.
            for _, lookup in self._current_lookups(self.values):
                np.maximum(positions, lookup.find(ids), out=positions)
        if len(self.removed) and len(ids) > self.count // _MASK_MAX_ROWS_PER_ID:
            positions[~cast(np.ndarray, self.live)[positions]] = -1
        elif len(self.removed):
            positions[self.removed.take(self.removed.searchsorted(positions), mode="clip") == positions] = -1
        return positions

    def _current_lookups(self, values: np.ndarray) -> Sequence[tuple[slice, _SortedIntegers | _HashedStrings]]:
        lookups = list(self.lookups)
        if rows_covered(lookups) < self.count:
            lookup_type = _HashedStrings if self.kind == IdKind.STRINGS else _SortedIntegers
            lookups = extend_runs(lookups, self.count, lambda span: lookup_type(values[span], span.start))
            self.lookups[:] = lookups
        return lookups


def _refuse_repeats(ids: np.ndarray) -> None:
    if len(ids) < 2 or (ids.dtype == object and len(set(ids.tolist())) == len(ids)):
        return
    ordered = np.sort(ids)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        raise ValueError(f"ids holds {repeated.item(0)!r} more than once.")
