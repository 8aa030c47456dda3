"""Lets our own threads call NumPy's BLAS."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from .loading import hold_over_fork, load

# The limit is the whole process's, so only one call at a time may set it. A fork in the middle of a product would also
# leave the child with OpenBLAS's own locks taken.
_using_blas = hold_over_fork(threading.RLock())


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS's own threads would ignore `n_jobs`, and compete with ours."""
    with _using_blas, _libraries().limit(limits=1):
        yield


@cache
def _libraries() -> Any:
    return load("threadpoolctl").ThreadpoolController().select(user_api="blas")
