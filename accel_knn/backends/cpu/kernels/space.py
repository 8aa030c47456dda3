"""A block's rows together with the metric and the instruction set: what every screen and source starts from."""

from dataclasses import dataclass

import numpy as np

from ....metrics import Metric
from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ..codegen.compiler import Native
from ..codegen.isa import InstructionSet
from ..codegen.rows import BlockRows
from .exact import EXACT_OVERHEAD_COLUMNS, VALUES_PER_TASK, ExactCall, exact_distances, unit_rows


@dataclass(frozen=True)
class Space:
    rows: BlockRows
    metric: Metric
    isa: InstructionSet

    @classmethod
    def of(cls, values: np.ndarray, metric: Metric, isa: InstructionSet, job: Job | None) -> "Space":
        return cls(unit_rows(values, isa, job) if metric.unit_length else BlockRows(values), metric, isa)

    def comparable(self, queries: np.ndarray, job: Job | None) -> np.ndarray:
        """The queries, transformed as the rows are when a kernel loads them."""
        return unit_rows(queries, self.isa, job).points(slice(None)) if self.metric.unit_length else queries

    def exact(self, queries: np.ndarray) -> Native:
        """`exact_distances` for these comparable queries."""
        return exact_distances(self.metric, queries.dtype, self.rows.layout, self.isa)

    @property
    def exact_work(self) -> float:
        """The cost of one exact distance to a row that is not in the cache."""
        return (self.rows.columns + EXACT_OVERHEAD_COLUMNS) * max(self.isa.costs.exact, self.metric.column_work)

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        """`Block.measure`. Each pair is read once, so no screen would repay itself."""
        queries = self.comparable(queries, job)
        exact = self.exact(queries)
        distances = np.empty(len(rows))

        def measure_span(span: slice) -> None:
            pairs = np.column_stack([query[span], rows[span]]).astype(np.int64, copy=False)
            exact.call(ExactCall(queries, self.rows.address, pairs, len(pairs), distances[span]))
            job.tally("listed", len(pairs), len(pairs))
            job.advance(len(pairs))

        tasks = spans(len(rows), 4 * VALUES_PER_TASK // (self.rows.columns + EXACT_OVERHEAD_COLUMNS))
        run_all(measure_span, tasks, job, len(rows) * self.exact_work)
        return distances
