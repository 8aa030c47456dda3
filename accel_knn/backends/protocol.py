"""What a back end must do. Its input is checked, bounded in size, and in the form `Metric.operand` gives.

The GPU back end also gets the caller's CuPy arrays, as they are. Masks and radius results are always NumPy's.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from ..metrics import Metric
from ..neighbors import Neighbors
from ..runtime.job import Job

TINY_OVERHEAD_COLUMNS = 32  # the fixed cost of a pair, as a number of columns
TREE_MIN_QUERIES = 800
# Fewer queries do not repay encoding the rows on a CPU. At 128 columns, codes take 1.3 times as long as float32 for 48
# queries, and 0.85 times for 96 (Zen 3). A byte dot product favours them sooner.
CODES_MIN_QUERIES = 64

NARROW_COLUMNS = 12  # up to this width a block may also hold a tree
REORDERED_MAX_COLUMNS = 256  # Only an index makes cells of wider rows, since they would not fit in scratch memory.


def prepared_bytes(columns: int) -> int:
    """The most that a back end keeps for a row in one search: its codes, and for some a reordered copy."""
    copy = 9 * columns if columns <= NARROW_COLUMNS else 4 * columns if columns <= REORDERED_MAX_COLUMNS else 0
    return 72 + 5 * columns // 3 + copy


class BackendUnavailableError(RuntimeError):
    """The back end that was asked for cannot run here. The message gives the reason and the cure.

    `backend="auto"` takes another back end instead, and `available_backends` lists those that can run.
    """


class FoundNaNError(Exception):
    """`Backend.top_k` met a NaN. Looking for one beforehand would double the time."""


class RowLists(NamedTuple):
    """A list of row numbers for each query. Query i's is `rows[offsets[i]:offsets[i + 1]]`, in ascending order."""

    offsets: np.ndarray  # int64; the first need not be 0
    rows: np.ndarray  # int64, numbered in the whole data

    def pairs(self, queries: slice) -> tuple[np.ndarray, np.ndarray]:
        """Those queries' entries as (query, row), with the queries numbered from 0."""
        offsets = self.offsets[queries.start : queries.stop + 1]
        return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), self.rows[offsets[0] : offsets[-1]]

    def from_query(self, first: int) -> "RowLists":
        return RowLists(self.offsets[first:], self.rows)


@dataclass(frozen=True)
class Scope:
    """How a block's rows are numbered, and which of them a search may return."""

    first_row: int = 0  # the number of the block's first row in the whole data
    own_row: int | None = None  # if given, query i leaves out the row numbered own_row + i
    mask: np.ndarray | None = None  # if given, true for each of the block's rows that may be returned
    excluded: RowLists | None = None  # if given, more rows that each query leaves out

    def from_query(self, first: int) -> "Scope":
        """The scope of the queries from number `first` on, which are then numbered from 0."""
        own_row = None if self.own_row is None else self.own_row + first
        return replace(self, own_row=own_row, excluded=self.excluded and self.excluded.from_query(first))

    def most_left_out(self, queries: int) -> int:
        """The most rows that any of the first `queries` leaves out, beside those that the mask leaves out for all."""
        excluded = int(np.diff(self.excluded.offsets[: queries + 1]).max(initial=0)) if self.excluded else 0
        return excluded + (self.own_row is not None)


class QueryGroups(NamedTuple):
    """For each query, the consecutive rows that it meets. Every field is a contiguous array of int64."""

    starts: np.ndarray
    sizes: np.ndarray
    left_out: np.ndarray  # the place within the group of a row that the query leaves out, or -1
    first_numbers: np.ndarray  # the number that the group's first row has in a result

    def of(self, queries: slice | np.ndarray) -> "QueryGroups":
        return QueryGroups(*(field[queries] for field in self))


# Takes equally long arrays of query numbers, row numbers and float64 distances, in any order, from any thread.
# It copies what it keeps, and may raise to end the scan.
Collect = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


class Block(Protocol):
    """Consecutive rows, prepared for scanning. Many threads may scan one block at once."""

    def nearest(self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job) -> None:
        """Update `best` with this block's rows.

        `best` is sorted on entry and on return. Its distances are float64 for every metric, and infinite
        where no row has been found yet. Equal distances go by row number, in whatever order blocks come.
        """

    def within(self, queries: np.ndarray, scope: Scope, bound: float, collect: Collect, job: Job) -> None:
        """Hand `collect` every pair whose distance is below `bound`, in lots of at most 2¹⁹."""

    def measure(self, queries: np.ndarray, query: np.ndarray, rows: np.ndarray, job: Job) -> np.ndarray:
        """The float64 distance of each listed pair: from `queries[query[i]]` to this block's row `rows[i]`.

        All these arrays lie on the host. `query` is ascending, and `rows` counts from the block's first row.
        """

    def nearest_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None = None
    ) -> bool:
        """`nearest` for a tiny search, on this thread and with the least preparation. `job` only keeps a tally.

        Blocks come in row order, and `scope` has only a first row and a mask. `added` are a few rows that follow the
        last block and are in none yet. They are searched too, so the mask may reach beyond the block.

        Returns False if the search is too large for that, or if the back end has no such way. `best` is then void.
        """

    def prepare_all(self, job: Job) -> None:
        """Build now all that a later search might stop to build."""


@runtime_checkable
class SelfJoining(Protocol):
    """A block may also offer this, if it can find the close pairs among its own rows faster than `within` would."""

    def join(self, bound: float, collect: Collect, job: Job) -> bool:
        """Hand `collect` each pair below `bound` once, the lower row first. Both count from the block's first row.

        Returns False, with nothing handed over, if it has no faster way for these rows after all.
        """


class Backend(Protocol):
    """Each method calls `job.advance` with the number of pairs, or entries, that it has finished."""

    name: str

    def describe(self) -> str:
        """What it runs on, for people to read."""

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> Block:
        """May keep `rows`, and beside each up to `prepared_bytes`.

        They come from `Metric.data_operand`, so unlike queries they may be float16, bfloat16, int8 or uint8.
        """

    def nearest_in_groups(
        self, rows: np.ndarray, queries: np.ndarray, groups: QueryGroups, metric: Metric, best: Neighbors, job: Job
    ) -> None:
        """Overwrite `best` with each query's nearest rows of its group. Groups are dense, and too small to prepare.

        Where a group has too few rows, the list ends with row -1 at infinity. The caller moves the progress bar.
        """

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        """Fill `out`, which has any strides. Raise OverflowError if a distance is too large for its type."""

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        """Fill `columns` with the places of each row's smallest entries, in (value, column) order."""
