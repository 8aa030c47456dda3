"""Lets a call give up rather than wait for the compiler, which then does its work in a process of its own.

Code that is about to compile something calls `defer`. Normally that does nothing. Inside an `Attempt` it starts that
process and raises `NotReadyError`, and whoever made the attempt finds another way until the cache has the result.

A thread would not do. It would fight for the GIL, hold LLVM's locks at a fork, and end with a short script before
anything had reached the cache.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from .loading import load

Result = TypeVar("Result")
Work = Callable[[], object]  # It is pickled.

# One process at a time compiles for a cache. It touches this file there every second, and removes it when it is done.
_BUSY_FILE = "compiling"
_SECONDS_TO_PRESUME_DEAD = 5
_LONGEST_LIFE_SECONDS = 300

# It forks and lets its parent end, so that the program is left with no child process to wait for.
_COMPILER_PROGRAM = f"""
import os, pickle, sys
if hasattr(os, "fork") and os.fork():
    os._exit(0)
sys.path[:] = pickle.load(sys.stdin.buffer)
import {__name__} as background
background.work_through_input()
"""

_attempt: ContextVar["Attempt | None"] = ContextVar("attempt", default=None)
_asked_for: set[Path] = set()


class NotReadyError(Exception):
    """The call needs a file that is not in the cache yet."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path


class Attempt:
    """One try at a call that may need the compiler.

    A call stops at the first kernel that is missing. So that the compiler goes on to the others, `rehearsal` may make
    a small call of the same kind for it to run.
    """

    def __init__(self, rehearsal: Callable[[], Work] | None = None) -> None:
        self.rehearsal = rehearsal
        self._outcome: dict[str, bool] = {}  # Its `setdefault` is atomic, so the first thread to decide wins.
        if (outer := _attempt.get()) and outer.is_committed:
            self.commit()  # The call that this one is part of has chosen to wait.

    def run(self, call: Callable[..., Result], *arguments: object) -> Result:
        token = _attempt.set(self)
        try:
            return call(*arguments)
        finally:
            _attempt.reset(token)

    @property
    def is_committed(self) -> bool:
        return self._outcome.get("committed", False)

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


def defer(path: Path, work: Work) -> None:
    """Call this just before doing `work`, which writes `path`.

    It returns if no process can be started, or if one has tried and failed. The caller then meets the error itself.
    """
    attempt = _attempt.get()
    if attempt is None or attempt.is_committed:
        return
    if (_is_busy(path.parent) or (path not in _asked_for and _start(path, work, attempt))) and attempt.give_up():
        raise NotReadyError(path)


def is_pending(path: Path) -> bool:
    """Whether an attempt that needs this file would only give up again."""
    return not path.exists() and _is_busy(path.parent)


def _is_busy(folder: Path) -> bool:
    try:
        return abs(time.time() - (folder / _BUSY_FILE).stat().st_mtime) < _SECONDS_TO_PRESUME_DEAD
    except OSError:
        return False


def _start(path: Path, work: Work, attempt: Attempt) -> bool:
    """False if the cache cannot be written, or there is no Python to start, as in an app that embeds it."""
    if not Path(sys.executable or "").name.lower().startswith("python"):
        return False
    subprocess = load("subprocess")
    busy = path.with_name(_BUSY_FILE).absolute()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        busy.touch()  # Two processes may both get here. That only compiles a kernel twice.
        _asked_for.add(path)
        with load("tempfile").TemporaryFile() as orders:
            for part in (sys.path, busy, work):
                pickle.dump(part, orders)
            if attempt.rehearsal:
                with suppress(AttributeError, pickle.PicklingError):  # as for a metric of a local class
                    orders.write(pickle.dumps(attempt.rehearsal(), pickle.HIGHEST_PROTOCOL))
            orders.seek(0)
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _COMPILER_PROGRAM],
                stdin=orders,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        return not hasattr(os, "fork") or process.wait() == 0
    except OSError:
        return False


def work_through_input() -> None:
    """The life of the compiling process. It ends at the first error, which at the latest is the end of its input."""
    busy = pickle.load(sys.stdin.buffer)

    def show_life() -> None:
        deadline = time.monotonic() + _LONGEST_LIFE_SECONDS
        while busy.parent.exists() and time.monotonic() < deadline:  # Somebody may remove the cache.
            with suppress(OSError):
                os.utime(busy)
            time.sleep(1)
        os._exit(0)

    threading.Thread(target=show_life, daemon=True).start()
    try:
        while True:
            pickle.load(sys.stdin.buffer)()
    finally:
        busy.unlink(missing_ok=True)
        os._exit(0)
