"""Puts the pairs that a radius search finds in order. This happens on the host, whichever back end found them."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..runtime.background import Attempt, NotReadyError


class PairSorter(Protocol):
    def place(
        self, query: np.ndarray, found: tuple[np.ndarray, ...], next_place: np.ndarray, lists: tuple[np.ndarray, ...]
    ) -> None:
        """Copy each pair's (distance, row) from `found` to `lists`, at its query's `next_place`, and advance that."""

    def sort(self, offsets: np.ndarray, keys: np.ndarray, others: np.ndarray) -> None:
        """Sort the entries between each two `offsets` by their keys. `others` move with them, and break ties."""


class NumpyPairSorter:
    def place(
        self, query: np.ndarray, found: tuple[np.ndarray, ...], next_place: np.ndarray, lists: tuple[np.ndarray, ...]
    ) -> None:
        order = np.argsort(query)
        query = query[order]
        rank_within_query = np.arange(len(query)) - np.searchsorted(query, query)
        places = next_place[query] + rank_within_query
        np.add.at(next_place, query, 1)
        for target, values in zip(lists, found, strict=True):
            target.put(places, values[order], mode="clip")  # The caller notices if more came than it counted.

    def sort(self, offsets: np.ndarray, keys: np.ndarray, others: np.ndarray) -> None:
        entries = slice(offsets[0], offsets[-1])
        query = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
        order = np.lexsort((others[entries], keys[entries], query))
        for values in (keys[entries], others[entries]):
            values[:] = values[order]


@dataclass(frozen=True)
class StandInPairSorter:
    """The compiled sorter, but NumPy takes each step for which that would have to wait for the compiler."""

    compiled: PairSorter

    def place(
        self, query: np.ndarray, found: tuple[np.ndarray, ...], next_place: np.ndarray, lists: tuple[np.ndarray, ...]
    ) -> None:
        try:
            Attempt().run(self.compiled.place, query, found, next_place, lists)
        except NotReadyError:
            NumpyPairSorter().place(query, found, next_place, lists)

    def sort(self, offsets: np.ndarray, keys: np.ndarray, others: np.ndarray) -> None:
        try:
            Attempt().run(self.compiled.sort, offsets, keys, others)
        except NotReadyError:
            NumpyPairSorter().sort(offsets, keys, others)
