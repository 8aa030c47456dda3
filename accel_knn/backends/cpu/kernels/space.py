"""A block's rows together with the metric and the instruction set: what every screen and source starts from."""

from dataclasses import dataclass

import numpy as np

from ....metrics import Metric
from ....runtime.job import Job
from ..codegen.compiler import Native
from ..codegen.isa import InstructionSet
from ..codegen.rows import Rows
from .exact import exact_distances, unit_rows


@dataclass(frozen=True)
class Space:
    rows: Rows
    metric: Metric
    isa: InstructionSet

    @classmethod
    def of(cls, values: np.ndarray, metric: Metric, isa: InstructionSet, job: Job | None) -> "Space":
        return cls(unit_rows(values, isa, job) if metric.unit_length else Rows(values), metric, isa)

    def comparable(self, queries: np.ndarray, job: Job | None) -> np.ndarray:
        """The queries, transformed as the rows are when a kernel loads them."""
        return Space.of(queries, self.metric, self.isa, job).rows.points(slice(None))

    def exact(self, queries: np.ndarray) -> Native:
        """`exact_distances` for these comparable queries."""
        return exact_distances(self.metric, queries.dtype, self.rows.layout, self.isa)
