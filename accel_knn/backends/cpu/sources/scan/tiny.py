"""A scan for a few queries, one after the other on the calling thread, with no tasks, panels or change of screen.

Such a search takes tens of microseconds, so the Python code here avoids what it can.
"""

import numpy as np

from .....neighbors import Neighbors
from .....runtime.job import Job
from ....protocol import TINY_OVERHEAD_COLUMNS, Scope
from ...codegen.compiler import call, kernel, read_only, scratch
from ...kernels.exact import ExactCall
from ...kernels.filters import Filter
from ...kernels.listed import PairList, measure_every_row
from ...kernels.result_sets import KNearest
from ...kernels.sorting import insert
from ...kernels.space import Space
from ...screens.base import Screen
from ...screens.one_query import MAX_SURVIVORS, OneQueryCall, one_query_function

# Below this, one thread scans a few queries sooner than tasks can be set up. On 4,000 × 64 it gains 4 times for 4
# queries and 2.5 for 8. For 32, which are over twice this work, it would gain nothing (Zen 3).
FAST_PATH_WORK = 3e7
LONG_TINY_SCAN_MIN_COLUMNS = 64
LONG_TINY_SCAN_FACTOR = 10  # on such rows, a single query may take this many times `FAST_PATH_WORK`
TINY_MAX_K = 256  # above this k, a tiny search measures every row and buffers its neighbours
# On a smaller block, a tiny search screens in float32. Codes take 1.2 times as long at half this size, as long at this
# size, and 0.6 times at four times it (Zen 3).
TINY_CODES_MIN_VALUES = 2**19
TINY_WORK_PER_SCREENED_ROW = 256
TINY_WORK_PER_SCREENED_COLUMN = 96  # times the screen's `cost`
TINY_MEASURED_PER_NEIGHBOUR = 8  # On shuffled rows, about k (1 + ln(rows / k)) enter the list on the way.

_PAIRS_AT_ONCE = 64
_NUMBERS = 2 * MAX_SURVIVORS
_NO_MASK = read_only(np.zeros(0, bool))


