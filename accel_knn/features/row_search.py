"""Searches a model's rows, in which a category is a code, as if each had a coordinate for every level."""

from typing import Any

import numpy as np

from ..index import Index
from ..metrics import metric_named
from ..neighbors import Neighbors
from ..runtime.cached import cached_property
from ..runtime.memory import COPIED_BYTES, MB, spans
from .cleaning import Cleaning
from .coded_search import CodedSearch, categories_to_code

# Larger one-hot rows are held sparse. On 100,000 rows of 300 coordinates, a Euclidean search of those took 1.0 to 1.2
# times as long, and a Manhattan search 0.3 to 0.6 times (Zen 3).
DENSE_ONE_HOT_MAX_BYTES = 128 * MB


class RowSearch:
    """Rows and queries are as `Cleaning.scaled` gives them. `machine` has the back end and the count of threads."""

    def __init__(self, rows: np.ndarray, cleaning: Cleaning, metric: str, p: float | None, **machine: Any) -> None:
        self._rows = rows
        self._cleaning = cleaning
        self._metric = metric_named(metric, p)
        self._machine = machine
        coded = categories_to_code(cleaning, len(rows), self._metric)
        self._coded = CodedSearch(rows, cleaning, coded, self._metric, **machine) if coded else None
        is_large = 8 * len(rows) * cleaning.width > DENSE_ONE_HOT_MAX_BYTES
        is_mostly_zeros = cleaning.width > 16 * (rows.shape[1] + 1)  # An index would make narrower rows dense again.
        takes_sparse = self._metric.overlap is not None and machine["backend"] != "cupy"
        self._is_sparse = is_large and is_mostly_zeros and takes_sparse

    def nearest(self, queries: np.ndarray, k: int) -> Neighbors:
        if self._coded:
            return self._coded.nearest(queries, k, self._one_hot_nearest)
        return self._one_hot_nearest(queries, k)

    def _one_hot_nearest(self, queries: np.ndarray, k: int) -> Neighbors:
        batches = spans(len(queries), COPIED_BYTES // (8 * self._cleaning.width))
        found = [self._index.search(self._coordinates(queries[batch]), k) for batch in batches]
        return Neighbors(*map(np.concatenate, zip(*found, strict=True)))

    @cached_property
    def _index(self) -> Index:
        metric = self._metric
        # Hamming distance needs the rows in a type of its own. The others can borrow them.
        copy = metric.name.endswith("hamming")
        return Index(self._coordinates(self._rows), metric=metric.name, p=metric.p, copy=copy, **self._machine)

    def _coordinates(self, scaled: np.ndarray) -> Any:
        rows: Any = self._cleaning.sparse_one_hot(scaled) if self._is_sparse else self._cleaning.one_hot(scaled)
        if self._metric.name in ("jaccard", "dice"):
            return rows != 0
        if self._metric.name != "cosine":
            return rows
        # Scaling can put a row at the origin, which has no direction. It gets one at right angles to every other.
        if not self._is_sparse:
            return np.column_stack([rows, ~rows.any(axis=1)])
        from scipy.sparse import hstack

        return hstack([rows, np.diff(rows.indptr)[:, None] == 0], "csr")
