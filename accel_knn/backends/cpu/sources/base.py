"""What a candidate source must do.

Costs are in the units of work that runtime/threads.py defines. The sources' figures were fitted on an EPYC Zen 3, to
real tables, images and sentence embeddings, where the time of a query was 0.6 to 1.7 times what they said.
"""

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from ....neighbors import Neighbors
from ....runtime.job import Job
from ...protocol import Collect, Scope
from .batch import Batch

if TYPE_CHECKING:
    from .scan.source import Scan

WORK_PER_NEIGHBOUR = 12_000  # of keeping a query's list in order
TRIAL_QUERIES = 8  # A source whose speed depends on the queries tries this many before it takes the others.


class Demand(NamedTuple):
    """What the cost of a search depends on."""

    queries: int
    k: int  # 0 for a radius search
    share: float = 1  # of the rows, that its mask keeps


class Source(ABC):
    """Decides which (query, row) pairs of a block are looked at. Its costs can change the time, but never an answer.

    Making one costs nothing. Whatever it needs is built by `set_up`, which takes no lock: at worst, two threads build
    the same thing.
    """

    name: ClassVar[str]
    may_give_up: ClassVar[bool] = True
    built_with_index: ClassVar[bool] = False  # Otherwise an index waits until enough queries have come to repay it.

    @abstractmethod
    def query_work(self, demand: Demand) -> float:
        """The cost of one query, once it is set up. Infinite if it cannot serve that search.

        Where that depends on rows that it has not looked at yet, it gives a hopeful figure.
        """

    def setup_work(self) -> float:
        """The cost of all that `set_up` has yet to do, or 0 if it is ready."""
        return 0

    def set_up(self, job: Job) -> None:  # noqa: B027
        """Take the next step towards being ready. A step may just look at the rows, and correct `query_work`."""

    @abstractmethod
    def search(self, batch: Batch, work_limit: float) -> None:
        """Give the batch's collector the near rows of its pending queries, through `Batch.run`.

        `work_limit` is what a query would cost the next source. The queries that it gives up on stay pending.
        """

    def work_at_once(self) -> float:
        """The cost of a single query through `search_at_once`. Infinite if it has no such way, or is not ready."""
        return math.inf

    def search_at_once(
        self, queries: np.ndarray, scope: Scope, best: Neighbors, job: Job | None, added: np.ndarray | None
    ) -> bool:
        """`Block.nearest_at_once`, for queries from `Space.comparable`."""
        return False

    def join(self, bound: float, collect: Collect, job: Job) -> bool:
        """`SelfJoining.join`."""
        return False


class Shortcut(Source):
    """A source for dense rows that may beat the scan. List it in `SHORTCUTS`, and the planner will consider it."""

    def __init__(self, scan: "Scan") -> None:
        self.scan = scan
        self.space = scan.space

    @abstractmethod
    def fits(self) -> bool:
        """Whether it can serve this metric and these rows at all."""
