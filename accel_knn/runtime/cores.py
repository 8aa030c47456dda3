"""How many cores this process may use."""

import os
import sys
import time
from functools import cache, lru_cache

from . import cgroups

_SHARE = "OMP_NUM_THREADS"  # joblib's and Dask's worker processes are told their share through this variable.
_SHARE_CAME_BEFORE_DASK = _SHARE in os.environ and "distributed" not in sys.modules


def usable_cores() -> int:
    """The cores within the process's affinity, its container's quota and, in a worker, the worker's share."""
    cores = _machine_cores(int(time.monotonic()))
    share = os.environ.get(_SHARE, "").partition(",")[0].strip()
    if share.isdecimal() and int(share) > 0 and not _share_was_left_by_dask():
        return min(int(share), cores)
    return 1 if _in_joblib_worker() else cores


@lru_cache(1)
def _machine_cores(second: int) -> int:
    """Counted once for each `second`, since reading the limits' files would slow a short search."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *cgroups.core_limits()])


def _in_joblib_worker() -> bool:
    # Only code that has imported joblib can be one of its workers, so we need not import it.
    active_backend = getattr(sys.modules.get("joblib.parallel"), "get_active_backend", None)
    return bool(active_backend and active_backend()[0].nesting_level)


def _share_was_left_by_dask() -> bool:
    """A local Dask cluster sets the share in its parent process, for the workers to inherit, and never unsets it.

    It overwrites no value, and always sets the other two variables too. A worker has them all from its start.
    """
    if _SHARE_CAME_BEFORE_DASK or "distributed" not in sys.modules or os.environ.get(_SHARE) != "1":
        return False
    return "MKL_NUM_THREADS" in os.environ and "PYTHONHASHSEED" in os.environ and not _started_with_a_share(os.getpid())


@cache
def _started_with_a_share(process: int) -> bool:
    import psutil

    try:
        return _SHARE in psutil.Process(process).environ()
    except psutil.Error:
        return True
