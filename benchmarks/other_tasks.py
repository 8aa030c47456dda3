"""The tasks whose answer is not a list of the k nearest rows: matrices, radius searches and the estimators."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import accel_knn as ak
from accel_knn.bench.contenders import BY_BLOCKS, indices_alone, peers_for
from accel_knn.bench.workloads import Answer, Arrays, Contender, Problem, Run, TimedTask, one_array

from .search_tasks import Build, checked_graph, checked_search, score_values

_FOLDS = 5


def _task(
    job: Callable[[str, Problem, Arrays], Run],
    peers: Callable[[Problem], list[Contender]],
    read: Callable[[Any], Answer] = one_array,
    peers_tolerance: float = 0.0,
    **fields: Any,
) -> TimedTask:
    """`job` is our way, given the name of a back end. On the NumPy one it is the reference."""
    ours, reference = (Contender("accel_knn", "accel_knn", partial(job, name), read) for name in ("numba", "numpy"))
    score = partial(score_values, tolerance=peers_tolerance)
    return replace(TimedTask(lambda problem: [ours, *peers(problem)], reference, score), **fields)


def _reference(build: Build) -> Contender:
    return Contender("accel_knn", "accel_knn", build)


def _on_top_of_peers(job: Callable[[Build, Problem, Arrays], Run], problem: Problem) -> list[Contender]:
    return [replace(peer, build=partial(job, peer.build), read=one_array) for peer in peers_for(problem)]


# The Euclidean matrix, and the k smallest entries of each of its rows.


def _our_matrix(backend: str, problem: Problem, arrays: Arrays) -> Run:
    return lambda chosen: ak.pairwise_distances(arrays["queries"][chosen], arrays["data"], backend=backend)


def _our_symmetric_matrix(problem: Problem, arrays: Arrays) -> Run:
    return lambda every_row: ak.pairwise_distances(arrays["data"], backend="numba")


def _faiss_squares(problem: Problem, arrays: Arrays) -> Run:
    import faiss

    x, y = (arrays[name].astype(np.float32, copy=False) for name in ("queries", "data"))
    return lambda chosen: faiss.pairwise_distances(x[chosen], y)


def _roots(squares: np.ndarray) -> Answer:
    return (np.sqrt(np.abs(squares, out=squares), out=squares),)


def _scikit_learn_matrix(problem: Problem, arrays: Arrays) -> Run:
    from sklearn.metrics import euclidean_distances

    others = None if arrays["data"] is arrays["queries"] else arrays["data"]
    return lambda chosen: euclidean_distances(arrays["queries"][chosen], others)


MATRIX = _task(
    _our_matrix,
    lambda problem: [
        Contender("FAISS", "faiss", _faiss_squares, _roots, "squares only"),
        Contender("scikit-learn", "sklearn", _scikit_learn_matrix),
    ],
    peers_tolerance=1e-5,
    tolerance=1e-5,
    judged_queries=32,
)
SYMMETRIC_MATRIX = replace(
    MATRIX,
    contenders=lambda problem: [
        replace(each, build=_our_symmetric_matrix) if each.ours else each for each in MATRIX.contenders(problem)
    ],
)


def _our_top_k(backend: str, problem: Problem, arrays: Arrays) -> Run:
    return lambda chosen: ak.top_k(arrays["queries"][chosen], problem.k, backend=backend)


def _faiss_top_k(problem: Problem, arrays: Arrays) -> Run:
    import faiss

    return lambda chosen: faiss.kmin(arrays["queries"][chosen], problem.k)


TOP_K = _task(_our_top_k, lambda problem: [Contender("FAISS", "faiss", _faiss_top_k, tuple)], read=tuple)


# A radius search, nearest first. Its lists differ in length, so each is judged by checksums.


def _our_radius_search(backend: str, problem: Problem, arrays: Arrays) -> Run:
    index = ak.Index(arrays["data"], backend=backend)
    return lambda chosen: index.radius_search(arrays["queries"][chosen], arrays["radius"])


def _scikit_learn_radius_search(problem: Problem, arrays: Arrays) -> Run:
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(algorithm="brute").fit(arrays["data"])
    return lambda chosen: model.radius_neighbors(arrays["queries"][chosen], arrays["radius"], sort_results=True)


def _checksums(lists: Any) -> np.ndarray:
    return np.array([zlib.crc32(entries.tobytes()) for entries in lists])


def _checksums_of_rows(found: Any) -> Answer:
    return (_checksums(np.sort(rows).astype(np.int64) for rows in found[1]),)


def _checksums_of_rows_order_and_distances(found: ak.RadiusNeighbors) -> Answer:
    distances, rows = (np.split(part, found.offsets[1:-1]) for part in (found.distances, found.indices))
    return *_checksums_of_rows((distances, rows)), _checksums(rows), _checksums(distances)


RADIUS_SEARCH = _task(
    _our_radius_search,
    lambda problem: [Contender("scikit-learn", "sklearn", _scikit_learn_radius_search, _checksums_of_rows)],
    read=_checksums_of_rows_order_and_distances,
)


# Classification. Every side gives a tied vote to the lowest class, as scikit-learn does.


def _our_classifier(backend: str, problem: Problem, arrays: Arrays) -> Run:
    model = ak.KNeighborsClassifier(problem.k, ties="lowest", backend=backend).fit(arrays["data"], arrays["labels"])
    return lambda chosen: model.predict(arrays["queries"][chosen])


def _votes(found: Any, labels: np.ndarray) -> np.ndarray:
    """Queries × k × classes: whether that neighbour is of that class."""
    return labels[indices_alone(found)[0]][:, :, None] == np.arange(labels.max() + 1)


def _peer_classifier(build: Build, problem: Problem, arrays: Arrays) -> Run:
    search = build(problem, arrays)
    return lambda chosen: _votes(search(chosen), arrays["labels"]).sum(axis=1).argmax(axis=1)


CLASSIFY = _task(_our_classifier, partial(_on_top_of_peers, _peer_classifier))


# The cross-validated accuracy of every k up to the problem's.


def _our_sweep(backend: str, problem: Problem, arrays: Arrays) -> Run:
    model = ak.KNeighborsClassifier(ties="lowest", backend=backend)
    return lambda _: ak.sweep_k(model, arrays["data"], arrays["labels"], arrays["queries"], cv=_FOLDS).mean_scores


def _over_folds(scores: Callable[..., np.ndarray], arrays: Arrays) -> Run:
    from sklearn.model_selection import StratifiedKFold

    rows, labels = arrays["data"], arrays["labels"]
    folds = list(StratifiedKFold(_FOLDS).split(rows, labels))
    return lambda _: np.mean([scores(rows[a], labels[a], rows[b], labels[b]) for a, b in folds], axis=0)


def _cached_graph_sweep(problem: Problem, arrays: Arrays) -> Run:
    """scikit-learn's recipe, but with the held-out rows' graph kept too, which its `Pipeline(memory=...)` remakes."""
    from sklearn.neighbors import KNeighborsClassifier, KNeighborsTransformer

    def scores(rows: np.ndarray, labels: np.ndarray, held_out: np.ndarray, truth: np.ndarray) -> list[float]:
        transformer = KNeighborsTransformer(n_neighbors=problem.k, algorithm="brute")
        graph = transformer.fit_transform(rows)
        held_out_graph = transformer.transform(held_out)
        models = (KNeighborsClassifier(k, metric="precomputed") for k in arrays["queries"])
        return [model.fit(graph, labels).score(held_out_graph, truth) for model in models]

    return _over_folds(scores, arrays)


def _peer_sweep(build: Build, problem: Problem, arrays: Arrays) -> Run:
    """One search for each fold, and running totals of the votes."""

    def scores(rows: np.ndarray, labels: np.ndarray, held_out: np.ndarray, truth: np.ndarray) -> np.ndarray:
        found = build(problem, {"data": rows, "queries": held_out})(slice(None))
        return (_votes(found, labels).cumsum(axis=1).argmax(axis=2) == truth[:, None]).mean(axis=0)

    return _over_folds(scores, arrays)


def _sweep_peers(problem: Problem) -> list[Contender]:
    """A sweep cannot be cut short, so only the scans by matrix products enter."""
    scans = [peer for peer in _on_top_of_peers(_peer_sweep, problem) if peer.queries_per_core == BY_BLOCKS]
    cached = Contender("scikit-learn", "sklearn", _cached_graph_sweep, setting="cached KNeighborsTransformer")
    return [cached, *(replace(peer, queries_per_core=None) for peer in scans)]


def _reference_sweep(problem: Problem, arrays: Arrays) -> Run:
    return _peer_sweep(checked_search, problem, arrays)(slice(None)).__getitem__


SWEEP = _task(_our_sweep, _sweep_peers, peers_tolerance=1e-9, reference=_reference(_reference_sweep), tolerance=1e-12)


# Outliers and imputation.


def _our_outlier_factors(backend: str, problem: Problem, arrays: Arrays) -> Run:
    return lambda _: ak.LocalOutlierFactor(problem.k, backend=backend).fit(arrays["data"]).negative_outlier_factor_


def _scikit_learn_outlier_factors(algorithm: str, problem: Problem, arrays: Arrays) -> Run:
    from sklearn.neighbors import LocalOutlierFactor

    model = LocalOutlierFactor(problem.k, algorithm=algorithm, n_jobs=-1)
    return lambda _: model.fit(arrays["data"]).negative_outlier_factor_


def _reference_outlier_factors(problem: Problem, arrays: Arrays) -> Run:
    distances, rows = checked_graph(problem, arrays)
    density = 1 / (np.maximum(distances, distances[rows, -1]).mean(axis=1) + 1e-10)
    return (-density[rows].mean(axis=1) / density).__getitem__


OUTLIERS = _task(
    _our_outlier_factors,
    lambda problem: [
        Contender("scikit-learn", "sklearn", partial(_scikit_learn_outlier_factors, algorithm), setting=setting)
        for algorithm, setting in (("kd_tree", "k-d tree"), ("brute", "scan"))
    ],
    peers_tolerance=1e-6,
    reference=_reference(_reference_outlier_factors),
    tolerance=1e-12,
)


def _our_imputer(backend: str, problem: Problem, arrays: Arrays) -> Run:
    model = ak.KNNImputer(n_neighbors=problem.k, backend=backend).fit(arrays["data"])
    return lambda chosen: model.transform(arrays["queries"][chosen])


def _scikit_learn_imputer(problem: Problem, arrays: Arrays) -> Run:
    from sklearn.impute import KNNImputer

    model = KNNImputer(n_neighbors=problem.k).fit(arrays["data"])
    return lambda chosen: model.transform(arrays["queries"][chosen])


IMPUTE = _task(
    _our_imputer,
    lambda problem: [Contender("scikit-learn", "sklearn", _scikit_learn_imputer, queries_per_core=BY_BLOCKS)],
    peers_tolerance=1e-6,
)
