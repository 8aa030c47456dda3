"""Our back ends and the peers, each with its best settings."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import accel_knn as ak

from ..runtime.memory import spans
from .workloads import Arrays, Problem

# Does the timed work, and returns labels, scores, a matrix, or (distances, indices) for each call.
Run = Callable[[], Any]
Find = Callable[[np.ndarray, int], Any]  # from queries and k to (distances, indices)

_WIDEST_FOR_TREES = 12  # at 16 columns a k-d tree is already 50 times slower than a scan
_FAISS_BLOCK_BYTES = 2**19
_FAISS_METRICS = {
    "euclidean": "METRIC_L2",
    "cosine": "METRIC_INNER_PRODUCT",
    "manhattan": "METRIC_L1",
    "chebyshev": "METRIC_Linf",
}
_AVX2_ONLY = {
    "ACCEL_KNN_ISA": "avx2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass(frozen=True)
class Contender:
    name: str
    module: str
    enters: Callable[[Problem], bool]
    prepare: Callable[[Problem, Arrays], Run]  # builds the index, which is not timed
    squares: bool = False  # its matrix holds squared distances

    @property
    def ours(self) -> bool:
        return self.module == "accel_knn"


def _timed(problem: Problem, arrays: Arrays, build: Callable[[np.ndarray], Find]) -> Run:
    """A searching task, for a library that `build`s an index of the rows."""
    data, queries, k = arrays["data"], arrays["queries"], problem.k
    if problem.task == "build":
        return lambda: [build(data)(queries, k)]
    find, batches = build(data), [queries[span] for span in spans(len(queries), problem.queries)]
    if problem.task == "own":
        return lambda: [[part[:, 1:] for part in find(queries, k + 1)]]
    return lambda: [find(batch, k) for batch in batches]


def _by_unit_vectors(problem: Problem, build: Callable[[np.ndarray], Find]) -> Callable[[np.ndarray], Find]:
    """The peers' quickest way to cosine neighbours."""

    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def build_unit(data: np.ndarray) -> Find:
        find = build(unit(data))
        return lambda queries, k: find(unit(queries), k)

    return build_unit if problem.metric == "cosine" else build


def _accel_knn(backend: str, problem: Problem, arrays: Arrays) -> Run:
    if problem.task == "sweep":
        model, ks = ak.KNeighborsClassifier(ties="lowest", backend=backend), range(1, problem.k + 1)
        return lambda: ak.sweep_k(model, arrays["data"], arrays["labels"], ks).mean_scores
    if problem.task == "top_k":
        return lambda: [ak.top_k(arrays["matrix"], problem.k, backend=backend)]
    data, queries = arrays["data"], arrays["queries"]
    if problem.task == "matrix":
        return partial(ak.pairwise_distances, queries, data, metric=problem.metric, backend=backend)
    if problem.task == "classify":
        model = ak.KNeighborsClassifier(problem.k, metric=problem.metric, backend=backend)
        return lambda: model.fit(data, arrays["labels"]).predict(queries)
    build = partial(ak.Index, metric=problem.metric, backend=backend)
    if problem.task == "own":
        index = build(data)
        return lambda: [index.search(None, problem.k)]
    return _timed(problem, arrays, lambda rows: build(rows).search)


def _faiss(problem: Problem, arrays: Arrays) -> Run:
    faiss = import_module("faiss")

    if problem.task == "top_k":
        return lambda: [faiss.kmin(arrays["matrix"], problem.k)]
    if problem.task == "matrix":
        return partial(faiss.pairwise_distances, arrays["queries"], arrays["data"])
    if problem.metric == "hamming":
        return _faiss_bits(False, problem, arrays)

    def build(data: np.ndarray) -> Find:
        index = faiss.IndexFlat(problem.columns, getattr(faiss, _FAISS_METRICS[problem.metric]))
        index.add(data)
        return index.search

    def classify() -> np.ndarray:
        votes = arrays["labels"][build(arrays["data"])(arrays["queries"], problem.k)[1]]
        return (votes[:, :, None] == np.arange(votes.max() + 1)).sum(axis=1).argmax(axis=1)

    return classify if problem.task == "classify" else _timed(problem, arrays, _by_unit_vectors(problem, build))


