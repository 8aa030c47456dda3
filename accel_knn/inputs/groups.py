"""Which rows and which queries belong together: the clouds of a 3-D array, or those with the same label."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..runtime.gpu_arrays import to_host
from .bad_rows import BadRowError
from .rows import Rows
from .sparse_rows import starts_from
from .validation import check_k


class Partition(NamedTuple):
    """Rows sorted by group. Group g has those from `offsets[g]` to below `offsets[g + 1]`, in their given order."""

    offsets: np.ndarray
    order: np.ndarray | None = None  # the position of each sorted row, or None if they were given sorted

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)


class Groups(NamedTuple):
    rows: Partition
    queries: Partition
    labels: np.ndarray | None  # None for the clouds of a 3-D array, in each of which the rows are numbered from 0

    @classmethod
    def of(cls, labels: Any, count: int) -> "Groups":
        """For that many rows, which are their own queries."""
        distinct, rows = _partition(labels, "groups", count)
        return cls(rows, rows, distinct)

    def asked_by(self, labels: Any, count: int) -> "Groups":
        """The same rows, for that many other queries."""
        assert self.labels is not None
        asked, by_query = _partition(labels, "query_groups", count)
        if len(asked) and _is_text(asked) != _is_text(self.labels):
            raise TypeError("groups and query_groups must both hold numbers, or both hold text.")
        places = np.searchsorted(self.labels, asked).clip(max=len(self.labels) - 1)
        if len(unknown := asked[self.labels[places] != asked]):
            raise ValueError(f"A query has the group label {unknown[:1].tolist()[0]!r}, which no row has.")
        sizes = np.zeros(len(self.labels), np.int64)
        sizes[places] = by_query.sizes
        return self._replace(queries=Partition(starts_from(sizes), by_query.order))

    @property
    def pairs(self) -> int:
        return int(self.rows.sizes @ self.queries.sizes)

    def check_k(self, k: int, leaves_self_out: bool) -> None:
        """Raise unless every query has that many rows on offer."""
        offered = self.rows.sizes - leaves_self_out
        if len(short := np.flatnonzero((offered < k) & (self.queries.sizes > 0))):
            check_k(k, int(offered[short[0]]), f"{'other ' * leaves_self_out}rows of {self._name(short[0])}")

    def _name(self, group: int) -> str:
        return f"cloud {group}" if self.labels is None else f"group {self.labels[group : group + 1].tolist()[0]!r}"


def as_groups(data: Rows, queries: Rows | None, labels: Any, query_labels: Any) -> Groups | None:
    """None if the search has no groups. With None for `queries`, the rows are their own."""
    if count_clouds(data, data if queries is None else queries, ("data", "queries")) is not None:
        if labels is not None or query_labels is not None:
            raise ValueError("3-D data are grouped by their first axis, so they take no groups or query_groups.")
        return Groups(_clouds_of(data), _clouds_of(data if queries is None else queries), None)
    if labels is None and query_labels is None:
        return None
    if labels is None or (query_labels is None) != (queries is None):
        raise ValueError("Give groups with a label for each row, and query_groups with one for each query, if any.")
    groups = Groups.of(labels, len(data))
    return groups if queries is None else groups.asked_by(query_labels, len(queries))


def count_clouds(first: Rows, second: Rows, names: tuple[str, str]) -> int | None:
    """The length of the first axis if both were given as 3-D arrays, or None if neither was."""
    clouds = first.leading_shape[:-1]
    if clouds != second.leading_shape[:-1]:
        shapes = [(*rows.leading_shape, rows.shape[1]) for rows in (first, second)]
        raise ValueError(
            f"{names[0]} has shape {shapes[0]} and {names[1]} has {shapes[1]}. If one is 3-D (clouds × rows × columns) "
            "both must be, with equally many clouds."
        )
    return clouds[0] if clouds else None


@contextmanager
def naming_clouds(rows: Rows) -> Iterator[None]:
    """Use while rows are checked, so that a bad row of a 3-D array gets its number within its cloud."""
    try:
        yield
    except BadRowError as error:
        if len(rows.leading_shape) == 2:
            cloud, row = divmod(int(error.args[0]), rows.leading_shape[1])
            error.args = row, f"cloud {cloud} of {error.args[1]}"
        raise


def _clouds_of(rows: Rows) -> Partition:
    clouds, size = rows.leading_shape
    return Partition(np.arange(clouds + 1) * size)


def _partition(given: Any, name: str, count: int) -> tuple[np.ndarray, Partition]:
    """The distinct labels in ascending order, and the rows that have each."""
    if isinstance(given, np.ndarray) and hasattr(given, "filled"):
        raise TypeError(f"{name} is a masked array. Fill or drop its masked entries first.")
    labels = np.asarray(to_host(given))
    if labels.dtype.kind == "U" and isinstance(given, list | tuple):  # NumPy makes text of numbers beside text.
        labels = np.array(given, object)
    if labels.shape != (count,) and (labels.ndim, count) != (0, 1):
        raise ValueError(f"{name} must have one label for each of the {count:,} rows, but has shape {labels.shape}.")
    labels = labels.reshape(count)
    try:
        if len(missing := np.flatnonzero(labels != labels)):
            raise BadRowError(missing[0], f"{name} has no label.")
        order = None if (labels[1:] >= labels[:-1]).all() else _stable_order(labels)
    except TypeError:
        raise TypeError(f"{name} must hold only numbers or only text, and no missing value.") from None
    labels = labels if order is None else labels[order]
    firsts = np.flatnonzero(np.append(True, labels[1:] != labels[:-1])[:count])
    return labels[firsts], Partition(np.append(firsts, count), order)


def _stable_order(labels: np.ndarray) -> np.ndarray:
    """NumPy sorts plain integers eight times as fast as it finds a stable order, so a key holds label and position."""
    bits = len(labels).bit_length()
    if labels.dtype.kind not in "iu" or max(-int(labels.min()), int(labels.max())) >> (62 - bits):
        return np.argsort(labels, kind="stable")
    return np.sort(labels.astype(np.int64) << bits | np.arange(len(labels))) & ((1 << bits) - 1)


def _is_text(labels: np.ndarray) -> bool:
    return isinstance(labels[0], str | bytes)
