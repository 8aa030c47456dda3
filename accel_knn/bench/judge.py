"""Checks answers. Ours must be right; a peer's wrong ones are counted, and a tie is never held against it."""

import time
from typing import Any

import numpy as np

import accel_knn as ak

from .contenders import Contender, our_contender
from .workloads import Arrays, Problem

SAMPLE_QUERIES = 32


class Judge:
    """Holds the reference's answer to a sample of the queries. For searches, ours stands in for it on the rest."""

    def __init__(self, problem: Problem, arrays: Arrays) -> None:
        self._problem, self._arrays = problem, arrays
        self._sample = np.unique(np.linspace(0, problem.all_queries - 1, SAMPLE_QUERIES).astype(int))
        start = time.perf_counter()
        self._reference = self._solve(self._sample, "numpy")
        self.reference_seconds = (time.perf_counter() - start) * problem.all_queries / len(self._sample)
        if problem.task not in ("matrix", "sweep"):
            self._exact = self._solve(slice(None), "auto")
            self._require_same([part[self._sample] for part in self._exact], self._reference)

    def wrong_share(self, contender: Contender, answer: Any) -> float:
        """Of the queries, of a matrix's sampled entries, or of a sweep's scores."""
        problem = self._problem
        if problem.task == "matrix":
            sampled = np.sqrt(np.abs(answer[self._sample])) if contender.squares else answer[self._sample]
            wrong = ~np.isclose(sampled, self._reference, rtol=1e-5, atol=0)
        elif problem.task == "sweep":
            wrong = answer != self._reference
        elif problem.task == "classify":
            votes = self._arrays["labels"][self._exact.indices]
            most = (votes[:, :, None] == votes[:, None, :]).sum(axis=2).max(axis=1)
            wrong = (votes == answer[:, None]).sum(axis=1) < most
        else:
            found = [np.concatenate([np.reshape(call[part], (-1, problem.k)) for call in answer]) for part in (0, 1)]
            if contender.ours:
                self._require_same(found, self._exact)
            wrong = self._misses(found[1].astype(np.int64))
        if contender.ours and wrong.any():
            raise AssertionError(f"{contender.name} gave a wrong answer.")
        return float(wrong.mean())

    def _solve(self, queries: np.ndarray | slice, backend: str) -> Any:
        problem, arrays = self._problem, self._arrays
        if problem.task == "sweep":  # has no sample: every score depends on every row
            return our_contender(backend).prepare(problem, arrays)()
        if problem.task == "top_k":
            return ak.top_k(arrays["matrix"][queries], problem.k, backend=backend)
        chosen = arrays["queries"][queries]
        if problem.task == "matrix":
            return ak.pairwise_distances(chosen, arrays["data"], metric=problem.metric, backend=backend)
        own = int(problem.task == "own")  # each query is then its own first neighbour
        found = ak.search(arrays["data"], chosen, problem.k + own, metric=problem.metric, backend=backend)
        return ak.Neighbors(found.distances[:, own:], found.indices[:, own:])

    def _misses(self, indices: np.ndarray) -> np.ndarray:
        """For each query, whether the rows given are farther than the nearest, by the reference's measure."""
        problem, arrays = self._problem, self._arrays
        missed = np.zeros(len(indices), bool)
        for query in np.flatnonzero((np.sort(indices) != np.sort(self._exact.indices)).any(axis=1)):
            if problem.task == "top_k":
                distances = np.sort(arrays["matrix"][query, indices[query]])
            else:
                rows, point = arrays["data"][indices[query]], arrays["queries"][query]
                distances = ak.search(rows, point, problem.k, metric=problem.metric, backend="numpy").distances
            if (distances < self._exact.distances[query]).any() and len(set(indices[query])) == problem.k:
                raise AssertionError(f"A peer found a nearer row than we did, for query {query}.")
            missed[query] = (distances != self._exact.distances[query]).any()
        return missed

    @staticmethod
    def _require_same(answer: Any, expected: Any) -> None:
        if not all(np.array_equal(got, wanted) for got, wanted in zip(answer, expected, strict=True)):
            raise AssertionError("Our answer differs from the reference's.")
