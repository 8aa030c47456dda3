"""The nearest rows by their one-hot coordinates, found without making those, where categories have many levels.

A category adds 0 to a distance's total if two rows agree in it, and otherwise a constant. So among the rows that agree
with a query in just some set of the categories, the other columns decide. Each set gets an index of those columns, and
of one coordinate for each category in the set: its code, times a step that costs at least the constant. That index
ranks the rows of its set as their true distances do, and can only overrate the distance of any other row. Hence each
of the k nearest rows is among the k nearest in its own set's index. Most queries need only the first index, in which
every category agrees.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

from ..index import Index
from ..metrics import EUCLIDEAN, MANHATTAN, Metric
from ..metrics.base import PARTIAL_SUMS, SECTION_COLUMNS
from ..neighbors import Neighbors
from ..runtime.memory import MB, spans
from .cleaning import UNKNOWN, Cleaning

CODED_MIN_VALUES = 2 * MB  # of the one-hot rows. At 4,000 × 317, both ways took the same time (Zen 3).
CODED_MAX_CATEGORIES = 4
CODED_MAX_TIES = 64  # A query that more rows tie for is left to the one-hot search.
# Few coordinates go into a tree, which splits on codes first. More are scanned, and there one long coordinate would
# defeat the screens (17 times slower beside 30 numbers), so each binary digit of a code gets its own.
CODED_WHOLE_MAX_COLUMNS = 12
_POWERS = {EUCLIDEAN: 2, MANHATTAN: 1}
_ROUNDING = 1e-9  # far above the relative error of a sum of `SECTION_COLUMNS` terms
_UNDERFLOW = 1e-300


def categories_to_code(cleaning: Cleaning, rows: int, metric: Metric) -> list[int]:
    """The columns that leave the least work. Each doubles the indexes, and a scan costs about 16 coordinates more."""
    width = cleaning.width
    if metric not in _POWERS or rows * width < CODED_MIN_VALUES or width > SECTION_COLUMNS:
        return []
    levels = {column: len(codes) for column, codes in enumerate(cleaning.codes) if codes is not None}
    widest = sorted(levels, key=levels.__getitem__, reverse=True)[:CODED_MAX_CATEGORIES]
    choices = [widest[:count] for count in range(len(widest) + 1)]

    def cost(coded: list[int]) -> float:
        others = width - sum(levels[column] for column in coded)
        if others + len(coded) <= CODED_WHOLE_MAX_COLUMNS:
            return 2 ** len(coded) * (others + len(coded))
        return 2 ** len(coded) * (others + sum(levels[column].bit_length() for column in coded) + 16)

    return min(choices, key=cost)


class CodedSearch:
    """Rows and queries are as `Cleaning.scaled` gives them. `machine` has the back end and the count of threads."""

    def __init__(self, rows: np.ndarray, cleaning: Cleaning, coded: list[int], metric: Metric, **machine: Any) -> None:
        self._rows = rows
        self._cleaning = cleaning
        self._coded = coded
        self._metric = metric
        self._machine = machine
        self._power = _POWERS[metric]
        self._weights = np.take(cleaning.weight, coded)
        self._indexes: dict[tuple[int, ...], Index] = {}

    def nearest(self, queries: np.ndarray, k: int, otherwise: Callable[[np.ndarray, int], Neighbors]) -> Neighbors:
        """`otherwise` takes the queries that have too many ties."""
        found = Neighbors(np.empty((len(queries), k)), np.empty((len(queries), k), np.int64))
        pending = np.arange(len(queries))
        extra = 1
        while len(pending) and extra <= CODED_MAX_TIES:
            asked = min(k + extra, len(self._rows))
            is_settled = np.empty(len(pending), bool)
            for span in spans(len(pending), 4 * MB // (asked * (queries.shape[1] + PARTIAL_SUMS))):
                some = pending[span]
                (found.distances[some], found.indices[some]), is_settled[span] = self._attempt(queries[some], k, asked)
            pending = pending[~is_settled]
            extra *= 8
        if len(pending):
            found.distances[pending], found.indices[pending] = otherwise(queries[pending], k)
        return found

    def _attempt(self, queries: np.ndarray, k: int, asked: int) -> tuple[Neighbors, np.ndarray]:
        """The nearest of `asked` rows from each index, and for which queries no other row can be as near."""
        distances, indices = np.full((len(queries), k), np.inf), np.zeros((len(queries), k), np.int64)
        is_known = np.column_stack([self._cleaning.places(queries, column) != UNKNOWN for column in self._coded])
        # Two categories differ in two coordinates. One that training lacked has no coordinate of its own.
        penalties = (1 + is_known) * self._weights**self._power
        unseen_totals = np.full(len(queries), np.inf)  # the least that a row which no index returned can have
        count = len(self._coded)
        for agreeing in (each for size in range(count, -1, -1) for each in combinations(range(count), size)):
            agrees = np.isin(range(count), agreeing)
            penalty = penalties[:, ~agrees].sum(axis=1)
            active = np.flatnonzero(is_known[:, agrees].all(axis=1) & self._may_reach(penalty, distances))
            if not len(active):
                continue
            asking = queries[active]
            rough, rows = self._index(agreeing).search(self._coordinates(asking, agreeing), asked)
            if asked < len(self._rows):
                totals = rough[:, -1] ** self._power + penalty[active]
                unseen_totals[active] = np.minimum(unseen_totals[active], totals)
            # A row is taken only from its own set's index, so that none is listed twice.
            values = self._rows[rows]
            is_own = ((values[..., self._coded] == asking[:, None, self._coded]) == agrees).all(axis=2)
            exact = np.full(rows.shape, np.inf)
            pairs = _OneHotPairs(asking[is_own.nonzero()[0]], values[is_own], self._cleaning)
            exact[is_own] = self._metric.distance(self._metric.total(pairs))
            both = np.hstack([indices[active], rows]), np.hstack([distances[active], exact])
            order = np.lexsort(both)[:, :k]
            indices[active], distances[active] = (np.take_along_axis(part, order, 1) for part in both)
        return Neighbors(distances, indices), ~self._may_reach(unseen_totals, distances)

    def _may_reach(self, totals: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Whether a row with about this total could be as near as the last of `distances`."""
        with np.errstate(under="ignore"):
            return totals <= distances[:, -1] ** self._power * (1 + _ROUNDING) + _UNDERFLOW

    def _index(self, agreeing: tuple[int, ...]) -> Index:
        if agreeing not in self._indexes:
            rows = self._coordinates(self._rows, agreeing)
            self._indexes[agreeing] = Index(rows, metric=self._metric.name, copy=False, **self._machine)
        return self._indexes[agreeing]

    def _coordinates(self, scaled: np.ndarray, agreeing: tuple[int, ...]) -> np.ndarray:
        steps = 2.0 ** np.frexp(2 ** (1 / self._power) * self._weights)[1]  # Powers of two are never rounded.
        others = self._cleaning.one_hot(scaled, without=self._coded)
        parts = [others]
        for each in agreeing:
            column = self._coded[each]
            codes = self._cleaning.places(scaled, column)[:, None]
            if others.shape[1] + len(agreeing) > CODED_WHOLE_MAX_COLUMNS:
                codes = codes >> np.arange(len(self._cleaning.codes[column] or ()).bit_length()) & 1
            parts.append(codes * steps[each])
        return np.hstack(parts) if agreeing else others if others.shape[1] else np.zeros((len(scaled), 1))


