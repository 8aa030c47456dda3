"""What one public call carries down to its back end: threads, the progress bar, and a tally of the work."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from numbers import Integral

from .cached import cached_property
from .loading import load


@lru_cache(1)
def _remembered(count: Callable[[], int], second: int) -> int:
    """Counting cores reads several files, which a short search would feel."""
    return count()


def usable_cores() -> int:
    """The cores this process may use: within its affinity, its container, and a worker's share."""
    joblib = load("joblib")
    cores = _remembered(joblib.cpu_count, int(time.monotonic()))
    # joblib's and Dask's worker processes are told their share through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if share.isdigit() and int(share) > 0:
        return min(int(share), cores)
    in_joblib_worker = joblib.parallel.get_active_backend()[0].nesting_level
    return 1 if in_joblib_worker else cores


class Job:
    def __init__(self, n_jobs: int | None = None, progress: bool = False) -> None:
        if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral)):
            raise TypeError(f"n_jobs must be an integer or None, not {n_jobs!r}.")
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0: give a number of threads, or None or -1 for every core.")
        self._n_jobs = -1 if n_jobs is None else int(n_jobs)
        self._progress = progress
        self._lock = threading.Lock()
        self.advance: Callable[[int], None] = lambda pairs: None
        self.screened: Counter[str] = Counter()  # (query, row) pairs, by the screen that saw them
        self.refined = 0  # the pairs that got an exact distance

    @cached_property
    def threads(self) -> int:
        return self._n_jobs if self._n_jobs > 0 else max(1, usable_cores() + 1 + self._n_jobs)

    def tally(self, screen: str, pairs: int, refined: int) -> None:
        with self._lock:
            self.screened[screen] += pairs
            self.refined += refined

    @contextmanager
    def running(self, title: str, pairs: int) -> Iterator[None]:
        """Show the bar, if one was asked for, while back ends `advance` through `pairs`."""
        if not self._progress:
            yield
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False) as bar:
            task = bar.add_task(title, total=pairs)
            self.advance = lambda done: bar.advance(task, done)
            yield
