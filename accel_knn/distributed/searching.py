"""A search as a Dask graph. A shard is one chunk of the data's rows."""

import threading
from itertools import accumulate
from operator import getitem
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.utils import parse_bytes
from distributed import default_client

from ..backends.protocol import prepared_bytes
from ..corpus import Corpus, places
from ..corpus.checks import check_spread, check_values
from ..engine.driver import Search
from ..inputs import as_array, as_rows
from ..inputs.bad_rows import counting_from
from ..inputs.rows import wrap
from ..inputs.validation import check_k
from ..metrics import Metric, MetricParams, metric_named
from ..neighbors import Neighbors, merge_into
from ..runtime.cores import usable_cores
from ..runtime.floats import default_float_flags
from ..runtime.job import Job
from ..runtime.memory import spans

RESULTS_PER_MERGE = 4
SCANS_PER_THREAD = 4  # With several each, the threads finish at about the same time.


@default_float_flags
def search(
    data: Any,
    queries: Any,
    k: int,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    metric_params: MetricParams = None,
    backend: str = "auto",
) -> Neighbors:
    """Search lazily on Dask, with the answers of `accel_knn.search`.

    Parameters
    ----------
    data, queries : Dask arrays with known chunk sizes, or arrays in memory
        Each chunk of `data` is searched where it lies.
    k, metric, p, metric_params, backend
        As for `accel_knn.search`. Every worker resolves `backend` for itself.

    Returns
    -------
    Neighbors
        Two Dask arrays that are chunked like the queries. Compute both in one call, since each alone costs the
        whole search.

    Examples
    --------
    >>> import accel_knn as ak, dask, dask.array as da
    >>> found = ak.distributed.search(da.from_array([[0], [4], [9]], chunks=2), [[8]], k=2)
    >>> dask.compute(*found, scheduler="threads")
    (array([[1., 4.]]), array([[2, 1]]))
    """
    chosen_metric = metric_named(metric, p, metric_params)
    data = as_row_chunks(data, "data")
    queries = as_row_chunks(queries, "queries")
    if not len(data):
        raise ValueError("data has no rows.")
    k = check_k(k, len(data))
    outlines = (_outline(data, "data"), _outline(queries, "queries"))
    chosen_metric.check(outlines[0], "data")
    chosen_metric.check(outlines[1], "queries")
    chosen_metric.check_pair(*outlines, ("the data", "queries"))

    batches = queries.rechunk({0: _batch_lengths(queries, data.numblocks[0], k)}, method="tasks")
    graph = _Graph(tokenize(data, batches, k, chosen_metric.name, chosen_metric.p, chosen_metric.params, backend))
    asked = [graph.add("queries", _checked_queries, *chunk, chosen_metric) for chunk in _chunks_of(batches)]
    # Left alone, Dask finishes one batch first, and holds every shard until the last. If the shards wait for all
    # the queries, each meets every batch at once and is dropped. So the smaller side is the one kept in memory.
    awaited = []
    if len(asked) > 1 and queries.nbytes < data.nbytes:
        awaited.append(graph.add("start", max, *(graph.add("ready", len, batch) for batch in asked)))
    shards = [
        graph.add("shard", WorkerShard.checked, chunk, first_row, chosen_metric, backend, *awaited)
        for (chunk, first_row), length in zip(_chunks_of(data), data.chunks[0], strict=True)
        if length
    ]
    results = [
        graph.merged([graph.add("scan", WorkerShard.nearest, one, batch, k) for one in shards], k) for batch in asked
    ]
    found = graph.as_array(results, (batches.chunks[0], (k,)), [data, batches])

    def field(place: int, dtype: np.dtype) -> Any:
        in_batches = found.map_blocks(getitem, place, meta=np.empty((0, 0), dtype))
        return in_batches.rechunk({0: queries.chunks[0]}, method="tasks")

    return Neighbors(field(0, chosen_metric.distance_dtype), field(1, np.dtype(np.int64)))


class WorkerShard:
    """A chunk of the data. The worker that first scans it prepares it. If Dask moves it, only the rows travel."""

    def __init__(self, corpus: Corpus, first_row: int) -> None:
        self._corpus = corpus
        self._first_row = first_row
        self._preparing = threading.Lock()

    @classmethod
    @default_float_flags
    def checked(cls, chunk: Any, first_row: int, metric: Metric, backend: str, *awaited: object) -> "WorkerShard":
        with counting_from(first_row):
            rows = places.reachable(as_rows(chunk, "data"), backend)
            check_values(rows, "data", metric)
        check_spread("data", metric, rows)
        return cls(Corpus(rows, metric, backend, resident=True), first_row)

    @default_float_flags
    def nearest(self, queries: np.ndarray, k: int) -> Neighbors:
        """Each query's k nearest rows of this shard, or all if it has fewer, numbered as in the whole data."""
        corpus = self._corpus
        job = Job(1)
        k = min(k, len(corpus.rows))
        asked = wrap(queries)
        corpus.check_comparable(asked, ("the data", "queries"))
        with self._preparing:  # Without the lock, each of the worker's threads would prepare the shard.
            corpus.for_each_block(lambda span, block: None, asked, k, job)
        distances, indices = Search(corpus, asked).nearest(k, job)
        return Neighbors(distances, indices + self._first_row)

    def __reduce__(self) -> tuple[type, tuple[Corpus, int]]:
        return WorkerShard, (self._corpus, self._first_row)

    def __sizeof__(self) -> int:
        """The size once it is prepared. Dask uses it to decide what to move and what to spill to disk."""
        rows = self._corpus.rows
        metric = self._corpus.metric
        converted = 0 if rows.dtype == metric.stored_dtype(rows.dtype) else metric.row_bytes(rows.unwrapped)
        return rows.nbytes + len(rows) * (converted + prepared_bytes(rows.shape[1]))


