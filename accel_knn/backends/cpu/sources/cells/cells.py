"""A block's cells, and searches in them: nearby queries are grouped, and the groups are handed out to threads."""

import numpy as np

from .....runtime.job import Job
from ...codegen.rows import RowLayout
from ...kernels.filters import Filter
from ...kernels.listed import PairList
from ...kernels.result_sets import KNearest, ResultSet
from ...kernels.space import Space
from ...screens.codes import frame_around
from ..batch import NEVER_CANCELLED, Batch, Task
from . import search, vector_code
from .build import build
from .layout import CELL_ROWS, CHILDREN, FANOUT, START, STOP, STRIP_ROWS, Box, dual_order, norm_order
from .search import Group

# Each query reads this many nearest cells alone, and the others in a group. A search takes 4% longer with 2, and 15%
# longer with 18 (Zen 3).
CELLS_READ_AT_ONCE = 6
# With 256 a search takes 4% longer, and 8,192 gain 1% (Zen 3).
QUERIES_PER_CELL_TASK = 2048
# Fewer share too few cells to repay sorting them. On 950,000 image patches, sorting gains 10 to 18% (Zen 3).
SORTED_MIN_QUERIES = 256
WORK_PER_CELL = 2000  # the fixed cost of a query's visit to a cell
WORK_PER_CELL_QUERY = 6e5  # the fixed cost of a query, however few cells it visits
WORK_TO_BUILD_CELLS = 400  # in float32 multiply-adds for each value of the rows

_PAIRS_AT_ONCE = 16


def work_per_row(space: Space) -> float:
    """The work of scoring one row of a cell for one query."""
    order = norm_order(space.metric)
    packed = order is not None and vector_code.scoring_order(order) == 2
    return (space.rows.columns + 4) * space.isa.costs.float32 * (2 / 3 if packed else 2)


def work_of_building(space: Space) -> float:
    return len(space.rows) * (space.rows.columns + 16) * space.isa.costs.float32 * WORK_TO_BUILD_CELLS


class Cells:
    def __init__(self, space: Space, rows: np.ndarray, job: Job) -> None:
        """Cells for the rows with those int32 numbers. The others are never offered."""
        metric = space.metric
        isa = space.isa
        columns = space.rows.columns
        order = norm_order(metric)
        frame = frame_around(space.rows)
        assert order is not None
        self._space = space
        scoring_order = vector_code.scoring_order(order)
        box = Box.around(frame.centre, frame.scale)
        several = vector_code.queries_scored_together(isa)
        self._work_per_node = FANOUT * (columns + 2 * FANOUT) * isa.costs.float32
        self._geometry = vector_code.Geometry(
            to_points=vector_code.to_points_function(space.rows.layout, isa).address,
            assign=vector_code.assign_function(isa).address,
            store_row=vector_code.store_row_function(scoring_order == 2, isa).address,
            bound_children=vector_code.bound_children_function(isa).address,
            score_for_one=vector_code.score_cell_function(scoring_order, 1, isa).address,
            score_for_several=vector_code.score_cell_function(scoring_order, several, isa).address,
            several=several,
            set_limits=vector_code.set_limits_function(metric, order, isa).address,
            columns=columns,
            packed=scoring_order == 2,
            widening=float(columns ** max(0, 1 / scoring_order - 1 / order)),
            scale=box.scale,
            corners=box.corners,
        )
        self.tree = build(space.rows, rows, self._geometry, dual_order(order), job)
        cells = self.tree.nodes[self.tree.nodes[:, CHILDREN] == 0]
        self._most_survivors = 1 + several * int((cells[:, STOP] - cells[:, START]).max())

    def search(self, batch: Batch, numbers: np.ndarray, query_work: float) -> None:
        k = batch.collector.k

        def serve(task: Task) -> None:
            group = self._group(task.queries, batch.cancelled)
            while not self._search(group, task.results, task.row_filter, k):
                task.flush()
            self._tally(group, batch.job)

        if len(numbers) >= SORTED_MIN_QUERIES:
            numbers = batch.in_order_of(self._find_cells, numbers, 20_000 + 3 * self._work_per_node)
        batch.run(
            serve,
            query_work,
            numbers,
            max_queries=QUERIES_PER_CELL_TASK,
            task_bytes=8 * len(self.tree.nodes) + 16 * self._most_survivors,
            query_bytes=24 * self._geometry.columns + len(self.tree.nodes) // 8,
            room=self._most_survivors,
        )

    def search_at_once(self, queries: np.ndarray, lists: KNearest, row_filter: Filter, job: Job | None) -> None:
        group = self._group(queries, NEVER_CANCELLED)
        self._search(group, lists, row_filter, lists.indices.shape[1])
        if job:
            self._tally(group, job)

    def trial_work(self, queries: np.ndarray, results: ResultSet, row_filter: Filter, k: int) -> float:
        """The mean work of these few queries. Their first cells go to `results`, and the others are only counted."""
        group = self._group(queries, NEVER_CANCELLED)
        self._search(group, results, row_filter, k, trial=True)
        rows, cells, nodes = group.counters[[search.ROWS_READ, search.CELLS_READ, search.NODES_OPENED]] / len(queries)
        scoring = (rows + STRIP_ROWS * cells) * work_per_row(self._space) + cells * WORK_PER_CELL
        return scoring + nodes * self._work_per_node + WORK_PER_CELL_QUERY

    def _search(self, group: Group, results: ResultSet, row_filter: Filter, k: int, trial: bool = False) -> bool:
        first_cells = CELLS_READ_AT_ONCE + 4 * k // CELL_ROWS
        return search.search_cells(self._geometry, self.tree, group, results, row_filter, k, first_cells, trial)

    def _tally(self, group: Group, job: Job) -> None:
        pairs = len(group.points) * len(self.tree.order)
        job.tally("cells", pairs, int(group.counters[search.MEASURED]), pairs - int(group.counters[search.ROWS_READ]))

    def _find_cells(self, queries: np.ndarray, places: np.ndarray) -> None:
        search.nearest_cell_of_queries(self._geometry, self.tree, self._group(queries, NEVER_CANCELLED), places)

    def _group(self, queries: np.ndarray, cancelled: np.ndarray) -> Group:
        """It holds only the queries' address, so keep them alive."""
        count, stride = len(queries), self._geometry.corners.shape[1]
        return Group(
            listed=PairList.empty(self._space, queries, _PAIRS_AT_ONCE),
            load_queries=vector_code.to_points_function(RowLayout(queries.dtype), self._space.isa).address,
            points=np.zeros((count, stride)),
            limits=np.empty((count, 2)),
            marks=np.zeros((len(self.tree.nodes), -(-count // 64)), np.int64),
            counters=search.FIRST_COUNTERS.copy(),
            cancelled=cancelled,
            offsets=np.empty(self._geometry.several * stride, np.float32),
            readers=np.empty(count, np.int64),
            survivors=np.empty(self._most_survivors, np.int64),
            scores=np.empty(self._most_survivors),
        )
