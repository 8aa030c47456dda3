"""Builds an inverted index: for each column, the list of the rows that have a value there."""

from typing import NamedTuple

import numpy as np

from .....inputs.sparse_rows import SparseRows, starts_from
from ...codegen.compiler import kernel, read_only
from .bounds import overlap_term, partial_norm_of, sizes_of

LONG_LIST_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4)  # of the rows: the cut-offs for skipping


class InvertedIndex(NamedTuple):
    """The lists of some consecutive rows of a block. The rows are numbered from 0 here."""

    kind: int  # a value of `Overlap`; Numba is slow to recognise a tuple that holds an enumeration's member
    first_row: int  # the number that row 0 has in the block
    columns: np.ndarray  # each list's column, ascending
    starts: np.ndarray  # list i is rows[starts[i] : starts[i + 1]], and the same part of `values`
    rows: np.ndarray
    values: np.ndarray
    peaks: np.ndarray  # each list's largest magnitude
    sizes: np.ndarray  # of each row
    smallest_size: float
    largest_size: float
    cutoffs: np.ndarray  # Ascending. In tier i, a list with more than cutoffs[i] entries counts as long.
    partial_norms: np.ndarray  # (tier, row): the row's partial norm in the columns whose lists are long in that tier
    largest_partial_norms: np.ndarray  # of each tier
    most_values: int  # in one row
    every_row: np.ndarray  # the list 0, 1, 2, ...


class QueryTerms(NamedTuple):
    """Some queries' values in the columns that have a list."""

    starts: np.ndarray  # query i has lists[starts[i] : starts[i + 1]], and the same part of the next two arrays
    lists: np.ndarray
    values: np.ndarray
    peaks: np.ndarray  # of those lists
    sizes: np.ndarray  # of each query, over all its columns
    most_values: int  # in one query


def invert(points: SparseRows, kind: int, first_row: int) -> InvertedIndex:
    """The index of rows whose values are float64."""
    if points.width <= points.nnz:
        columns, list_of_value = np.arange(points.width, dtype=np.int32), points.columns
    else:  # A list for every column would be mostly empty ones, and might not fit in memory.
        columns, list_of_value = np.unique(points.columns, return_inverse=True)
    list_of_value = read_only(list_of_value.astype(np.int32, copy=False))
    starts = starts_from(np.bincount(list_of_value, minlength=len(columns)))
    rows = np.empty(points.nnz, np.uint32)
    values = np.empty(points.nnz)
    peaks = np.zeros(len(columns))
    _fill_lists(read_only(points.starts), list_of_value, read_only(points.values), starts.copy(), rows, values, peaks)
    cutoffs = (np.array(LONG_LIST_SHARES) * len(points)).astype(np.int64)
    # A list is long in as many tiers as its grade says. A row's size is added up grade by grade, from the highest.
    grades = np.searchsorted(cutoffs, np.diff(starts))
    graded_sizes = np.zeros((len(cutoffs) + 1, len(points)))
    _add_sizes(int(kind), starts, rows, values, grades, graded_sizes)
    for grade in range(len(cutoffs), 0, -1):
        graded_sizes[grade - 1] += graded_sizes[grade]
    sizes = graded_sizes[0].copy()
    partial_norms = partial_norm_of(kind, graded_sizes[1:])
    return InvertedIndex(
        kind=int(kind),
        first_row=first_row,
        columns=columns,
        starts=starts,
        rows=rows,
        values=values,
        peaks=peaks,
        sizes=sizes,
        smallest_size=float(sizes.min()),
        largest_size=float(sizes.max()),
        cutoffs=cutoffs,
        partial_norms=partial_norms,
        largest_partial_norms=partial_norms.max(axis=1),
        most_values=int(points.lengths.max()),
        every_row=np.arange(len(points), dtype=np.uint32),
    )


def terms_of(queries: SparseRows, index: InvertedIndex, shortest_first: bool = True) -> QueryTerms:
    """Look up the columns of queries whose values are float64. Each one's lists come by length, or else by column."""
    lists = np.searchsorted(index.columns, queries.columns)
    places = np.flatnonzero(lists < len(index.columns))
    places = places[index.columns[lists[places]] == queries.columns[places]]
    query = queries.row_of_each_value()[places]
    if shortest_first:
        lengths = index.starts[lists[places] + 1] - index.starts[lists[places]]
        places = places[np.argsort(query << 32 | lengths)]
    return QueryTerms(
        starts=np.searchsorted(query, np.arange(len(queries) + 1)),
        lists=lists[places],
        values=queries.values[places],
        peaks=index.peaks[lists[places]],
        sizes=sizes_of(index.kind, queries),
        most_values=int(queries.lengths.max()),
    )


@kernel
def _fill_lists(
    row_starts: np.ndarray,
    list_of_value: np.ndarray,
    row_values: np.ndarray,
    list_ends: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Append each value to its list. `list_ends` begins as the lists' starts."""
    for row in range(len(row_starts) - 1):
        for place in range(row_starts[row], row_starts[row + 1]):
            number = list_of_value[place]
            value = row_values[place]
            rows[list_ends[number]] = row
            values[list_ends[number]] = value
            list_ends[number] += 1
            peaks[number] = max(peaks[number], abs(value))


@kernel
def _add_sizes(
    kind: int, starts: np.ndarray, rows: np.ndarray, values: np.ndarray, grades: np.ndarray, sizes: np.ndarray
) -> None:
    """Add each entry to `sizes[its list's grade, its row]`."""
    for number in range(len(grades)):
        for entry in range(starts[number], starts[number + 1]):
            sizes[grades[number], rows[entry]] += overlap_term(kind, values[entry], values[entry])
