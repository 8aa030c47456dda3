"""A block of rows on the CPU. Its tree serves the queries that it can serve quickly, and its screens the rest."""

from dataclasses import dataclass

import numpy as np

from ...metrics import COSINE
from ...neighbors import Neighbors
from ...runtime.cached import cached_property
from ...runtime.job import Job
from ..protocol import Collect, Scope
from . import planner
from .codegen.isa import InstructionSet
from .kernels.collectors import Lists
from .kernels.direct import measure_all
from .kernels.exact import exact_distances, unit_vectors
from .screens.base import Rows
from .sources.scan import Scans
from .sources.tree import Walks, walk_at_once
from .sources.tree_build import LEAF_ROWS
from .sources.tree_walk import Walker


@dataclass(frozen=True)
class CpuBlock:
    rows: Rows
    screens: planner.Screens
    walker: Walker | None
    isa: InstructionSet

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        queries, left = self._comparable(queries, job), [slice(0, len(queries))]
        if self.walker:
            left = Walks(self.walker, len(self.rows.values), queries, scope, job).nearest(best)
        for span in left:
            self._scans(queries[span], scope.from_query(span.start), job).nearest(best.of(span))

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        queries, left = self._comparable(queries, job), [slice(0, len(queries))]
        if self.walker:
            left = Walks(self.walker, len(self.rows.values), queries, scope, job).within(bound, collect)
        for span in left:
            self._scans(queries[span], scope.from_query(span.start), job).within(bound, collect, span.start)

    def nearest_at_once(self, queries: np.ndarray, first_row: int, best: Neighbors, job: Job | None) -> bool:
        """`nearest` with the least preparation, on this thread. False if the job turns out not to be small."""
        count, (rows, columns), k = len(queries), self.rows.values.shape, best.indices.shape[1]
        if not planner.is_small(count, rows, columns, k, self.rows.metric, self.walker is not None):
            return False
        if self.rows.metric is COSINE:
            queries = self._comparable(queries, Job(1))
        if self.walker:
            finished, steps = walk_at_once(self.walker, rows, queries, first_row, best)
            method, refined = "tree", steps * LEAF_ROWS
        else:
            measure = exact_distances(self.rows.metric, queries.dtype, self.rows.values.dtype, self.isa)
            measure_all(measure.address, queries.ctypes.data, self._addresses, first_row, Lists.over(best))
            method, finished, refined = "none", count, count * rows
        if job:
            job.tally(method, count * rows, refined)
        return finished == count

    @cached_property
    def _addresses(self) -> tuple[int, ...]:
        return self.rows.values.ctypes.data, self.rows.factors.ctypes.data, *self.rows.values.shape[::-1]

    def _comparable(self, queries: np.ndarray, job: Job) -> np.ndarray:
        return unit_vectors(queries, self.isa, job) if self.rows.metric == COSINE else queries

    def _scans(self, queries: np.ndarray, scope: Scope, job: Job) -> Scans:
        share = 1 if scope.mask is None else np.count_nonzero(scope.mask) / len(scope.mask)
        return Scans(self.rows, self.screens.for_more_queries(len(queries) * share, job), self.isa, queries, scope, job)
