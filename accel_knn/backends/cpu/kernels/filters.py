"""A `Scope` in the form that kernels read: which rows each query may be given."""

from typing import NamedTuple

import numpy as np

from ...protocol import Scope
from ..codegen.compiler import inlined, read_only

_NO_MASK = read_only(np.zeros(0, bool))
_NO_ROWS = read_only(np.zeros(0, np.int64))
_NO_OWN_ROW = -(2**62)


class Filter(NamedTuple):
    """For one group of queries."""

    first_row: int
    own_row: int
    mask: np.ndarray  # empty if every row is allowed
    excluded_offsets: np.ndarray  # empty if no row is excluded
    excluded_rows: np.ndarray
    numbers: np.ndarray  # each query's number in the scope

    @classmethod
    def of(cls, scope: Scope, queries: slice | np.ndarray) -> "Filter":
        own_row = _NO_OWN_ROW if scope.own_row is None else scope.own_row
        mask = _NO_MASK if scope.mask is None else read_only(scope.mask)
        offsets, rows = map(read_only, scope.excluded) if scope.excluded else (_NO_ROWS, _NO_ROWS)
        numbers = np.arange(queries.start, queries.stop) if isinstance(queries, slice) else queries
        return cls(scope.first_row, own_row, mask, offsets, rows, numbers)


@inlined
def allows(row_filter: Filter, query: int, row: int) -> bool:
    """Whether the group's query may be given the row with that number in the whole data."""
    number = row_filter.numbers[query]
    if row == row_filter.own_row + number or (
        len(row_filter.mask) > 0 and not row_filter.mask[row - row_filter.first_row]
    ):
        return False
    if len(row_filter.excluded_offsets) == 0:
        return True
    low = row_filter.excluded_offsets[number]
    length = row_filter.excluded_offsets[number + 1] - low
    while length > 1:  # a binary search with no branch on the rows, since that could not be predicted
        half = length >> 1
        low += half & -np.int64(row_filter.excluded_rows[low + half] <= row)
        length -= half
    return length == 0 or row_filter.excluded_rows[low] != row
