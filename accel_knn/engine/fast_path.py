"""A short way through for a few plain queries, where the driver's preparations would take longer than the search."""

import os
from typing import Any

import numpy as np

from ..backends.protocol import Scope
from ..corpus import Corpus
from ..metrics import MAX_MAGNITUDE, Bound
from ..neighbors import Neighbors
from ..runtime.job import Job
from ..runtime.tuning import tuning

_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


def nearest_at_once(
    corpus: Corpus, queries: Any, k: Any, mask: np.ndarray | None = None, job: Job | None = None
) -> Neighbors | None:
    """None leaves the search to the driver, and with it whatever may be wrong with the input. `job` keeps a tally."""
    blocks, metric, (count, columns) = corpus.prepared.get("numba"), corpus.metric, corpus.rows.shape
    if not blocks or blocks[-1][0].stop != count or type(queries) is not np.ndarray or type(k) is not int:
        return None
    rows = queries[None] if queries.ndim == 1 else queries
    if rows.shape[1:] != (columns,) or not (
        0 < k <= count and 0 < len(rows) * max(k, columns) <= tuning.fast_path_values
    ):
        return None
    if corpus.backend == "auto" and os.environ.get("ACCEL_KNN_BACKEND", "auto") not in ("auto", "numba"):
        return None
    if Bound.BOX in metric.bounds and not (metric.unit_length or metric.transforms_rows) and rows.dtype in _FLOATS:
        rows = rows.copy()
        if not float(np.maximum.reduce(np.abs(rows), None)) <= MAX_MAGNITUDE:
            return None
    elif rows.dtype == corpus.rows.dtype:
        metric.check(rows, "queries")
        rows = metric.operand(rows)
    else:
        return None
    best = Neighbors(np.empty((len(rows), k)), np.empty((len(rows), k), np.int64))
    best.distances.fill(np.inf)
    best.indices.fill(-1)
    for span, block in blocks:
        if not block.nearest_at_once(rows, Scope(span.start, None, None if mask is None else mask[span]), best, job):
            return None
    if mask is not None and best.indices.min() < 0:
        return None
    if metric.distance_dtype.kind != "f":
        best = Neighbors(best.distances.astype(metric.distance_dtype), best.indices)
    return best.of(0) if queries.ndim == 1 else best
