"""The tasks whose answer is each query's k nearest rows."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import accel_knn as ak
from accel_knn.bench.contenders import (
    BY_BLOCKS,
    ONE_BY_ONE,
    REFERENCE_SEARCH,
    indices_alone,
    our_contender,
    our_search,
    peers_for,
)
from accel_knn.bench.judge import WrongAnswerError, score_neighbors
from accel_knn.bench.workloads import Answer, Arrays, Contender, Problem, Run, Score, TimedTask
from accel_knn.runtime.cores import usable_cores

Build = Callable[[Problem, Arrays], Run]

_CHECKED_QUERIES = 16

PREPARED = our_contender(partial(our_search, prepared=True), "prepared")
UNPREPARED = our_contender(our_search, "not prepared")


def score_values(
    problem: Problem, arrays: Arrays, queries: np.ndarray, ours: Answer, given: Answer, tolerance: float = 0.0
) -> Score:
    """A query is wrong if any of its values differs from ours."""
    alike = np.isclose(given[0], ours[0], rtol=tolerance, atol=0).reshape(len(queries), -1)
    return Score(float(1 - alike.all(axis=1).mean()))


def checked(found: ak.Neighbors, reference: Callable[[np.ndarray], ak.Neighbors]) -> ak.Neighbors:
    """`found`, once it has the reference's bits on a sample of the queries."""
    sample = np.linspace(0, len(found.indices) - 1, _CHECKED_QUERIES).astype(int)
    if not all(np.array_equal(part[sample], true) for part, true in zip(found, reference(sample), strict=True)):
        raise WrongAnswerError("Our answer differs from the reference's.")
    return found


def checked_search(problem: Problem, arrays: Arrays) -> Run:
    """For a job whose answer rests on more neighbours than the reference can find in good time."""
    return lambda _: checked(our_search(problem, arrays)(slice(None)), REFERENCE_SEARCH.build(problem, arrays))


def searched_by(ours: list[Contender], peers: Callable[[Problem], list[Contender]] = lambda problem: []) -> TimedTask:
    return TimedTask(lambda problem: [*ours, *peers(problem)], REFERENCE_SEARCH, score_neighbors)


def _on_each_backend(
    search: Callable[..., Run], peers: Callable[[Problem], list[Contender]] = lambda _: []
) -> TimedTask:
    """A task that `search` does, given the name of a back end. On the NumPy one it is the reference."""
    ours = our_contender(partial(search, "numba"))
    return replace(searched_by([ours], peers), reference=our_contender(partial(search, "numpy")))


def _prepared_index(backend: str, problem: Problem, arrays: Arrays) -> ak.Index:
    index = ak.Index(arrays["data"], metric=problem.metric, backend=backend)
    if backend != "numpy":
        index.prepare()
    return index


SEARCH = searched_by([PREPARED], peers_for)
SEARCH_AND_BUILD = searched_by([PREPARED, UNPREPARED], peers_for)
FAISS_SEARCH = searched_by([PREPARED], lambda problem: [each for each in peers_for(problem) if each.module == "faiss"])
OUR_SEARCH = searched_by([PREPARED])


# Our own search in other forms.


def _without_an_index(problem: Problem, arrays: Arrays) -> Run:
    search = partial(ak.search, k=problem.k, metric=problem.metric, backend="numba")
    return lambda chosen: search(arrays["data"], arrays["queries"][chosen])


def _on_threads(threads: int, problem: Problem, arrays: Arrays) -> Run:
    index = _prepared_index("numba", problem, arrays)
    return lambda chosen: index.search(arrays["queries"][chosen], problem.k, n_jobs=threads)


def _excluding(backend: str, problem: Problem, arrays: Arrays) -> Run:
    index = _prepared_index(backend, problem, arrays)
    return lambda chosen: index.search(arrays["queries"][chosen], problem.k, exclude=arrays["exclude"][chosen])


def _after_removal(backend: str, problem: Problem, arrays: Arrays) -> Run:
    index = _prepared_index(backend, problem, arrays)
    index.remove(np.arange(0, len(index), 100))
    return lambda chosen: index.search(arrays["queries"][chosen], problem.k)


NO_INDEX = searched_by([our_contender(_without_an_index)], peers_for)
ONE_THREAD = searched_by([our_contender(partial(_on_threads, 1), "one thread")])
TWO_THREADS = searched_by([our_contender(partial(_on_threads, 2), "two threads")])
EXCLUDING = _on_each_backend(_excluding)
AFTER_REMOVAL = _on_each_backend(_after_removal)


