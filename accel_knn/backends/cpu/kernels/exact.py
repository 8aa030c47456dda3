"""Exact distances of listed pairs, with the reference's bits: what a screen's survivors get."""

from dataclasses import dataclass

import numpy as np

from ....metrics import COSINE, EUCLIDEAN, HAMMING, Metric
from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ....runtime.tuning import tuning
from ...reference import PARTIAL_SUMS, SECTION_COLUMNS
from ..codegen import formulas
from ..codegen.compiler import native
from ..codegen.formulas import Merge, Step
from ..codegen.isa import InstructionSet
from ..codegen.tiles import Row
from ..codegen.vectors import Function, Value, minimum, where

# The order of one pair's additions is fixed, so each waits for the last. Another pair fills those waits.
PAIRS_AT_ONCE = 2


@dataclass(frozen=True)
class ListedPairs:
    """A vector's lanes hold the partial sums of one pair."""

    pairs: list[tuple[Row, Row]]
    columns: Value
    dtype: np.dtype

    def fold(self, step: Step, merge: Merge, *constants: list[Value]) -> list[Value]:
        code, lanes, count = self.columns.code, PARTIAL_SUMS, len(self.pairs)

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
            while half := sums[0].lanes // 2:
                sums = [merge(vector.take(range(half)), vector.take(range(half, 2 * half))) for vector in sums]
            return list(map(merge, totals, sums))

        return code.for_range(0, self.columns, SECTION_COLUMNS, one_section, [code.constant(0, self.dtype)] * count)


@native
def exact_distances(metric: Metric, query_dtype: np.dtype, row_dtype: np.dtype, isa: InstructionSet) -> Function:
    """f(queries, rows, rows' factors, columns, a list of (query, row) numbers, its length, distances to fill)

    Only cosine distance reads the factors. Its queries must be unit vectors already.
    """
    code = Function(np.int64, [np.int64] * 7, isa)
    queries_address, rows_address, factors_address, columns, list_address, count, distances_address = code.parameters
    queries, rows = code.pointer(queries_address, query_dtype), code.pointer(rows_address, row_dtype)
    listed, distances = code.pointer(list_address, np.int64), code.pointer(distances_address, np.float64)
    factors = code.pointer(factors_address, np.float64) if metric == COSINE else None

    def pair(place: Value) -> tuple[Row, Row]:
        query, row = ((listed + place * 2 + side).load() for side in (0, 1))
        return Row.of(queries, query, columns), Row.of(rows, row, columns, factors)

    def measure(first: Value) -> None:
        places = [minimum(first + i, count - 1) for i in range(PAIRS_AT_ONCE)]  # the last pair fills a short group
        pairs = ListedPairs(list(map(pair, places)), columns, row_dtype if metric == HAMMING else np.dtype(np.float64))
        for place, distance in zip(places, formulas.distances(pairs, metric), strict=True):
            (distances + place).store(distance)

    code.for_range(0, count, PAIRS_AT_ONCE, measure)
    return code.finish(count)


def unit_factors(rows: np.ndarray, isa: InstructionSet, job: Job) -> np.ndarray:
    """What each row is multiplied by to become a unit vector: one over its exact distance from the origin."""
    measure = exact_distances(EUCLIDEAN, rows.dtype, rows.dtype, isa).call
    origin, lengths = np.zeros_like(rows[0]), np.empty(len(rows))

    def measure_span(span: slice) -> None:
        pairs = np.outer(np.arange(span.start, span.stop, dtype=np.int64), [0, 1])
        listed = pairs.ctypes.data, len(pairs), lengths[span].ctypes.data
        measure(origin.ctypes.data, rows.ctypes.data, 0, rows.shape[1], *listed)

    run_all(measure_span, spans(len(rows), tuning.values_per_task // max(rows.shape[1], 128)), job, 16 * rows.size)
    return np.divide(1, lengths, out=lengths)


def unit_vectors(rows: np.ndarray, isa: InstructionSet, job: Job) -> np.ndarray:
    with np.errstate(under="ignore"):
        return rows * unit_factors(rows, isa, job)[:, None]
