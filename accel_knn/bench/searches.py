"""The search that `accel-knn bench` times, and its arrays when they come from the user's files."""

from functools import partial
from typing import Any

import numpy as np

from ..backends import available_backends
from ..index import Index, search
from ..inputs.rows import StoredRows
from ..metrics import Metric
from ..runtime.memory import check_fits
from .comparison import Comparison
from .contenders import REFERENCE_SEARCH, our_contender, our_search, peers_for
from .judge import score_neighbors
from .workloads import Arrays, Contender, Problem, Run, TimedTask, Workload

_ONCE = ", once"
_ROWS_PER_HELD_OUT_QUERY = 5
_COPIES_OF_THE_ROWS = 5  # in the command, in a worker, and in an index that may hold them in two forms


def _search_once(backend: str, problem: Problem, arrays: Arrays) -> Run:
    options: dict[str, Any] = {"metric": problem.metric, "backend": backend, "n_jobs": problem.jobs}
    return lambda chosen: search(arrays["data"], arrays["queries"][chosen], problem.k, **options)


def _contenders(problem: Problem) -> list[Contender]:
    """Each back end enters twice, since someone who searches only once prepares no index."""
    ours = []
    for backend in (backend for backend in available_backends() if backend != "numpy"):
        ours.append(our_contender(partial(our_search, backend=backend, prepared=True), backend))
        ours.append(our_contender(partial(_search_once, backend), backend + _ONCE))
    return [*ours, *peers_for(problem)]


ON_EVERY_BACKEND = TimedTask(_contenders, REFERENCE_SEARCH, score_neighbors)


def standings(comparison: Comparison, hopeless: float) -> tuple[list[dict[str, Any]], list[str]]:
    """Our back ends and each peer at its best, the fastest first; and the names of those that were left out."""

    def entrant(name: str) -> str:
        return name.removesuffix(_ONCE).replace(",", "") if name.startswith("accel_knn") else name.partition(",")[0]

    results = sorted(comparison.results, key=lambda result: result.search)
    fastest_peer = min((result.search for result in results if not result.ours), default=np.inf)
    lines: dict[str, dict[str, Any]] = {}
    for best in results:
        if best.name.endswith(_ONCE) or (not best.ours and best.search > hopeless * fastest_peer):
            continue
        ways = [way for way in results if entrant(way.name) == entrant(best.name)]
        line = {
            "name": entrant(best.name) if best.ours else best.name,
            "search_seconds": best.search,
            "with_build_seconds": min(way.with_build for way in ways if not way.ours or way.name.endswith(_ONCE)),
            "share_timed": best.share,
            "share_wrong": best.wrong,
            "index_bytes": max(0, best.held_bytes),
        }
        lines.setdefault(entrant(best.name), line)
    everyone = [*(result.name for result in results), *comparison.left_out]
    return list(lines.values()), sorted(set(map(entrant, everyone)) - set(lines))


def users_arrays(
    rows: np.ndarray | StoredRows, queries: np.ndarray | StoredRows | None, most_queries: int, metric: Metric
) -> Arrays:
    """Without queries, random rows are held out. A row that was its own query would be too easy to find."""
    data = _in_memory(rows)
    Index(data, metric=metric.name, backend="numpy")  # Refuses a bad row now, while it has its number in the file.
    if queries is not None:
        if not len(queries):
            raise ValueError("The file of queries has no rows.")
        return {"data": data, "queries": _in_memory(queries)[:most_queries]}
    if len(data) < 2:
        raise ValueError("One row is too few: it takes one to search in and one to search for.")
    count = max(1, min(most_queries, len(data) // _ROWS_PER_HELD_OUT_QUERY))
    held_out = np.random.default_rng(0).choice(len(data), count, replace=False)
    return {"data": np.delete(data, held_out, axis=0), "queries": data[held_out]}


def first_rows(arrays: Arrays, problem: Problem) -> Arrays:
    return {"data": arrays["data"][: problem.rows], "queries": arrays["queries"][: problem.queries]}


def explanation(workload: Workload) -> str:
    """How our quickest back end does one call of a search."""
    problem = workload.problem
    arrays = workload.make(problem)
    index = Index(arrays["data"], metric=problem.metric, backend=available_backends()[-1])
    index.prepare()
    return str(index.explain(arrays["queries"][: problem.batch], problem.k))


def _in_memory(rows: np.ndarray | StoredRows) -> np.ndarray:
    if getattr(rows, "starts", None) is not None:
        raise ValueError("bench compares libraries on dense rows, and these are sparse.")
    size = len(rows) * rows.shape[1] * rows.dtype.itemsize
    check_fits(_COPIES_OF_THE_ROWS * size, "Comparing libraries on these rows", "Save a part of them, and time that.")
    return np.ascontiguousarray(rows[:])
