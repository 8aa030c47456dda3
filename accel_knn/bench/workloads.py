"""The jobs that are timed."""

import gzip
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ..matrix import pairwise_distances
from ..metrics import metric_named
from ..metrics.validation import check_k
from ..runtime.memory import allocate_result

Arrays = dict[str, np.ndarray]  # "data" and "queries"; "labels" too to classify; only "matrix" for top_k
# "build" times the index too; "own" finds each row's neighbours; "sweep" cross-validates every k up to the given one.
Task = Literal["search", "build", "own", "classify", "matrix", "top_k", "sweep"]


@dataclass(frozen=True)
class Problem:
    """All that a contender is told, beside the arrays."""

    task: Task
    rows: int
    columns: int
    queries: int
    k: int = 10
    metric: str = "euclidean"
    avx2_only: bool = False
    calls: int = 1  # each with new queries: one call may be too short to time, and a repeated one is learnt by the CPU

    @property
    def all_queries(self) -> int:
        return self.queries * self.calls


@dataclass(frozen=True)
class Workload:
    name: str
    problem: Problem
    make: Callable[[Problem], Arrays]


def generated(name: str, rows: int, columns: int, queries: int, *, k: int = 10, metric: str = "euclidean") -> Workload:
    calls = max(1, min(200 // queries, 10**8 // (rows * columns * queries)))
    problem = Problem("search", rows, columns, queries, check_k(k, rows), metric_named(metric).name, calls=calls)
    return Workload(name, problem, standard_normal)


def standard_normal(problem: Problem) -> Arrays:
    random, arrays = np.random.default_rng(0), {}
    for name, count in (("data", problem.rows), ("queries", problem.all_queries)):
        (empty,) = allocate_result((count, problem.columns), np.float32, way_out="Ask for a smaller workload.")
        arrays[name] = random.standard_normal(dtype=np.float32, out=empty)
    return arrays


def reshaped(change: Callable[[np.ndarray], np.ndarray]) -> Callable[[Problem], Arrays]:
    """Standard normal rows and queries, with the same change made to both."""
    return lambda problem: {name: change(values) for name, values in standard_normal(problem).items()}


def own_queries(problem: Problem) -> Arrays:
    return dict.fromkeys(["data", "queries"], standard_normal(problem)["data"])


def far_to_near(problem: Problem) -> Arrays:
    """The rows come in order of falling distance from a point, round which the queries lie close."""
    data, queries = standard_normal(problem).values()
    return {"data": data[np.argsort(-np.square(data).sum(axis=1))], "queries": queries / 10}


def clustered(count: int, spread: float) -> Callable[[Problem], Arrays]:
    """Standard normal clusters, whose centres lie about `spread` apart."""

    def make(problem: Problem) -> Arrays:
        random = np.random.default_rng(1)
        centres = random.standard_normal((count, problem.columns), np.float32) * (spread / (2 * problem.columns) ** 0.5)
        return reshaped(lambda values: values + centres[random.integers(count, size=len(values))])(problem)

    return make


def labelled(problem: Problem) -> Arrays:
    """A row's class is the largest of its first four columns."""
    data = standard_normal(problem)["data"]
    return {"data": data, "labels": data[:, :4].argmax(axis=1)}


def distance_matrix(problem: Problem) -> Arrays:
    arrays = standard_normal(problem)
    return {"matrix": pairwise_distances(arrays["queries"], arrays["data"])}


def fashion_mnist_folder() -> Path:
    """Where Debian's dataset-fashion-mnist puts its files, unless FASHION_MNIST_DIR says otherwise."""
    return Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))


def fashion_mnist(problem: Problem) -> Arrays:
    """Standardised by the training images' columns."""

    def read(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((fashion_mnist_folder() / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    train, test = (read(f"{part}-images-idx3", 16).reshape(-1, 784) for part in ("train", "t10k"))
    mean, deviation = train.mean(axis=0), train.std(axis=0)
    return {
        "data": ((train - mean) / deviation).astype(np.float32),
        "queries": ((test[: problem.queries] - mean) / deviation).astype(np.float32),
        "labels": read("train-labels-idx1", 8),
        "true_labels": read("t10k-labels-idx1", 8)[: problem.queries],
    }
