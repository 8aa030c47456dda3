"""Lets a call give up rather than wait for the compiler, which then does its work on a thread of its own.

Code that is about to load or compile something calls `defer`. Normally that does nothing. Inside an `Attempt` it
starts the work in the background and raises `NotReadyError`, and whoever made the attempt finds another way.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import ContextVar
from typing import TypeVar

from .floats import default_float_flags
from .loading import hold_over_fork

Result = TypeVar("Result")

# The compiler is mostly Python code. A thread that returns from a NumPy call must wait for it to hand over the GIL,
# by default for 5 ms, which would make NumPy code a hundred times slower. So the wait is cut while it runs.
_SWITCH_SECONDS = 5e-5

_attempt: ContextVar["Attempt | None"] = ContextVar("attempt", default=None)


class NotReadyError(Exception):
    """What the call needs is being made in the background."""

    def __init__(self, key: Hashable) -> None:
        super().__init__(key)
        self.key = key


class ExitingError(BaseException):
    """Ends background work when Python exits. It is no `Exception`, so that the compiler does not catch it."""


class Attempt:
    """One try at a call that may need the compiler."""

    def __init__(self) -> None:
        self._outcome: dict[str, bool] = {}  # Its `setdefault` is atomic, so the first thread to decide wins.
        if (outer := _attempt.get()) and outer._outcome.get("committed"):
            self.commit()  # The call that this one is part of has chosen to wait.

    def run(self, call: Callable[..., Result], *arguments: object) -> Result:
        token = _attempt.set(self)
        try:
            return call(*arguments)
        finally:
            _attempt.reset(token)

    def commit(self) -> bool:
        """From now on wait for the compiler, since something cannot be undone. False if it has given up already."""
        return self._outcome.setdefault("committed", True)

    def give_up(self) -> bool:
        """False if it is committed."""
        return not self._outcome.setdefault("committed", False)


def in_same_attempt(function: Callable[..., Result]) -> Callable[..., Result]:
    """`function`, for another thread to run as part of this thread's attempt."""
    attempt = _attempt.get()
    return function if attempt is None else lambda *arguments: attempt.run(function, *arguments)


def defer(key: Hashable, work: Callable[[], object]) -> None:
    """Call this just before doing `work`, which is slow the first time only. `key` tells it from other work.

    Once the background has tried the work, this returns. If the work failed there, the caller meets the error itself.
    """
    attempt = _attempt.get()
    if attempt and not has_ended(key) and _workers.start(key, work) and attempt.give_up():
        raise NotReadyError(key)


def has_ended(key: Hashable) -> bool:
    return key in _workers.ended


def wait_for(key: Hashable, seconds: float = 0) -> bool:
    """Wait up to that long for the work with this key. True if it is not running any more."""
    thread = _workers.running.get(key)
    if thread and seconds > 0:
        thread.join(seconds)
    return key not in _workers.running


def stop_if_exiting() -> None:
    """Long work calls this wherever it can stop safely."""
    if _workers.exiting and threading.current_thread() in list(_workers.running.values()):
        raise ExitingError


class _Workers:
    """A thread for each piece of deferred work."""

    def __init__(self) -> None:
        self.running: dict[Hashable, threading.Thread] = {}
        self.ended: set[Hashable] = set()
        self.exiting = False
        self._usual_switch_seconds = sys.getswitchinterval()
        self._lock = hold_over_fork(threading.RLock())

    def start(self, key: Hashable, work: Callable[[], object]) -> bool:
        """Make sure that the work has been started. False if no thread can be."""
        with self._lock:
            if key in self.running or key in self.ended:
                return True
            if self.exiting:
                return False
            thread = threading.Thread(target=self._run, args=(key, work), name="accel_knn compiler", daemon=True)
            try:
                thread.start()
            except RuntimeError:
                return False
            if not self.running:
                self._usual_switch_seconds = sys.getswitchinterval()
                sys.setswitchinterval(min(_SWITCH_SECONDS, self._usual_switch_seconds))
            self.running[key] = thread
            return True

    @default_float_flags
    def _run(self, key: Hashable, work: Callable[[], object]) -> None:
        with self._lock:  # `start` lists this thread before it lets go of the lock.
            pass
        with suppress(Exception, ExitingError):
            work()
        with self._lock:
            self.ended.add(key)
            self._forget([key])

    def stop(self) -> None:
        """A thread that is still inside LLVM when the process tears it down could crash, so exit waits for each."""
        with self._lock:
            self.exiting = True
            threads = list(self.running.values())
        for thread in threads:
            thread.join()

    def forget_running(self) -> None:
        """For a forked child, which has none of the threads."""
        if self.running:
            self._forget(list(self.running))

    def _forget(self, keys: list[Hashable]) -> None:
        for key in keys:
            self.running.pop(key, None)
        if not self.running and sys.getswitchinterval() <= _SWITCH_SECONDS:  # unless the program has set its own
            sys.setswitchinterval(self._usual_switch_seconds)


_workers = _Workers()
atexit.register(_workers.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.forget_running)
