"""Imports on first use that neither Ctrl-C nor a fork can leave half done."""

import os
import threading
from concurrent.futures import Future
from functools import cache
from importlib import import_module
from types import ModuleType

_importing = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's import would wait for that import for ever.
    os.register_at_fork(
        before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_importing.release
    )


@cache
def load(name: str) -> ModuleType:
    """Import in a thread, which Ctrl-C does not reach: a large package does not survive an interrupted import."""
    module: Future[ModuleType] = Future()

    def import_it() -> None:
        try:
            with _importing:
                module.set_result(import_module(name))
        except BaseException as error:
            module.set_exception(error)

    threading.Thread(target=import_it, name="accel_knn").start()
    return module.result()
