"""Runs tasks on plain Python threads, which stay for a moment after a call in case another follows."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

import numpy as np

from .background import in_same_attempt
from .floats import default_float_flags
from .job import Job

# A unit of work is one column of one (query, row) pair in the int8 screen. A core does about 10¹¹ a second.
WORK_PER_THREAD = 5e7  # less work does not repay waking a thread
BRIEF_WORK = 4e9  # the calling thread stays out of longer jobs, since Ctrl-C cannot reach into a kernel

Task = TypeVar("Task")
WorkQueue = SimpleQueue[Callable[[], None]]

_SECONDS_TO_WIND_DOWN = 0.5
_SECONDS_IDLE = 0.5

_idle: list[WorkQueue] = []  # The queues of waiting threads. Whoever pops one, which is atomic, has that thread alone.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def threads_for(work: float, job: Job) -> int:
    """As many of the job's threads as that much work repays."""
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
    """Call `function` on every task.

    After an error or Ctrl-C no task starts, and `cancelled[0]` is set, so that a long kernel can poll it and stop.
    """
    count = min(threads_for(work, job), len(tasks), max_threads or len(tasks))
    # Ctrl-C cannot reach into a kernel, so the calling thread only takes tasks of a job that is soon over.
    caller_works = work <= BRIEF_WORK
    helpers = count - caller_works
    if helpers <= 0:
        for task in tasks:
            function(task)
        return

    crew = _Crew(in_same_attempt(function), tasks, np.zeros(1, bool) if cancelled is None else cancelled)
    try:
        all_started = all(_hand_over(crew.help_out) for _ in range(helpers))
        if caller_works or not all_started:
            crew.work_through()
        crew.join()
    except BaseException as error:
        crew.cancelled[0] = True
        # After an error the caller may use the arrays again, so no task may still be writing. Ctrl-C cannot wait long.
        while not crew.wait(_SECONDS_TO_WIND_DOWN) and isinstance(error, Exception):
            pass
        raise
    if crew.errors:
        raise crew.errors[0]


class _Crew(Generic[Task]):
    """The threads of one call. A helper that wakes late finds no task, and nobody waits for it."""

    def __init__(self, function: Callable[[Task], None], tasks: Sequence[Task], cancelled: np.ndarray) -> None:
        self._function = function
        self._waiting = deque(tasks)
        self.cancelled = cancelled
        self._helping: list[None] = []  # An entry for each helper at work: a counter that needs no lock.
        self._left: SimpleQueue[None] = SimpleQueue()
        self.errors: list[BaseException] = []

    def work_through(self) -> None:
        while not self.cancelled[0]:
            try:
                task = self._waiting.popleft()
            except IndexError:
                return
            self._function(task)

    @default_float_flags  # A thread inherits the flags of the one that started it.
    def help_out(self) -> None:
        self._helping.append(None)
        try:
            self.work_through()
        except BaseException as error:
            self.errors.append(error)
            self.cancelled[0] = True
        self._helping.pop()
        self._left.put(None)

    def join(self) -> None:
        """The loop needs a function of its own: Python 3.13.0 lets Ctrl-C slip past a `try` that ends in a loop."""
        while not self.wait(0.1):  # On Windows an endless wait ignores Ctrl-C.
            pass

    def wait(self, seconds: float) -> bool:
        """Whether all work has ended within about that time."""
        try:
            while (self._waiting and not self.cancelled[0]) or self._helping:
                self._left.get(timeout=seconds)
        except Empty:
            return False
        return True


def _hand_over(work: Callable[[], None]) -> bool:
    """Give `work` to a waiting thread or to a new one. False if the process may start no more threads."""
    try:
        work_queue = _idle.pop()
    except IndexError:
        work_queue = WorkQueue()
        try:
            threading.Thread(target=_serve, args=(work_queue,), name="accel_knn", daemon=True).start()
        except RuntimeError:
            return False
    work_queue.put(work)
    return True


def _serve(work_queue: WorkQueue) -> None:
    """A thread's life: do what arrives, and end after a while without work."""
    while True:
        try:
            work_queue.get(timeout=_SECONDS_IDLE)()
            _idle.append(work_queue)
        except Empty:
            with contextlib.suppress(ValueError):  # A caller has just taken this queue, so work is coming.
                _idle.remove(work_queue)
                return
