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

from .workloads import Arrays, Problem

# Does the timed work, and returns labels, scores, a matrix, or (distances, indices).
Run = Callable[[], Any]

_WIDEST_FOR_TREES = 12  # at 16 columns a k-d tree is already 50 times slower than a scan
_FAISS_BLOCK_BYTES = 2**19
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


def _accel_knn(backend: str, problem: Problem, arrays: Arrays) -> Run:
    if problem.task == "sweep":
        model, ks = ak.KNeighborsClassifier(ties="lowest", backend=backend), range(1, problem.k + 1)
        return lambda: ak.sweep_k(model, arrays["data"], arrays["labels"], ks).mean_scores
    if problem.task == "top_k":
        return partial(ak.top_k, arrays["matrix"], problem.k, backend=backend)
    data, queries = arrays["data"], arrays["queries"]
    if problem.task == "matrix":
        return partial(ak.pairwise_distances, queries, data, metric=problem.metric, backend=backend)
    if problem.task == "classify":
        model = ak.KNeighborsClassifier(problem.k, metric=problem.metric, backend=backend)
        return lambda: model.fit(data, arrays["labels"]).predict(queries)
    return partial(ak.Index(data, metric=problem.metric, backend=backend).search, queries, problem.k)


def _faiss(problem: Problem, arrays: Arrays) -> Run:
    faiss = import_module("faiss")

    if problem.task == "top_k":
        return lambda: faiss.kmin(arrays["matrix"], problem.k)
    data, queries = arrays["data"], arrays["queries"]
    if problem.task == "matrix":
        return partial(faiss.pairwise_distances, queries, data)
    if problem.metric == "hamming":
        index = faiss.IndexBinaryFlat(32 * problem.columns)
        index.add(data.view(np.uint8))
        return partial(index.search, queries.view(np.uint8), problem.k)

    def build() -> Run:
        index = faiss.IndexFlatL2(problem.columns)
        index.add(data)
        return partial(index.search, queries, problem.k)

    def classify() -> np.ndarray:
        votes = arrays["labels"][build()()[1]]
        return (votes[:, :, None] == np.arange(votes.max() + 1)).sum(axis=1).argmax(axis=1)

    return classify if problem.task == "classify" else build()


def _faiss_with_small_blocks(problem: Problem, arrays: Arrays) -> Run:
    """FAISS's default block of 65,536 rows overflows the cache when rows are long; these settings cure that."""
    faiss = import_module("faiss")

    faiss.cvar.hamming_batch_size = max(1, _FAISS_BLOCK_BYTES // (4 * problem.columns))
    index = faiss.IndexBinaryFlat(32 * problem.columns)
    index.query_batch_size = problem.queries
    index.add(arrays["data"].view(np.uint8))
    return partial(index.search, arrays["queries"].view(np.uint8), problem.k)


def _scikit_learn(package: str, problem: Problem, arrays: Arrays) -> Run:
    data, queries = arrays["data"], arrays["queries"]
    if problem.task == "matrix":
        return partial(import_module("sklearn.metrics").euclidean_distances, queries, data)
    neighbors = import_module(f"{package}.neighbors")
    if problem.task == "classify":
        model = neighbors.KNeighborsClassifier(problem.k, algorithm="brute")
        return lambda: model.fit(data, arrays["labels"]).predict(queries)
    return partial(neighbors.NearestNeighbors(algorithm="brute").fit(data).kneighbors, queries, problem.k)


def _grid_search(problem: Problem, arrays: Arrays) -> Run:
    from sklearn.model_selection import GridSearchCV
    from sklearn.neighbors import KNeighborsClassifier

    # The classifier uses every core by itself.
    grid = GridSearchCV(KNeighborsClassifier(algorithm="brute"), {"n_neighbors": range(1, problem.k + 1)}, refit=False)
    return lambda: grid.fit(arrays["data"], arrays["labels"]).cv_results_["mean_test_score"]


def _kd_tree(problem: Problem, arrays: Arrays) -> Run:
    from scipy.spatial import cKDTree

    return partial(cKDTree(arrays["data"]).query, arrays["queries"], problem.k, workers=-1)


def _usearch(problem: Problem, arrays: Arrays) -> Run:
    from usearch.index import MetricKind, search

    data, queries = (arrays[name].view(np.uint8) for name in ("data", "queries"))

    def run() -> tuple[np.ndarray, np.ndarray]:
        matches = search(data, queries, problem.k, MetricKind.Hamming, exact=True)
        return matches.distances, matches.keys

    return run


def _searches(metric: str) -> Callable[[Problem], bool]:
    return lambda problem: problem.metric == metric and problem.task in ("search", "classify")


def _usearch_enters(problem: Problem) -> bool:
    # It holds every distance at once, in 16 bytes each.
    return problem.metric == "hamming" and 16 * problem.rows * problem.queries < 2**31


_PEERS = [
    Contender("FAISS", "faiss", lambda problem: problem.task != "sweep", _faiss, squares=True),
    Contender("FAISS, small blocks", "faiss", _searches("hamming"), _faiss_with_small_blocks),
    Contender(
        "scikit-learn",
        "sklearn",
        lambda problem: problem.metric == "euclidean" and problem.task not in ("top_k", "sweep"),
        partial(_scikit_learn, "sklearn"),
    ),
    Contender("GridSearchCV", "sklearn", lambda problem: problem.task == "sweep", _grid_search),
    Contender("intelex", "sklearnex", _searches("euclidean"), partial(_scikit_learn, "sklearnex")),
    Contender(
        "cKDTree",
        "scipy",
        lambda problem: _searches("euclidean")(problem) and problem.columns <= _WIDEST_FOR_TREES,
        _kd_tree,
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
