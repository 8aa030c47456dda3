"""Arrays that are views of a file: noticing that the file has changed, and reading it without touching the map."""

import contextlib
import io
import mmap
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..runtime.memory import MB

_CLOCK_TICK_NS = 20_000_000
_MAX_STRIDED_READ_BYTES = MB  # A strided view is read with its gaps, in pieces no larger than this.
_PROCESS_MAPS = Path("/proc/self/maps")


class FileChangedError(RuntimeError):
    """A file has changed while its rows were in use where they lie."""


def memory_map(array: object) -> np.memmap | None:
    """The whole map of a named file that `array` is a view of, if there is one."""
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.filename:
        return array if Path(array.filename).exists() else None
    return None


def check_not_truncated(whole: np.memmap) -> None:
    """Raise if the file no longer holds all that the map shows."""
    if cast(mmap.mmap, whole.base).size() < whole.offset + whole.nbytes:
        raise FileChangedError(f"{whole.filename} has changed since it was opened: it is shorter now. Open it again.")


def maps_share_a_file(first: object, second: object) -> bool:
    one = memory_map(first)
    other = memory_map(second)
    return one is not None and other is not None and Path(str(one.filename)).samefile(str(other.filename))


def maps_overlap(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two separate maps show the same bytes of one file, which their addresses do not reveal."""
    one = memory_map(first)
    other = memory_map(second)
    if one is None or other is None or one is other or not maps_share_a_file(one, other):
        return False
    starts, ends = zip(_bytes_in_file(first, one), _bytes_in_file(second, other), strict=True)
    return max(starts) < min(ends)


def _bytes_in_file(view: np.ndarray, whole: np.memmap) -> list[int]:
    return [address - whole.ctypes.data + whole.offset for address in byte_bounds(view)]


class WatchedFile:
    """The file under a read-only memory map, which others can still write to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # A write through another map changes the file's time only when it first dirties a page. Syncing cleans them.
        with contextlib.suppress(OSError), path.open("rb") as file:  # Not every system syncs a file opened to read.
            os.fsync(file.fileno())
        # A write within the same tick of the file system's clock would leave the time unchanged.
        if abs(time.time_ns() - path.stat().st_mtime_ns) < _CLOCK_TICK_NS:
            time.sleep(_CLOCK_TICK_NS / 1e9)
        self._stamp = self._read_stamp()

    def is_at(self, path: str | os.PathLike[str]) -> bool:
        return Path(path).exists() and self.path.exists() and self.path.samefile(path)

    def check_unchanged(self) -> None:
        if self._read_stamp() != self._stamp:
            raise self._changed()

    def is_mapped_by(self, whole: np.memmap) -> bool:
        """Whether the map is known to show this very file, and not an older one of the same name. Only Linux tells."""
        with contextlib.suppress(OSError):
            for line in _PROCESS_MAPS.read_bytes().splitlines():
                start, stop = (int(address, 16) for address in line.partition(b" ")[0].split(b"-"))
                if start <= whole.ctypes.data < stop:
                    return self.path.samefile(os.fsdecode(line.split(maxsplit=5)[-1]))
        return False

    def read(self, view: np.ndarray, whole: np.memmap) -> np.ndarray:
        """A copy of `view`, a part of the map `whole` of this file, made by reading the file.

        Touching a mapped page whose part of the file is gone kills the process with SIGBUS. A read only comes up short.
        """
        (copy,) = self.read_each([view], whole)
        return copy

    def read_each(self, views: Iterable[np.ndarray], whole: np.memmap) -> Iterator[np.ndarray]:
        """`read` for many views, with the file opened once. A change to the file raises after the last of them."""
        try:
            with self.path.open("rb") as file:
                for view in views:
                    copy = np.empty(view.shape, view.dtype)
                    if view.size:
                        self._read_into(copy, view, whole, file)
                    yield copy
        except FileNotFoundError:
            raise self._changed() from None
        self.check_unchanged()

    def _read_into(self, out: np.ndarray, view: np.ndarray, whole: np.memmap, file: io.BufferedReader) -> None:
        start, stop = _bytes_in_file(view, whole)
        if view.flags.c_contiguous and out.flags.c_contiguous:
            self._fill(out.reshape(-1).view(np.uint8), start, file)
        elif stop - start <= _MAX_STRIDED_READ_BYTES:
            octets = np.empty(stop - start, np.uint8)
            self._fill(octets, start, file)
            first_item = view.ctypes.data - byte_bounds(view)[0]  # Not 0 if a stride is negative.
            out[...] = np.ndarray(view.shape, view.dtype, octets, first_item, view.strides)
        else:
            # Halving the axis with the longest stride leaves out the widest gaps.
            axis = int(np.argmax(np.abs(view.strides) * (np.array(view.shape) > 1)))
            for halves in zip(np.array_split(out, 2, axis), np.array_split(view, 2, axis), strict=True):
                self._read_into(halves[0], halves[1], whole, file)

    def _fill(self, octets: np.ndarray, start: int, file: io.BufferedReader) -> None:
        file.seek(start)
        if file.readinto(octets.data) != len(octets):
            raise self._changed()

    def _changed(self) -> FileChangedError:
        return FileChangedError(f"{self.path} has changed since it was opened. Open it, and build any index, again.")

    def _read_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns
