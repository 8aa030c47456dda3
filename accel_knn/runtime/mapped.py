"""What must be known about arrays that are views of a file."""

import contextlib
import mmap
import os
import time
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds

_CLOCK_TICK_NS = 20_000_000


class FileChangedError(RuntimeError):
    """A file has changed while its rows were in use where they lie."""


def _memory_map(array: np.ndarray) -> np.memmap | None:
    """The whole map of a named file that `array` is a view of, if there is one."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    mapped = isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap)
    return array if mapped and array.filename and Path(array.filename).exists() else None  # type: ignore


def maps_overlap(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two separate maps show the same bytes of one file, which their addresses do not reveal."""
    one, other = _memory_map(first), _memory_map(second)
    if one is None or other is None or one is other or not Path(str(one.filename)).samefile(str(other.filename)):
        return False
    starts, ends = zip(_bytes_in_file(first, one), _bytes_in_file(second, other), strict=True)
    return max(starts) < min(ends)


def _bytes_in_file(view: np.ndarray, whole: np.memmap) -> list[int]:
    return [address - whole.ctypes.data + whole.offset for address in byte_bounds(view)]


class WatchedFile:
    """The file under a read-only memory map, which others can still write to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Writes through another map change the stamp only when they first dirty a page, so none may be dirty now.
        with contextlib.suppress(OSError), path.open("rb") as file:  # not every system syncs a file opened to read
            os.fsync(file.fileno())
        # A write within the same tick of the file system's clock would leave the stamp unchanged.
        if abs(time.time_ns() - path.stat().st_mtime_ns) < _CLOCK_TICK_NS:
            time.sleep(_CLOCK_TICK_NS / 1e9)
        self._stamp = self._read_stamp()

    @classmethod
    def under(cls, array: np.ndarray) -> "WatchedFile | None":
        whole = _memory_map(array)
        return cls(Path(str(whole.filename))) if whole is not None and whole.mode == "r" else None

    def check_unchanged(self) -> None:
        if not self.path.exists() or self._read_stamp() != self._stamp:
            raise FileChangedError(
                f"{self.path} has changed since it was indexed in place. Open it and build the index again."
            )

    def _read_stamp(self) -> tuple[int, int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
