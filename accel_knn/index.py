"""`search` and `Index`."""

import os
import threading
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .corpus import Corpus, places
from .corpus.storage import load_index, map_index, save_index
from .engine.driver import Search
from .engine.explanation import Explanation
from .engine.fast_path import nearest_at_once
from .metrics import metric_named
from .metrics.validation import as_array, as_rows
from .neighbors import Neighbors, RadiusNeighbors
from .runtime.atomic import PathLike
from .runtime.gpu_arrays import to_host
from .runtime.job import Job
from .runtime.loading import hold_over_fork

_adding = hold_over_fork(threading.RLock())


def search(
    data: ArrayLike,
    queries: ArrayLike | None,
    k: int,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    mask: ArrayLike | None = None,
    backend: str = "auto",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Neighbors:
    """The `k` rows of `data` nearest to each query, as `Index.search` gives them, with no copy of `data`."""
    rows, measure, job = as_rows(data, "data"), metric_named(metric, p), Job(n_jobs, progress)
    return _nearest(Corpus.in_place(rows, "data", measure, backend), queries, k, mask, job)


class Index:
    """Rows prepared once, to be searched often.

    The rows are copied, so that later edits cannot change answers, unless they are a read-only memory map.
    `copy=True` copies those too. `copy=False` borrows any array, which must then be left as it is.
    """

    def __init__(
        self,
        data: ArrayLike,
        *,
        metric: str = "euclidean",
        p: float | None = None,
        backend: str = "auto",
        copy: bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._corpus = Corpus.index(as_rows(data, "data"), "data", metric_named(metric, p), backend, copy, Job(n_jobs))
        self._n_jobs = n_jobs

    def search(
        self,
        queries: ArrayLike | None,
        k: int,
        *,
        mask: ArrayLike | None = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> Neighbors:
        """The `k` nearest rows of each query, ordered by distance and then by row number.

        One 1-D query gets a 1-D answer. `None` asks for each row's own neighbours, itself left out.
        A `mask`, one boolean for each row, leaves out the rows where it is false.
        """
        if mask is None and n_jobs is None and not progress and (found := nearest_at_once(self._corpus, queries, k)):
            return found
        return _nearest(self._corpus, queries, k, mask, self._job(n_jobs, progress))

    def explain(self, queries: ArrayLike | None, k: int, *, mask: ArrayLike | None = None) -> Explanation:
        """Run that search, and tell how it was done. Choices are made on the way, so no less would be truthful."""
        found = None if mask is not None else nearest_at_once(self._corpus, queries, k, job := Job(1))
        if found is None:
            found = _nearest(self._corpus, queries, k, mask, job := self._job(None, False))
        return Explanation.of(job, found.indices.size // k)

    def radius_search(
        self,
        queries: ArrayLike | None,
        radius: float,
        *,
        mask: ArrayLike | None = None,
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> RadiusNeighbors:
        """Every row at a distance of at most `radius` from each query, in the order that `search` uses."""
        job, (checked, _) = self._job(n_jobs, progress), _check_search(self._corpus, queries, mask)
        with job.running("Searching", checked.pairs):
            found = checked.within(radius, job)
        return RadiusNeighbors(*(places.moved_beside(checked.queries, part, "Lower the radius.") for part in found))

    def add(self, rows: ArrayLike) -> None:
        """Append rows, which take the next row numbers. After an error the index is as it was."""
        with _adding:
            more = _one_or_many_rows(as_array(rows, "rows"), "rows", self._corpus)
            self._corpus = self._corpus.extended(more, "rows")

    def save(self, path: PathLike) -> None:
        """Write the rows and the metric to one file. Any file that was there stays until the new one is whole."""
        corpus = self._corpus
        corpus.check_unchanged()
        save_index(path, to_host(corpus.rows), corpus.metric)

    @classmethod
    def load(cls, path: PathLike, *, mmap: bool = False, backend: str = "auto", n_jobs: int | None = None) -> "Index":
        """With `mmap` the rows stay in the file, and each block of them is verified when it is first read."""
        if mmap:
            stored, metric, file = map_index(path)
            index = cls.__new__(cls)
            index._corpus, index._n_jobs = Corpus.streamed(stored, os.fspath(path), metric, backend, file), n_jobs
            return index
        rows, metric = load_index(path)
        return cls(rows, metric=metric.name, p=metric.p, backend=backend, copy=False, n_jobs=n_jobs)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._corpus.rows.shape

    @property
    def metric(self) -> str:
        return self._corpus.metric.name

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        rows, columns = self.shape
        p = "" if self._corpus.metric.p is None else f", p={self._corpus.metric.p}"
        return f"Index({rows:,} × {columns:,}, metric={self.metric!r}{p}, backend={self._corpus.backend!r})"

    def __getstate__(self) -> dict[str, Any]:
        # Without the buffer, so that a shallow copy does not add rows where this index will.
        return {"_corpus": replace(self._corpus, buffer=None), "_n_jobs": self._n_jobs}

    def _job(self, n_jobs: int | None, progress: bool) -> Job:
        return Job(self._n_jobs if n_jobs is None else n_jobs, progress)


def _nearest(corpus: Corpus, queries: ArrayLike | None, k: int, mask: ArrayLike | None, job: Job) -> Neighbors:
    checked, one_query = _check_search(corpus, queries, mask)
    with job.running("Searching", checked.pairs):
        found = checked.nearest(k, job)
    return found.of(0) if one_query else found


def _check_search(corpus: Corpus, queries: ArrayLike | None, mask: ArrayLike | None) -> tuple[Search, bool]:
    """The search, and whether its queries were given as one 1-D row."""
    if queries is None:
        return Search.checked(corpus, None, "queries", mask), False
    given = as_array(queries, "queries")
    rows = _one_or_many_rows(given, "queries", corpus)
    return Search.checked(corpus, rows, "queries", mask), given.ndim == len(rows) == 1


def _one_or_many_rows(given: np.ndarray, name: str, corpus: Corpus) -> np.ndarray:
    if given.ndim == 1:
        given = given[None] if len(given) else corpus.rows[:0]
    return as_rows(given, name, may_be_empty=True)
