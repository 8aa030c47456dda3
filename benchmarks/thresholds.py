"""Times jobs near each of the CPU's thresholds with other values of it: python -m benchmarks.thresholds [NAME...]

A figure is the job's time with that value over its time with the package's own. The comments beside the thresholds
quote them.
"""

import math
import sys
import time
from collections.abc import Callable
from functools import cache

import numpy as np

import accel_knn as ak
from accel_knn.bench.workloads import Problem
from tests.thresholds import tuning

from . import real_rows

_TURNS = 5
_NUMBA = {"backend": "numba"}

Timed = Callable[[], object]


@cache
def _sides(rows: int, columns: int | str, queries: int) -> tuple[np.ndarray, np.ndarray]:
    """Normal values, or with a name in place of `columns` those real rows."""
    if isinstance(columns, str):
        arrays = getattr(real_rows, columns)(Problem(rows, 0, queries))
        return arrays["data"], arrays["queries"]
    values = np.random.default_rng(0).standard_normal((rows + queries, columns), np.float32)
    return values[:rows], values[rows:]


def prepared(rows: int, columns: int | str, queries: int, k: int = 10) -> Timed:
    data, asked = _sides(rows, columns, queries)
    index = ak.Index(data, **_NUMBA)
    index.prepare()
    return lambda: index.search(asked, k)


def longest_first(rows: int, columns: int, queries: int) -> Timed:
    data, asked = _sides(rows, columns, queries)
    index = ak.Index(data[np.argsort(-np.linalg.norm(data, axis=1))], **_NUMBA)
    return lambda: index.search(asked, 10)


def one_off(rows: int, columns: int | str, queries: int) -> Timed:
    return lambda: ak.search(*_sides(rows, columns, queries), 10, **_NUMBA)


def matrix(rows: int, columns: int, queries: int) -> Timed:
    data, asked = _sides(rows, columns, queries)
    return lambda: ak.pairwise_distances(asked, data, **_NUMBA)


NEVER = 2**40
# For each threshold: the other values to try, and the jobs, each as its kind and its arguments.
TRIALS: dict[str, tuple[tuple, list[tuple]]] = {
    "chunk_bytes": ((2**16, 2**20), [(prepared, 50_000, 256, 512)]),
    "queries_per_task": ((64, 1024), [(prepared, 100_000, 128, 2048)]),
    "codes_min_columns": ((0, NEVER), [(one_off, 50_000, columns, 200) for columns in (3, 4, 5, 8)]),
    "codes_min_queries": ((0, NEVER), [(one_off, 50_000, 128, queries) for queries in (24, 48, 96)]),
    "guess_min_rows": (
        (0, NEVER),
        [(prepared, rows, 64, 2000) for rows in (2000, 4096)] + [(longest_first, 50_000, 64, 1000)],
    ),
    "guess_strides": (((8, 32), (32, 128)), [(prepared, 50_000, 64, 1024, k) for k in (10, 100)]),
    "unbuffered_max_k": ((0, NEVER), [(prepared, 16_000, 64, 1024, k) for k in (40, 100, 256)]),
    "pca_min_columns": ((0,), [(prepared, 50_000, "components", 2000)]),
    "pca_min_rows": ((0, NEVER), [(prepared, rows, "fashion_mnist", 2000) for rows in (2000, 4096)]),
    "cells_min_rows": ((0, NEVER), [(prepared, rows, "flights", 5000) for rows in (4096, 16_000, 32_000)]),
    "cell_max_rows": ((192, 768), [(prepared, 300_000, "flights", 5000)]),
    "k_means_rounds": ((1, 6), [(prepared, 300_000, "flights", 5000)]),
    "k_means_rows_per_centre": ((4, 64), [(prepared, 300_000, "flights", 5000)]),
    "cells_read_at_once": ((2, 18), [(prepared, 300_000, "flights", 5000)]),
    "queries_per_cell_task": ((256, 8192), [(prepared, 300_000, "flights", 20_000)]),
    "sorted_min_queries": ((0, NEVER), [(prepared, 950_000, "patches", queries) for queries in (256, 10_000)]),
    "tree_min_rows": ((0, NEVER), [(prepared, rows, 3, 20_000) for rows in (128, 256, 2000)]),
    "tree_max_columns": ((0,), [(prepared, 200_000, columns, 1) for columns in (3, 6, 8, 12)]),
    "few_rows_max_rows": ((0, NEVER), [(prepared, rows, 64, 20_000, 1) for rows in (256, 1024, 2048)]),
    "few_rows_min_queries": ((0, NEVER), [(prepared, 256, 64, queries, 1) for queries in (128, 256)]),
    "wide_min_columns": (
        (0, NEVER),
        [(prepared, 1000, 1024, 2000), (prepared, 1000, 2048, 100), (prepared, 200, 16_000, 100)],
    ),
    "tiny_codes_min_values": ((0, NEVER), [(prepared, rows, 128, 1) for rows in (1000, 2048, 4096, 16_000)]),
    "fast_path_work": ((0, NEVER), [(prepared, 4000, 64, queries) for queries in (4, 8, 16, 32)]),
    "product_min_columns": ((0, NEVER), [(matrix, 10_000, columns, 1000) for columns in (8, 12, 32)]),
    "product_min_rows": ((0, NEVER), [(matrix, 20_000, 128, 128), (matrix, 64, 128, 64)]),
    "task_rows": ((48, 768), [(matrix, 10_000, 384, 1000)]),
}


def relative_times(name: str, others: tuple, kind: Callable[..., Timed], *arguments: object) -> list[float]:
    """The values take turns, so that all meet the same noise."""
    own = getattr(tuning, name)
    calls, best = {}, dict.fromkeys((own, *others), math.inf)
    try:
        for turn in range(1 + _TURNS):
            for value in best:
                setattr(tuning, name, value)
                calls[value] = calls[value] if turn else kind(*arguments)
                start, count = time.perf_counter(), 0
                while time.perf_counter() < start + 0.005:
                    calls[value]()
                    count += 1
                best[value] = min(best[value], (time.perf_counter() - start) / count)
    finally:
        setattr(tuning, name, own)
    return [best[value] / best[own] for value in others]


def main() -> None:
    for name in map(str.lower, sys.argv[1:] or TRIALS):
        others, jobs = TRIALS[name]
        print(f"{name.upper()} = {getattr(tuning, name)}, against {others}")
        for kind, *arguments in jobs:
            figures = relative_times(name, others, kind, *arguments)
            print(f"    {kind.__name__}{tuple(arguments)}:", *(f"{figure:.2f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
