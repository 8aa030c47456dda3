"""A block's cells, and searches in them: nearby queries are grouped, and the groups are handed out to threads."""

import math
from collections.abc import Callable

import numpy as np

from .....neighbors import Neighbors
from .....runtime.job import Job
from .....runtime.memory import MB, SCRATCH_BYTES, spans
from .....runtime.threads import run_all, threads_for
from ....protocol import Collect, Scope
from ...codegen.rows import Rows
from ...kernels.collectors import RADIUS_ROOM_PER_QUERY, Collector, InRadius, KNearest, buffer_size
from ...kernels.exact import VALUES_PER_TASK
from ...kernels.filters import Filter
from ...kernels.space import Space
from ...screens.codes import frame_around
from ..base import QUERIES_PER_TASK, WORK_PER_NEIGHBOUR
from . import search, vector_code
from .build import build
from .layout import CELL_ROWS, CHILDREN, FANOUT, START, STOP, STRIP_ROWS, Box, dual_order, norm_order
from .search import Group

CELLS_READ_AT_ONCE = 6  # Each query reads this many nearest cells alone. It reads the others in a group.
QUERIES_PER_CELL_TASK = 2048
WORK_PER_CELL = 2000  # the fixed cost of a query's visit to a cell
WORK_PER_CELL_QUERY = 6e5  # the fixed cost of a query, however few cells it visits
WORK_TO_BUILD_CELLS = 400  # in float32 multiply-adds for each value of the rows

_BYTES_PER_GROUP = 4 * MB  # for its queries, their lists and their marks


def work_per_row(space: Space) -> float:
    """The work of scoring one row of a cell for one query."""
    order = norm_order(space.metric)
    packed = order is not None and vector_code.scoring_order(order) == 2
    return (space.rows.columns + 4) * space.isa.float32_work * (2 / 3 if packed else 2)


