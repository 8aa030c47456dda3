"""What a candidate source must do."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ....neighbors import Neighbors
from ....runtime.job import Job
from ...protocol import Collect, Scope

QUERIES_PER_TASK = 256  # enough to share the cost of fetching each row
TRIAL_QUERIES = 8  # walked first, to learn whether the tree pays
WORK_PER_NEIGHBOUR = 12_000  # of keeping a query's list in order
WORK_TO_SET_UP_A_SCAN = 1.2e8


class Source(Protocol):
    """Decides which (query, row) pairs of a block are looked at, and offers the near ones to a collector.

    The two methods mean what they do for a `Block`, and their queries come from `Space.comparable`. A source may give
    up on queries for which it turns out to be slow. It returns their spans, and leaves no trace of them in the
    result, so that the next source can take them.
    """

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> list[slice]: ...

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> list[slice]: ...


def joined(parts: Sequence[slice]) -> list[slice]:
    """The same spans in order, with those that touch made one."""
    whole: list[slice] = []
    for span in sorted(parts, key=lambda span: span.start):
        whole.append(slice(whole.pop().start, span.stop) if whole and whole[-1].stop == span.start else span)
    return whole