# Each row's nearest other rows.


def _our_graph(problem: Problem, arrays: Arrays) -> Run:
    index = ak.Index(arrays["data"], metric=problem.metric, backend="numba")
    return lambda every_row: index.search(None, problem.k)


def _reference_graph(problem: Problem, arrays: Arrays) -> Run:
    data = arrays["data"]
    return lambda rows: ak.search(
        data, data[rows], problem.k, metric=problem.metric, exclude=rows[:, None], backend="numpy"
    )


def checked_graph(problem: Problem, arrays: Arrays) -> ak.Neighbors:
    return checked(_our_graph(problem, arrays)(slice(None)), _reference_graph(problem, arrays))


def _with_own_row(build: Build, problem: Problem, arrays: Arrays) -> Run:
    return build(replace(problem, k=problem.k + 1), arrays)


def _without_own_row(found: Any) -> Answer:
    """Among duplicates, a row may come late in its own list, or not at all. Then the last of the list is dropped."""
    (indices,) = indices_alone(found)
    is_own = indices == np.arange(len(indices))[:, None]
    return (np.take_along_axis(indices, np.argsort(is_own, axis=1, kind="stable")[:, :-1], axis=1),)


def _nn_descent(problem: Problem, arrays: Arrays) -> Run:
    from pynndescent import NNDescent

    def graph(every_row: slice) -> tuple[np.ndarray, np.ndarray]:
        found = NNDescent(arrays["data"], problem.metric, n_neighbors=problem.k, n_jobs=-1, low_memory=False)
        return found.neighbor_graph[::-1]

    return graph


def _graph_against(peers: Callable[[Problem], list[Contender]]) -> TimedTask:
    def for_graphs(problem: Problem) -> list[Contender]:
        return [
            replace(peer, build=partial(_with_own_row, peer.build), read=_without_own_row) for peer in peers(problem)
        ]

    return replace(searched_by([our_contender(_our_graph)], for_graphs), reference=our_contender(_reference_graph))


GRAPH = _graph_against(peers_for)
GRAPH_AGAINST_PYKDTREE = _graph_against(
    lambda problem: [each for each in peers_for(problem) if each.module == "pykdtree"]
)
GRAPH_AGAINST_APPROXIMATE = _graph_against(lambda problem: [Contender("PyNNDescent", "pynndescent", _nn_descent)])


# Each query is added to the index, and then searched for.


def _our_add_and_search(backend: str, problem: Problem, arrays: Arrays) -> Run:
    index = _prepared_index(backend, problem, arrays)

    def add_and_search(chosen: slice) -> ak.Neighbors:
        index.add(arrays["queries"][chosen])
        return index.search(arrays["queries"][chosen], problem.k)

    return add_and_search


def _faiss_add_and_search(problem: Problem, arrays: Arrays) -> Run:
    import faiss

    faiss.cvar.distance_compute_blas_threshold = 2**31 - 1  # Matrix products do not pay for one query.
    index = faiss.IndexFlatL2(problem.columns)
    index.add(arrays["data"])

    def add_and_search(chosen: slice) -> tuple[np.ndarray, np.ndarray]:
        index.add(arrays["queries"][chosen])
        return index.search(arrays["queries"][chosen], problem.k)

    return add_and_search


ADD_AND_SEARCH = replace(
    _on_each_backend(
        _our_add_and_search, lambda _: [Contender("FAISS", "faiss", _faiss_add_and_search, indices_alone)]
    ),
    score=score_values,
    changes_the_index=True,
)


# Sparse rows of unit length, by cosine distance.


def _sparse_dot_topn(problem: Problem, arrays: Arrays) -> Run:
    from sparse_dot_topn import sp_matmul_topn

    columns = arrays["data"].T.tocsr()
    multiply = partial(sp_matmul_topn, top_n=problem.k, sort=True, n_threads=usable_cores())
    return lambda chosen: (problem.k, multiply(arrays["queries"][chosen], columns))


def _padded_lists(result: tuple[int, Any]) -> Answer:
    """It lists only the rows that share a term with the query, which may be fewer than k."""
    k, products = result
    indices = np.full((products.shape[0], k), -1)
    indices[np.arange(k) < np.diff(products.indptr)[:, None]] = products.indices
    return (indices,)


