"""Runs a search on whichever back end, in pieces that keep it within 256 MB of scratch memory.

Of those, a block of rows takes 96 (corpus.py), a batch of queries 32, pairs found within a radius 32 (ragged.py),
and the back end's scan 80.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from ..backends.protocol import Block, Collect, Scope
from ..corpus import Corpus, places
from ..corpus.borrowed import safe_to_read
from ..corpus.streaming import cuts_within
from ..metrics.validation import as_mask, check_k, check_radius
from ..neighbors import Neighbors, RadiusNeighbors
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from ..runtime.memory import spans
from ..runtime.tuning import tuning
from .radius import gather_sorted

_QUERY_OVERHEAD_BYTES = 32


@dataclass(frozen=True)
class Search:
    """Queries that have been checked against a corpus."""

    corpus: Corpus
    queries: np.ndarray
    own_row: int | None = None  # if given, query i leaves out row own_row + i
    mask: np.ndarray | None = None

    @classmethod
    def checked(cls, corpus: Corpus, queries: np.ndarray | None, name: str, mask: ArrayLike | None = None) -> "Search":
        """None asks for each row's neighbours but itself."""
        allowed = None if mask is None else as_mask(mask, len(corpus.rows))
        corpus = corpus.reachable()
        if queries is None:
            return cls(corpus, corpus.rows, 0, allowed)
        queries = safe_to_read(places.reachable(queries, corpus.backend))
        places.check(queries, name, corpus.metric)
        corpus.check_comparable(queries, ("the data", name))
        return cls(corpus, queries, None, allowed)

    @property
    def pairs(self) -> int:
        return len(self.queries) * len(self.corpus.rows)

    def part(self, span: slice) -> "Search":
        own_row = None if self.own_row is None else self.own_row + span.start
        return replace(self, queries=self.queries[span], own_row=own_row)

    def check_k(self, k: int) -> int:
        rows = len(self.corpus.rows) if self.mask is None else int(np.count_nonzero(self.mask))
        what = "rows" if self.mask is None else "rows in the mask"
        return check_k(k, rows, what) if self.own_row is None else check_k(k, max(0, rows - 1), f"other {what}")

    def nearest(self, k: int, job: Job) -> Neighbors:
        k, way_out = self.check_k(k), "Search fewer queries at a time, or lower k."
        dtypes = self.corpus.metric.distance_dtype, np.int64
        result = Neighbors(*places.allocate_beside(self.queries, (len(self.queries), k), *dtypes, way_out=way_out))
        self._fill_nearest(result, job)
        return result

    def _fill_nearest(self, result: Neighbors, job: Job) -> None:
        k = result.indices.shape[1]
        best = Neighbors(result.distances.view(np.float64), result.indices)
        pieces = list(
            product(spans(len(self.queries), tuning.batch_bytes // (8 * k)), spans(k, tuning.batch_bytes // 8))
        )
        for piece in pieces:
            places.assign(best.distances[piece], np.inf)
            places.assign(best.indices[piece], -1)
        self._scan(lambda block, queries, scope, batch: block.nearest(queries, scope, best.of(batch), job), job, k)
        if result.distances.dtype != best.distances.dtype:
            for piece in pieces:  # in place, since a second result might not fit
                places.assign(result.distances[piece], best.distances[piece])

    def within(self, radius: float, job: Job) -> RadiusNeighbors:
        radius, dtype = check_radius(radius), self.corpus.metric.distance_dtype
        # Back ends keep what is below a bound, and the boundary belongs to the result.
        bound = math.nextafter(radius, math.inf) if dtype.kind == "f" else float(np.floor(radius)) + 1

        def find_pairs(collect: Collect) -> None:
            def scan(block: Block, queries: np.ndarray, scope: Scope, batch: slice) -> None:
                block.within(queries, scope, bound, lambda query, *rest: collect(batch.start + query, *rest), job)

            self._scan(scan, job)

        def find_nearest(query: int, result: Neighbors) -> None:
            one = self.part(slice(query, query + 1))
            replace(one, queries=to_host(one.queries))._fill_nearest(result, job)

        spare = tuning.block_bytes if self.corpus.resident else 0  # rows that are kept ready need no scratch block
        return gather_sorted(
            find_pairs, find_nearest, len(self.queries), dtype, self.corpus.backend, job, spare_bytes=spare
        )

    def _scan(self, scan: Callable[[Block, np.ndarray, Scope, slice], None], job: Job, k: int | None = None) -> None:
        """Call `scan` for every block of rows, in order, with every batch of queries."""
        metric = self.corpus.metric
        query_bytes = metric.row_bytes(self.queries) + _QUERY_OVERHEAD_BYTES
        batches = cuts_within(self.queries, tuning.batch_bytes, query_bytes)

        def scan_block(rows: slice, block: Block) -> None:
            mask = None if self.mask is None else self.mask[rows]
            for batch in batches:
                part = self.part(batch)
                scan(block, places.operand(part.queries, metric), Scope(rows.start, part.own_row, mask), batch)

        share = 1 if self.mask is None else np.count_nonzero(self.mask) / max(1, len(self.mask))
        self.corpus.for_each_block(scan_block, self.queries, k, job, share)
