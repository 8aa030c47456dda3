"""Searches an inverted index, one query at a time.

Reading a query's lists adds up each row's overlap with it. A row whose overlap can reach the threshold of
bounds.py gets its exact distance.

The lists are read from short to long. On reaching each tier of longer lists, the search *seeds*: it measures the rows
whose overlap so far already reaches the threshold, which raises the threshold. It then skips the remaining, long lists
if they could lift only a few more rows to it.
"""

from typing import NamedTuple

import numpy as np

from ...codegen.compiler import helper, inlined, kernel
from ...kernels.filters import Filter, allows
from ...kernels.listed import PairList, measure_and_offer
from ...kernels.result_sets import ResultSet, bound_of, finish, room
from .bounds import bound_overlap, overlap_term, rounding_allowance, threshold, unlisted_rows_tie
from .build import InvertedIndex, QueryTerms

_SETTLED = np.nan  # the overlap of a row that must not be measured again, since NaN reaches no threshold
_CHUNK_ROWS = 64  # This many rows are tested together, with vector instructions.
_ROWS_PER_LIST_ENTRY = 4  # A pass over all rows tests this many while a pass over lists tests one.


class ListSearch(NamedTuple):
    """A group of queries in one index, and the memory that their search works in."""

    inverted: InvertedIndex
    terms: QueryTerms
    row_filter: Filter
    listed: PairList  # with room for one pair
    overlaps: np.ndarray  # each row's overlap with the present query; all 0 between queries
    entries_per_distance: float  # reading this many list entries takes as long as one exact distance
    seeding_share: float  # it seeds only while the entries read are at most this share of the unread ones
    sample_stride: int  # one chunk of rows in this many is looked at to judge whether skipping pays
    measured: np.ndarray  # one entry: the number of exact distances so far
    steps: np.ndarray  # one entry: the list entries read and the rows tested so far
    cancelled: np.ndarray


class Stage(NamedTuple):
    """How far one query has come. Its unread lists add at most min(cap, weight × partial norm) to a row."""

    query: int
    most_overlap: float  # the cap of all its lists
    tier: int  # the tier in which all the unread lists are long, and whose partial norms therefore apply
    cap: float
    weight: float


@inlined
def _part(starts: np.ndarray, number: int) -> slice:
    return slice(starts[number], starts[number + 1])


@helper
def _length(index: InvertedIndex, number: int) -> int:
    return index.starts[number + 1] - index.starts[number]


@helper
def read_list(index: InvertedIndex, number: int, query_value: float, overlaps: np.ndarray) -> None:
    rows = index.rows[_part(index.starts, number)]
    values = index.values[_part(index.starts, number)]
    for entry in range(len(rows)):
        overlaps[rows[entry]] += overlap_term(index.kind, query_value, values[entry])


@helper
def _set_overlaps(index: InvertedIndex, lists: np.ndarray, overlaps: np.ndarray, value: float) -> None:
    for number in lists:
        for row in index.rows[_part(index.starts, number)]:
            overlaps[row] = value


@helper
def _threshold(search: ListSearch, results: ResultSet, stage: Stage) -> tuple[float, float]:
    index = search.inverted
    terms = search.terms
    bound = bound_of(results, stage.query, search.row_filter.first_row + index.first_row)
    allowance = rounding_allowance(index.most_values + terms.most_values)
    return threshold(index.kind, bound, terms.sizes[stage.query], stage.most_overlap, allowance)


@inlined
def could_enter(overlap: float, partial_norm: float, size: float, stage: Stage, slope: float, offset: float) -> bool:
    """Whether the unread lists could lift a row's overlap to the threshold."""
    return overlap + min(stage.cap, stage.weight * partial_norm) >= slope * size + offset


@helper
def _unseen_could_enter(index: InvertedIndex, stage: Stage, slope: float, offset: float) -> bool:
    """Whether some row that is on none of the lists read so far could enter."""
    return could_enter(0.0, index.largest_partial_norms[stage.tier], index.smallest_size, stage, slope, offset)


@helper
def _count_in_chunk(search: ListSearch, stage: Stage, first_row: int, slope: float, offset: float) -> int:
    """How many rows of a chunk could enter."""
    chunk = slice(first_row, first_row + _CHUNK_ROWS)
    overlaps, sizes = search.overlaps[chunk], search.inverted.sizes[chunk]
    partial_norms = search.inverted.partial_norms[stage.tier][chunk]
    count = 0
    for row in range(len(overlaps)):
        count += could_enter(overlaps[row], partial_norms[row], sizes[row], stage, slope, offset)
    return count


@helper
def _visit(search: ListSearch, results: ResultSet, stage: Stage, rows: np.ndarray) -> bool:
    """Measure and offer those of the rows that could enter and are in scope. True if one turned out to be too far."""
    index = search.inverted
    overlaps = search.overlaps
    row_filter = search.row_filter
    partial_norms = index.partial_norms[stage.tier]
    slope, offset = _threshold(search, results, stage)
    search.steps[0] += len(rows)
    refused = False
    for row in rows:
        if not could_enter(overlaps[row], partial_norms[row], index.sizes[row], stage, slope, offset):
            continue
        if search.cancelled[0] or not room(results):  # The mark below keeps that room, but no write relies on it.
            break
        overlaps[row] = _SETTLED
        search.listed.pairs[0, 0], search.listed.pairs[0, 1] = stage.query, index.first_row + row
        if allows(row_filter, stage.query, row_filter.first_row + index.first_row + row):
            search.measured[0] += 1
            if measure_and_offer(search.listed, 1, results, row_filter):
                slope, offset = _threshold(search, results, stage)
            else:
                refused = True
    return refused


