"""Searches in which a query meets only the rows of its own group.

A large group gets a search of its own. Setting that up would take longer than measuring all pairs of a small group, so
runs of small groups go to the back end together.
"""

from itertools import pairwise

import numpy as np

from ..backends import choose_backend
from ..backends.protocol import QueryGroups
from ..corpus import Corpus, places
from ..inputs.groups import Groups, Partition
from ..inputs.rows import Piece, Rows, SelectedRows, wrap
from ..inputs.sparse_rows import cuts_by_cost, starts_from
from ..neighbors import Neighbors
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from ..runtime.memory import BATCH_BYTES, MB, spans
from ..runtime.threads import run_all
from .driver import Search

# In terms of one column of one pair of a small group. Measured on Zen 3, with normal values of 3 to 256 columns.
TERMS_PER_GROUP_SEARCH = 4e6  # to set up a large group's search
TERMS_PER_GROUP_QUERY = 10_000  # for each of its queries
_SMALL_GROUP_VALUES = MB // 2  # Each thread holds a float64 copy of one group.
_WORK_PER_STORED = 1000  # neighbour, where the labels came unsorted
_WAY_OUT = "Search fewer queries at a time, or lower k."


def nearest_in_groups(search: Search, groups: Groups, k: int, job: Job) -> Neighbors:
    """`search` has no filter. A list ends with row -1 where its group has too few rows."""
    if len(groups.rows.sizes) == 1 and k + (search.own_row is not None) <= len(search.corpus.rows):
        return search.nearest(k, job)
    placed = search.placed(k, job)
    is_sorted = groups.rows.order is None and groups.queries.order is None
    card = placed.queries.card if is_sorted else None
    shape = len(search.queries), k
    result = Neighbors(
        *places.allocate_on(card, shape, search.corpus.metric.distance_dtype, np.int64, way_out=_WAY_OUT)
    )
    for run, is_large in _runs(placed, groups, k):
        asked = _span(groups.queries, run)
        if asked.start == asked.stop:
            continue
        if is_large:
            _store(_nearest_in_large(placed, groups, run, k, job), groups, asked, result, job)
        elif is_sorted and result.distances.dtype == np.float64:
            _fill_small(placed, groups, run, result.of(asked), job)
        else:
            found = Neighbors(*(np.empty((asked.stop - asked.start, k), kind) for kind in (np.float64, np.int64)))
            _fill_small(placed, groups, run, found, job)
            _store(found, groups, asked, result, job)
    if card == search.queries.card:
        return result
    return Neighbors(*(places.moved_to(search.queries.card, each, _WAY_OUT) for each in result))


def _runs(search: Search, groups: Groups, k: int) -> list[tuple[slice, bool]]:
    """Spans of groups, each either one large group or as many small ones as fit in scratch memory."""
    corpus = search.corpus
    sizes, counts = groups.rows.sizes, groups.queries.sizes
    columns = corpus.rows.shape[1]
    row_bytes = corpus.metric.row_bytes(corpus.rows.unwrapped) + 16 * columns
    costs = (sizes + counts) * row_bytes + counts * (16 * k + 32)
    terms_per_query = sizes * (columns + 2.0) + 2 * np.minimum(sizes, 2 * k) ** 2  # The second part is for ranking.
    is_large = counts * (terms_per_query - TERMS_PER_GROUP_QUERY) > TERMS_PER_GROUP_SEARCH
    is_large |= (sizes * columns > _SMALL_GROUP_VALUES) | (costs > BATCH_BYTES) | corpus.form.sparse
    large = np.flatnonzero(is_large)
    edges = np.unique(np.concatenate([[0, len(sizes)], large, large + 1])).tolist()
    return [
        (slice(start + cut.start, start + cut.stop), bool(is_large[start]))
        for start, stop in pairwise(edges)
        for cut in cuts_by_cost(starts_from(costs[start:stop]), BATCH_BYTES, 1, 1)
    ]


