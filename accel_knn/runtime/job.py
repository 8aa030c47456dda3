"""What one public call carries down to its back end: threads, the progress bar, and a tally of the work."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from .cached import cached_property
from .cores import usable_cores


class Job:
    """`n_jobs` counts as in joblib: -1 is every usable core and -2 all but one. None is every core too."""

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
        self.unread = 0  # those of them that cells or a tree ruled out without reading the row
        self.measured = 0  # the pairs that got an exact distance
        self.plan: dict[str, float] = {}  # the sources to try in turn, each with its expected time over a scan's
        self.findings: dict[Any, Any] = {}  # what the first block of a search has learnt that serves the others too

    @cached_property
    def threads(self) -> int:
        return self._n_jobs if self._n_jobs > 0 else max(1, usable_cores() + 1 + self._n_jobs)

    def uncounted(self) -> "Job":
        """A job with the same threads, for pairs that this one has counted already."""
        return Job(self._n_jobs)

    def tally(self, screen: str, pairs: int, measured: int, unread: int = 0) -> None:
        with self._lock:
            self.screened[screen] += pairs
            self.measured += measured
            self.unread += unread

    @contextmanager
    def running(self, title: str, pairs: int) -> Iterator[None]:
        """Show a progress bar, if one was asked for. Back ends move it by calling `advance`, up to `pairs` in all."""
        if not self._progress:
            yield
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False) as bar:
            task = bar.add_task(title, total=pairs)
            self.advance = lambda done: bar.advance(task, done)
            yield