class TinyScan:
    def __init__(self, space: Space, screens: list[Screen]) -> None:
        """`screens` are the block's, cheapest first."""
        self._space = space
        work_per_column = max(space.isa.costs.cached_exact, space.metric.column_work)
        self._exact_work = (space.rows.columns + TINY_OVERHEAD_COLUMNS) * work_per_column
        usable = [screen for screen in screens if screen.serves_one_query and not screen.is_prefilter]
        self._plain_screen = next((screen for screen in usable if screen.rows is space.rows), None)  # needs no codes
        # On a small block, encoding the query for the codes would take longer than screening without them.
        is_small = space.rows.values.size < TINY_CODES_MIN_VALUES
        self._screen = (is_small and self._plain_screen) or next(iter(usable), None)
        # The full scan pads one query to a panel. On wide rows that wastes more than its threads make up for.
        is_wide = space.rows.columns >= LONG_TINY_SCAN_MIN_COLUMNS
        self._single_query_allowance = LONG_TINY_SCAN_FACTOR if is_wide else 1
        self._functions: dict[tuple[Screen, np.dtype], tuple[int, int]] = {}

    def work(self, k: int) -> float:
        """The cost of one query."""
        rows = len(self._space.rows)
        return self._work(rows, self._screen, k) if self._screen else rows * self._exact_work

    def _work(self, rows: int, screen: Screen, k: int) -> float:
        per_row = TINY_WORK_PER_SCREENED_ROW + TINY_WORK_PER_SCREENED_COLUMN * screen.cost * self._space.rows.columns
        return rows * per_row + min(rows, TINY_MEASURED_PER_NEIGHBOUR * k) * self._exact_work

    def nearest_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None
    ) -> bool:
        """As for a block, with queries from `Space.comparable`. Returns False if a full scan would be quicker."""
        space = self._space
        screen = self._screen
        count = len(space.rows.values)
        if added is not None and screen is self._plain_screen and space.rows.is_followed_by(added):
            return self._search(space, count + len(added), screen, queries, scope, best, job)
        if not self._search(space, count, screen, queries, scope, best, job):
            return False
        return added is None or self.nearest_added(added, queries, scope, best, job)

    def nearest_added(
        self, added: np.ndarray, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None
    ) -> bool:
        """Search only the rows that follow the block. `scope` is the block's."""
        count = len(self._space.rows.values)
        following = Scope(scope.first_row + count, mask=None if scope.mask is None else scope.mask[count:])
        space = Space.of(added, self._space.metric, self._space.isa, None)
        same_layout = added.dtype == self._space.rows.values.dtype  # Under cosine distance, rows may be rescaled.
        return self._search(
            space, len(added), self._plain_screen if same_layout else None, queries, following, best, job
        )

    def _search(
        self,
        space: Space,
        count: int,
        screen: Screen | None,
        queries: np.ndarray,
        scope: Scope,
        best: Neighbors,
        job: Job | None,
    ) -> bool:
        """Search the first `count` rows that lie at the address of `space.rows`."""
        k = best.indices.shape[1]
        budget = FAST_PATH_WORK / self._exact_work  # in exact distances
        if screen is None or k > TINY_MAX_K:
            if len(queries) * count > budget:
                return False
            everyone = Filter.of(scope, slice(0, len(queries)))
            measure_every_row(PairList.empty(space, queries, _PAIRS_AT_ONCE), count, KNearest.over(best), everyone)
            method, measured = "none", len(queries) * count
        else:
            work = len(queries) * self._work(count, screen, k)
            if work > FAST_PATH_WORK * (self._single_query_allowance if len(queries) == 1 else 1):
                return False
            screen_function, exact = self._functions_for(screen, queries)
            screened = space.rows if screen is self._plain_screen else screen.rows
            method = screen.name
            measured = _scan(
                (screen_function, screened.address, screen.scale),
                screen.encode_for_one_query(queries).view(np.uint8),
                (exact, space.rows.address),
                read_only(queries.view(np.uint8)),
                (scope.first_row, count),
                _NO_MASK if scope.mask is None else read_only(scope.mask),
                best.distances,
                best.indices,
                2 * budget,
            )
        if job:
            job.tally(method if method == "none" else f"one-query {method}", len(queries) * count, measured)
        return measured >= 0

    def _functions_for(self, screen: Screen, queries: np.ndarray) -> tuple[int, int]:
        """The addresses of the screen's function and of the exact distance."""
        key = (screen, queries.dtype)
        if key not in self._functions:
            space = self._space
            screening = one_query_function(type(screen), space.metric, screen.rows.layout, space.isa)
            self._functions[key] = screening.address, space.exact(queries).address
        return self._functions[key]


@kernel
def _scan(
    screening: tuple[int, int, float],
    encoded: np.ndarray,
    measuring: tuple[int, int],
    queries: np.ndarray,
    block: tuple[int, int],
    mask: np.ndarray,
    best_distances: np.ndarray,
    best_rows: np.ndarray,
    budget: float,
) -> int:
    """Returns how many pairs were measured, or -1 once they are more than `budget`. Queries come as rows of bytes."""
    screen, screened_rows, scale = screening
    exact, rows = measuring
    first_row, row_count = block
    survivors = scratch(MAX_SURVIVORS, np.int64)
    pairs = scratch(_NUMBERS, np.int64)
    distances = scratch(MAX_SURVIVORS, np.float64)
    last = best_rows.shape[1] - 1
    measured = 0
    for query in range(len(queries)):
        start = 0
        while start < row_count:
            bound = best_distances[query, last]  # Rows come in order, so one that ties with the k-th loses.
            start = call(screen, OneQueryCall(encoded[query], screened_rows, start, row_count, bound, scale, survivors))
            count = 0
            for row in survivors:
                if row < 0:
                    break
                pairs[2 * count], pairs[2 * count + 1] = query, row
                count += len(mask) == 0 or mask[row]
            call(exact, ExactCall(queries, rows, pairs, count, distances))
            for i in range(count):
                if distances[i] < best_distances[query, last]:
                    insert(best_distances[query], best_rows[query], last, distances[i], first_row + pairs[2 * i + 1])
            measured += count
            if measured > budget:
                return -1
    return measured
