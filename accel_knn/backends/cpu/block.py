"""A block of rows on the CPU. Each source of the plan takes the queries that the one before it gave up on."""

from dataclasses import dataclass, replace

import numpy as np

from ...neighbors import Neighbors
from ...runtime.job import Job
from ..protocol import Collect, Scope
from .kernels.space import Space
from .kernels.sparse_exact import SparseSpace
from .planner import Planner
from .sources.base import Demand
from .sources.batch import Batch
from .sources.collectors import Collector, NearestCollector, RadiusCollector


@dataclass(frozen=True)
class CpuBlock:
    space: Space | SparseSpace
    planner: Planner

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        rows = range(scope.first_row, scope.first_row + len(self.space.rows))
        self._search(queries, scope, NearestCollector(best, rows), job)

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        self._search(queries, scope, RadiusCollector(bound, collect), job)

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        return self.space.measure(queries, query, rows, job)

    def join(self, bound: float, collect: Collect, job: Job) -> bool:
        ready = self.planner.build_for(Demand(len(self.space.rows), 0), job)
        return any(source.join(bound, collect, job) for source in ready)

    def prepare_all(self, job: Job) -> None:
        self.planner.prepare_all(job)

    def nearest_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None = None
    ) -> bool:
        source = self.planner.quickest_at_once
        return source.search_at_once(self.space.comparable(queries, None), scope, best, job, added)

    def _search(self, queries: np.ndarray, scope: Scope, collector: Collector, job: Job) -> None:
        if scope.mask is not None:
            scope = replace(scope, mask=np.ascontiguousarray(scope.mask))
        batch = Batch(self.space, queries, scope, collector, job, np.zeros(len(queries), bool))
        if not len(queries):
            return
        demand = Demand(len(queries), collector.k, batch.allowed_rows / len(self.space.rows))
        for source, work_limit in self.planner.plan(demand, job):
            while source.setup_work():
                source.set_up(job)
            source.search(batch, work_limit)
            if batch.finished.all():
                return
