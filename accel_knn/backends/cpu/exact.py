"""The exact distance of one pair, with the reference's bits: what a screen's survivors get."""

from collections.abc import Callable

import numpy as np

from ...metrics import EUCLIDEAN, HAMMING, Metric
from ..reference import PARTIAL_SUMS, SECTION_COLUMNS
from .compiler import native
from .isa import InstructionSet
from .vectors import Function, Pointer, Value, minimum, popcount, sqrt, where


def _strided_sum(term: Callable[[Value, int], Value], zeros: Value, start: Value, stop: Value) -> Value:
    """Sum `term(column, lanes)` with one partial sum per lane, then fold the halves together."""
    code, lanes = zeros.code, zeros.lanes
    tail = stop - ((stop - start) & (lanes - 1))
    lane_numbers = code.constant(range(lanes), np.int64, lanes)

    def add_one(column: Value, sums: Value) -> list[Value]:
        return [where(lane_numbers.equals(column - tail), sums + term(column, 1), sums)]

    (sums,) = code.for_range(start, tail, lanes, lambda column, sums: [sums + term(column, lanes)], [zeros])
    (sums,) = code.for_range(tail, stop, 1, add_one, [sums])
    while half := sums.lanes // 2:
        sums = sums.take(range(half)) + sums.take(range(half, 2 * half))
    return sums


def _euclidean(query: Pointer, row: Pointer, columns: Value) -> Value:
    code = query.code

    def square(column: Value, lanes: int) -> Value:
        q, x = ((side + column).load(lanes).astype(np.float64) for side in (query, row))
        difference = q - x
        return difference * difference

    def add_section(start: Value, total: Value) -> list[Value]:
        stop = minimum(start + SECTION_COLUMNS, columns)
        return [total + _strided_sum(square, code.constant(0, np.float64, PARTIAL_SUMS), start, stop)]

    (total,) = code.for_range(0, columns, SECTION_COLUMNS, add_section, [code.constant(0, np.float64)])
    return sqrt(total)


def _hamming(query: Pointer, row: Pointer, columns: Value) -> Value:
    def differing(column: Value, lanes: int) -> Value:
        return popcount((query + column).load(lanes) ^ (row + column).load(lanes))

    return _strided_sum(differing, query.code.constant(0, query.dtype, 8), query.code.integer(0), columns)


_DISTANCES = {EUCLIDEAN: _euclidean, HAMMING: _hamming}


@native
def exact_distance(
    metric: Metric, query_dtype: np.dtype, row_dtype: np.dtype, isa: InstructionSet
) -> Function:
    """float64 f(query's address, row's address, columns)"""
    code = Function(np.float64, [np.int64] * 3, isa)
    query, row, columns = code.parameters
    distance = _DISTANCES[metric](code.pointer(query, query_dtype), code.pointer(row, row_dtype), columns)
    return code.finish(distance)
