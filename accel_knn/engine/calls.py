"""From the arguments of a public call to a checked `Search`, and from its positions back to the user's ids."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..corpus import Corpus, places
from ..corpus.id_lists import as_row_lists
from ..corpus.ids import Ids
from ..corpus.snapshot import Snapshot
from ..inputs import Rows, as_rows
from ..inputs.groups import Groups, as_groups, naming_clouds
from ..inputs.validation import check_k
from ..metrics import Metric
from ..neighbors import Neighbors
from ..runtime.job import Job
from .driver import Search
from .groups import nearest_in_groups

IdsLike = ArrayLike | Iterable[int] | Iterable[str]
IdLists = ArrayLike | Iterable[IdsLike]


class Filters(NamedTuple):
    """The arguments that narrow a search, as the user gave them."""

    mask: ArrayLike | None = None
    exclude: IdLists | None = None
    candidates: IdLists | None = None


def open_rows(
    data: Any, queries: Any, labels: Any, query_labels: Any, metric: Metric, backend: str, job: Job
) -> tuple[Snapshot, Rows | None, Groups | None]:
    """The arguments of a search that has no index."""
    rows = as_rows(data, "data", dimensions=(2, 3), column_order=metric.column_order, kept=True)
    with naming_clouds(rows):
        corpus = Corpus.in_place(rows, "data", metric, backend, job)
    snapshot = Snapshot(corpus, Ids.row_numbers(len(rows)), rows.column_names)
    asked = None if queries is None else snapshot.rows_from(queries, "queries", (1, 2, 3))
    return snapshot, asked, as_groups(rows, asked, labels, query_labels)


def search_groups(
    corpus: Corpus, queries: Rows | None, groups: Groups, k: int, job: Job, may_fall_short: bool = False
) -> Neighbors:
    """The result has the shape that the queries were given in."""
    asked = corpus.rows if queries is None else queries
    with naming_clouds(asked):
        checked = Search.checked(corpus, queries, "queries", None, job)
    k = check_k(k, None)
    if not may_fall_short:
        groups.check_k(k, leaves_self_out=queries is None)
    with job.running("Searching", groups.pairs):
        found = nearest_in_groups(checked, groups, k, job)
    return Neighbors(*(each.reshape(*asked.leading_shape, k) for each in found))


def search_snapshot(
    snapshot: Snapshot, queries: ArrayLike | Rows | None, k: int, filters: Filters, job: Job
) -> Neighbors:
    checked, one_query = check_search(snapshot, queries, filters, job)
    if checked.mask is not None and filters.mask is None:
        check_k(k, len(snapshot.ids))  # The driver's message would speak of a mask, which only hides removed rows.
    with job.running("Searching", checked.pairs):
        distances, positions = checked.nearest(k, job)
    found = Neighbors(distances, snapshot.ids_at(positions))
    return found.of(0) if one_query else found


def check_search(
    snapshot: Snapshot, queries: ArrayLike | Rows | None, filters: Filters, job: Job | None = None
) -> tuple[Search, bool]:
    """The search, and whether its queries were given as one 1-D row."""
    rows = None if queries is None else snapshot.rows_from(queries, "queries")
    one_query = rows is not None and not rows.leading_shape
    checked = Search.checked(snapshot.corpus, rows, "queries", snapshot.allowed(filters.mask), job)
    count = len(checked.queries)
    if filters.exclude is not None:
        checked = checked.excluding(as_row_lists(filters.exclude, "exclude", snapshot.ids, count, one_query))
    if filters.candidates is not None:
        checked = checked.among(as_row_lists(filters.candidates, "candidates", snapshot.ids, count, one_query))
    return checked, one_query


def moved_beside(queries: Rows, result: Iterable[np.ndarray]) -> list[np.ndarray]:
    """A result from the host, moved to the GPU that holds the queries if one does."""
    return [places.moved_to(queries.card, part, "Lower the radius.") for part in result]
