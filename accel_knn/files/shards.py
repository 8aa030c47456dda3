"""Files of vectors that stand end to end as one matrix, and are read a piece at a time.

A file is open only while it is read. So a folder may hold any number, and `Shards` can be sent to a worker.
"""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np

from ..corpus.streaming import StoredRows
from ..runtime.mapped import FileChangedError
from ..runtime.memory import MB, spans
from .notes import Notes, listing

RUN_BYTES = 4 * MB  # read at once, where rows need decoding
TEXMEX_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}


class Shard(ABC):
    shape: tuple[int, ...]
    dtype: np.dtype
    decoded = False  # whether reading it takes a core, rather than being mapped

    def __init__(self, path: Path) -> None:
        self.path, self._whole_path = path, path.absolute()  # a worker has another current folder
        self._stamp = stamp(path)

    @abstractmethod
    def runs(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Those rows in order, in pieces of any length."""

    def check_unchanged(self) -> None:
        if stamp(self._whole_path) != self._stamp:
            raise FileChangedError(f"{self.path} has changed since the search began.")


class NpyShard(Shard):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        rows = self._map()
        if rows.ndim != 2 or rows.shape[1] == 0 or rows.dtype.kind not in "biuf":
            raise ValueError(f"{path} must hold rows × columns of real numbers, not {rows.shape} of {rows.dtype}.")
        self.shape, self.dtype = rows.shape, rows.dtype

    def runs(self, start: int, stop: int) -> Iterator[np.ndarray]:
        yield self._map()[start:stop]

    def _map(self) -> np.ndarray:
        try:
            return np.atleast_2d(np.asarray(np.lib.format.open_memmap(self._whole_path, "r")))
        except ValueError as error:
            raise ValueError(f"{self.path} is truncated, damaged or not an array of numbers ({error}).") from None


class TexmexShard(Shard):
    """Each row is its length as an int32, and then its values."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.dtype = np.dtype(TEXMEX_TYPES[path.suffix.lower()])
        size, head = path.stat().st_size, np.fromfile(path, "<i4", 1)
        columns = int(head[0]) if len(head) else 0
        self._row_bytes = 4 + columns * self.dtype.itemsize
        if columns < 1 or size % self._row_bytes:
            raise ValueError(f"{path} is truncated or not {path.suffix}: {size:,} bytes are no whole number of rows.")
        self.shape = size // self._row_bytes, columns

    def runs(self, start: int, stop: int) -> Iterator[np.ndarray]:
        octets = np.asarray(np.memmap(self._whole_path, np.uint8, "r")).reshape(-1, self._row_bytes)
        step, columns = max(1, RUN_BYTES // self._row_bytes), self.shape[1]
        for first in range(start, stop, step):
            run = octets[first : min(stop, first + step)]
            for row in np.flatnonzero(run[:, :4].view("<i4") != columns)[:1]:
                raise ValueError(f"{self.path} is damaged: row {first + row} is not {columns} long, as the first is.")
            yield run[:, 4:].view(self.dtype)


class Shards(StoredRows):
    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards = [shard for shard in shards if shard.shape[0]] or [shards[0]]
        first = self._shards[0]
        for shard in self._shards:
            if shard.shape[1] != first.shape[1]:
                raise ValueError(f"{shard.path} has {shard.shape[1]} columns, and {first.path} has {first.shape[1]}.")
            # Only floats widen with no change to a value, or to what Hamming distance makes of it.
            if shard.dtype.name != first.dtype.name and not shard.dtype.kind == first.dtype.kind == "f":
                raise ValueError(f"{shard.path} holds {shard.dtype.name}, and {first.path} holds {first.dtype.name}.")
        self._starts = np.cumsum([0, *(shard.shape[0] for shard in self._shards)]).tolist()
        super().__init__((self._starts[-1], first.shape[1]), np.result_type(*{s.dtype for s in self._shards}))

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        runs, rest = self._runs(cuts[0].start, cuts[-1].stop), self[:0]

        def take(most: int) -> np.ndarray:
            nonlocal rest
            while not len(rest):
                rest = next(runs)
            taken, rest = rest[:most], rest[most:]
            return taken

        def gather(cut: slice) -> np.ndarray:
            count, shards = cut.stop - cut.start, self._overlapping(cut.start, cut.stop)
            for shard, _ in shards:
                shard.check_unchanged()
            piece = take(count)
            if len(piece) == count and piece.dtype == self.dtype:
                return piece
            block, filled = np.empty((count, self.shape[1]), self.dtype), len(piece)
            block[:filled] = piece
            while filled < count:
                piece = take(count - filled)
                block[filled : filled + len(piece)] = piece
                filled += len(piece)
            return block

        return _one_ahead(gather, cuts) if self._shards[0].decoded else map(gather, cuts)

    def cuts(self, most: int) -> list[slice]:
        """A span that crosses into another shard is copied, which pays only for small shards."""
        most = max(1, most // 2) if self._shards[0].decoded else most  # two are held at once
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

    def _runs(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for shard, first_row in self._overlapping(start, stop):
            yield from shard.runs(max(0, start - first_row), min(shard.shape[0], stop - first_row))

    def _overlapping(self, start: int, stop: int) -> list[tuple[Shard, int]]:
        """The shards that hold any of those rows, each with the number of its first row."""
        places = range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop))
        return [(self._shards[place], self._starts[place]) for place in places]


def _one_ahead(read: Callable[[slice], np.ndarray], cuts: Sequence[slice]) -> Iterator[np.ndarray]:
    """Reads each cut on a thread, while the one before it is searched."""
    with ThreadPoolExecutor(1) as reader:
        ahead = [reader.submit(read, cuts[0])]
        for cut in cuts[1:]:
            ahead[0].result()  # after an error, nothing more is read
            ahead.append(reader.submit(read, cut))
            yield ahead.pop(0).result()
    yield ahead.pop().result()


def shard_paths(folder: Path, suffixes: Collection[str], notes: Notes) -> list[Path]:
    """In the order of their names, in which numbers count by value: part-2 comes before part-10."""

    def by_name(path: Path) -> tuple[list[str | int], str]:
        pieces = re.split("([0-9]+)", path.stem)
        return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], path.name

    # Spark, Dask and operating systems start the names of their own files so.
    entries = sorted((path for path in folder.iterdir() if not path.name.startswith((".", "_"))), key=by_name)
    for inner in filter(Path.is_dir, entries):
        raise ValueError(f"{folder} holds the folder {inner.name}. Shards must lie side by side in one folder.")
    paths = [path for path in entries if path.suffix.lower() in suffixes]
    if not paths:
        raise ValueError(f"The folder {folder} holds no .npy or .parquet file.")
    if left_out := [path.name for path in entries if path.suffix.lower() not in suffixes]:
        notes.say(f"Left out of {folder}, as they are not shards: {listing(left_out)}.")
    return paths


def stamp(path: Path) -> tuple[int, int]:
    """What every machine that shares the file sees change with it."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns
