"""Files of vectors that stand end to end as one matrix, and are read a piece at a time.

A file is open only while it is read. So a folder may hold any number, and `Shards` can be sent to a worker.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..inputs.mapped import FileChangedError
from ..inputs.rows import StoredRows
from ..runtime.memory import MB, spans
from .folders import entries_of
from .notes import Notes, listing

RUN_BYTES = 4 * MB  # read at once, where rows need decoding


class Shard(ABC):
    """One file's rows."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __init__(self, path: Path) -> None:
        self.path = path
        self._whole_path = path.absolute()  # a Dask worker may have another current folder
        self._stamp = stamp(path)

    @abstractmethod
    def runs(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        """The rows of consecutive cuts, in pieces of any length. A piece that matches its cut is not copied again."""

    def check_unchanged(self) -> None:
        if not self._whole_path.exists() or stamp(self._whole_path) != self._stamp:
            raise FileChangedError(f"{self.path} has changed since the search began.") from None

    @property
    def _rows_in_a_run(self) -> int:
        return max(1, RUN_BYTES // (8 * self.shape[1]))


class Shards(StoredRows):
    """The rows of all the shards in order. They are converted to `dtype`, if one is given, as they are read."""

    def __init__(self, shards: Sequence[Shard], dtype: np.dtype | None = None) -> None:
        self._shards = [shard for shard in shards if shard.shape[0]] or [shards[0]]
        first = self._shards[0]
        for shard in self._shards:
            if shard.shape[1] != first.shape[1]:
                raise ValueError(f"{shard.path} has {shard.shape[1]} columns, and {first.path} has {first.shape[1]}.")
            # Only floats may mix. Widening an integer would change the bits that Hamming distance compares.
            if shard.dtype.name != first.dtype.name and not shard.dtype.kind == first.dtype.kind == "f":
                raise ValueError(f"{shard.path} holds {shard.dtype.name}, and {first.path} holds {first.dtype.name}.")
        self._starts = np.cumsum([0, *(shard.shape[0] for shard in self._shards)]).tolist()
        dtype = np.result_type(*{shard.dtype for shard in self._shards}) if dtype is None else dtype
        super().__init__((self._starts[-1], first.shape[1]), dtype)

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        runs = self._runs(cuts)
        rest = self[:0]

        def take(most: int) -> np.ndarray:
            nonlocal rest
            while not len(rest):
                rest = next(runs)
            taken = rest[:most]
            rest = rest[most:] if len(rest) > most else self[:0]  # an empty view would keep the piece alive
            return taken

        def gather(cut: slice) -> np.ndarray:
            count = cut.stop - cut.start
            piece = take(count)
            if len(piece) == count and piece.dtype == self.dtype:
                return piece
            block = np.empty((count, self.shape[1]), self.dtype)
            filled = len(piece)
            block[:filled] = piece
            while filled < count:
                piece = take(count - filled)
                block[filled : filled + len(piece)] = piece
                filled += len(piece)
            return block

        return _one_ahead(gather, cuts)

    def astype(self, dtype: np.dtype, copy: bool = False) -> "Shards":
        """As an array's method of this name, except that no row is read now."""
        return Shards(self._shards, dtype)

    def cuts(self, most: int) -> list[slice]:
        """Spans end where shards do, since joining two means copying them. Only small shards are joined."""
        most = max(1, most // 2)  # one is read while another is searched
        cuts: list[slice] = []
        joining = False
        for start, stop in pairwise(self._starts):
            small = stop - start < most // 8
            if joining and small and stop - cuts[-1].start <= most:
                cuts[-1] = slice(cuts[-1].start, stop)
            else:
                cuts += [slice(start + span.start, start + span.stop) for span in spans(stop - start, most)]
            joining = small
        return cuts

    def check_unchanged(self) -> None:
        for shard in self._shards:
            shard.check_unchanged()

    def _runs(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        edges = [cuts[0].start, *(cut.stop for cut in cuts)]
        for place in range(bisect_right(self._starts, edges[0]) - 1, bisect_left(self._starts, edges[-1])):
            shard = self._shards[place]
            first_row = self._starts[place]
            start = max(edges[0], first_row)
            stop = min(edges[-1], self._starts[place + 1])
            own_edges = [start, *edges[bisect_right(edges, start) : bisect_left(edges, stop)], stop]
            try:
                for run in shard.runs([slice(a - first_row, b - first_row) for a, b in pairwise(own_edges)]):
                    shard.check_unchanged()
                    yield run
            except (OSError, ValueError):
                shard.check_unchanged()  # a file that is being rewritten looks damaged, but the change is the cause
                raise


def _one_ahead(read: Callable[[slice], np.ndarray], cuts: Sequence[slice]) -> Iterator[np.ndarray]:
    """Reads each cut on a thread, while the one before it is searched."""
    with ThreadPoolExecutor(1) as reader:
        ahead = [reader.submit(read, cuts[0])]
        for cut in cuts[1:]:
            ahead[0].result()  # after an error, nothing more is read
            ahead.append(reader.submit(read, cut))
            yield ahead.pop(0).result()
    yield ahead.pop().result()


def shard_paths(folder: Path, is_shard: Callable[[Path], object], notes: Notes) -> list[Path]:
    entries = entries_of(folder)
    for inner in filter(Path.is_dir, entries):
        raise ValueError(f"{folder} holds the folder {inner.name}. Shards must lie side by side in one folder.")
    paths = [path for path in entries if is_shard(path)]
    if not paths:
        raise ValueError(f"The folder {folder} holds no .npy or .parquet file, and no other kind of shard.")
    if left_out := [path.name for path in entries if not is_shard(path)]:
        notes.say(f"Left out of {folder}, as they are not shards: {listing(left_out)}.")
    return paths


def stamp(path: Path) -> tuple[int, int]:
    """The size and the time of the last change, which are the same on every machine that shares the file."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns
