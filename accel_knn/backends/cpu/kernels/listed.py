"""The caller's list of pairs as the source of candidates. Each is read once, so no screen would repay itself."""

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from .exact import EXACT_OVERHEAD_COLUMNS, VALUES_PER_TASK
from .space import Space

_WORK_PER_EXACT_COLUMN = 64  # in units of work


def measure_listed(space: Space, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
    """The exact distance of each pair (query[i], rows[i]). The queries come from `Space.comparable`."""
    exact = space.exact(queries).call
    distances = np.empty(len(rows))
    columns = space.rows.columns + EXACT_OVERHEAD_COLUMNS

    def measure_span(span: slice) -> None:
        pairs = np.column_stack([query[span], rows[span]]).astype(np.int64, copy=False)
        exact(queries.ctypes.data, space.rows.address, pairs.ctypes.data, len(pairs), distances[span].ctypes.data)
        job.tally("listed", len(pairs), len(pairs))
        job.advance(len(pairs))

    work = len(rows) * columns * max(_WORK_PER_EXACT_COLUMN, space.metric.column_work)
    run_all(measure_span, spans(len(rows), 4 * VALUES_PER_TASK // columns), job, work)
    return distances
