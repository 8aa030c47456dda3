"""Gives every pair its exact distance, for jobs so small that setting a screen up would take longer."""

import numpy as np

from ..codegen.compiler import call, kernel, scratch
from .collectors import Lists, bound_of, finish, offer

_PAIRS = 64
_NUMBERS = 2 * _PAIRS


@kernel
def measure_all(function: int, queries: int, rows: tuple[int, int, int, int], first_row: int, lists: Lists) -> None:
    """`function` is from `exact_distances`. `rows` holds their address, their factors', their columns and number."""
    pairs, distances = scratch(_NUMBERS, np.int64), scratch(_PAIRS, np.float64)
    for query in range(len(lists.indices)):
        for start in range(0, rows[3], _PAIRS):
            count, bound = min(_PAIRS, rows[3] - start), bound_of(lists, query)
            for i in range(count):
                pairs[2 * i], pairs[2 * i + 1] = query, start + i
            call(function, (queries, *rows[:3], pairs.ctypes.data, count, distances.ctypes.data))
            for i in range(count):
                if distances[i] < bound:
                    offer(lists, query, first_row + start + i, distances[i])
                    bound = bound_of(lists, query)
        finish(lists, query)
