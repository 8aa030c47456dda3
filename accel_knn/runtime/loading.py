"""Imports on first use, and other work, that neither Ctrl-C nor a fork may leave half done."""

import os
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from .floats import default_float_flags

# scikit-learn and Dask import these two, which refuse to load once the main thread has ended. Loading them now lets a
# thread that outlives the main one use those packages.
with suppress(RuntimeError):
    import_module("concurrent.futures.process")
    import_module("concurrent.futures.thread")

_importing = threading.RLock()
_held_over_fork: list[Any] = [_importing]  # Taken first, since an import may add a lock to the list.


def hold_over_fork(lock: Any) -> Any:
    """Make a fork wait for `lock`. A child would otherwise inherit it held by a thread that is gone."""
    _held_over_fork.append(lock)
    return lock


def _acquire_all() -> None:
    for lock in _held_over_fork:
        lock.acquire()


def _release_all() -> None:
    for lock in reversed(_held_over_fork):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)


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