def _fill_small(search: Search, groups: Groups, run: slice, best: Neighbors, job: Job) -> None:
    corpus = search.corpus
    corpus.check_unchanged()
    row_span, query_span = _span(groups.rows, run), _span(groups.queries, run)
    rows = queries = corpus.form.operand(_read(corpus.rows, groups.rows, row_span))
    counts = np.diff(groups.queries.offsets[run.start : run.stop + 1])
    offsets = groups.rows.offsets[run.start : run.stop + 1]
    starts = np.repeat(offsets[:-1] - row_span.start, counts)
    if search.own_row is None:
        queries = corpus.form.operand(_read(search.queries, groups.queries, query_span))
        left_out = np.full(len(starts), -1)
    else:
        left_out = np.arange(len(starts)) - starts
    first_numbers = np.zeros_like(starts) if groups.labels is None else starts + row_span.start
    met = QueryGroups(starts, np.repeat(np.diff(offsets), counts), left_out, first_numbers)
    pairs = int(np.diff(offsets) @ counts)
    # The back end is chosen as for a full scan of as many pairs.
    as_much_work = search.queries.part(slice(-(-pairs // len(corpus.rows))))
    backend = choose_backend(corpus.backend, corpus.request(as_much_work, best.indices.shape[1], job))
    backend.nearest_in_groups(rows, queries, met, corpus.metric, best, job)
    job.advance(pairs)


def _nearest_in_large(search: Search, groups: Groups, group: slice, k: int, job: Job) -> Neighbors:
    """The lists are shorter than k if the group is."""
    corpus = search.corpus
    corpus.check_unchanged()
    row_span = _span(groups.rows, group)
    rows = _part(corpus.rows, groups.rows, row_span)
    queries = (
        rows if search.own_row is not None else _part(search.queries, groups.queries, _span(groups.queries, group))
    )
    if not (wanted := min(k, len(rows) - (search.own_row is not None))):
        return Neighbors(np.empty((len(queries), 0)), np.empty((len(queries), 0), np.int64))
    found = Search(Corpus(rows, corpus.metric, corpus.backend, False), queries, search.own_row).nearest(wanted, job)
    if groups.labels is None:
        return found
    distances, indices = map(to_host, found)
    indices += row_span.start
    return Neighbors(distances, indices)


def _store(found: Neighbors, groups: Groups, asked: slice, result: Neighbors, job: Job) -> None:
    """Put the lists of some sorted queries, which hold the numbers of sorted rows, where the user expects them."""
    if lacking := result.indices.shape[1] - found.indices.shape[1]:
        found = Neighbors(*(np.pad(to_host(each), [(0, 0), (0, lacking)], constant_values=-1) for each in found))
    if groups.rows.order is None and groups.queries.order is None:
        with np.errstate(invalid="ignore"):  # An integer distance to row -1 has no meaning.
            for target, source in zip(result, found, strict=True):
                places.assign(target[asked], source)
        return
    whole_list = np.dtype((np.void, 8 * result.indices.shape[1]))  # NumPy scatters one item faster than a row of them.

    def store(span: slice) -> None:
        distances, indices = found.of(span)
        if groups.rows.order is not None:
            indices = np.where(indices < 0, -1, groups.rows.order.take(indices))
        own = span if groups.queries.order is None else groups.queries.order[asked][span]
        for target, source in zip(result, (distances, indices), strict=True):
            lists = target[asked] if groups.queries.order is None else target
            with np.errstate(invalid="ignore"):
                lists.view(whole_list)[own, 0] = source.astype(target.dtype, copy=False).view(whole_list)[:, 0]

    run_all(store, spans(len(found.indices), MB // whole_list.itemsize), job, _WORK_PER_STORED * found.indices.size)


def _span(partition: Partition, groups: slice) -> slice:
    return slice(int(partition.offsets[groups.start]), int(partition.offsets[groups.stop]))


def _read(rows: Rows, partition: Partition, span: slice) -> Piece:
    return rows[span] if partition.order is None else places.take_rows(rows, partition.order[span])


def _part(rows: Rows, partition: Partition, span: slice) -> Rows:
    """`_read`, but many rows on the host are copied only as they are searched."""
    if partition.order is None:
        return rows.part(span)
    if rows.card is None and (span.stop - span.start) * rows.shape[1] * rows.itemsize > BATCH_BYTES:
        return SelectedRows(rows, partition.order[span])
    return wrap(_read(rows, partition, span))
