"""Runs tasks on plain Python threads, which stay for a moment after a call in case another follows."""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

import numpy as np

from .job import Job
from .tuning import tuning

Task = TypeVar("Task")
Inbox = SimpleQueue[Callable[[], None]]

_SECONDS_TO_WIND_DOWN = 0.5
_SECONDS_IDLE = 0.5

_idle: list[Inbox] = []  # taking one out is atomic, and makes its thread one's own
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def threads_for(work: float, job: Job) -> int:
    worthwhile = int(work // tuning.work_per_thread)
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
    count, brief = min(threads_for(work, job), len(tasks), max_threads or len(tasks)), work <= tuning.brief_work
    if count <= brief:
        for task in tasks:
            function(task)
        return

    crew = _Crew(function, tasks, np.zeros(1, bool) if cancelled is None else cancelled)
    try:
        for _ in range(count - brief):
            _hand_over(crew.help_out)
        if brief:
            crew.work_through()
        while not crew.wait(0.1):  # on Windows an endless wait ignores Ctrl-C
            pass
    except BaseException:
        crew.cancelled[0] = True
        crew.wait(_SECONDS_TO_WIND_DOWN)
        raise
    if crew.errors:
        raise crew.errors[0]


class _Crew(Generic[Task]):
    """The threads of one call. A helper that wakes late finds no task, and nobody waits for it."""

    def __init__(self, function: Callable[[Task], None], tasks: Sequence[Task], cancelled: np.ndarray) -> None:
        self._function, self._waiting, self.cancelled = function, deque(tasks), cancelled
        self._helping: list[None] = []  # an entry for each helper at work
        self._left: SimpleQueue[None] = SimpleQueue()
        self.errors: list[BaseException] = []

    def work_through(self) -> None:
        while not self.cancelled[0]:
            try:
                task = self._waiting.popleft()
            except IndexError:
                return
            self._function(task)

    def help_out(self) -> None:
        self._helping.append(None)
        try:
            self.work_through()
        except BaseException as error:
            self.errors.append(error)
            self.cancelled[0] = True
        self._helping.pop()
        self._left.put(None)

    def wait(self, seconds: float) -> bool:
        """Whether all work has ended within about that time."""
        try:
            while (self._waiting and not self.cancelled[0]) or self._helping:
                self._left.get(timeout=seconds)
        except Empty:
            return False
        return True


def _hand_over(work: Callable[[], None]) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = Inbox()
        threading.Thread(target=_serve, args=(inbox,), name="accel_knn", daemon=True).start()
    inbox.put(work)


def _serve(inbox: Inbox) -> None:
    while True:
        try:
            inbox.get(timeout=_SECONDS_IDLE)()
            _idle.append(inbox)
        except Empty:
            with contextlib.suppress(ValueError):  # someone has just taken it, and work is coming
                _idle.remove(inbox)
                return
