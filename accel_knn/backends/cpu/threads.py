"""Runs tasks on plain Python threads. They last for one call, so there is no pool for a fork to break."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from ...job import Job

Task = TypeVar("Task")

# Work is counted in columns of a pair as the int8 tile sees them: a core gets through 10¹¹ or more a second.
WORK_PER_THREAD = 5e7  # less does not repay starting one
_SECONDS_TO_WIND_DOWN = 0.5


def threads_for(work: float, job: Job) -> int:
    worthwhile = int(work // WORK_PER_THREAD)
    return min(worthwhile, job.threads) if worthwhile > 1 else 1


def run_all(
    function: Callable[[Task], None],
    tasks: Sequence[Task],
    job: Job,
    work: float,
    *,
    max_threads: int | None = None,
    cancelled: np.ndarray | None = None,
) -> None:
    """Call `function` on every task. After an error or Ctrl-C no task starts, and `cancelled[0]` is set."""
    if work < 2 * WORK_PER_THREAD:
        for task in tasks:
            function(task)
        return

    flag = np.zeros(1, bool) if cancelled is None else cancelled
    waiting, errors = iter(tasks), []

    def work_through() -> None:
        try:
            for task in waiting:
                if flag[0]:
                    return
                function(task)
        except BaseException as error:
            errors.append(error)
            flag[0] = True

    # The calling thread only waits, even for a single worker: Python cannot deliver Ctrl-C inside a kernel.
    count = min(threads_for(work, job), len(tasks), max_threads or len(tasks))
    workers = [threading.Thread(target=work_through, name="accel_knn", daemon=True) for _ in range(count)]
    try:
        for worker in workers:
            worker.start()
        for worker in workers:
            while worker.is_alive():
                worker.join(0.1)  # on Windows an endless wait ignores Ctrl-C
    except BaseException:
        flag[0] = True
        deadline = time.monotonic() + _SECONDS_TO_WIND_DOWN
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join(max(0, deadline - time.monotonic()))
        raise
    if errors:
        raise errors[0]
