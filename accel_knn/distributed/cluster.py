"""The command's batches on a cluster. The command reads the queries and writes the answers."""

import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.utils import parse_bytes
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.deploy.utils import nprocesses_nthreads

from ..backends import BackendUnavailableError
from ..inputs.mapped import FileChangedError
from ..inputs.rows import StoredRows, wrap
from ..metrics import Metric
from ..neighbors import Neighbors
from ..runtime.job import Job
from .predicting import sent_once
from .searching import cluster_threads, search

Batch = TypeVar("Batch")
Result = TypeVar("Result")

QUERIES_PER_CHUNK = 512  # No scan gets fewer queries, so that each repays its task.
BATCHES_PER_THREAD = 2  # Sent ahead while predicting, so that no thread waits for the command.


@contextmanager
def connect(address: str, threads: int) -> Iterator[Client]:
    """A client of the scheduler at `address`. "local" starts a cluster of that many threads, on loopback only."""
    with ExitStack() as stack:
        logging.disable(logging.ERROR)  # The command reports a failure once, and Dask's logs would repeat it.
        stack.callback(logging.disable, logging.NOTSET)
        # Queries and models have to travel in the graph, so Dask's warning about large graphs is no help.
        stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}))
        try:
            target = stack.enter_context(_local_cluster(threads)) if address == "local" else address
            client = stack.enter_context(Client(target))
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise OSError(f"Could not reach a Dask scheduler at {address} ({_one_line(error)}).") from None
        try:
            yield client
        except (BackendUnavailableError, FileChangedError):
            raise
        except KilledWorker:
            raise OSError("Workers died again and again on one task. They may be short of memory.") from None
        except (CancelledError, ImportError, RuntimeError) as error:
            raise OSError(f"The cluster failed: {_one_line(error)}") from None


def searcher(
    rows: np.ndarray | StoredRows, k: int, metric: Metric, backend: str, job: Job
) -> Callable[[np.ndarray], Neighbors]:
    """Gives the function that searches one batch of queries. The workers read `StoredRows` for themselves."""
    shard_rows = parse_bytes(dask.config.get("array.chunk-size")) // (rows.shape[1] * rows.dtype.itemsize)
    lengths = tuple(cut.stop - cut.start for cut in wrap(rows).cuts(shard_rows))
    data = da.from_array(rows, (lengths, -1), name=False, getitem=_read_shard, meta=rows[:0])

    def find(queries: np.ndarray) -> Neighbors:
        chunked = da.from_array(queries, (QUERIES_PER_CHUNK, -1), name=False)
        lazy = search(data, chunked, k, metric=metric.name, p=metric.p, metric_params=metric.params, backend=backend)
        found = dask.compute(*lazy)
        job.advance(len(queries) * len(rows))
        return Neighbors(*found)

    return find


def in_order(
    client: Client, function: Callable[[Any, Batch], Result], model: Any, batches: Iterable[Batch]
) -> Iterator[Result]:
    """`function(model, batch)` for each batch, run on the workers. It reads only a few batches ahead."""
    sent = client.compute(sent_once(model))
    name = f"knn-predict-{uuid.uuid4().hex}"
    under_way: deque[Future] = deque()
    for number, batch in enumerate(batches):
        under_way.append(client.submit(function, sent, batch, key=(name, number)))
        most = BATCHES_PER_THREAD * cluster_threads()  # Asked each time, since workers come and go.
        while under_way and (len(under_way) > most or under_way[0].done()):
            yield under_way.popleft().result()
    while under_way:
        yield under_way.popleft().result()


@contextmanager
def _local_cluster(threads: int) -> Iterator[LocalCluster]:
    workers, threads_each = nprocesses_nthreads(threads)
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=threads_each,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Or it takes port 8787, even with no dashboard.
        silence_logs=logging.CRITICAL,
        preload="import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)",  # Ctrl-C is the command's to handle
    )
    try:
        yield cluster
    finally:
        with suppress(TimeoutError):  # Closing can be slow on a busy machine. The workers end with this process anyway.
            cluster.close()


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def _read_shard(rows: np.ndarray | StoredRows, place: tuple[slice, slice]) -> np.ndarray:
    return rows[place[0]]