def as_row_chunks(given: Any, name: str) -> da.Array:
    """A two-dimensional Dask array whose chunks hold whole rows."""
    if not dask.is_dask_collection(given):
        given = da.from_array(np.asarray(as_rows(as_array(given, name), name, may_be_empty=True, kept=True).on_host()))
    if not isinstance(given, da.Array):
        raise TypeError(f"{name} must be a Dask array. A data frame becomes one with .to_dask_array(lengths=True).")
    if given.ndim != 2:
        raise ValueError(f"{name} must be 2-D (rows × columns), but has shape {given.shape}.")
    if np.isnan(given.shape).any():
        raise ValueError(f"{name} has chunks of unknown size. Call its compute_chunk_sizes() first.")
    return given.rechunk({1: -1}, method="tasks")


def cluster_threads() -> int:
    """The threads of all workers, or this machine's cores if there is no client or no worker yet."""
    try:
        return sum(default_client().nthreads().values()) or usable_cores()
    except ValueError:
        return usable_cores()


class _Graph:
    """Collects Dask tasks under keys that are unique to one search."""

    def __init__(self, token: str) -> None:
        self._token = token
        self.tasks: dict[Any, Task] = {}

    def add(self, step: str, function: Any, *arguments: Any) -> TaskRef:
        key = f"knn-{step}-{self._token}", len(self.tasks)
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def merged(self, partial: list[TaskRef], k: int) -> TaskRef:
        """Add a tree of tasks that merges the shards' results for one batch, and return its root."""
        while len(partial) > 1:
            partial = [self.add("merge", _merge, k, *partial[span]) for span in spans(len(partial), RESULTS_PER_MERGE)]
        return partial[0]

    def as_array(self, results: list[TaskRef], chunks: tuple[tuple[int, ...], ...], sources: list[Any]) -> da.Array:
        """An array with those results where its chunks would be."""
        name = f"knn-found-{self._token}"
        self.tasks.update({(name, n, 0): Task((name, n, 0), tuple, result) for n, result in enumerate(results)})
        return da.Array(HighLevelGraph.from_collections(name, self.tasks, sources), name, chunks, dtype=object)


def _batch_lengths(queries: da.Array, shards: int, k: int) -> tuple[int, ...]:
    """Join chunks of queries into as few batches as keep every thread busy, since each scan may copy its shard."""
    batches_wanted = -(-SCANS_PER_THREAD * cluster_threads() // shards)
    query_bytes = queries.shape[1] * queries.itemsize + 16 * k
    longest = min(-(-len(queries) // batches_wanted), parse_bytes(dask.config.get("array.chunk-size")) // query_bytes)
    lengths = [0]
    for length in queries.chunks[0]:
        if lengths[-1] and lengths[-1] + length > longest:
            lengths.append(0)
        lengths[-1] += length
    return tuple(lengths)


def _chunks_of(array: da.Array) -> list[tuple[TaskRef, int]]:
    """Each chunk, and the number of its first row."""
    starts = accumulate(array.chunks[0][:-1], initial=0)
    return [(TaskRef((array.name, number, 0)), start) for number, start in enumerate(starts)]


def _outline(array: da.Array, name: str) -> np.ndarray:
    """No rows, but the type and the width, so that a mistake in those is raised before anything runs."""
    return as_rows(np.empty((0, array.shape[1]), array.dtype), name, may_be_empty=True).unwrapped


@default_float_flags
def _checked_queries(chunk: Any, first_row: int, metric: Metric) -> np.ndarray:
    with counting_from(first_row):
        queries = as_rows(chunk, "queries", may_be_empty=True).on_host()[:]
        metric.check(queries, "queries")
    return queries


@default_float_flags
def _merge(k: int, *partial: Neighbors) -> Neighbors:
    """Shards with fewer than k rows give shorter lists, and so may this."""
    joined = Neighbors(*(np.concatenate(field, axis=1) for field in zip(*partial, strict=True)))
    best = Neighbors(*(field[:, :k].copy() for field in joined))
    merge_into(best, Neighbors(*(field[:, k:] for field in joined)))
    return best
