"""The contenders for a search of the k nearest rows: our back ends, and each peer with the settings worth trying."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ..index import Index
from .workloads import Answer, Arrays, Contender, Problem, Run

Find = Callable[[np.ndarray], Any]  # from queries to (distances, indices)

# A scan by matrix products reaches its full speed only on blocks of queries. The others take one query at a time.
BY_BLOCKS = 256
ONE_BY_ONE = 16

_FAISS_METRICS = {
    "euclidean": "METRIC_L2",
    "cosine": "METRIC_INNER_PRODUCT",
    "inner_product": "METRIC_INNER_PRODUCT",
    "manhattan": "METRIC_L1",
    "chebyshev": "METRIC_Linf",
}
_FAISS_BLOCKS = [(4096, 1024), (512, 4096)]  # queries × rows in one matrix product; the first is its default
_FAISS_BIT_BLOCK_BYTES = 2**19
_NORM_ORDERS = {"euclidean": 2, "cosine": 2, "manhattan": 1, "chebyshev": np.inf}
_SCIPY_TREES: dict[str, dict[str, Any]] = {
    "quick build": {"balanced_tree": False, "compact_nodes": False, "leafsize": 32},
    "unbalanced": {"balanced_tree": False, "leafsize": 32},
    "balanced": {},
}
_PYKDTREE_MAX_COLUMNS = 127  # It refuses more columns.


def indices_and_distances(found: Any) -> Answer:
    return found.indices, found.distances


def indices_alone(found: Any) -> Answer:
    """A peer is judged by the rows that it names, whatever distances it gives them."""
    indices = np.asarray(found[1], np.int64)
    return (indices.reshape(len(indices), -1),)


def our_contender(build: Callable[[Problem, Arrays], Run], setting: str = "") -> Contender:
    return Contender("accel_knn", "accel_knn", build, indices_and_distances, setting)


def our_search(problem: Problem, arrays: Arrays, backend: str = "numba", prepared: bool = False) -> Run:
    index = Index(arrays["data"], metric=problem.metric, backend=backend, n_jobs=problem.jobs)
    if prepared:
        index.prepare()
    return lambda chosen: index.search(arrays["queries"][chosen], problem.k)


REFERENCE_SEARCH = our_contender(partial(our_search, backend="numpy"))


def peers_for(problem: Problem) -> list[Contender]:
    """Every peer that has the metric. Trees enter at every width, since they often win on real tables."""
    trees = (replace(peer, family="trees") for peer in _tree_peers(problem))
    return [*_faiss_peers(problem), *_scikit_learn_peers(problem), *trees, *_bit_peers(problem)]


def _faiss_peers(problem: Problem) -> Iterator[Contender]:
    if problem.metric in _FAISS_METRICS:
        yield _peer("FAISS", "faiss", partial(_faiss, None), "no blocks", ONE_BY_ONE)
    if problem.metric in ("euclidean", "cosine", "inner_product"):
        for blocks in _FAISS_BLOCKS:
            yield _peer("FAISS", "faiss", partial(_faiss, blocks), "blocks of {} × {}".format(*blocks), BY_BLOCKS)


def _scikit_learn_peers(problem: Problem) -> Iterator[Contender]:
    if problem.metric in _NORM_ORDERS:
        yield _peer("scikit-learn", "sklearn", partial(_scikit_learn, "sklearn", "brute"), "scan", BY_BLOCKS)
        yield _peer("intelex", "sklearnex", partial(_scikit_learn, "sklearnex", "brute"), "scan", BY_BLOCKS)
    if problem.metric == "haversine":
        yield _peer("BallTree", "sklearn", partial(_scikit_learn, "sklearn", "ball_tree"), "", BY_BLOCKS)


def _tree_peers(problem: Problem) -> Iterator[Contender]:
    if problem.metric not in _NORM_ORDERS:
        return
    for setting, options in _SCIPY_TREES.items():
        yield _peer("cKDTree", "scipy", partial(_scipy_tree, options, problem.threads), setting, ONE_BY_ONE)
    if (problem.batch or problem.queries) < 1000:  # Starting its threads can take longer than so few queries do.
        yield _peer("cKDTree", "scipy", partial(_scipy_tree, _SCIPY_TREES["unbalanced"], 1), "one thread", ONE_BY_ONE)
    if _NORM_ORDERS[problem.metric] == 2:
        yield _peer("intelex", "sklearnex", partial(_scikit_learn, "sklearnex", "kd_tree"), "k-d tree", ONE_BY_ONE)
        if problem.columns <= _PYKDTREE_MAX_COLUMNS:
            yield _peer("pykdtree", "pykdtree", _pykdtree, "", ONE_BY_ONE)


def _bit_peers(problem: Problem) -> Iterator[Contender]:
    if problem.metric != "hamming":
        return
    yield _peer("FAISS", "faiss", partial(_faiss_bits, False), "default blocks", BY_BLOCKS // 4)
    yield _peer("FAISS", "faiss", partial(_faiss_bits, True), "blocks that fit the cache", BY_BLOCKS // 4)
    if 16 * problem.rows * problem.queries < 2**31:  # It holds every distance at once, in 16 bytes each.
        yield _peer("USearch", "usearch", _usearch, "", ONE_BY_ONE)


def _peer(library: str, module: str, index: Callable[..., Find], setting: str, queries_per_core: int) -> Contender:
    return Contender(library, module, partial(_peer_search, index), indices_alone, setting, queries_per_core)


def _peer_search(index: Callable[[Problem, np.ndarray], Find], problem: Problem, arrays: Arrays) -> Run:
    convert = {"hamming": _as_bytes, "cosine": _as_unit_vectors}.get(problem.metric, _as_floats)
    find = index(problem, convert(arrays["data"]))
    return lambda chosen: find(convert(arrays["queries"][chosen]))


def _as_floats(rows: np.ndarray) -> np.ndarray:
    return rows if rows.dtype.char in "fd" else rows.astype(np.promote_types(rows.dtype, np.float32))


def _as_unit_vectors(rows: np.ndarray) -> np.ndarray:
    """The peers' quickest way to cosine neighbours."""
    rows = _as_floats(rows)
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]