def work_of_building(space: Space) -> float:
    return len(space.rows) * (space.rows.columns + 16) * space.isa.float32_work * WORK_TO_BUILD_CELLS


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
        self._work_per_node = FANOUT * (columns + 2 * FANOUT) * isa.float32_work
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

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job, work: float) -> None:
        """`work` is an estimate for one query."""
        k = best.indices.shape[1]

        def serve(members: np.ndarray, cancelled: np.ndarray) -> Group:
            mine = best.of(members)
            lists = KNearest.over(mine)
            group = self._search(queries[members], Filter.of(scope, members), lists, lists.flush, k, cancelled)
            best.distances[members], best.indices[members] = mine
            return group

        self._in_groups(serve, queries, k, job, work)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job, work: float) -> None:
        def serve(members: np.ndarray, cancelled: np.ndarray) -> Group:
            pairs = InRadius.empty(QUERIES_PER_TASK * RADIUS_ROOM_PER_QUERY + self._most_survivors, bound)

            def hand_over() -> None:
                query, rows, distances = pairs.take()
                collect(members[query], rows, distances)

            return self._search(queries[members], Filter.of(scope, members), pairs, hand_over, 0, cancelled)

        self._in_groups(serve, queries, 0, job, work)

    def work_for(self, queries: np.ndarray, scope: Filter, collector: Collector, k: int) -> float:
        """The mean work of these few queries. Their first cells go to `collector`, and the others are only counted."""
        group = self._group(queries, np.zeros(1, bool))
        arguments = self._geometry, self.tree, group, collector, scope
        search.read_nearest_cells(*arguments, k, self._cells_read_at_once(k))
        search.visit_marked_nodes(*arguments, True)
        rows, cells, nodes = group.counters[[search.ROWS_READ, search.CELLS_READ, search.NODES_OPENED]] / len(queries)
        scoring = (rows + STRIP_ROWS * cells) * work_per_row(self._space) + cells * WORK_PER_CELL
        return scoring + nodes * self._work_per_node + WORK_PER_CELL_QUERY

    def _cells_read_at_once(self, k: int) -> int:
        return CELLS_READ_AT_ONCE + 4 * k // CELL_ROWS

    def _in_groups(
        self,
        serve: Callable[[np.ndarray, np.ndarray], Group],
        queries: np.ndarray,
        k: int,
        job: Job,
        work_per_query: float,
    ) -> None:
        count = len(queries)
        cancelled = np.zeros(1, bool)
        work = count * (work_per_query + k * WORK_PER_NEIGHBOUR)
        query_bytes = 16 * self._geometry.columns + 16 * (k + buffer_size(k)) + len(self.tree.nodes) // 8
        even_share = math.ceil(count / (2 * threads_for(work, job)))
        size = max(1, min(QUERIES_PER_CELL_TASK, _BYTES_PER_GROUP // query_bytes, max(16, even_share)))
        order = self._nearby_queries_together(queries, job) if count > size else np.arange(count)

        def task(span: slice) -> None:
            counters = serve(order[span], cancelled).counters
            queries_served = span.stop - span.start
            pairs = queries_served * len(self.tree.order)
            job.tally("cells", pairs, int(counters[search.MEASURED]), pairs - int(counters[search.ROWS_READ]))
            job.advance(queries_served * len(self._space.rows))

        task_bytes = 2 * MB + max(_BYTES_PER_GROUP, query_bytes) + 8 * len(self.tree.nodes)
        max_threads = max(1, SCRATCH_BYTES // task_bytes)
        run_all(task, spans(count, size), job, work, max_threads=max_threads, cancelled=cancelled)

    def _nearby_queries_together(self, queries: np.ndarray, job: Job) -> np.ndarray:
        homes = np.empty(len(queries), np.int32)

        def find(span: slice) -> None:
            points = self._points(queries[span])
            search.find_homes(self._geometry, self.tree, points, np.empty(points.shape[1], np.float32), homes[span])

        work = len(queries) * 3 * self._work_per_node
        run_all(find, spans(len(queries), VALUES_PER_TASK // (4 * queries.shape[1])), job, work)
        return np.argsort(homes)

    def _search(
        self,
        queries: np.ndarray,
        scope: Filter,
        collector: Collector,
        flush: Callable[[], None],
        k: int,
        cancelled: np.ndarray,
    ) -> Group:
        """`flush` is called whenever the collector needs room, and at the end. For a radius search, k is 0."""
        group = self._group(queries, cancelled)
        arguments = self._geometry, self.tree, group, collector, scope
        search.read_nearest_cells(*arguments, k, self._cells_read_at_once(k))
        while group.counters[search.NEXT_NODE] < len(self.tree.nodes):
            search.visit_marked_nodes(*arguments, False)
            flush()
        return group

    def _points(self, queries: np.ndarray) -> np.ndarray:
        given = Rows(queries)
        points = np.zeros((len(queries), self._geometry.corners.shape[1]))
        function = vector_code.to_points_function(given.layout, self._space.isa).address
        numbers = np.arange(len(queries), dtype=np.int32)
        search.load_points(self._geometry._replace(to_points=function), given.address, numbers, points)
        return points

    def _group(self, queries: np.ndarray, cancelled: np.ndarray) -> Group:
        rows = self._space.rows
        points = self._points(queries)
        return Group(
            exact=self._space.exact(queries).address,
            queries=queries.ctypes.data,
            rows=rows.address,
            row_values=rows.values.ctypes.data,
            row_bytes=rows.row_bytes,
            points=points,
            limits=np.empty((len(queries), 2)),
            marks=np.zeros((len(self.tree.nodes), -(-len(queries) // 64)), np.int64),
            counters=np.zeros(search.COUNTERS, np.int64),
            cancelled=cancelled,
            offsets=np.empty(self._geometry.several * points.shape[1], np.float32),
            readers=np.empty(len(queries), np.int64),
            survivors=np.empty(self._most_survivors, np.int64),
            scores=np.empty(self._most_survivors),
        )
