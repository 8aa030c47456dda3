"""Checks the answers of the timed calls. Ours must be right, and a peer's wrong ones are counted."""

import time

import numpy as np

from ..index import search
from ..runtime.memory import spans
from .worker import joined
from .workloads import Answer, Arrays, Problem, Score, TimedTask

# The reference is slow, so it gets as many queries as this many values allow, within the two limits.
_REFERENCE_VALUES = 2 * 10**8
_REFERENCE_QUERIES = (8, 64)


class WrongAnswerError(RuntimeError):
    """accel_knn's own answer is wrong, so its time means nothing."""


class Judge:
    """Checks our answer against the reference's on a sample, and the peers' against ours on a larger one."""

    def __init__(self, task: TimedTask, problem: Problem, arrays: Arrays) -> None:
        self._task = task
        self._problem = problem
        self._arrays = arrays
        self._ours: Answer | None = None
        total = arrays["queries"].shape[0]
        # A slow peer answers only the first queries, so half of the judged ones lie there.
        half = task.judged_queries // 2
        self.judged = np.union1d(np.arange(min(total, half)), _evenly_spaced(total, half))
        count = int(np.clip(_REFERENCE_VALUES // max(1, arrays["data"].size), *_REFERENCE_QUERIES))
        self._sample = _evenly_spaced(len(self.judged), count)  # places among the judged queries
        start = time.perf_counter()
        self._expected = self._reference_answer(self.judged[self._sample], total)
        self.reference_seconds = (time.perf_counter() - start) * (problem.batch or total) / len(self._sample)

    def accept_ours(self, answer: Answer) -> None:
        if not self._agree(tuple(part[self._sample] for part in answer), self._expected):
            raise WrongAnswerError("Our answer differs from the reference's.")
        if self._ours and not self._agree(answer, self._ours):
            raise WrongAnswerError("Two of our answers differ.")
        self._ours = answer

    def score(self, answer: Answer) -> Score:
        """A peer's answer, which may cover only the first queries."""
        assert self._ours
        count = len(answer[0])
        ours = tuple(part[:count] for part in self._ours)
        return self._task.score(self._problem, self._arrays, self.judged[:count], ours, answer)

    def _reference_answer(self, queries: np.ndarray, total: int) -> Answer:
        reference = self._task.reference
        run = reference.build(self._problem, self._arrays)
        if not self._task.changes_the_index:
            return reference.read(run(queries))
        whole = joined([reference.read(run(batch)) for batch in spans(total, self._problem.batch or total)])
        return tuple(part[queries] for part in whole)

    def _agree(self, answer: Answer, expected: Answer) -> bool:
        return all(
            given.shape == wanted.shape and np.allclose(given, wanted, rtol=self._task.tolerance, atol=0)
            for given, wanted in zip(answer, expected, strict=True)
        )


def score_neighbors(problem: Problem, arrays: Arrays, queries: np.ndarray, ours: Answer, given: Answer) -> Score:
    """A peer's rows are wrong if they are farther than ours by the reference's measure. So no tie counts against it."""
    true_rows, true_distances = ours
    k = true_rows.shape[1]
    hits = np.full(len(queries), k)
    for place in np.flatnonzero((np.sort(given[0]) != np.sort(true_rows)).any(axis=1)):
        rows = np.unique(given[0][place])
        rows = rows[(rows >= 0) & (rows < arrays["data"].shape[0])]  # A peer may pad its list, or repeat a row.
        if not len(rows):
            hits[place] = 0
            continue
        query = arrays["queries"][queries[place : place + 1]]
        distances = search(arrays["data"][rows], query, len(rows), metric=problem.metric, backend="numpy").distances[0]
        if (distances < true_distances[place, : len(rows)]).any():
            raise WrongAnswerError(f"A peer found a nearer row than we did, for query {queries[place]}.")
        # Rows that tie with the k-th count only for the places that such rows hold in the true list.
        last = true_distances[place, -1]
        hits[place] = (distances < last).sum() + min((distances == last).sum(), (true_distances[place] == last).sum())
    return Score(float((hits < k).mean()), float(hits.mean() / k))


def _evenly_spaced(total: int, count: int) -> np.ndarray:
    return np.unique(np.linspace(0, total - 1, count).astype(int))
