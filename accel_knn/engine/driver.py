"""Runs a search on any back end, in pieces that keep it within 256 MB of scratch memory.

The sizes are in runtime/memory.py: one block of rows, one batch of queries, the pairs found within a radius, and the
back end's own scratch memory. Rows are known by their position in the corpus here, never by id.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from ..backends import leaves_card
from ..backends.protocol import Block, Collect, RowLists, Scope
from ..corpus import Corpus, places
from ..corpus.checks import check_values
from ..corpus.id_lists import filtered
from ..inputs import as_mask
from ..inputs.rows import Rows
from ..inputs.validation import check_k, check_radius
from ..neighbors import ClosePairs, Neighbors, RadiusNeighbors
from ..runtime.job import Job
from ..runtime.memory import BATCH_BYTES, BLOCK_BYTES, spans
from .candidates import fill_nearest_candidates
from .pairs import close_pairs
from .radius import check_pair_count, gather_sorted

_QUERY_OVERHEAD_BYTES = 32
_BYTES_PER_NEIGHBOUR = 16
_HINT = ". For up to k neighbours, use radius_search(queries, np.inf, k=k)"


@dataclass(frozen=True)
class Search:
    """Queries that have been checked against a corpus, and the rows that each of them may be given."""

    corpus: Corpus
    queries: Rows
    own_row: int | None = None  # if given, query i leaves out row own_row + i
    mask: np.ndarray | None = None  # if given, true for the rows that may be returned
    excluded: RowLists | None = None  # more rows that each query leaves out; set it with `excluding`
    candidates: RowLists | None = None  # the only rows that each query may be given; set it with `among`

    @classmethod
    def checked(
        cls,
        corpus: Corpus,
        queries: Rows | None,
        name: str,
        mask: ArrayLike | None = None,
        job: Job | None = None,
    ) -> "Search":
        """With None for `queries`, every row is a query and leaves itself out."""
        allowed = None if mask is None else as_mask(mask, len(corpus.rows))
        corpus = corpus.reachable()
        if queries is None:
            return cls(corpus, corpus.rows, 0, allowed)
        queries = places.reachable(queries, corpus.backend)
        check_values(queries, name, corpus.metric, job)
        corpus.check_comparable(queries, ("the data", name))
        return cls(corpus, queries, None, allowed)

    def excluding(self, lists: RowLists) -> "Search":
        """Rows that are left out already are dropped from the lists, so that each row is counted once."""
        return replace(self, excluded=self._allowed_of(lists))

    def among(self, lists: RowLists) -> "Search":
        """The other filters are applied to the lists here, so call this last."""
        return Search(self.corpus, self.queries, candidates=self._allowed_of(lists))

    def part(self, span: slice) -> "Search":
        """The same search for some of the queries."""
        return replace(
            self,
            queries=self.queries.part(span),
            own_row=None if self.own_row is None else self.own_row + span.start,
            excluded=self.excluded and self.excluded.from_query(span.start),
            candidates=self.candidates and self.candidates.from_query(span.start),
        )

    @property
    def pairs(self) -> int:
        """The number of (query, row) pairs that the progress bar counts."""
        if self.candidates:
            return int(self._lengths(self.candidates).sum())
        return len(self.queries) * len(self.corpus.rows)

    def check_k(self, k: int) -> int:
        """`k` as an integer. Raises unless every query has that many rows on offer."""
        rows = len(self.corpus.rows) if self.mask is None else int(np.count_nonzero(self.mask))
        what = "rows" if self.mask is None else "rows in the mask"
        if self.own_row is not None:
            rows -= 1
            what = f"other {what}"
        if self.candidates and len(self.queries):
            lengths = self._lengths(self.candidates)
            return check_k(k, int(lengths.min()), f"candidates of query {lengths.argmin()}{_HINT}")
        if self.excluded and len(self.queries):
            left = rows - self._lengths(self.excluded)
            if self.own_row is not None and self.mask is not None:
                left += ~self.mask[self.own_row : self.own_row + len(left)]  # The mask has counted that row out.
            return check_k(k, int(left.min()), f"rows that query {left.argmin()} does not exclude{_HINT}")
        return check_k(k, max(0, rows), what)

    def nearest(self, k: int, job: Job) -> Neighbors:
        """The result lies beside the queries: on their GPU, if they are on one."""
        shape = (len(self.queries), self.check_k(k))
        dtypes = (self.corpus.metric.distance_dtype, np.int64)
        way_out = "Search fewer queries at a time, or lower k."
        search = self.placed(shape[1], job)
        result = Neighbors(*places.allocate_on(search.queries.card, shape, *dtypes, way_out=way_out))
        search._fill_nearest(result, job)
        if search is self:
            return result
        return Neighbors(*(places.moved_to(self.queries.card, each, way_out) for each in result))

    def within(self, radius: float, job: Job, k: int | None = None, most_pairs: float = math.inf) -> RadiusNeighbors:
        """Each query's rows up to and including `radius`, or only the nearest `k` of those. It lies on the host.

        Without `k`, finding more than `most_pairs` pairs in all raises `TooManyPairsError`.
        """
        bound = self._bound(radius)
        most = math.inf if k is None else check_k(k, None)
        search = self.placed(None, job)
        if self.candidates:
            return search._nearest_below(bound, int(min(most, self._lengths(self.candidates).max(initial=1))), job)
        if most < len(self.corpus.rows):
            return search._nearest_below(bound, int(most), job)
        if bound == math.inf and not self.excluded:
            offered = len(self.corpus.rows) if self.mask is None else int(np.count_nonzero(self.mask))
            check_pair_count(len(self.queries) * (offered - (self.own_row is not None)), most_pairs)
        return search._all_below(bound, job, most_pairs=most_pairs)

    def close_pairs(self, radius: float, job: Job) -> ClosePairs:
        """For rows that are their own queries: each pair within `radius` once, sorted by both rows."""
        return close_pairs(self.placed(None, job).corpus, self._bound(radius), job)

    def placed(self, k: int | None, job: Job) -> "Search":
        """This search, or a copy on the host if its arrays lie on a GPU and the CPU would be done sooner even so."""
        corpus = self.corpus
        # Listed candidates are far fewer than the pairs of a scan, and never repay a copy of the rows.
        asked = self.queries.part(slice(0, 1)) if self.candidates else self.queries
        if not leaves_card(corpus.backend, corpus.request(asked, k, job)):
            return self
        on_host = corpus.on_host()
        queries = on_host.rows if self.queries is corpus.rows else self.queries.on_host()
        return replace(self, corpus=on_host, queries=queries)

    def _bound(self, radius: float) -> float:
        """Back ends keep what is below a bound, and the radius itself belongs to the result."""
        radius = check_radius(radius, self.corpus.metric.can_be_negative)
        if self.corpus.metric.distance_dtype.kind == "f":
            return math.nextafter(radius, math.inf)
        return float(np.floor(radius)) + 1

    def _fill_nearest(self, result: Neighbors, job: Job) -> None:
        # Back ends work in float64. Integer distances are converted in place, since a second result might not fit.
        best = Neighbors(result.distances.view(np.float64), result.indices)
        self._fill_below(math.inf, best, job)
        if result.distances.dtype != best.distances.dtype:
            for piece in _pieces_of(best):
                places.assign(result.distances[piece], best.distances[piece])

    def _fill_below(self, bound: float, best: Neighbors, job: Job) -> None:
        """Fill `best` with the nearest rows. An entry whose distance is not below `bound` has no meaning."""
        if self.candidates:
            fill_nearest_candidates(self.corpus, self.queries, self.candidates, best, job)
            return
        places.start_result(best, bound, job)

        def scan(block: Block, queries: np.ndarray, scope: Scope, batch: slice) -> None:
            block.nearest(queries, scope, best.of(batch), job)

        self._scan(scan, job, best.indices.shape[1])

    def _nearest_below(self, bound: float, k: int, job: Job) -> RadiusNeighbors:
        """A search for k neighbours that starts from the bound, so that it prunes by whichever is tighter."""
        offsets = np.zeros(len(self.queries) + 1, np.int64)
        distances = [np.empty(0, self.corpus.metric.distance_dtype)]
        indices = [np.empty(0, np.int64)]
        for batch in spans(len(self.queries), BATCH_BYTES // (_BYTES_PER_NEIGHBOUR * k)):
            shape = (batch.stop - batch.start, k)
            best = Neighbors(np.empty(shape), np.empty(shape, np.int64))
            self._part_on_host(batch)._fill_below(bound, best, job)
            is_found = best.distances < bound
            offsets[batch.start + 1 : batch.stop + 1] = offsets[batch.start] + np.cumsum(is_found.sum(axis=1))
            distances.append(best.distances[is_found].astype(distances[0].dtype, copy=False))
            indices.append(best.indices[is_found])
            check_pair_count(int(offsets[batch.stop]))
        return RadiusNeighbors(offsets, _joined(distances), _joined(indices))

    def _all_below(self, bound: float, job: Job, most_pairs: float = math.inf) -> RadiusNeighbors:
        def find_pairs(collect: Collect) -> None:
            def scan(block: Block, queries: np.ndarray, scope: Scope, batch: slice) -> None:
                block.within(queries, scope, bound, lambda query, *rest: collect(batch.start + query, *rest), job)

            self._scan(scan, job)

        def find_nearest(query: int, result: Neighbors) -> None:
            self._part_on_host(slice(query, query + 1))._fill_nearest(result, job)

        corpus = self.corpus
        spare = BLOCK_BYTES if corpus.resident else 0  # Rows that are kept ready need no scratch block.
        dtype = corpus.metric.distance_dtype
        return gather_sorted(
            find_pairs, find_nearest, len(self.queries), dtype, corpus.backend, job, "distance", spare, most_pairs
        )

    def _scan(self, scan: Callable[[Block, np.ndarray, Scope, slice], None], job: Job, k: int | None = None) -> None:
        """Call `scan` for every block of rows, in order, with every batch of queries."""
        form = self.corpus.form
        batches = form.operand_cuts(self.queries, BATCH_BYTES, _QUERY_OVERHEAD_BYTES)

        def scan_block(rows: slice, block: Block) -> None:
            scope = Scope(rows.start, self.own_row, None if self.mask is None else self.mask[rows], self.excluded)
            for batch in batches:
                scan(block, form.operand(self.queries[batch]), scope.from_query(batch.start), batch)

        share = 1 if self.mask is None else np.count_nonzero(self.mask) / max(1, len(self.mask))
        self.corpus.for_each_block(scan_block, self.queries, k, job, share)

    def _part_on_host(self, span: slice) -> "Search":
        part = self.part(span)
        return replace(part, queries=part.queries.on_host())

    def _lengths(self, lists: RowLists) -> np.ndarray:
        return np.diff(lists.offsets[: len(self.queries) + 1])

    def _allowed_of(self, lists: RowLists) -> RowLists:
        """The listed rows that this search may return."""
        if self.own_row is None and self.mask is None and self.excluded is None:
            return lists

        def is_allowed(batch: slice, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
            allowed = np.ones(len(rows), bool) if self.mask is None else self.mask[rows]
            if self.own_row is not None:
                allowed &= rows != self.own_row + batch.start + query
            if self.excluded:
                their_query, their_rows = self.excluded.pairs(batch)
                count = len(self.corpus.rows)
                allowed &= ~np.isin(query * count + rows, their_query * count + their_rows, assume_unique=True)
            return allowed

        return filtered(lists, is_allowed)


def _pieces_of(result: Neighbors) -> list[tuple[slice, slice]]:
    """Parts of a result that are small enough to convert at once."""
    queries, k = result.indices.shape
    return list(product(spans(queries, BATCH_BYTES // (8 * k)), spans(k, BATCH_BYTES // 8)))


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate, and empty the list on the way, so that the parts and the whole are never both in memory."""
    stop = sum(map(len, parts))
    whole = np.empty(stop, parts[0].dtype)
    while parts:
        part = parts.pop()
        whole[stop - len(part) : stop] = part
        stop -= len(part)
    return whole
