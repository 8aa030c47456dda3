"""Exact distances of listed pairs, with the reference's bits. The pairs that survive a screen are measured here."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....metrics import EUCLIDEAN, Metric
from ....metrics.base import PARTIAL_SUMS, SECTION_COLUMNS
from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ..codegen.arguments import Address
from ..codegen.compiler import native
from ..codegen.formulas import Merge, Step, VectorPairs
from ..codegen.isa import InstructionSet
from ..codegen.rows import BlockRows, Row, RowLayout, RowTable
from ..codegen.vectors import Function, Value, minimum, where

VALUES_PER_TASK = 2**19  # of a task that encodes or measures rows
EXACT_OVERHEAD_COLUMNS = 128  # the fixed cost of an exact distance, as a number of columns

# The order of one pair's additions is fixed, so each must wait for the one before. Working on a second pair
# meanwhile keeps the CPU busy.
PAIRS_AT_ONCE = 2


@dataclass(frozen=True)
class ListedPairs(VectorPairs):
    """A vector's lanes hold the partial sums of one pair."""

    pairs: list[tuple[Row, Row]]
    columns: Value
    dtype: np.dtype

    def fold(self, step: Step, merge: Merge, *constants: list[Value]) -> list[Value]:
        code = self.columns.code
        lanes = PARTIAL_SUMS
        count = len(self.pairs)

        def stepped(column: Value, width: int, sums: tuple[Value, ...]) -> list[Value]:
            return [
                step(total, query.load(column, self.dtype, width), row.load(column, self.dtype, width), *own)
                for total, (query, row), *own in zip(sums, self.pairs, *constants, strict=True)
            ]

        def one_section(start: Value, *totals: Value) -> list[Value]:
            stop = minimum(start + SECTION_COLUMNS, self.columns)
            tail = stop - ((stop - start) & (lanes - 1))

            def one_lane(column: Value, *sums: Value) -> list[Value]:
                its_lane = code.constant(range(lanes), np.int64, lanes).equals(column - tail)
                return [where(its_lane, new, old) for new, old in zip(stepped(column, 1, sums), sums, strict=True)]

            sums = [code.constant(0, self.dtype, lanes)] * count
            sums = code.for_range(start, tail, lanes, lambda column, *sums: stepped(column, lanes, sums), sums)
            sums = code.for_range(tail, stop, 1, one_lane, sums)
            return [merge(total, vector.reduce(merge)) for total, vector in zip(totals, sums, strict=True)]

        return code.for_range(0, self.columns, SECTION_COLUMNS, one_section, [code.constant(0, self.dtype)] * count)


class ExactCall(NamedTuple):
    queries: Address  # from `Space.comparable`
    rows: Address  # `BlockRows.address`
    pairs: Address  # (query, row) numbers
    size: int  # of that list
    distances: Address  # to fill


@native
def exact_distances(metric: Metric, query_dtype: np.dtype, layout: RowLayout, isa: InstructionSet) -> Function:
    """Measures the pairs of a list, and returns their number."""
    code = Function(ExactCall, isa)
    queries_address, rows_address, list_address, count, distances_address = code.parameters
    rows = layout.at(rows_address)
    queries = RowTable(code.pointer(queries_address, query_dtype), rows.columns, rows.columns)
    listed = code.pointer(list_address, np.int64)
    distances = code.pointer(distances_address, np.float64)
    packed_bits = layout.dtype == np.uint32

    def pair(place: Value) -> tuple[Row, Row]:
        query, row = ((listed + place * 2 + side).load() for side in (0, 1))
        return queries[query], rows[row]

    def measure(first: Value) -> None:
        places = [minimum(first + i, count - 1) for i in range(PAIRS_AT_ONCE)]  # the last pair fills a short group
        pairs = ListedPairs(list(map(pair, places)), rows.columns, np.dtype(np.uint32 if packed_bits else np.float64))
        for place, distance in zip(places, pairs.distances(metric), strict=True):
            (distances + place).store(distance)

    code.for_range(0, count, PAIRS_AT_ONCE, measure)
    return code.finish(count)


def unit_rows(values: np.ndarray, isa: InstructionSet, job: Job | None) -> BlockRows:
    """Rows that load as unit vectors. Each one's factor is the reciprocal of its length."""
    lengths = lengths_of(values, isa, job)
    return BlockRows(values, np.divide(1, lengths, out=lengths))


def lengths_of(values: np.ndarray, isa: InstructionSet, job: Job | None) -> np.ndarray:
    """Each row's exact distance from the origin. With no job they are measured at once, on this thread."""
    rows = BlockRows(values)
    measure = exact_distances(EUCLIDEAN, values.dtype, rows.layout, isa)
    origin = np.zeros(rows.columns, values.dtype)
    lengths = np.empty(len(rows))

    def measure_span(span: slice) -> None:
        pairs = np.zeros((span.stop - span.start, 2), np.int64)
        pairs[:, 1] = np.arange(span.start, span.stop)
        measure.call(ExactCall(origin, rows.address, pairs, len(pairs), lengths[span]))

    if job is None:
        measure_span(slice(0, len(rows)))
    else:
        run_all(measure_span, spans(len(rows), VALUES_PER_TASK // max(rows.columns, 128)), job, 16 * values.size)
    return lengths