def _as_bytes(rows: np.ndarray) -> np.ndarray:
    return np.packbits(rows, axis=1) if rows.dtype == bool else rows.view(np.uint8)


def _faiss(blocks: tuple[int, int] | None, problem: Problem, rows: np.ndarray) -> Find:
    faiss = import_module("faiss")
    # By default it chooses between its two loops by the number of queries. Each is tried by itself instead.
    faiss.cvar.distance_compute_blas_threshold = 0 if blocks else 2**31 - 1
    if blocks:
        faiss.cvar.distance_compute_blas_query_bs, faiss.cvar.distance_compute_blas_database_bs = blocks
    index = faiss.IndexFlat(rows.shape[1], getattr(faiss, _FAISS_METRICS[problem.metric]))
    index.add(rows)
    return partial(index.search, k=problem.k)


def _faiss_bits(small_blocks: bool, problem: Problem, rows: np.ndarray) -> Find:
    faiss = import_module("faiss")
    index = faiss.IndexBinaryFlat(8 * rows.shape[1])
    faiss.cvar.hamming_batch_size = 65_536  # its default, which overflows the cache when rows are long
    if small_blocks:
        faiss.cvar.hamming_batch_size = max(1, _FAISS_BIT_BLOCK_BYTES // rows.shape[1])
        index.query_batch_size = problem.queries
    index.add(rows)
    return partial(index.search, k=problem.k)


def _scikit_learn(package: str, algorithm: str, problem: Problem, rows: np.ndarray) -> Find:
    model = import_module(f"{package}.neighbors").NearestNeighbors(
        n_neighbors=problem.k,
        algorithm=algorithm,
        metric=problem.metric.replace("cosine", "euclidean"),
        n_jobs=problem.threads if algorithm == "ball_tree" else problem.jobs and problem.threads,
    )
    return model.fit(rows).kneighbors


def _scipy_tree(options: dict[str, Any], workers: int, problem: Problem, rows: np.ndarray) -> Find:
    tree = import_module("scipy.spatial").cKDTree(rows, **options)
    return partial(tree.query, k=problem.k, p=_NORM_ORDERS[problem.metric], workers=workers)


def _pykdtree(problem: Problem, rows: np.ndarray) -> Find:
    tree = import_module("pykdtree.kdtree").KDTree(rows, leafsize=32)
    return lambda queries: tree.query(queries.astype(rows.dtype, copy=False), problem.k)


def _usearch(problem: Problem, rows: np.ndarray) -> Find:
    usearch = import_module("usearch.index")

    def find(queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        matches = usearch.search(
            rows, queries, problem.k, usearch.MetricKind.Hamming, exact=True, threads=problem.threads
        )
        return matches.distances, np.atleast_2d(matches.keys)

    return find
