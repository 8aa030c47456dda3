"""The candidate source for sparse rows: inverted indexes, each over a bounded run of a block's rows."""

import numpy as np

from .....inputs.sparse_rows import SparseRows
from .....metrics.base import Overlap
from .....runtime.job import Job
from .....runtime.memory import spans
from ...kernels.listed import PairList
from ...kernels.sparse_exact import SparseSpace
from ..base import Demand, Source
from ..batch import Batch, Task
from .build import InvertedIndex, invert, terms_of
from .kernel import ListSearch, search_lists

ROWS_PER_INVERTED_INDEX = 2**17  # below 2¹⁸, since a radius search hands over twice as many pairs
VALUES_PER_INVERTED_INDEX = 2**23  # Ctrl-C gets through between building one and the next.
LIST_ENTRIES_PER_MERGED_VALUE = 4  # reading these takes as long as one value of an exact distance
SEEDING_MAX_SHARE = 1 / 8  # Seeding stops once entries read are this share of the unread ones.
ROWS_SAMPLED_BEFORE_SKIPPING = 2048  # to count the exact distances that skipping would cost

WORK_PER_LIST_ENTRY = 140  # which takes 1.4 ns to read
_WORK_PER_VALUE = 20  # of a pair, for each value that its two rows have
_BYTES_PER_QUERY_VALUE = 96  # its `QueryTerms`, and the arrays that sort them
_VALUES_PER_CALL = 16  # An exact distance takes as long to fetch and start as to merge this many values.


def pair_list(space: SparseSpace, asked: SparseSpace, room: int) -> PairList:
    addresses = space.exact(asked).address, asked.address, space.address
    return PairList(*addresses, 0, 0, np.empty((room, 2), np.int64), np.empty(room))


class InvertedSource(Source):
    name = "inverted index"
    may_give_up = False
    built_with_index = True

    def __init__(self, space: SparseSpace) -> None:
        self.space = space
        self.kind = int(space.metric.overlap or Overlap.UNBOUNDED)
        self.indexes: list[InvertedIndex] = []

    def query_work(self, demand: Demand) -> float:
        return (2 * self.space.rows.nnz + len(self.space.rows)) * _WORK_PER_VALUE

    def setup_work(self) -> float:
        return 0 if self.indexes else 1  # It has no rival, so the figure decides nothing.

    def set_up(self, job: Job) -> None:
        rows = self.space.rows
        cuts = [
            slice(run.start + cut.start, run.start + cut.stop)
            for run in spans(len(rows), ROWS_PER_INVERTED_INDEX)
            for cut in rows[run].cuts(VALUES_PER_INVERTED_INDEX)
        ]
        self.indexes = [invert(self.space.points(cut), self.kind, cut.start) for cut in cuts]

    def search(self, batch: Batch, work_limit: float) -> None:
        self.search_some(batch, batch.pending)

    def search_some(self, batch: Batch, numbers: np.ndarray) -> float:
        """Returns the work that reading lists and testing rows took."""
        queries = SparseRows.of(batch.queries)
        steps = []
        batch.run(
            lambda task: steps.append(self._serve(task)),
            len(self.space.rows) * (self._values_in_a_pair(queries) + 1) * _WORK_PER_VALUE,
            numbers,
            task_bytes=8 * self._longest_run,
            query_bytes=_BYTES_PER_QUERY_VALUE * int(queries.lengths.max()),
            room=2 * self._longest_run,  # The kernel starts on a query only while every row of a run would fit.
        )
        return sum(steps) * WORK_PER_LIST_ENTRY

    def entries_listed(self, queries: SparseRows) -> np.ndarray:
        """For each query, about how many entries its lists have in all."""
        index = self.indexes[0]
        if not len(index.columns):
            return np.zeros(len(queries))
        lists = np.searchsorted(index.columns, queries.columns).clip(max=len(index.columns) - 1)
        lengths = (index.starts[lists + 1] - index.starts[lists]) * (index.columns[lists] == queries.columns)
        return queries.reduce_rows(np.add, lengths) * (len(self.space.rows) / len(index.every_row))

    @property
    def _longest_run(self) -> int:
        return max(len(index.every_row) for index in self.indexes)

    def _values_in_a_pair(self, queries: SparseRows) -> float:
        return queries.nnz / len(queries) + self.space.rows.nnz / len(self.space.rows)

    def _serve(self, task: Task) -> int:
        space = self.space
        queries = SparseRows.of(task.queries)
        asked = SparseSpace.of(queries, space.metric, space.isa, Job(1))
        points = asked.points(slice(None))
        overlaps = np.zeros(self._longest_run)
        measured, steps = np.zeros((2, 1), np.int64)
        distance_cost = LIST_ENTRIES_PER_MERGED_VALUE * (self._values_in_a_pair(queries) + _VALUES_PER_CALL)

        def search(index: InvertedIndex, unlisted: bool, settled: np.ndarray) -> None:
            arguments = ListSearch(
                inverted=index,
                terms=terms_of(points, index),
                row_filter=task.row_filter,
                listed=pair_list(space, asked, 1),
                overlaps=overlaps[: len(index.every_row)],
                entries_per_distance=distance_cost,
                seeding_share=float(SEEDING_MAX_SHARE),
                sample_stride=max(1, len(index.every_row) // ROWS_SAMPLED_BEFORE_SKIPPING),
                measured=measured,
                steps=steps,
                cancelled=task.batch.cancelled,
            )
            query = 0
            while query < len(queries):
                query = search_lists(arguments, task.results, query, unlisted, settled)
                task.flush()

        # Rows that share no column with a query are seldom near it. They are left until every index has given its
        # other rows, which most often rules them all out.
        settled = np.zeros((len(self.indexes), len(queries)), bool)
        for index, its_settled in zip(self.indexes, settled, strict=True):
            search(index, False, its_settled)
        for index, its_settled in zip(self.indexes, settled, strict=True):
            if not its_settled.all():
                search(index, True, its_settled)
        task.batch.job.tally(self.name, len(queries) * len(space.rows), int(measured[0]))
        return int(steps[0])
