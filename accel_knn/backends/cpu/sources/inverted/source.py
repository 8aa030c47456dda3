"""The candidate source for sparse rows: inverted indexes, each over a bounded run of a block's rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .....inputs.sparse_rows import SparseRows
from .....metrics import Metric, Overlap
from .....neighbors import Neighbors
from .....runtime.job import Job
from .....runtime.memory import SCRATCH_BYTES, spans
from .....runtime.threads import run_all, threads_for
from ....protocol import Collect, Scope
from ...codegen.isa import InstructionSet
from ...kernels.collectors import Collector, InRadius, KNearest, buffer_size
from ...kernels.filters import Filter
from ...kernels.sparse_exact import SparseSpace, sparse_measure
from ..base import QUERIES_PER_TASK
from .build import InvertedIndex, invert, terms_of
from .kernel import ListSearch, search_lists

ROWS_PER_INVERTED_INDEX = 2**17  # at most 2¹⁸, since a radius search hands over twice as many pairs
VALUES_PER_INVERTED_INDEX = 2**23  # Ctrl-C gets through between building one and the next.
INVERTED_TASKS_PER_THREAD = 8  # Queries differ widely in cost, so threads need many tasks to end together.
INVERTED_WORK_PER_VALUE = 20  # of a pair, for each value that its two rows have
LIST_ENTRIES_PER_MERGED_VALUE = 4  # reading these takes as long as one value of an exact distance
MOST_ENTRIES_FOR_SEEDING = 1 / 8  # Seeding stops once entries read are this share of the unread ones.
ROWS_SAMPLED_BEFORE_SKIPPING = 2048  # to count the exact distances that skipping would cost

METHOD = "inverted index"
_BYTES_PER_QUERY_VALUE = 96  # its `QueryTerms`, and the arrays that sort them
_GROUPS_IN_SCRATCH = 128  # The scratch memory holds the queries of this many groups.
_VALUES_PER_CALL = 16  # An exact distance takes as long to fetch and start as to merge this many values.
_OVERLAP_BYTES = 8
_PAIR_BYTES = 28  # in a radius search's collector, and as it is handed over


@dataclass(frozen=True)
class SparseBlock:
    space: SparseSpace
    indexes: list[InvertedIndex]

    @classmethod
    def of(cls, rows: SparseRows, metric: Metric, isa: InstructionSet, job: Job) -> "SparseBlock":
        space = SparseSpace.of(rows, metric, isa, job)
        kind = metric.overlap or Overlap.UNBOUNDED
        cuts = [
            slice(run.start + cut.start, run.start + cut.stop)
            for run in spans(len(rows), ROWS_PER_INVERTED_INDEX)
            for cut in rows[run].cuts(VALUES_PER_INVERTED_INDEX)
        ]
        return cls(space, [invert(space.points(cut), kind, cut.start) for cut in cuts])

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        asked = SparseRows.of(queries)
        cancelled = np.zeros(1, bool)

        def search_group(group: slice) -> None:
            collector = KNearest.over(best.of(group))
            self._search(asked[group], Filter.of(scope, group), collector, lambda: None, job, cancelled)

        self._run(search_group, asked, 32 * buffer_size(best.indices.shape[1]), 0, job, cancelled)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        asked = SparseRows.of(queries)
        cancelled = np.zeros(1, bool)
        room = 2 * self._longest_run  # The kernel starts on a query only while every row of a run would fit.

        def search_group(group: slice) -> None:
            collector = InRadius.empty(room, bound)

            def hand_over() -> None:
                query, rows, distances = collector.take()
                collect(group.start + query, rows, distances)

            self._search(asked[group], Filter.of(scope, group), collector, hand_over, job, cancelled)

        self._run(search_group, asked, 0, room * _PAIR_BYTES, job, cancelled)

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        asked = SparseSpace.of(SparseRows.of(queries), self.space.metric, self.space.isa, job)
        return sparse_measure(asked, self.space, query, rows, job)

    def nearest_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None = None
    ) -> bool:
        """Sparse rows have no shorter way for tiny searches."""
        return False

    def prepare_all(self, job: Job) -> None:
        """The indexes were built with the block."""

    @property
    def _longest_run(self) -> int:
        return max(len(index.every_row) for index in self.indexes)

    def _values_in_a_pair(self, queries: SparseRows) -> float:
        return queries.nnz / len(queries) + self.space.rows.nnz / len(self.space.rows)

    def _run(
        self,
        search_group: Callable[[slice], None],
        queries: SparseRows,
        query_bytes: int,
        group_bytes: int,
        job: Job,
        cancelled: np.ndarray,
    ) -> None:
        """Share the queries out among threads. The collector needs that much memory for each query and each group."""
        pairs = len(queries) * len(self.space.rows)
        work = pairs * (self._values_in_a_pair(queries) + 1) * INVERTED_WORK_PER_VALUE
        threads = threads_for(work, job)
        tasks = threads * INVERTED_TASKS_PER_THREAD if threads > 1 else 1
        most_queries = min(QUERIES_PER_TASK, -(-len(queries) // tasks))
        budget = max(most_queries, SCRATCH_BYTES // _GROUPS_IN_SCRATCH)
        groups = queries.cuts(budget, max(budget // most_queries, query_bytes), _BYTES_PER_QUERY_VALUE)
        longest_query = query_bytes + _BYTES_PER_QUERY_VALUE * int(queries.lengths.max())
        task_bytes = max(budget, longest_query) + group_bytes + _OVERLAP_BYTES * self._longest_run
        max_threads = max(1, SCRATCH_BYTES // task_bytes)
        run_all(search_group, groups, job, work, max_threads=max_threads, cancelled=cancelled)

    def _search(
        self,
        queries: SparseRows,
        scope: Filter,
        collector: Collector,
        hand_over: Callable[[], None],
        job: Job,
        cancelled: np.ndarray,
    ) -> None:
        """Offer the collector every row that could enter. `hand_over` makes room in it."""
        space = self.space
        asked = SparseSpace.of(queries, space.metric, space.isa, Job(1))
        points = asked.points(slice(None))
        overlaps = np.zeros(self._longest_run)
        measured = np.zeros(1, np.int64)
        distance_cost = LIST_ENTRIES_PER_MERGED_VALUE * (self._values_in_a_pair(queries) + _VALUES_PER_CALL)

        def search(index: InvertedIndex, unlisted: bool, settled: np.ndarray) -> None:
            arguments = ListSearch(
                inverted=index,
                terms=terms_of(points, index),
                scope=scope,
                measure=(space.exact(asked).address, asked.address, space.address),
                overlaps=overlaps[: len(index.every_row)],
                entries_per_distance=distance_cost,
                seeding_share=float(MOST_ENTRIES_FOR_SEEDING),
                sample_stride=max(1, len(index.every_row) // ROWS_SAMPLED_BEFORE_SKIPPING),
                measured=measured,
                cancelled=cancelled,
            )
            query = 0
            while query < len(queries):
                query = search_lists(arguments, collector, query, unlisted, settled)
                hand_over()

        # Rows that share no column with a query are seldom near it. They are left until every index has given its
        # other rows, which most often rules them all out.
        settled = np.zeros((len(self.indexes), len(queries)), bool)
        for index, its_settled in zip(self.indexes, settled, strict=True):
            search(index, False, its_settled)
        for index, its_settled in zip(self.indexes, settled, strict=True):
            if not its_settled.all():
                search(index, True, its_settled)
        job.tally(METHOD, len(queries) * len(space.rows), int(measured[0]))
        job.advance(len(queries) * len(space.rows))
