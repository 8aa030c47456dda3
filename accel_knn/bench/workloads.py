"""What is timed: a problem, its arrays, and the contenders that solve it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..runtime.job import Job
from ..runtime.memory import allocate_result

Arrays = dict[str, Any]  # "data", "queries", and whatever else the task needs
Selection = slice | np.ndarray  # of the queries
Run = Callable[[Selection], Any]  # the timed call, which returns the library's own kind of result
Answer = tuple[np.ndarray, ...]  # each array has one entry, or one row, for each query


@dataclass(frozen=True)
class Problem:
    """All that a contender is told, beside the arrays."""

    rows: int
    columns: int
    queries: int
    k: int = 10
    metric: str = "euclidean"
    # The queries in one call, if not all. A short call is timed as the mean of many. Each has new queries, since the
    # CPU's caches and branch predictor would learn a repeated one.
    batch: int | None = None
    jobs: int | None = None  # as `n_jobs`, for every contender

    @property
    def threads(self) -> int:
        return Job(self.jobs).threads

    def shrunk(self) -> "Problem":
        """A small problem of the same kind, which loads the code before the timing starts."""
        queries = 2 * self.batch if self.batch else 64
        return replace(self, rows=min(self.rows, max(1024, 2 * self.k)), queries=min(self.queries, queries))


def one_array(result: Any) -> Answer:
    return (np.asarray(result),)


@dataclass(frozen=True)
class Contender:
    """One library with one choice of its settings. It is sent to another process, so it may hold no lambda."""

    library: str
    module: str  # It enters only if this is installed.
    build: Callable[[Problem, Arrays], Run]
    read: Callable[[Any], Answer] = one_array  # from the result of a call; not timed
    setting: str = ""
    # The smallest share of the queries that shows its speed, for each core. None if the job cannot be cut.
    queries_per_core: int | None = None
    family: str = ""  # Once one of a family has proved hopeless, the others are not timed.

    @property
    def ours(self) -> bool:
        return self.module == "accel_knn"

    @property
    def name(self) -> str:
        return f"{self.library}, {self.setting}" if self.setting else self.library


class Score(NamedTuple):
    wrong: float  # the share of the judged queries
    recall: float | None = None


@dataclass(frozen=True)
class TimedTask:
    """A kind of job, and how its answers are judged."""

    contenders: Callable[[Problem], Sequence[Contender]]
    reference: Contender
    score: Callable[[Problem, Arrays, np.ndarray, Answer, Answer], Score]  # also given: queries, our answer, a peer's
    tolerance: float = 0.0  # relative, between our answer and the reference's
    judged_queries: int = 1000
    changes_the_index: bool = False  # If so, no call is repeated on one index, and the reference makes every call.


@dataclass(frozen=True, eq=False)
class Workload:
    task: TimedTask
    problem: Problem
    make: Callable[[Problem], Arrays]
    turns: int = 2  # for each finalist; each has a new index
    shortest_seconds: float = 0.1  # of the calls in a heat or a turn
    hopeless: float = 20  # times the fastest peer's time. On real tables, the first tree took up to 10 where one won.
    left_out: frozenset[str] = frozenset()  # the names of peers


def standard_normal(problem: Problem) -> Arrays:
    random = np.random.default_rng(0)
    arrays = {}
    for name, count in (("data", problem.rows), ("queries", problem.queries)):
        (empty,) = allocate_result((count, problem.columns), np.float32, way_out="Ask for a smaller workload.")
        arrays[name] = random.standard_normal(dtype=np.float32, out=empty)
    return arrays


def in_short_calls(problem: Problem) -> Problem:
    """The same call many times over, with new queries, if one alone is too short to time."""
    calls = min(200 // problem.queries, 10**8 // (problem.rows * problem.columns * problem.queries))
    return replace(problem, queries=calls * problem.queries, batch=problem.queries) if calls > 1 else problem
