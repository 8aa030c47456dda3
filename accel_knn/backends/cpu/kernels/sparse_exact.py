"""Exact distances between sparse rows, with the bits that their dense forms would get.

Columns in which both rows are 0 add nothing to a sum. Each other column's term goes to the partial sum and the
section that its column number gives it, so the order of additions is the reference's.
"""

from dataclasses import dataclass

import numpy as np

from ....inputs.sparse_rows import SparseRows, pair_runs
from ....metrics import EUCLIDEAN, Metric
from ....metrics.base import PARTIAL_SUMS, SECTION_COLUMNS
from ....runtime.cached import cached_property
from ....runtime.job import Job
from ....runtime.threads import run_all
from ..codegen.compiler import Native, native
from ..codegen.formulas import Merge, Step, VectorPairs
from ..codegen.isa import InstructionSet
from ..codegen.rows import Row, RowLayout
from ..codegen.vectors import Function, Pointer, Value, minimum, where
from .exact import ExactCall

MERGED_VALUES_PER_TASK = 2**20  # of a task that computes exact distances

WORK_PER_MERGED_VALUE = 400


@dataclass(frozen=True, eq=False)
class SparseSpace:
    """Sparse rows as generated code loads them, with the metric and the instruction set."""

    rows: SparseRows
    metric: Metric
    isa: InstructionSet
    factors: np.ndarray | None = None  # if given, each row is multiplied by its factor as it is loaded

    @classmethod
    def of(cls, rows: SparseRows, metric: Metric, isa: InstructionSet, job: Job) -> "SparseSpace":
        if not metric.unit_length:
            return cls(rows, metric, isa)
        unscaled = cls(rows, EUCLIDEAN, isa)
        origin = cls(SparseRows.zeros(1, rows.width, rows.dtype), EUCLIDEAN, isa)
        lengths = np.empty(len(rows))

        def measure(span: slice) -> None:
            lengths[span] = unscaled.distances(origin, np.zeros(1, np.int64), np.arange(span.start, span.stop))

        run_all(measure, rows.cuts(MERGED_VALUES_PER_TASK, 8), job, WORK_PER_MERGED_VALUE * rows.nnz)
        return cls(rows, metric, isa, np.divide(1, lengths, out=lengths))

    @property
    def layout(self) -> RowLayout:
        return RowLayout(self.rows.dtype, self.factors is not None)

    @property
    def address(self) -> int:
        """The one argument by which generated code finds these rows: see `SparseRow.at`."""
        return self._record.ctypes.data

    @cached_property
    def _record(self) -> np.ndarray:
        arrays = self.rows.starts, self.rows.columns, self.rows.values, self.factors
        return np.array([0 if array is None else array.ctypes.data for array in arrays], np.int64)

    def points(self, span: slice) -> SparseRows:
        """Some rows with exactly the values that generated code loads, as float64."""
        rows = self.rows[span]
        if self.factors is None:
            return rows.with_values(rows.values.astype(np.float64, copy=False))
        values = np.repeat(self.factors[span], rows.lengths)
        with np.errstate(under="ignore"):
            return rows.with_values(np.multiply(values, rows.values, out=values))

    def comparable(self, queries: np.ndarray, job: Job | None) -> np.ndarray:
        """Sparse queries are scaled as they load, like the rows."""
        return queries

    def measure(self, queries: np.ndarray, query: np.ndarray, row: np.ndarray, job: Job) -> np.ndarray:
        """`Block.measure`."""
        asked = SparseSpace.of(SparseRows.of(queries), self.metric, self.isa, job)
        distances = np.empty(len(row))

        def measure_span(span: slice) -> None:
            distances[span] = self.distances(asked, query[span], row[span])
            job.advance(span.stop - span.start)

        runs = pair_runs(asked.rows, self.rows, query, row, MERGED_VALUES_PER_TASK)
        run_all(measure_span, runs, job, WORK_PER_MERGED_VALUE * MERGED_VALUES_PER_TASK * len(runs))
        job.tally("listed", len(row), len(row))
        return distances

    def exact(self, queries: "SparseSpace") -> Native:
        return sparse_distances(self.metric, queries.layout, self.layout, self.isa)

    def distances(self, queries: "SparseSpace", query: np.ndarray, row: np.ndarray) -> np.ndarray:
        """From each of those queries to its row. The two arrays of numbers broadcast against each other."""
        result = np.empty(np.broadcast_shapes(query.shape, row.shape))
        pairs = np.empty((*result.shape, 2), np.int64)
        pairs[..., 0] = query
        pairs[..., 1] = row
        self.exact(queries).call(ExactCall(queries.address, self.address, pairs, result.size, result))
        return result


