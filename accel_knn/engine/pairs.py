"""Finds each close pair of a corpus's own rows once."""

import numpy as np

from ..backends.protocol import Block, Collect, Scope, SelfJoining
from ..corpus import Corpus
from ..neighbors import ClosePairs
from ..runtime.job import Job
from ..runtime.memory import BATCH_BYTES, BLOCK_BYTES, check_fits, spans
from .radius import check_pair_count, gather_sorted

PAIR_BATCHES = 16  # `pairs` searches a block's own rows in this many batches, each against the later rows
PAIR_BATCH_MIN_QUERIES = 1024

_QUERY_OVERHEAD_BYTES = 32


def close_pairs(corpus: Corpus, bound: float, job: Job) -> ClosePairs:
    """The pairs whose distance is below `bound`, with the earlier row first, sorted by both rows."""
    count = len(corpus.rows)
    if bound == np.inf:
        check_pair_count(count * (count - 1) // 2)

    def find_pairs(collect: Collect) -> None:
        corpus.for_each_block(
            lambda span, block: _pairs_ending_in(corpus, span, block, bound, collect, job), corpus.rows, None, job
        )

    dtype = corpus.metric.distance_dtype
    spare = BLOCK_BYTES if corpus.resident else 0  # Rows that are kept ready need no scratch block.
    offsets, distances, second = gather_sorted(find_pairs, None, count, dtype, corpus.backend, job, "row", spare)
    check_fits(second.nbytes, f"A result of {len(second):,} pairs", "Lower the radius.")
    return ClosePairs(np.repeat(np.arange(count), np.diff(offsets)), second, distances)


def _pairs_ending_in(corpus: Corpus, span: slice, block: Block, bound: float, collect: Collect, job: Job) -> None:
    """Hand over the pairs whose second row is in the block. Their first row, the query, is in it or before it."""
    length = span.stop - span.start

    def collect_joined(first: np.ndarray, second: np.ndarray, distances: np.ndarray) -> None:
        collect(span.start + first, span.start + second, distances)

    def search(batch: slice, mask: np.ndarray | None) -> None:
        def collect_later(query: np.ndarray, rows: np.ndarray, distances: np.ndarray) -> None:
            kept = np.flatnonzero(rows > batch.start + query)
            collect(batch.start + query[kept], rows[kept], distances[kept])

        queries = corpus.form.operand(corpus.rows[batch])
        block.within(queries, Scope(span.start, batch.start, mask), bound, collect_later, job)

    batches = corpus.form.cuts(corpus.rows, BATCH_BYTES, _QUERY_OVERHEAD_BYTES)
    for batch in _clipped(batches, 0, span.start):
        search(batch, None)
    if not (isinstance(block, SelfJoining) and block.join(bound, collect_joined, job)):
        # The block's own rows go in several batches. Each masks the rows before it, which nearly halves the work.
        step = max(PAIR_BATCH_MIN_QUERIES, length // PAIR_BATCHES)
        for part in spans(length, step):
            mask = np.arange(length) > part.start if part.start else None
            for batch in _clipped(batches, span.start + part.start, span.start + part.stop):
                search(batch, mask)
    job.advance((len(corpus.rows) - span.stop) * length)  # Later rows meet this block's rows in their own turn.


def _clipped(cuts: list[slice], start: int, stop: int) -> list[slice]:
    """The parts of the cuts that lie from `start` to below `stop`."""
    parts = (slice(max(start, cut.start), min(stop, cut.stop)) for cut in cuts)
    return [part for part in parts if part.start < part.stop]
