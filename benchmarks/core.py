"""The workloads of the published tables, and the speed-up over the fastest peer that each should reach."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from accel_knn.bench import workloads
from accel_knn.bench.workloads import Problem, Workload, clustered, fashion_mnist, generated, reshaped


class Row(NamedTuple):
    workload: Workload
    target: float
    limit: str = ""  # which of `measure_limits` bounds it, if one does


def row(
    name: str,
    shape: tuple[int, int, int],
    target: float,
    limit: str = "",
    make: Callable = workloads.standard_normal,
    task: workloads.Task = "search",
    **problem,
) -> Row:
    return Row(Workload(name, Problem(task, *shape, **problem), make), target, limit)


MEDIUM, WIDE, BITS_256, THREE = (200_000, 128, 2_000), (50_000, 768, 2_000), (1_000_000, 8, 1_000), (500_000, 3, 10_000)

ROWS = [
    row("Fashion-MNIST", (60_000, 784, 2_000), 12, make=fashion_mnist),
    row("Fashion-MNIST, fit + predict", (60_000, 784, 10_000), 6, make=fashion_mnist, task="classify", k=5),
    row("Medium", MEDIUM, 7, "int8"),
    row("Wide", WIDE, 5, "int8"),
    row("Narrow", (200_000, 16, 4_000), 5, "int8"),
    row("Hamming, 4,096 bits", (200_000, 128, 500), 12, "popcount", metric="hamming"),
    row("Hamming, 256 bits", BITS_256, 8, "popcount", metric="hamming"),
    row("Hamming, 64 bits", (500_000, 2, 2_000), 14, "popcount", metric="hamming"),
    row("Euclidean matrix", (20_000, 128, 2_000), 1, "float32", task="matrix"),
    row("top_k of that matrix", (20_000, 128, 2_000), 1, "memory", workloads.distance_matrix, "top_k"),
    row("One query", (500_000, 128, 1), 5, calls=20),
    row("One query, small index", (1_000, 128, 1), 1 / 3, calls=1_000),
    row("k = 1,000", (200_000, 128, 1_000), 3, k=1_000),
    row("Three columns", THREE, 1.2),
    row("Three columns, with the build", THREE, 1.2, task="build"),
    row("float64", MEDIUM, 5, "int8", reshaped(lambda values: values.astype(np.float64) * np.pi)),
    row("Cosine", WIDE, 4, "int8", metric="cosine"),
    row("Manhattan, Fashion-MNIST", (60_000, 784, 200), 7, make=fashion_mnist, metric="manhattan"),
    row("Own neighbours", (50_000, 128, 50_000), 5, "int8", workloads.own_queries, "own"),
    row("Two clusters 10,000 σ apart", MEDIUM, 0.8, make=clustered(2, 10_000)),
    row("100 tight clusters", MEDIUM, 3, make=clustered(100, 1_000)),
    row("Sorted from far to near", MEDIUM, 3, make=workloads.far_to_near),
    row("Log-normal columns", MEDIUM, 3, make=reshaped(np.exp)),
    row("0/1 columns", (200_000, 24, 2_000), 2, make=reshaped(lambda values: (values > 0).astype(np.float32))),
    row("Medium, AVX2 only", MEDIUM, 2.5, avx2_only=True),
    row("Hamming, 256 bits, AVX2 only", BITS_256, 3, metric="hamming", avx2_only=True),
    row("sweep_k, k = 1 to 40, 5 folds", (20_000, 64, 20_000), 50, make=workloads.labelled, task="sweep", k=40),
]

# Each is timed as a whole process, by test_start.py and test_predict_files.py.
WARM_START = row("Fresh process, warm cache", (10_000, 32, 100), 1.5)
COLD_START = row("Fresh process, empty cache", (500, 2, 10), 2)
FILES = row("CSV to CSV", (100_000, 32, 500_000), 3, k=5)

GRID_ROWS, GRID_COLUMNS, GRID_K, GRID_QUERIES = 100_000, (2, 8, 32, 128, 1_024), (1, 10, 1_000), (1, 30, 3_000)
GRID = [
    Row(generated(f"grid {columns} columns, k = {k}, {queries} queries", GRID_ROWS, columns, queries, k=k), 1)
    for columns, k, queries in product(GRID_COLUMNS, GRID_K, GRID_QUERIES)
]