def _scikit_learn_sparse(problem: Problem, arrays: Arrays) -> Run:
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(n_neighbors=problem.k, metric="cosine", n_jobs=-1).fit(arrays["data"])
    return lambda chosen: model.kneighbors(arrays["queries"][chosen])


SPARSE_SEARCH = searched_by(
    [PREPARED],
    lambda problem: [
        Contender("sparse_dot_topn", "sparse_dot_topn", _sparse_dot_topn, _padded_lists, queries_per_core=BY_BLOCKS),
        Contender("scikit-learn", "sklearn", _scikit_learn_sparse, indices_alone, queries_per_core=BY_BLOCKS),
    ],
)


# Many small clouds of points, each searched for its own points. A cloud takes the place of a query.


def _our_clouds(problem: Problem, arrays: Arrays) -> Run:
    return lambda chosen: ak.search(arrays["data"][chosen], arrays["queries"][chosen], problem.k, backend="numba")


def _reference_clouds(problem: Problem, arrays: Arrays) -> Run:
    def search(chosen: np.ndarray) -> ak.Neighbors:
        found = [ak.search(arrays["data"][i], arrays["queries"][i], problem.k, backend="numpy") for i in chosen]
        return ak.Neighbors(*map(np.stack, zip(*found, strict=True)))

    return search


def _torch_clouds(mode: str, problem: Problem, arrays: Arrays) -> Run:
    import torch

    data, queries = torch.from_numpy(arrays["data"]), torch.from_numpy(arrays["queries"])
    return lambda chosen: torch.cdist(queries[chosen], data[chosen], compute_mode=mode).topk(problem.k, largest=False)


def _torch_indices(found: Any) -> Answer:
    return (found.indices.numpy(),)


def _score_clouds(problem: Problem, arrays: Arrays, clouds: np.ndarray, ours: Answer, given: Answer) -> Score:
    """The share of the points whose neighbours differ from ours, in whatever order."""
    return Score(float((np.sort(given[0]) != np.sort(ours[0])).any(axis=2).mean()))


CLOUDS = TimedTask(
    lambda problem: [
        our_contender(_our_clouds),
        Contender("PyTorch", "torch", partial(_torch_clouds, "use_mm_for_euclid_dist"), _torch_indices, "products"),
        Contender("PyTorch", "torch", partial(_torch_clouds, "donot_use_mm_for_euclid_dist"), _torch_indices, "direct"),
    ],
    our_contender(_reference_clouds),
    _score_clouds,
    judged_queries=200,
)


# Packed bits, by Tanimoto distance.


def _fpsim2(problem: Problem, arrays: Arrays) -> Run:
    from FPSim2.FPSim2lib import GenericSearch

    def in_its_layout(bits: np.ndarray) -> np.ndarray:
        """Each row is its id, its words, and its count of set bits."""
        words = bits.view(np.uint64)
        counts = np.bitwise_count(words).sum(axis=1, dtype=np.uint64)
        return np.column_stack([np.arange(len(words), dtype=np.uint64), words, counts])

    table = in_its_layout(arrays["data"])
    table = table[np.argsort(table[:, -1], kind="stable")]

    def nearest(query: np.ndarray) -> np.ndarray:
        no_threshold, tanimoto = 0.0, 0
        return GenericSearch(query, table, no_threshold, problem.k, tanimoto, 0, len(table))["mol_id"][: problem.k]

    def search(chosen: slice) -> list[np.ndarray]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            return list(pool.map(nearest, in_its_layout(arrays["queries"][chosen])))

    return search


def _by_hamming(build: Build, problem: Problem, arrays: Arrays) -> Run:
    return build(replace(problem, metric="hamming"), arrays)


def _tanimoto_peers(problem: Problem) -> list[Contender]:
    """FAISS has no Tanimoto distance on bits. It is timed on Hamming distance: less work, and another answer."""
    faiss = [peer for peer in peers_for(replace(problem, metric="hamming")) if peer.library == "FAISS"]
    return [
        Contender("FPSim2", "FPSim2", _fpsim2, queries_per_core=ONE_BY_ONE),
        *(replace(peer, library="FAISS by Hamming", build=partial(_by_hamming, peer.build)) for peer in faiss),
    ]


TANIMOTO_SEARCH = searched_by([PREPARED], _tanimoto_peers)
