"""A block of rows on the CPU. Each of the planner's sources takes the queries that the one before it gave up on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...neighbors import Neighbors
from ...runtime.job import Job
from ..protocol import Collect, Scope
from .kernels.space import Space
from .planner import Planner
from .sources.base import Source
from .kernels.listed import measure_listed
from .sources.tree.join import join

MOST_COLUMNS_FOR_A_JOIN = 6  # on wider rows, the boxes of most leaves are near each other

# Searches a span of the queries with a source, and returns the spans within it that the source gave up on.
SearchWith = Callable[[Source, np.ndarray, Scope, slice], list[slice]]


@dataclass(frozen=True)
class CpuBlock:
    space: Space
    planner: Planner

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        self._search(
            lambda source, some, scope, span: source.nearest(some, scope, best.of(span), job), queries, scope, job
        )

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        def search_with(source: Source, some: np.ndarray, scope: Scope, span: slice) -> list[slice]:
            return source.within(some, scope, bound, lambda query, *rest: collect(span.start + query, *rest), job)

        self._search(search_with, queries, scope, job)

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        return measure_listed(self.space, self.space.comparable(queries, job), query, rows, job)

    def join(self, bound: float, collect: Collect, job: Job) -> bool:
        tree = self.planner.tree
        if tree is None or tree.columns > MOST_COLUMNS_FOR_A_JOIN:
            return False
        join(tree.walker, tree.rows, self.space.metric, self.space.isa, bound, collect, job)
        return True

    def prepare_all(self, job: Job) -> None:
        self.planner.prepare_all(job)

    def nearest_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None = None
    ) -> bool:
        if self.space.metric.unit_length:
            queries = self.space.comparable(queries, None)
        tree = self.planner.tree
        tiny_scan = self.planner.tiny_scan
        if tree is None:
            return tiny_scan.nearest_at_once(queries, scope, best, job, added)
        if not tree.nearest_at_once(queries, scope, best, job):
            return False
        return added is None or tiny_scan.nearest_added(added, queries, scope, best, job)

    def _search(self, search_with: SearchWith, queries: np.ndarray, scope: Scope, job: Job) -> None:
        queries = self.space.comparable(queries, job)
        share = 1.0
        if scope.mask is not None:
            share = np.count_nonzero(scope.mask) / len(self.space.rows)
            scope = replace(scope, mask=np.ascontiguousarray(scope.mask))
        left = [slice(0, len(queries))]  # the queries that no source has finished yet
        for source in self.planner.sources(len(queries) * share, job):
            left = [
                slice(span.start + rest.start, span.start + rest.stop)
                for span in left
                for rest in search_with(source, queries[span], scope.from_query(span.start), span)
            ]