@dataclass(frozen=True)
class SparseRow:
    """One sparse row, inside generated code. Its entries have the places from `start` to below `stop`."""

    columns: Pointer
    values: Row
    start: Value
    stop: Value

    @classmethod
    def at(cls, address: Value, layout: RowLayout, number: Value) -> "SparseRow":
        """Emit the code that finds a row of the `SparseSpace` with that address."""
        code = address.code
        starts, columns, values, factors = ((code.pointer(address, np.int64) + field).load() for field in range(4))
        factor = (code.pointer(factors, np.float64) + number).load() if layout.scaled else None
        start, stop = ((code.pointer(starts, np.int64) + number + step).load() for step in (0, 1))
        return cls(code.pointer(columns, np.int32), Row(code.pointer(values, layout.dtype), factor), start, stop)

    def column(self, place: Value) -> Value:
        return (self.columns + place).load().astype(np.int64)


@dataclass(frozen=True)
class MergedPair(VectorPairs):
    """One pair, whose two lists of columns are merged. A vector's lanes hold the partial sums of one section.

    Which row has the next column, and whether that starts a new section, cannot be predicted. So the code chooses
    among values with vector masks, and has no branch but the loops'.
    """

    query: SparseRow
    row: SparseRow
    dtype: np.dtype

    def fold(self, step: Step, merge: Merge, *constants: list[Value]) -> list[Value]:
        query = self.query
        row = self.row
        code = self.row.start.code
        zero = code.constant(0, self.dtype)
        lane_numbers = code.constant(range(PARTIAL_SUMS), np.int64, PARTIAL_SUMS)
        own_constants = [constant for (constant,) in constants]

        def add_column(column: Value, q: Value, x: Value, section: Value, sums: Value, total: Value) -> list[Value]:
            its_section = column // SECTION_COLUMNS
            ended = its_section.differs(section)
            total = merge(total, _if_else_zero(ended, sums.reduce(merge)))
            sums = _if_else_zero(its_section.equals(section), sums)
            its_lane = lane_numbers.equals(column & (PARTIAL_SUMS - 1))
            return [its_section, where(its_lane, step(sums, q, x, *own_constants), sums), total]

        def both_have_more(in_query: Value, in_row: Value, *state: Value) -> Value:
            return (in_query < query.stop) & (in_row < row.stop)

        def add_next_of_both(in_query: Value, in_row: Value, *state: Value) -> list[Value]:
            query_column, row_column = query.column(in_query), row.column(in_row)
            query_has_it, row_has_it = query_column <= row_column, row_column <= query_column
            q = _if_else_zero(query_has_it, query.values.load(in_query, self.dtype))
            x = _if_else_zero(row_has_it, row.values.load(in_row, self.dtype))
            places = in_query + query_has_it.astype(np.int64), in_row + row_has_it.astype(np.int64)
            return [*places, *add_column(minimum(query_column, row_column), q, x, *state)]

        def add_from_query(place: Value, *state: Value) -> list[Value]:
            return add_column(query.column(place), query.values.load(place, self.dtype), zero, *state)

        def add_from_row(place: Value, *state: Value) -> list[Value]:
            return add_column(row.column(place), zero, row.values.load(place, self.dtype), *state)

        state = [code.integer(0), code.constant(0, self.dtype, PARTIAL_SUMS), zero]
        in_query, in_row, *state = code.repeat(both_have_more, add_next_of_both, [query.start, row.start, *state])
        state = code.for_range(in_query, query.stop, 1, add_from_query, state)
        _, sums, total = code.for_range(in_row, row.stop, 1, add_from_row, state)
        return [merge(total, sums.reduce(merge))]


def _if_else_zero(condition: Value, value: Value) -> Value:
    """`value if condition else 0`, by clearing bits. LLVM would make a branch of `where` with a scalar condition."""
    bits = np.dtype(f"i{value.dtype.itemsize}")
    mask = value.code.constant(0, bits) - condition.astype(bits)
    return (value.view(bits) & mask).view(value.dtype)


@native
def sparse_distances(metric: Metric, query_layout: RowLayout, row_layout: RowLayout, isa: InstructionSet) -> Function:
    """Measures the pairs of a list, and returns their number. Both sides are given by `SparseSpace.address`."""
    code = Function(ExactCall, isa)
    queries, rows, list_address, count, distances_address = code.parameters
    listed = code.pointer(list_address, np.int64)
    distances = code.pointer(distances_address, np.float64)
    dtype = np.dtype(np.uint32 if row_layout.dtype == np.uint32 else np.float64)

    def measure(place: Value) -> None:
        query = SparseRow.at(queries, query_layout, (listed + place * 2).load())
        row = SparseRow.at(rows, row_layout, (listed + place * 2 + 1).load())
        (distance,) = MergedPair(query, row, dtype).distances(metric)
        (distances + place).store(distance)

    code.for_range(0, count, 1, measure)
    return code.finish(count)