class _OneHotPairs:
    """Query i with row i, as a metric's formula takes them. It leaves out the terms of 0, which change no sum."""

    def __init__(self, queries: np.ndarray, rows: np.ndarray, cleaning: Cleaning) -> None:
        self.width = cleaning.width
        self._queries = queries
        self._rows = rows
        self._cleaning = cleaning

    def sum(self, term: Callable[..., np.ndarray], *constants: np.ndarray) -> np.ndarray:
        cleaning = self._cleaning
        sums = np.zeros((PARTIAL_SUMS, len(self._rows)))
        with np.errstate(under="ignore"):
            for place, column in enumerate(np.flatnonzero(cleaning.is_number).tolist()):
                sums[place % PARTIAL_SUMS] += term(self._queries[:, column], self._rows[:, column])
            for column in np.flatnonzero(~cleaning.is_number).tolist():
                differing = np.flatnonzero(self._queries[:, column] != self._rows[:, column])
                for side in (self._queries, self._rows):  # The two terms are equal, so their order does not matter.
                    places = cleaning.places(side, column)[differing]
                    known = places != UNKNOWN
                    sums[places[known] % PARTIAL_SUMS, differing[known]] += term(cleaning.weight[column], 0.0)
        return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))

    def largest(self, term: Callable[..., np.ndarray], *constants: np.ndarray) -> np.ndarray:
        raise NotImplementedError("Only sums are searched by code.")
