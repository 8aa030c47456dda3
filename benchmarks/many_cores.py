"""A simulation of many cores: the most that they could gain, found on one.

The library cuts its work as it would for that many threads. Each task is then run alone and timed, and counted as if
the thread that is free first had taken it. The GIL, shared caches and the memory's bandwidth are ignored.
"""

import heapq
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

from threadpoolctl import threadpool_limits

import accel_knn as ak
from accel_knn.bench.contenders import REFERENCE_SEARCH
from accel_knn.bench.workloads import Problem
from accel_knn.runtime import threads
from accel_knn.runtime.job import Job

from .generated_rows import Make
from .search_tasks import checked

SIMULATED_CORES = 32


class SimulatedClock:
    """Goes on as the real clock does, but during `run_all` only by the time of the thread that would end last."""

    def __init__(self, real: Callable[[], float] = time.perf_counter) -> None:
        self._real = real
        self._saved = 0.0

    def now(self) -> float:
        return self._real() - self._saved

    def run_all(
        self, function: Callable, tasks: Sequence, job: Job, work: float, max_threads: int | None = None, **_: Any
    ) -> None:
        saved_before = self._saved
        ends = [0.0] * max(1, min(threads.threads_for(work, job), max_threads or len(tasks)))
        for task in tasks:
            start = self._real()
            function(task)
            heapq.heapreplace(ends, ends[0] + self._real() - start)
        if len(ends) > 1:  # Then any tasks within these had no cores to spare.
            self._saved = saved_before + sum(ends) - max(ends)


def gains(make: Make, problem: Problem) -> list[float]:
    """The time on one core over the simulated time: of building and preparing an index, and of searching it."""
    arrays = make(problem)
    clock = SimulatedClock()

    def seconds(cores: int) -> tuple[float, float]:
        start = clock.now()
        index = ak.Index(arrays["data"], metric=problem.metric, backend="numba", n_jobs=cores)
        index.prepare()
        built = clock.now()
        found = index.search(arrays["queries"], problem.k)
        searched = clock.now()
        checked(found, REFERENCE_SEARCH.build(problem, arrays))
        return built - start, searched - built

    seconds(SIMULATED_CORES)  # loads every module and kernel that the job needs
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        real_run_all = threads.run_all
        for name, module in list(sys.modules.items()):
            if name.startswith("accel_knn") and vars(module).get("run_all") is real_run_all:
                stack.enter_context(patch.object(module, "run_all", clock.run_all))
        return [one / many for one, many in zip(seconds(1), seconds(SIMULATED_CORES), strict=True)]
