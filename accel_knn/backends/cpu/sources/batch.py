"""A batch of queries on its way through a block's sources, and the one runner that cuts it into tasks for threads."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from ....runtime.job import Job
from ....runtime.memory import MB, SCRATCH_BYTES, spans
from ....runtime.threads import WORK_PER_THREAD, run_all, threads_for
from ...protocol import Scope
from ..kernels.filters import Filter
from ..kernels.listed import PairList, measure_and_offer_all
from ..kernels.result_sets import KNearest, ResultSet
from .collectors import RADIUS_ROOM, Collector, Members

# Enough to share the cost of fetching each row. With 64 a scan takes 7% longer, and 1,024 gain 1% (Zen 3).
QUERIES_PER_TASK = 256
ROWS_PER_NEIGHBOUR_IN_A_PART = 64  # Rows are split among threads only if each part has this many times k.
# Of a thread's queries. Tasks shrink to this towards the end, so that threads finish together. With a sixth they wait
# for the GIL instead: searches took up to 1.2 times as long on 16 cores of a Xeon.
_SMALLEST_SHARE = 1 / 3
NEVER_CANCELLED = np.zeros(1, bool)  # in place of `Batch.cancelled`, for a search too short to need it
_PLACED_VALUES = 2**16
_FORKED_BYTES = 8 * MB


@dataclass(frozen=True)
class Batch:
    space: Any  # a `Space`, or a `SparseSpace`
    queries: np.ndarray
    scope: Scope
    collector: Collector
    job: Job
    finished: np.ndarray  # for each query, whether a source has given it all its rows
    cancelled: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))  # Long kernels poll it.

    @property
    def pending(self) -> np.ndarray:
        return np.flatnonzero(~self.finished) if self.finished.any() else np.arange(len(self.finished))

    @property
    def allowed_rows(self) -> int:
        return len(self.space.rows) if self.scope.mask is None else int(np.count_nonzero(self.scope.mask))

    def comparable(self, members: Members) -> np.ndarray:
        """Those queries, as kernels take them."""
        return self.space.comparable(self.queries[members], None)

    def task(self, numbers: np.ndarray, room: int = 0) -> "Task":
        """A trial with copies of these queries' lists. Unless it is flushed, it leaves no trace."""
        return self._task(self.collector, numbers, numbers, slice(0, len(self.space.rows)), room)

    def in_order_of(
        self, find_places: Callable[[np.ndarray, np.ndarray], None], numbers: np.ndarray, query_work: float
    ) -> np.ndarray:
        """Those queries with nearby ones together, so that each task reads few different rows.

        `find_places(queries, places)` fills in an int32 for each, such as the number of its nearest cell.
        """
        places = np.empty(len(numbers), np.int32)
        work = len(numbers) * query_work
        step = min(_PLACED_VALUES // self.queries.shape[1], -(-len(numbers) // threads_for(work, self.job)))
        tasks = spans(len(numbers), step)
        run_all(
            lambda span: find_places(self.comparable(as_members(numbers[span])), places[span]), tasks, self.job, work
        )
        # NumPy sorts 16 bits in linear time, and the others hardly matter.
        coarse = places >> max(0, int(places.max()).bit_length() - 16)
        return numbers[np.argsort(coarse.astype(np.uint16), kind="stable")]

    def run(
        self,
        serve: Callable[["Task"], int | None],
        query_work: float,
        numbers: np.ndarray | None = None,
        *,
        max_queries: int | None = None,
        multiple: int = 1,
        task_bytes: int = 0,
        query_bytes: int = 0,
        room: int = 0,
        splits_rows: bool = False,
    ) -> None:
        """Share queries out among threads, within the limit on scratch memory.

        Parameters
        ----------
        serve
            Fills a task's result set. If it gives up, it returns the number of queries that it has finished.
        numbers
            The queries, in the order in which to group them. By default, all that are pending.
        max_queries, multiple
            A task has at most that many queries, and if it can, a multiple of that many.
        task_bytes, query_bytes
            The scratch memory that `serve` needs, and how much more for each query.
        room
            The most pairs that it offers between two flushes, if that may exceed `RADIUS_ROOM`.
        splits_rows
            Whether `serve` heeds `Task.rows`, so that threads can share the rows where queries are few.
        """
        numbers = self.pending if numbers is None else numbers
        if not len(numbers):
            return
        work = query_work * len(numbers)
        threads = threads_for(work, self.job)
        more_for_task, more_for_query = self.collector.scratch_bytes(room)
        task_bytes, query_bytes = task_bytes + more_for_task, query_bytes + more_for_query + 16
        if not isinstance(as_members(numbers), slice):  # The lists of scattered queries are copied.
            query_bytes += 16 * self.collector.k
        # Where memory is short, tasks shrink at first, and then fewer of them run at once.
        affordable = max(SCRATCH_BYTES // threads - task_bytes, task_bytes // 4) // query_bytes
        largest = max(multiple, min(max_queries or QUERIES_PER_TASK, affordable))
        smallest = max(len(numbers) / threads * _SMALLEST_SHARE, WORK_PER_THREAD / 2 / max(1, query_work))
        groups = _shrinking_spans(len(numbers), threads, min(largest, math.ceil(smallest)), largest, multiple)
        parts = self._row_parts(len(groups), threads) if splits_rows else [slice(0, len(self.space.rows))]
        collectors = [self.collector, *(self.collector.forked() for _ in parts[1:])]

        def run_task(place: tuple[slice, int]) -> None:
            some, collector, rows = numbers[place[0]], collectors[place[1]], parts[place[1]]
            members = as_members(some)
            task = self._task(collector, members, some, rows, room)
            finished = serve(task)
            finished = len(some) if finished is None else finished
            task.flush(finished)
            collector.close(task.results, members)
            self.finished[members if finished == len(some) else some[:finished]] = True
            self.job.advance(finished * (rows.stop - rows.start))

        max_threads = max(1, SCRATCH_BYTES // (task_bytes + groups[0].stop * query_bytes))
        places = list(product(groups, range(len(parts))))
        run_all(run_task, places, self.job, work, max_threads=max_threads, cancelled=self.cancelled)
        for fork in collectors[1:]:
            self.collector.absorb(fork)

    def _task(self, collector: Collector, members: Members, numbers: np.ndarray, rows: slice, room: int) -> "Task":
        results = collector.result_set(members, room)
        return Task(self, collector, self.comparable(members), Filter.of(self.scope, numbers), results, rows)

    def _row_parts(self, groups: int, threads: int) -> list[slice]:
        """Spans of rows to search apart and merge afterwards, if the groups of queries would leave threads idle."""
        rows, k = len(self.space.rows), max(1, self.collector.k)
        evenly = min(threads // math.gcd(groups, threads), math.ceil(2 * threads / groups))
        wanted = evenly if groups < 2 * threads else 1
        affordable = _FORKED_BYTES // (16 * len(self.queries) * k)
        parts = max(1, min(wanted, affordable, rows // (ROWS_PER_NEIGHBOUR_IN_A_PART * k)))
        return spans(rows, -(-rows // parts))


@dataclass
class Task:
    """Some queries of a batch, for one thread. Within the task they are numbered from 0."""

    batch: Batch
    collector: Collector
    queries: np.ndarray
    row_filter: Filter
    results: ResultSet
    rows: slice

    def flush(self, finished: int | None = None) -> None:
        """Make room in `results`. With `finished`, only that many queries keep what they were offered."""
        self.collector.flush(self.results, self.row_filter.numbers, len(self.queries) if finished is None else finished)

    def bound(self, query: int) -> float:
        """No row that is farther from that query can enter."""
        return self.results.distances[query, -1] if isinstance(self.results, KNearest) else self.results.bound

    def measure(self, query: np.ndarray, rows: np.ndarray) -> None:
        """Give each pair (query[i], rows[i]) its exact distance, and keep it if it is near enough and in scope."""
        for lot in spans(len(rows), RADIUS_ROOM):
            listed = PairList.empty(self.batch.space, self.queries, lot.stop - lot.start)
            listed.pairs[:, 0], listed.pairs[:, 1] = query[lot], rows[lot]
            measure_and_offer_all(listed, self.results, self.row_filter)
            self.flush()


def _shrinking_spans(count: int, threads: int, smallest: int, largest: int, multiple: int) -> list[slice]:
    groups = []
    start = 0
    while left := count - start:
        size = min(largest, max(smallest, left // (2 * threads))) if threads > 1 else largest
        size = min(left, max(multiple, size // multiple * multiple))
        groups.append(slice(start, start + size))
        start += size
    return groups


def as_members(numbers: np.ndarray) -> Members:
    """Consecutive queries need no copy of their values or of their lists."""
    first = int(numbers[0])
    is_run = numbers[-1] == first + len(numbers) - 1 and (numbers[1:] > numbers[:-1]).all()
    return slice(first, first + len(numbers)) if is_run else numbers
