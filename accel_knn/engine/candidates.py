"""Searches in which each query has a list of the only rows that it may be given."""

import numpy as np

from ..backends import choose_backend
from ..backends.choice.request import Request
from ..backends.protocol import Block, RowLists
from ..corpus import Corpus, places
from ..corpus.id_lists import list_batches
from ..inputs.rows import Piece, Rows, wrap
from ..neighbors import Neighbors
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from ..runtime.memory import BATCH_BYTES


def fill_nearest_candidates(corpus: Corpus, queries: Rows, lists: RowLists, best: Neighbors, job: Job) -> None:
    """Overwrite the start of each query's row of `best` with its nearest candidates.

    Every candidate gets its exact distance. Where a list is shorter than k, the rest is infinitely far.
    """
    lengths = np.diff(lists.offsets[: len(queries) + 1])
    k = best.indices.shape[1]
    batches = (
        slice(cut.start + part.start, cut.start + part.stop)
        for cut in corpus.form.cuts(queries, BATCH_BYTES)
        for part in list_batches(np.maximum(lengths[cut], k), len(queries))
    )
    for batch in batches:
        query, rows = lists.pairs(batch)
        # One row of this matrix for each query. Lists are ascending, so ties by column are ties by row number.
        is_listed = np.arange(max(k, lengths[batch].max())) < lengths[batch, None]
        distances = np.full(is_listed.shape, np.inf)
        distances[is_listed] = _measure(corpus, queries[batch], query, rows, job)
        numbers = np.full(is_listed.shape, -1)
        numbers[is_listed] = rows

        columns = np.empty((len(distances), k), np.int64)
        backend = choose_backend(corpus.backend, Request("top_k", None, distances, k=k, job=job))
        backend.top_k(distances, columns, Job(job.threads))  # With a job of its own, it does not move the progress bar.
        for target, source in zip(best.of(batch), (distances, numbers), strict=True):
            places.assign(target, np.take_along_axis(source, columns, axis=1))


def _measure(corpus: Corpus, queries: Piece, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
    """The exact distance of each pair (query[i], rows[i])."""
    distances = np.empty(len(rows))
    if not len(rows):
        return distances
    if not corpus.resident:  # Only the listed rows are read from the disk, or converted.
        wanted, rows = np.unique(rows, return_inverse=True)
        corpus = corpus.selected(wanted)
    operand = corpus.form.operand(to_host(queries))

    def measure_in(span: slice, block: Block) -> None:
        is_whole = span.stop - span.start == len(corpus.rows)
        inside = slice(None) if is_whole else np.flatnonzero((rows >= span.start) & (rows < span.stop))
        distances[inside] = block.measure(operand, query[inside], rows[inside] - span.start, job)

    # The back end is chosen as for a full scan of as many pairs. No row needs a code, since none is screened.
    as_much_work = wrap(queries[: -(-len(rows) // len(corpus.rows))])
    corpus.for_each_block(measure_in, as_much_work, 1, job, share=0)
    return distances
