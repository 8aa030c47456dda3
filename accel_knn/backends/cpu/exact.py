"""Exact distances of listed pairs, with the reference's bits: what a screen's survivors get."""

from collections.abc import Callable
from operator import add

import numpy as np

from ...metrics import EUCLIDEAN, HAMMING, Metric
from ..reference import PARTIAL_SUMS, SECTION_COLUMNS
from .compiler import native
from .isa import InstructionSet
from .vectors import Function, Pointer, Value, minimum, popcount, sqrt, where

# The order of one pair's additions is fixed, so each waits for the last. Other pairs fill those waits.
PAIRS_AT_ONCE = 2

Pairs = list[tuple[Pointer, Pointer]]


def _strided_sums(
    term: Callable[[Value, Value], Value], pairs: Pairs, zeros: Value, start: Value, stop: Value
) -> list[Value]:
    """For each pair, sum `term` over some columns with one partial sum per lane, then fold the halves together."""
    code, lanes = zeros.code, zeros.lanes
    tail = stop - ((stop - start) & (lanes - 1))

    def terms(column: Value, count: int) -> list[Value]:
        return [term(*((side + column).load(count).astype(zeros.dtype) for side in pair)) for pair in pairs]

    def add_vector(column: Value, *sums: Value) -> list[Value]:
        return list(map(add, sums, terms(column, lanes)))

    def add_one(column: Value, *sums: Value) -> list[Value]:
        its_lane = code.constant(range(lanes), np.int64, lanes).equals(column - tail)
        return [where(its_lane, old + new, old) for old, new in zip(sums, terms(column, 1), strict=True)]

    sums = code.for_range(start, tail, lanes, add_vector, [zeros] * len(pairs))
    sums = code.for_range(tail, stop, 1, add_one, sums)
    while half := sums[0].lanes // 2:
        sums = [vector.take(range(half)) + vector.take(range(half, 2 * half)) for vector in sums]
    return sums


def _euclidean(pairs: Pairs, columns: Value) -> list[Value]:
    code = columns.code

    def square(q: Value, x: Value) -> Value:
        difference = q - x
        return difference * difference

    def add_section(start: Value, *totals: Value) -> list[Value]:
        zeros, stop = code.constant(0, np.float64, PARTIAL_SUMS), minimum(start + SECTION_COLUMNS, columns)
        return list(map(add, totals, _strided_sums(square, pairs, zeros, start, stop)))

    totals = code.for_range(0, columns, SECTION_COLUMNS, add_section, [code.constant(0, np.float64)] * len(pairs))
    return list(map(sqrt, totals))


def _hamming(pairs: Pairs, columns: Value) -> list[Value]:
    code = columns.code
    return _strided_sums(lambda q, x: popcount(q ^ x), pairs, code.constant(0, np.uint32, 8), code.integer(0), columns)


_DISTANCES = {EUCLIDEAN: _euclidean, HAMMING: _hamming}


@native
def exact_distances(metric: Metric, query_dtype: np.dtype, row_dtype: np.dtype, isa: InstructionSet) -> Function:
    """f(queries, rows, columns, a list of (query, row) numbers, its length, distances to fill)"""
    code = Function(np.int64, [np.int64] * 6, isa)
    queries_address, rows_address, columns, list_address, count, distances_address = code.parameters
    queries, rows = code.pointer(queries_address, query_dtype), code.pointer(rows_address, row_dtype)
    listed, distances = code.pointer(list_address, np.int64), code.pointer(distances_address, np.float64)

    def measure(first: Value) -> None:
        places = [minimum(first + i, count - 1) for i in range(PAIRS_AT_ONCE)]  # the last pair fills a short group
        entries = [listed + place * 2 for place in places]
        pairs = [(queries + entry.load() * columns, rows + (entry + 1).load() * columns) for entry in entries]
        for place, distance in zip(places, _DISTANCES[metric](pairs, columns), strict=True):
            (distances + place).store(distance)

    code.for_range(0, count, PAIRS_AT_ONCE, measure)
    return code.finish(count)
