"""The scan for rows that are their own queries. Each pair is screened and measured once, and serves both its rows.

The rows are cut into groups. Each group is first scanned against itself, which gives every row a bound. Then the
groups meet in rounds, like teams in a tournament, so that no two threads ever update the same lists.
"""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from ....metrics import Bound
from ....neighbors import Neighbors
from ....runtime.job import Job
from ....runtime.memory import SCRATCH_BYTES, spans
from ....runtime.threads import run_all
from ...protocol import Scope
from ..kernels.collectors import KNearest, buffer_size
from ..kernels.filters import Filter
from .base import QUERIES_PER_TASK
from .scan.group import GroupScan
from .scan.guess import scan_from_guess
from .scan.source import Scan

LEAST_WORK_OF_A_MUTUAL_PAIR = 48  # for cheaper pairs, keeping two lists costs more than it saves
MUTUAL_GROUP_ROWS = 8192
FEWEST_MUTUAL_GROUP_ROWS = 1024
MUTUAL_ROWS_PER_NEIGHBOUR = 16  # smaller groups would start from bounds that are too loose

_BYTES_PER_COLUMN = 32  # of a query in a task: its values, its codes and its panels


def groups_for(scan: Scan, k: int, job: Job) -> list[slice]:
    """Spans of the rows, or none if the plain scan would be as quick."""
    rows = scan.space.rows
    metric = scan.space.metric
    is_symmetric = metric.bounds & (Bound.NORM | Bound.POWER_NORM | Bound.BIT_COUNT)
    work_of_a_pair = rows.columns * max(64 * scan.screens[0].cost, metric.column_work)
    spare_bytes = SCRATCH_BYTES // job.threads - _BYTES_PER_COLUMN * rows.columns * QUERIES_PER_TASK
    largest = min(MUTUAL_GROUP_ROWS, spare_bytes // (64 + 32 * buffer_size(k)))
    if not is_symmetric or scan.duplicates or work_of_a_pair < LEAST_WORK_OF_A_MUTUAL_PAIR or largest < 1:
        return []
    # With this number of groups, each round has the same number of meetings for every thread.
    count = 1 + 2 * job.threads * max(2, math.ceil(len(rows) / (largest * 2 * job.threads)))
    if len(rows) // count < max(FEWEST_MUTUAL_GROUP_ROWS, MUTUAL_ROWS_PER_NEIGHBOUR * k):
        return []
    return [slice(*ends) for ends in pairwise(len(rows) * number // count for number in range(count + 1))]


def scan_mutually(scan: Scan, groups: list[slice], scope: Scope, best: Neighbors, job: Job) -> None:
    """Update `best`, which has a list for each of the block's rows. The scope may leave out only a query's own row."""
    rows = scan.space.rows
    cancelled = np.zeros(1, bool)
    in_threads = partial(run_all, job=job, work=rows.values.size * groups[0].stop, cancelled=cancelled)

    def scan_of(queries: slice, some: slice | None = None) -> GroupScan:
        queries = queries if some is None else _within(queries, some)
        return GroupScan(scan.space, scan.screens, queries, Filter.of(scope, queries), cancelled, job)

    def scan_own_group(task: tuple[slice, slice]) -> None:
        queries, group = task
        scan_from_guess(partial(scan_of, queries), KNearest.over(best.of(queries)), group)
        job.advance(_size(queries) * _size(group))

    def meet(pair: tuple[slice, slice]) -> None:
        mine, theirs = pair
        their_lists = KNearest.over(best.of(theirs))
        for queries in _pieces(mine):
            scan_of(queries).run_mutually(theirs, KNearest.over(best.of(queries)), their_lists)
        job.advance(2 * _size(mine) * _size(theirs))

    in_threads(scan_own_group, [(queries, group) for group in groups for queries in _pieces(group)])
    # A round pairs off the groups whose numbers have one sum, so none meets two others, and each pair has one round.
    for total in range(len(groups)):
        numbers = [(first, (total - first) % len(groups)) for first in range(len(groups))]
        in_threads(meet, [(groups[first], groups[second]) for first, second in numbers if first < second])


def _pieces(group: slice) -> list[slice]:
    return [_within(group, span) for span in spans(_size(group), QUERIES_PER_TASK)]


def _within(outer: slice, inner: slice) -> slice:
    return slice(outer.start + inner.start, outer.start + inner.stop)


def _size(span: slice) -> int:
    return span.stop - span.start
