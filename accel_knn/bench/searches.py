"""The search that `accel-knn bench` times, and its arrays when they come from the user's files."""

from functools import partial

import numpy as np

from ..backends import available_backends
from ..index import Index
from ..inputs.rows import StoredRows
from ..metrics import Metric
from ..runtime.memory import check_fits
from .contenders import REFERENCE_SEARCH, our_contender, our_search, peers_for
from .judge import score_neighbors
from .workloads import Arrays, Contender, Problem, Task, Workload

_ROWS_PER_HELD_OUT_QUERY = 5
_COPIES_OF_THE_ROWS = 5  # in the command, in a worker, and in an index that may hold them in two forms


def _contenders(problem: Problem) -> list[Contender]:
    backends = [backend for backend in available_backends() if backend != "numpy"]
    ours = [our_contender(partial(our_search, backend=backend, prepared=True), backend) for backend in backends]
    return [*ours, *peers_for(problem)]


ON_EVERY_BACKEND = Task(_contenders, REFERENCE_SEARCH, score_neighbors)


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
    size = len(rows) * rows.shape[1] * rows.dtype.itemsize
    check_fits(_COPIES_OF_THE_ROWS * size, "Comparing libraries on these rows", "Save a part of them, and time that.")
    return np.ascontiguousarray(rows[:])
