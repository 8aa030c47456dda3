"""Applies a metric's checks to all of some rows, wherever they lie."""

import numpy as np

from ..backends import card_arrays
from ..inputs.rows import CheckedWhenRead, MemoryRows, Rows
from ..metrics import Metric
from ..metrics.sparse import check_rows
from ..runtime.gpu_arrays import to_host
from ..runtime.job import Job
from ..runtime.memory import COPIED_BYTES, MB, spans
from ..runtime.threads import run_all, threads_for

CHECKED_BYTES_PER_TASK = 2 * MB
WORK_PER_CHECKED_BYTE = 10


def check_values(rows: Rows, name: str, metric: Metric, job: Job | None = None) -> None:
    """`metric.check`, on the job's threads if given. Rows leave their GPU only if one of them may be at fault."""
    if not isinstance(rows, MemoryRows):
        checked = checked_when_read(rows, name, metric)
        for _ in checked.read(rows.cuts(COPIED_BYTES * len(rows) // max(1, rows.nbytes))):
            pass
        return
    if rows.card is not None:
        metric.check(np.empty((0, rows.shape[1]), rows.dtype), name)
        if not card_arrays(rows.card).may_be_refused(rows.values, metric):
            return
    elif job and _passes_in_pieces(rows, metric, job):
        return
    check_rows(to_host(rows.values), name, metric)


def checked_when_read(rows: Rows, name: str, metric: Metric) -> Rows:
    return CheckedWhenRead(rows, lambda piece: check_rows(piece, name, metric))


def check_spread(name: str, metric: Metric, *sides: Rows) -> None:
    """Raise if the rows differ, but all by so little that every distance between them would come out as 0.

    Only float64 holds such differences. The first two rows nearly always settle it.
    """
    if not metric.smallest_difference or not all(len(rows) and rows.dtype.char in "dg" for rows in sides):
        return
    is_dense = all(rows.starts is None for rows in sides)
    origin = to_host(sides[0][:1]) if is_dense else 0
    spread = 0.0
    for rows in sides:
        start = 0
        while start < len(rows):
            span = slice(start, start + max(2, min(8 * start, MB * len(rows) // rows.nbytes)))
            piece = to_host(rows[span])
            with np.errstate(all="ignore"):
                differences = metric.scaled(piece - origin) if is_dense else getattr(piece, "values", piece)
            spread = np.fmax.reduce(np.abs(differences), axis=None, initial=spread)
            if spread >= metric.smallest_difference:
                return
            start = span.stop
    if spread:
        raise ValueError(
            f"The rows of {name} differ by about {spread:.1g} at most, and under {metric.name!r} differences below "
            f"{metric.smallest_difference:.0e} vanish. Scale the data up first."
        )


def _passes_in_pieces(rows: Rows, metric: Metric, job: Job) -> bool:
    """False leaves it to a check from the start, which names the first bad row whatever the threads met first."""
    work = rows.nbytes * WORK_PER_CHECKED_BYTE
    if threads_for(work, job) == 1:
        return False
    pieces = spans(len(rows), CHECKED_BYTES_PER_TASK * len(rows) // rows.nbytes)
    try:
        run_all(lambda span: check_rows(rows[span], "", metric), pieces, job, work)
    except (TypeError, ValueError):
        return False
    return True
