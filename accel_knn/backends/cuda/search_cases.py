"""Small searches for selftest.py. Each gives its answer as one array, on the GPU or on the reference."""

from collections.abc import Callable

import numpy as np

from ...metrics import EUCLIDEAN, metric_named
from ...neighbors import empty_lists
from ...runtime.job import Job
from ..protocol import Backend, Scope
from .backend import CudaBackend
from .scan import GPU_FEWEST_QUERIES_BY_WARP

_QUERIES = 37  # They fill no warp, and repeat in other lanes.


def random_rows(columns: int = 70, dtype: type = np.float32, scale: float = 1, count: int = 2300) -> np.ndarray:
    """The shape leaves ragged edges, and takes several stages and tiles."""
    with np.errstate(under="ignore"):
        return (np.random.default_rng(0).standard_normal((count, columns)) * scale).astype(dtype)


def far_clusters() -> np.ndarray:
    rows = random_rows(40)
    rows[::2] += 200
    return rows


def nearest(
    make_rows: Callable[[], np.ndarray], name: str, backend: Backend, k: int = 5, copies: int = 8
) -> np.ndarray:
    """Each query's distances, and then its rows. The GPU gets so many copies of the queries, and the reference one."""
    metric, given, job = metric_named(name), make_rows(), Job()
    on_gpu = isinstance(backend, CudaBackend)
    if isinstance(backend, CudaBackend):
        backend.device.multiprocessors = 2  # A block then takes many tiles, as it does in a large search.
    queries = metric.operand(np.tile(given[:_QUERIES], (copies if on_gpu else 1, 1)))
    best = empty_lists(len(queries), k)
    block = backend.prepare(metric.data_operand(given), metric, len(queries), job)
    block.prepare_all(job)
    block.nearest(queries, Scope(mask=np.arange(len(given)) % 7 > 0), best, job)
    if 10 * job.screened["gpu exact rescan"] > job.screened.total():  # That would hide a screen's faults.
        raise RuntimeError("Its queries had to be scanned again.")
    return np.tile(np.hstack(best), (1 if on_gpu else copies, 1))


def nearest_by_warp(columns: int, name: str, backend: Backend) -> np.ndarray:
    copies = GPU_FEWEST_QUERIES_BY_WARP // _QUERIES + 1
    return nearest(lambda: random_rows(columns, count=300), name, backend, copies=copies)


def within(columns: int, radius: float, backend: Backend) -> np.ndarray:
    """A line of query, row and distance for each pair."""
    rows = random_rows(columns)
    lots: list[np.ndarray] = [np.empty((0, 3))]
    block = backend.prepare(rows, EUCLIDEAN, 9, Job())
    block.prepare_all(Job())
    block.within(rows[:9], Scope(own_row=0), radius, lambda *lot: lots.append(np.stack(lot, axis=1)), Job())
    pairs = np.concatenate(lots)
    return pairs[np.lexsort((pairs[:, 1], pairs[:, 0]))]


def listed(backend: Backend) -> np.ndarray:
    rows = random_rows()
    block = backend.prepare(rows, EUCLIDEAN, 9, Job())
    return block.measure(rows[:9], np.arange(90) // 10, np.arange(90) * 7, Job())
