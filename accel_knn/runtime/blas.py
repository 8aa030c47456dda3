"""Lets our own threads call NumPy's BLAS."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from .loading import hold_over_fork, load

# Every call of BLAS or LAPACK is made under this lock, since a fork in the middle of one would leave the child with
# OpenBLAS's own locks taken. It also guards the limit on threads, which is the whole process's.
using_blas = hold_over_fork(threading.RLock())


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS's own threads would ignore `n_jobs`, and compete with ours."""
    with using_blas, _libraries().limit(limits=1):
        yield


@cache
def _libraries() -> Any:
    return load("threadpoolctl").ThreadpoolController().select(user_api="blas")
