"""A list of rows for each query, as `exclude` and `candidates` take them: from ids to sorted positions."""

from collections.abc import Callable, Collection, Iterator
from itertools import chain
from typing import Any

import numpy as np

from ..backends.protocol import RowLists
from ..runtime.gpu_arrays import to_host
from ..runtime.memory import check_fits
from .ids import Ids, as_ids

LISTED_IDS_AT_ONCE = 2**18  # of `exclude` and `candidates`; each takes about 100 bytes of scratch memory


def as_row_lists(given: Any, name: str, ids: Ids, queries: int, one_query: bool) -> RowLists:
    """`given` is a queries × m array or a list of lists. One 1-D query may have a flat list. Repeats are dropped."""
    lists = _one_list_for_each_query(given, name, one_query)
    if len(lists) != queries:
        raise ValueError(f"{name} must have a list of ids for each of the {queries:,} queries, but has {len(lists):,}.")
    lengths = np.full(queries, lists.shape[1]) if isinstance(lists, np.ndarray) else np.fromiter(map(len, lists), int)
    offsets = np.zeros(queries + 1, np.int64)
    check_fits(8 * int(lengths.sum()), f"{name}, with {lengths.sum():,} ids,", "Pass shorter lists, or a mask.")
    rows = np.empty(lengths.sum(), np.int64)
    for span in list_batches(lengths, queries):
        positions = _sorted_lists(ids.positions_of(_joined(lists[span], name), name), lengths[span], ids.count)
        starts = np.append(0, np.cumsum(lengths[span]))
        is_new = np.ones(len(positions) + 1, bool)  # The last entry is for empty lists at the end.
        np.not_equal(positions[1:], positions[:-1], out=is_new[1:-1])
        is_new[starts] = True
        ends = offsets[span.start] + starts - np.flatnonzero(~is_new).searchsorted(starts)
        offsets[span.start : span.stop + 1] = ends
        rows[ends[0] : ends[-1]] = positions[is_new[:-1]]
    return RowLists(offsets, rows[: offsets[-1]])


def filtered(lists: RowLists, keep: Callable[[slice, np.ndarray, np.ndarray], np.ndarray]) -> RowLists:
    """The entries for which `keep(batch, query, row)` is true. Queries are numbered from the start of the batch."""
    lengths = np.diff(lists.offsets)
    offsets = np.zeros_like(lists.offsets)
    kept = np.empty_like(lists.rows)
    for batch in list_batches(lengths, len(lengths)):
        query, rows = lists.pairs(batch)
        is_kept = keep(batch, query, rows)
        counts = np.bincount(query[is_kept], minlength=batch.stop - batch.start)
        offsets[batch.start + 1 : batch.stop + 1] = offsets[batch.start] + np.cumsum(counts)
        kept[offsets[batch.start] : offsets[batch.stop]] = rows[is_kept]
    return RowLists(offsets, kept[: offsets[-1]])


def list_batches(lengths: np.ndarray, most_queries: int) -> Iterator[slice]:
    """Spans of queries whose lists are few enough to work on at once, even if all are padded to the longest."""
    start = 0
    while start < len(lengths):
        most = min(most_queries, LISTED_IDS_AT_ONCE // max(1, lengths[start]))
        longest = np.maximum.accumulate(lengths[start : start + most])
        padded_sizes = longest * np.arange(1, len(longest) + 1)
        stop = start + max(1, int(padded_sizes.searchsorted(LISTED_IDS_AT_ONCE, "right")))
        yield slice(start, stop)
        start = stop


def _sorted_lists(positions: np.ndarray, lengths: np.ndarray, count: int) -> np.ndarray:
    """Sort each of the consecutive lists of those lengths. Every position is below `count`."""
    if lengths.min() == lengths.max():
        narrow = positions.astype(np.int32 if count <= 2**31 else np.int64).reshape(len(lengths), lengths[0])
        narrow.sort(axis=1)
        return narrow.reshape(-1)
    # One sort orders every list, once each has a range of numbers of its own.
    shifts = np.repeat(np.arange(len(lengths)) * count, lengths)
    return np.sort(positions + shifts) - shifts


def _one_list_for_each_query(given: Any, name: str, one_query: bool) -> np.ndarray | list[Any]:
    given = list(given) if isinstance(given, Iterator) else to_host(given)
    if hasattr(given, "__array__"):
        given = np.asarray(given)
        if given.ndim == 2:
            return given
    if _is_list(given) and all(map(_is_list, given)) and (len(given) or not one_query):
        return list(given)
    if one_query:
        return [given if _is_list(given) else [given]]
    raise ValueError(
        f"{name} must have a list of ids for each query: an array of queries × m, or a list of lists. "
        "For one id a query, pass ids[:, None]. To choose the same rows for every query, use mask."
    )


def _is_list(given: Any) -> bool:
    return isinstance(given, Collection) and not isinstance(given, str | bytes) and getattr(given, "ndim", 1) > 0


def _joined(lists: np.ndarray | list[Any], name: str) -> np.ndarray:
    if isinstance(lists, np.ndarray):
        return as_ids(lists, name).reshape(-1)
    filled = [each for each in lists if len(each)]
    # Arrays of one type are joined whole. Joining others would convert ids, so they are taken one by one.
    if all(hasattr(each, "__array__") for each in filled) and len({np.asarray(each).dtype for each in filled}) == 1:
        joined = as_ids(np.concatenate(filled), name)
    else:
        joined = as_ids(list(chain.from_iterable(filled)), name)
    if joined.ndim != 1:
        raise ValueError(f"Each query's entry in {name} must be a flat list of ids.")
    return joined