def _faiss_bits(small_blocks: bool, problem: Problem, arrays: Arrays) -> Run:
    faiss = import_module("faiss")

    def build(data: np.ndarray) -> Find:
        index = faiss.IndexBinaryFlat(32 * problem.columns)
        if small_blocks:  # the default block of 65,536 rows overflows the cache when rows are long
            faiss.cvar.hamming_batch_size = max(1, _FAISS_BLOCK_BYTES // (4 * problem.columns))
            index.query_batch_size = problem.queries
        index.add(data)
        return index.search

    return _timed(problem, {name: array.view(np.uint8) for name, array in arrays.items()}, build)


def _scikit_learn(package: str, algorithm: str, problem: Problem, arrays: Arrays) -> Run:
    data, queries = arrays["data"], arrays["queries"]
    if problem.task == "matrix":
        return partial(import_module("sklearn.metrics").euclidean_distances, queries, data)
    neighbors, metric = import_module(f"{package}.neighbors"), problem.metric.replace("cosine", "euclidean")
    if problem.task == "classify":
        model = neighbors.KNeighborsClassifier(problem.k, algorithm=algorithm)
        return lambda: model.fit(data, arrays["labels"]).predict(queries)

    def build(rows: np.ndarray) -> Find:
        return neighbors.NearestNeighbors(algorithm=algorithm, metric=metric).fit(rows).kneighbors

    return _timed(problem, arrays, _by_unit_vectors(problem, build))


def _grid_search(problem: Problem, arrays: Arrays) -> Run:
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier

    # The classifier uses every core by itself.
    grid = GridSearchCV(KNeighborsClassifier(algorithm="brute"), {"n_neighbors": range(1, problem.k + 1)}, refit=False)
    return lambda: grid.fit(arrays["data"], arrays["labels"]).cv_results_["mean_test_score"]


def _kd_tree(workers: int, problem: Problem, arrays: Arrays) -> Run:
    from scipy.spatial import cKDTree

    quick_build = {"balanced_tree": False, "compact_nodes": False, "leafsize": 32} if problem.task == "build" else {}
    return _timed(problem, arrays, lambda rows: partial(cKDTree(rows, **quick_build).query, workers=workers))


def _usearch(problem: Problem, arrays: Arrays) -> Run:
    from usearch.index import MetricKind, search

    def find(data: np.ndarray, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        matches = search(data, queries, k, MetricKind.Hamming, exact=True)
        return matches.distances, matches.keys

    return _timed(problem, {name: array.view(np.uint8) for name, array in arrays.items()}, partial(partial, find))


def _searches_norm(problem: Problem) -> bool:
    return problem.metric != "hamming" and problem.task not in ("matrix", "top_k", "sweep")


def _suits_trees(problem: Problem) -> bool:
    return _searches_norm(problem) and problem.metric == "euclidean" and problem.columns <= _WIDEST_FOR_TREES


def _usearch_enters(problem: Problem) -> bool:
    # It holds every distance at once, in 16 bytes each.
    return problem.metric == "hamming" and 16 * problem.rows * problem.queries < 2**31


_PEERS = [
    Contender("FAISS", "faiss", lambda problem: problem.task != "sweep", _faiss, squares=True),
    Contender("FAISS, small blocks", "faiss", lambda problem: problem.metric == "hamming", partial(_faiss_bits, True)),
    Contender(
        "scikit-learn",
        "sklearn",
        lambda problem: _searches_norm(problem) or problem.task == "matrix",
        partial(_scikit_learn, "sklearn", "brute"),
    ),
    Contender("GridSearchCV", "sklearn", lambda problem: problem.task == "sweep", _grid_search),
    Contender("intelex", "sklearnex", _searches_norm, partial(_scikit_learn, "sklearnex", "brute")),
    Contender("intelex k-d tree", "sklearnex", _suits_trees, partial(_scikit_learn, "sklearnex", "kd_tree")),
    Contender("cKDTree", "scipy", _suits_trees, partial(_kd_tree, -1)),
    Contender(
        "cKDTree, one thread",
        "scipy",
        lambda problem: _suits_trees(problem) and problem.queries < 1000,
        partial(_kd_tree, 1),
    ),
    Contender("USearch", "usearch", _usearch_enters, _usearch),
]


def our_contender(backend: str) -> Contender:
    return Contender(f"accel_knn {backend}", "accel_knn", lambda problem: True, partial(_accel_knn, backend))


def contenders_for(problem: Problem) -> list[Contender]:
    """Our compiled back ends, then the installed peers that can do this job."""
    ours = [our_contender(backend) for backend in ak.available_backends() if backend != "numpy"]
    return ours + [peer for peer in _PEERS if peer.enters(problem) and find_spec(peer.module)]


def fair_environment(avx2_only: bool = False) -> dict[str, str]:
    """FAISS's OpenBLAS misreads newer CPUs, and runs several times slower, unless it is told their family."""
    from llvmlite.binding import get_host_cpu_features

    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_L2_SIZE"}
    for feature, family in (("avx2", "Haswell"), ("avx512bw", "SkylakeX")):
        if get_host_cpu_features().get(feature):
            environment["OPENBLAS_CORETYPE"] = family
    return environment | _AVX2_ONLY if avx2_only else environment
