"""Gives every pair its exact distance, for jobs so small that setting up a screen would take longer."""

import numpy as np

from ..codegen.compiler import call, kernel, scratch
from .collectors import KNearest, finish, offer
from .filters import Filter

_PAIRS = 64  # measured in one call
_NUMBERS = 2 * _PAIRS  # a query's and a row's for each pair; `scratch` needs its size as a constant


@kernel
def measure_all(exact: int, queries: int, rows: int, row_count: int, scope: Filter, lists: KNearest) -> None:
    """`exact` is the address of `exact_distances`, and `queries` and `rows` are its first two arguments."""
    pairs = scratch(_NUMBERS, np.int64)
    distances = scratch(_PAIRS, np.float64)
    for query in range(len(lists.indices)):
        for start in range(0, row_count, _PAIRS):
            count = min(_PAIRS, row_count - start)
            for i in range(count):
                pairs[2 * i], pairs[2 * i + 1] = query, start + i
            call(exact, (queries, rows, pairs.ctypes.data, count, distances.ctypes.data))
            for i in range(count):
                offer(lists, scope, query, scope.first_row + start + i, distances[i])
        finish(lists, query)
