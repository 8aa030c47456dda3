"""Where the near pairs of a search go. A collector gives each task a result set to fill, and then empties that."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from ....neighbors import Neighbors
from ....runtime.memory import spans
from ...protocol import Collect
from ..kernels.result_sets import LARGEST_BUFFER, InRadius, KNearest, ResultSet, buffer_size, copy_lists, merge_lists

RADIUS_ROOM = 2**16  # pairs that a task of a radius search holds before it hands them over
_BYTES_PER_PAIR = 48  # in a result set, and in the copies that are made as it is handed over

Members = slice | np.ndarray  # the numbers of a task's queries in their batch


class Collector(Protocol):
    @property
    def k(self) -> int:
        """The length of each query's list, or 0 for a radius search."""

    def scratch_bytes(self, room: int) -> tuple[int, int]:
        """The memory that a result set takes, and how much more for each of its queries."""

    def result_set(self, members: Members, room: int) -> ResultSet:
        """For one task. It can take at least `room` pairs between two calls of `flush`."""

    def flush(self, results: Any, numbers: np.ndarray, finished: int) -> None:
        """Make room. Whatever the queries from number `finished` on were offered is dropped."""

    def close(self, results: Any, members: Members) -> None:
        """Keep what a task has flushed."""

    def forked(self) -> Self:
        """A collector for the same queries, which other threads can offer other rows."""

    def absorb(self, fork: Self) -> None: ...


@dataclass(frozen=True)
class NearestCollector:
    best: Neighbors
    block: range  # the numbers of the rows that it is being offered

    @property
    def k(self) -> int:
        return self.best.indices.shape[1]

    def scratch_bytes(self, room: int) -> tuple[int, int]:
        return 24 * buffer_size(self.k), 24 + 16 * (min(self.k, LARGEST_BUFFER) + buffer_size(self.k))

    def result_set(self, members: Members, room: int) -> KNearest:
        if isinstance(members, slice):
            return KNearest.over(self.best.of(members))
        copies = Neighbors(*(np.empty((len(members), self.k), part.dtype) for part in self.best))
        copy_lists(self.best, members, copies, True)
        return KNearest.over(copies)

    def flush(self, results: KNearest, numbers: np.ndarray, finished: int) -> None:
        results.flush()
        if finished < len(numbers):  # Sources take queries in turn, so only this one can be half done.
            self._forget_block(results.distances[finished], results.indices[finished])

    def close(self, results: KNearest, members: Members) -> None:
        if not isinstance(members, slice):  # The lists of scattered queries are copies.
            copy_lists(self.best, members, Neighbors(results.distances, results.indices), False)

    def forked(self) -> "NearestCollector":
        """Its lists are filled with each query's farthest neighbour so far.

        They thus admit only rows that would enter ours, and the filling itself adds nothing when they are merged.
        """
        return NearestCollector(Neighbors(*(np.repeat(part[:, -1:], self.k, axis=1) for part in self.best)), self.block)

    def absorb(self, fork: "NearestCollector") -> None:
        merge_lists(self.best, fork.best)

    def _forget_block(self, distances: np.ndarray, indices: np.ndarray) -> None:
        """That loses nothing. The next source offers the same rows, which again displace what they had displaced."""
        kept = 0
        for span in spans(len(indices), LARGEST_BUFFER):
            others = (indices[span] < self.block.start) | (indices[span] >= self.block.stop)
            place = slice(kept, kept := kept + int(np.count_nonzero(others)))
            distances[place], indices[place] = distances[span][others], indices[span][others]
        distances[kept:], indices[kept:] = np.inf, -1


@dataclass(frozen=True)
class RadiusCollector:
    bound: float
    collect: Collect
    k = 0

    def scratch_bytes(self, room: int) -> tuple[int, int]:
        return _BYTES_PER_PAIR * (RADIUS_ROOM + room), 0

    def result_set(self, members: Members, room: int) -> InRadius:
        return InRadius.empty(RADIUS_ROOM + room, self.bound)

    def flush(self, results: InRadius, numbers: np.ndarray, finished: int) -> None:
        query, rows, distances = results.take()
        kept = query < finished if finished < len(numbers) else slice(None)
        if len(query):
            self.collect(numbers[query[kept]], rows[kept], distances[kept])

    def close(self, results: InRadius, members: Members) -> None:
        pass

    def forked(self) -> "RadiusCollector":
        return self

    def absorb(self, fork: "RadiusCollector") -> None:
        pass
