"""The tree as a source: it hands walks out to threads, and gives up where the next source would be quicker."""

import math

import numpy as np

from .....metrics import Bound
from .....neighbors import Neighbors, empty_lists
from .....runtime.job import Job
from .....runtime.memory import MB
from ....protocol import Collect, Scope
from ...kernels.filters import Filter
from ...kernels.result_sets import KNearest, ResultSet
from ..base import TRIAL_QUERIES, WORK_PER_NEIGHBOUR, Demand, Shortcut
from ..batch import NEVER_CANCELLED, Batch, Task
from ..scan.source import PROBE_K
from .build import LEAF_ROWS, MAX_ROWS, grow, work_of_growing
from .join import join
from .walk import Budget, Walker, nearest_leaf_of_queries, walk

# For one query among 200,000 rows the tree gains 20 times at 3 columns and 14 at 6. From 8 on, cells match it (Zen 3).
TREE_MAX_COLUMNS = 12
# At 3 columns the tree loses 14% on 128 rows, and gains 4 times on 2,000 (Zen 3).
TREE_MIN_ROWS = 256
JOIN_MAX_COLUMNS = 6  # On wider rows, the boxes of most leaves are near each other.
TINY_WALK_MAX_QUERIES = 64  # More are shared among threads.
TINY_WALK_MAX_NEIGHBOURS = 4096  # of all those queries together
# So many queries are sorted by their leaves, if the tree is too large for the cache. With 12 MB of leaves that gained
# 1.3 times, and with 4 MB it lost 1.1 (Zen 3).
TREE_SORTED_MIN_QUERIES = 2**15
TREE_SORTED_MIN_BYTES = 8 * MB

_WORK_TO_FIND_A_LEAF = 15_000
_MAX_QUERIES_PER_TASK = 2**13


class Tree(Shortcut):
    name = "tree"
    built_with_index = True  # It is by far the quickest for a single query, and such a search never stops to build.

    _walker: Walker | None = None
    _usual_leaves: float | None = None  # that a walk for `PROBE_K` neighbours reads

    def fits(self) -> bool:
        rows = self.space.rows
        is_narrow = rows.columns <= TREE_MAX_COLUMNS and TREE_MIN_ROWS <= len(rows) <= MAX_ROWS
        return Bound.BOX in self.space.metric.bounds and is_narrow

    def query_work(self, demand: Demand) -> float:
        # On real rows, each further column makes a walk about half as long again.
        leaves = self._usual_leaves or 1.5 ** (self.space.rows.columns + 1)
        # A larger k or a mask widens the search, and the leaves round its edge count for less and less.
        more = max(demand.k / max(demand.share, 1e-9) - PROBE_K, 0) / LEAF_ROWS
        return (leaves * math.sqrt(1 + more) + more) * self._leaf_work + demand.k * WORK_PER_NEIGHBOUR / 2

    def setup_work(self) -> float:
        return 0 if self._walker else work_of_growing(len(self.space.rows))

    def set_up(self, job: Job) -> None:
        space = self.space
        walker = Walker.of(grow(space.rows.points(slice(None)), job), space.metric, space.isa)
        probes = space.rows.spaced_sample(TRIAL_QUERIES)
        shape = len(probes), min(PROBE_K, len(space.rows))
        lists = KNearest.over(empty_lists(*shape))
        _, leaves = _walk(walker, probes, 0, lists, Filter.of(Scope(), slice(0, len(probes))), math.inf)
        self._usual_leaves = leaves / len(probes)
        self._walker = walker

    def search(self, batch: Batch, work_limit: float) -> None:
        rows, allowed = batch.allowed_rows, work_limit / self._leaf_work
        leaves_read = []

        def serve(task: Task) -> int:
            finished = 0
            while True:
                start = finished
                finished, leaves = _walk(
                    self._walker, task.queries, start, task.results, task.row_filter, allowed, batch.cancelled
                )
                leaves_read.append(leaves)
                self._tally(batch.job, (finished - start) * rows, leaves)
                if finished in (start, len(task.queries)) or task.results.room >= LEAF_ROWS:
                    return finished
                task.flush(finished)  # It has stopped only for want of room.

        # The first few queries show whether the tree pays, and how much work it is.
        pending = batch.pending
        trial, others = pending[:TRIAL_QUERIES], pending[TRIAL_QUERIES:]
        at_worst = len(self.space.rows) / LEAF_ROWS * self._leaf_work
        batch.run(serve, at_worst / TRIAL_QUERIES, trial, multiple=TRIAL_QUERIES, room=LEAF_ROWS)
        if batch.finished[trial].all():
            work = sum(leaves_read) / len(trial) * self._leaf_work + batch.collector.k * WORK_PER_NEIGHBOUR
            is_large = self.space.rows.values.nbytes >= TREE_SORTED_MIN_BYTES
            if is_large and min(len(others), rows) >= TREE_SORTED_MIN_QUERIES:
                others = batch.in_order_of(self._find_leaves, others, _WORK_TO_FIND_A_LEAF)
            batch.run(serve, work, others, max_queries=_MAX_QUERIES_PER_TASK, room=LEAF_ROWS)

    def work_at_once(self) -> float:
        return self.query_work(Demand(1, PROBE_K)) if self._walker else math.inf

    def search_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None
    ) -> bool:
        count, k = best.indices.shape
        if count > TINY_WALK_MAX_QUERIES or count * k > TINY_WALK_MAX_NEIGHBOURS:
            return False
        allowed = self.scan.query_work(Demand(count, k)) / self._leaf_work
        row_filter = Filter.of(scope, slice(0, count))
        finished, leaves = _walk(self._walker, queries, 0, KNearest.over(best), row_filter, allowed)
        if job:
            self._tally(job, count * len(self.space.rows), leaves)
        if finished < count:
            return False
        return added is None or self.scan.parts(job).tiny.nearest_added(added, queries, scope, best, job)

    def join(self, bound: float, collect: Collect, job: Job) -> bool:
        if self._walker is None or self.space.rows.columns > JOIN_MAX_COLUMNS:
            return False
        join(self._walker, self.space.metric, self.space.isa, bound, collect, job)
        return True

    def _find_leaves(self, queries: np.ndarray, leaves: np.ndarray) -> None:
        nearest_leaf_of_queries(self._walker, queries.astype(np.float64), leaves)

    @property
    def _leaf_work(self) -> float:
        """Of reading one leaf, with its share of the boxes on the way."""
        return self.space.rows.columns * (4000 + 64 * self.space.metric.column_work) + 12_000

    def _tally(self, job: Job, pairs: int, leaves: int) -> None:
        job.tally(self.name, pairs, leaves * LEAF_ROWS, max(0, pairs - leaves * LEAF_ROWS))


def _walk(
    walker: Walker | None,
    queries: np.ndarray,
    first: int,
    results: ResultSet,
    row_filter: Filter,
    leaves_per_query: float,
    cancelled: np.ndarray = NEVER_CANCELLED,
) -> tuple[int, int]:
    budget = Budget(leaves_per_query * (len(queries) - first) / 4, leaves_per_query, cancelled)
    return walk(walker, queries.astype(np.float64), first, results, row_filter, budget)