@helper
def _visit_lists(search: ListSearch, results: ResultSet, stage: Stage, lists: np.ndarray) -> None:
    for number in lists:
        _visit(search, results, stage, search.inverted.rows[_part(search.inverted.starts, number)])


@helper
def _visit_every_row(search: ListSearch, results: ResultSet, stage: Stage, all_tie: bool) -> None:
    """`_visit` all rows, and clear the overlaps.

    With `all_tie` the rows are equally far. Ties go by row number, so the visit ends once one of them is refused.
    """
    every_row = search.inverted.every_row
    search.steps[0] += len(every_row)
    slope, offset = _threshold(search, results, stage)
    for first in range(0, len(every_row), _CHUNK_ROWS):
        if _count_in_chunk(search, stage, first, slope, offset):
            if _visit(search, results, stage, every_row[first : first + _CHUNK_ROWS]) and all_tie:
                break
            slope, offset = _threshold(search, results, stage)
    search.overlaps[:] = 0


@helper
def _cost_of_skipping(search: ListSearch, stage: Stage, entries_read: int, slope: float, offset: float) -> float:
    """In list entries: the exact distances that skipping would call for, and any pass over all rows."""
    rows = len(search.overlaps)
    sampled = 0
    for first in range(0, rows, _CHUNK_ROWS * search.sample_stride):
        sampled += _count_in_chunk(search, stage, first, slope, offset)
    cost = sampled * search.sample_stride * search.entries_per_distance
    if _unseen_could_enter(search.inverted, stage, slope, offset):
        cost += max(0, rows - _ROWS_PER_LIST_ENTRY * entries_read) / 2
    return cost


@helper
def _search_listed(search: ListSearch, results: ResultSet, all_read: Stage) -> bool:
    """Settle the rows on the query's lists. True if that has settled all other rows too.

    `all_read` is the stage that allows nothing for unread lists. Seeding uses it too, to pick the promising rows.
    """
    index = search.inverted
    terms = search.terms
    own = _part(terms.starts, all_read.query)
    lists, values, peaks = terms.lists[own], terms.values[own], terms.peaks[own]
    entries_left = 0
    for number in lists:
        entries_left += _length(index, number)

    stage = all_read
    lists_read = entries_read = tier = 0
    while lists_read < len(lists) and not search.cancelled[0]:
        length = _length(index, lists[lists_read])
        if tier < len(index.cutoffs) and length > index.cutoffs[tier]:
            while tier < len(index.cutoffs) and length > index.cutoffs[tier]:
                tier += 1  # The unread lists are long in all tiers below this one.
            if entries_read <= search.seeding_share * entries_left:
                _visit_lists(search, results, all_read, lists[:lists_read])
            cap, weight = bound_overlap(index.kind, values[lists_read:], peaks[lists_read:])
            skipping = Stage(stage.query, stage.most_overlap, tier - 1, cap, weight)
            # The alternative is to read on to the next tier, where the bounds are tighter.
            entries_to_next_tier = 0
            for number in lists[lists_read:]:
                if tier == len(index.cutoffs) or _length(index, number) <= index.cutoffs[tier]:
                    entries_to_next_tier += _length(index, number)
            slope, offset = _threshold(search, results, skipping)
            if _cost_of_skipping(search, skipping, np.int64(entries_read), slope, offset) < entries_to_next_tier:
                stage = skipping
                break
        read_list(index, lists[lists_read], values[lists_read], search.overlaps)
        lists_read += 1
        entries_read += length
        entries_left -= length

    slope, offset = _threshold(search, results, stage)
    search.steps[0] += entries_read
    skipped_unseen = lists_read < len(lists) and _unseen_could_enter(index, stage, slope, offset)
    if skipped_unseen or _ROWS_PER_LIST_ENTRY * entries_read > len(search.overlaps):
        _visit_every_row(search, results, stage, np.bool_(False))
        return True
    _visit_lists(search, results, stage, lists[:lists_read])
    _set_overlaps(index, lists[:lists_read], search.overlaps, 0.0)
    slope, offset = _threshold(search, results, stage)
    return lists_read < len(lists) or not _unseen_could_enter(index, stage, slope, offset)


@kernel
def search_lists(search: ListSearch, results: ResultSet, first: int, unlisted: bool, settled: np.ndarray) -> int:
    """Search for the queries from `first` on, until the result set may run out of room. Return the next one's number.

    A first call settles the rows on each query's lists, and notes in `settled` whether that was enough. A second, with
    `unlisted`, sees to the other rows of the other queries.
    """
    index = search.inverted
    terms = search.terms
    for query in range(first, len(settled)):
        if search.cancelled[0]:
            break
        if room(results) < len(search.overlaps):
            return query
        own = _part(terms.starts, query)
        most_overlap, _ = bound_overlap(index.kind, terms.values[own], terms.peaks[own])
        all_read = Stage(query, most_overlap, 0, 0.0, 0.0)
        if not unlisted:
            settled[query] = _search_listed(search, results, all_read)
        elif not settled[query]:
            slope, offset = _threshold(search, results, all_read)
            if _unseen_could_enter(index, all_read, slope, offset):
                _set_overlaps(index, terms.lists[own], search.overlaps, _SETTLED)
                _visit_every_row(search, results, all_read, unlisted_rows_tie(index.kind, terms.sizes[query]))
        finish(results, query)
    return len(settled)
