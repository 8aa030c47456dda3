"""Imports on first use, and other work, that neither Ctrl-C nor a fork may leave half done."""

import os
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import takewhile
from types import ModuleType
from typing import Any

from .floats import default_float_flags

# scikit-learn and Dask import these two, which refuse to load once the main thread has ended. Loading them now lets a
# thread that outlives the main one use those packages. It also means that a fork takes their locks, and that of
# `logging`, only after ours: a thread that holds one of ours may need those before it can let go.
with suppress(RuntimeError):
    import_module("concurrent.futures.process")
    import_module("concurrent.futures.thread")

_held_over_fork: list[Any] = []
_taken: dict[int, list[Any]] = {}  # by the thread that forks


def hold_over_fork(lock: Any) -> Any:
    """Make a fork wait for `lock`. A child would otherwise inherit it held by a thread that is gone."""
    _held_over_fork.append(lock)
    return lock


def _acquire_all() -> None:
    """If a lock stays taken, this lets go of the others and starts again, since its holder may be waiting for one."""
    while True:
        taken = _taken[threading.get_ident()] = []
        taken.extend(takewhile(lambda lock: lock.acquire(timeout=0.05), _held_over_fork))
        if len(taken) == len(_held_over_fork):
            return
        _release_all()
        time.sleep(0.001)


def _release_all() -> None:
    for lock in _taken.pop(threading.get_ident(), []):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)

_importing = hold_over_fork(threading.RLock())


@cache
def load(name: str) -> ModuleType:
    """Import in a thread, which Ctrl-C does not reach: a large package does not survive an interrupted import."""
    module: Future[ModuleType] = Future()

    @default_float_flags  # Constants that a module computes would otherwise keep the caller's rounding.
    def import_it() -> None:
        try:
            with _importing:
                module.set_result(import_module(name))
        except BaseException as error:
            module.set_exception(error)

    try:
        threading.Thread(target=import_it, name="accel_knn").start()
    except RuntimeError:  # The process may start no more threads.
        import_it()
    while not module.done():
        wait([module], 0.1)  # On Windows an endless wait ignores Ctrl-C.
    return module.result()
