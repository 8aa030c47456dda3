"""The fast path: a few plain queries go straight to the blocks, since the driver would take longer than the search."""

from typing import Any

import numpy as np

from ..backends import PROVIDERS, card_arrays, resolve
from ..backends.protocol import TINY_OVERHEAD_COLUMNS, Scope
from ..corpus import FAST_PATH_VALUES, Corpus
from ..inputs.sparse_rows import made_dense
from ..neighbors import Neighbors, empty_lists
from ..runtime.gpu_arrays import adopt, from_tensor, is_tensor, lies_on_gpu
from ..runtime.job import Job

# A tiny search reads the rows added last as they are, until their values exceed this.
# Each row counts `TINY_OVERHEAD_COLUMNS` more than it has.
MAX_UNPREPARED_VALUES = 2**16

# A larger search takes a card so long that the driver's time, 0.7 ms beside an H200, hardly matters.
_CARD_MAX_QUERIES = 2**15
_CARD_MAX_VALUES = 2**23


def nearest_at_once(
    corpus: Corpus, queries: Any, k: Any, mask: np.ndarray | None = None, job: Job | None = None
) -> Neighbors | None:
    """What the driver would return, for the user's own arguments. `mask` hides removed rows, and `job` keeps a tally.

    None leaves the search to the driver, which then also names whatever is wrong with the arguments.
    """
    if corpus.latest and PROVIDERS[corpus.latest[0]].reads_gpu_arrays:
        return None if mask is not None or type(k) is not int else _nearest_on_card(corpus, queries, k, job or Job())
    if type(queries) is not np.ndarray or queries.dtype.kind not in "biuf" or type(k) is not int:
        return None
    rows = queries[None] if queries.ndim == 1 else queries
    count, columns = corpus.rows.shape
    is_tiny = rows.shape[1:] == (columns,) and 0 < len(rows) * max(k, columns) <= FAST_PATH_VALUES
    blocks = corpus.blocks_at_hand() if is_tiny and 0 < k <= count else None
    if not blocks or corpus.form.sparse:
        return None
    covered = blocks[-1][0].stop
    if (count - covered) * (columns + TINY_OVERHEAD_COLUMNS) > MAX_UNPREPARED_VALUES:
        return None  # The driver makes a block of the added rows.

    metric = corpus.metric
    metric.check(rows, "queries")
    metric.check_pair(corpus.rows.unwrapped, rows, ("the data", "queries"))
    rows = metric.operand(rows)
    best = Neighbors(np.empty((len(rows), k)), np.empty((len(rows), k), np.int64))
    best.distances.fill(np.inf)
    best.indices.fill(-1)
    for span, block in blocks:
        added = metric.data_operand(made_dense(corpus.rows[covered:])) if span.stop == covered < count else None
        scope = Scope(span.start, mask=None if mask is None else mask[span.start :])
        if not block.nearest_at_once(rows, scope, best, job, added):
            return None
    if mask is not None and best.indices[0, -1] < 0:  # The mask leaves fewer than k rows.
        return None
    if metric.distance_dtype.kind != "f":
        best = Neighbors(best.distances.astype(metric.distance_dtype), best.indices)
    return best.of(0) if queries.ndim == 1 else best


def _nearest_on_card(corpus: Corpus, queries: Any, k: int, job: Job) -> Neighbors | None:
    """For rows that are ready on a GPU. If the host has them too, "auto" is left to choose."""
    metric, card, (count, columns) = corpus.metric, corpus.rows.card, corpus.rows.shape
    blocks = corpus.blocks_at_hand()
    is_settled = blocks and blocks[-1][0].stop == count and (card is not None or resolve(corpus.backend) != "auto")
    if not is_settled or metric.transforms_rows or metric.compares_bits or metric.params:
        return None
    arrays = card_arrays(card)
    if on_card := lies_on_gpu(queries):
        queries = adopt(from_tensor(queries) if is_tensor(queries) else queries, "queries")
    if not (queries.device.id == card if on_card else type(queries) is np.ndarray) or queries.dtype.char not in "efd":
        return None
    rows = queries[None] if queries.ndim == 1 else queries
    most = min(_CARD_MAX_QUERIES, _CARD_MAX_VALUES // max(k, columns))
    if not (rows.shape[1:] == (columns,) and 0 < len(rows) <= most and 0 < k <= count):
        return None

    if on_card:
        best = arrays.empty_result(rows, metric, k)
    else:
        metric.check(rows, "queries")
        rows = metric.operand(rows)
        best = empty_lists(len(rows), k)
    if best is None:
        return None
    for span, block in blocks:
        block.nearest(rows, Scope(span.start), best, job)
    return best.of(0) if queries.ndim == 1 else best
