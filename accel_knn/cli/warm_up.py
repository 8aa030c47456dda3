import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from ..backends import PROVIDERS
from ..index import Index
from ..matrix import pairwise_distances, top_k
from ..runtime.cores import usable_cores

_FLOATS = np.float32, np.float64


def warm_up() -> None:
    """Compile every cached CPU kernel now, for example while a container image is built."""
    for name, provider in PROVIDERS.items():
        if folder := provider.kernel_cache():
            # Most kinds of rows also need the scan's kernels. Those that do not come next, so none is compiled twice.
            uses = [_scan, _sparse_rows, _cells, _tree, _few_rows, _top_k]
            spawning = multiprocessing.get_context("spawn")
            with ProcessPoolExecutor(min(len(uses), usable_cores()), spawning, initializer=gc.disable) as pool:
                for running in [pool.submit(use, name) for use in uses]:
                    running.result()
            if not any(folder.glob("*.bin")):
                raise OSError(f"Could not write to {folder}. Set ACCEL_KNN_CACHE_DIR to a writable folder.")
            print(f"The kernels for this CPU are in {folder}")


def _scan(backend: str) -> None:
    rows = _normal(5000, 20) @ _normal(20, 200)  # few directions, for the prefilter
    _search(rows, backend)
    _search(rows[:300], backend, "manhattan")
    _search(_normal(300, 1024) > 2.3, backend, "jaccard")


def _sparse_rows(backend: str) -> None:
    from scipy import sparse

    values = _normal(300, 5000)
    rows = sparse.csr_array(values * (values > 2.9))
    _search(rows, backend)
    for dtype in _FLOATS:
        pairwise_distances(rows.astype(dtype), backend=backend)


def _cells(backend: str) -> None:
    rows = _normal(150_000, 3) @ _normal(3, 16)
    rows[::9] = 0  # and many duplicates
    _search(rows, backend)


def _tree(backend: str) -> None:
    rows = _normal(40_000, 3)  # enough to share the build among threads
    _search(rows, backend)
    for dtype in _FLOATS:
        Index(rows[:5000].astype(dtype), backend=backend).pairs(0.5)
        # Enough rows and queries for the queries to be sorted by their leaves.
        Index(_normal(2**20, 2).astype(dtype), backend=backend).search(rows[:, :2], 1)


def _few_rows(backend: str) -> None:
    _search(_normal(300, 200), backend)
    _search(_normal(20, 4096), backend)


def _top_k(backend: str) -> None:
    for dtype in (*_FLOATS, np.int32, np.int64, np.uint64):
        top_k(np.eye(8).astype(dtype), 1, backend=backend)


def _normal(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(columns).standard_normal((rows, columns))


def _search(values: Any, backend: str, metric: str = "euclidean") -> None:
    """In each way that leads the planner to other kernels."""
    for rows in (values.astype(dtype) for dtype in _FLOATS):
        index = Index(rows, metric=metric, backend=backend)
        index.prepare()
        index.radius_search(rows[:300], 0.5)
        index.search(rows[:300], 3)
        index.search(rows[:300], min(len(index), 40))
        index.search(rows[:2], 1, candidates=[[0], [1]])
        index.add(rows[:1])
        index.search(rows[:1], 1)
