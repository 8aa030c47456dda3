"""Files that hold a bare matrix: NumPy's, TEXMEX's, big-ann's and HDF5.

They are read, not mapped, since touching a map whose file has shrunk kills the process.
"""

import io
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from ..runtime.memory import check_fits, spans
from .notes import listing, quoted
from .opening import STANDARD_STREAM
from .shards import Shard, Shards

TEXMEX_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BIG_ANN_TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".hbin": "<f2", ".u8bin": "u1", ".i8bin": "i1"}
HDF5_SUFFIXES = (".h5", ".hdf5")
# NumPy parses a header as Python source, so one flipped bit can raise any of these.
_DAMAGED_NPY = (ValueError, TypeError, SyntaxError, TokenError, OverflowError, EOFError)


class BigAnnType(StrEnum):
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    UINT8 = "uint8"
    INT8 = "int8"


def shard_kind(path: Path) -> str | None:
    """The suffix that names a bare matrix's format. big-ann adds to its names, as in base.fbin.crop_nb_1000."""
    suffixes = [suffix.lower() for suffix in path.suffixes if not suffix.startswith(".crop_nb_")]
    return next((suffix for suffix in suffixes[-1:] if suffix in (".npy", *TEXMEX_TYPES, *BIG_ANN_TYPES)), None)


def open_shard(path: Path, dtype: str | None = None) -> Shard | None:
    """None if the file is no bare matrix. `dtype` is for one in big-ann's layout whose name does not give the type."""
    kind = shard_kind(path)
    if kind == ".npy":
        return NpyShard(path)
    if kind in TEXMEX_TYPES:
        return TexmexShard(path, kind)
    if kind in BIG_ANN_TYPES:
        return BigAnnShard(path, np.dtype(BIG_ANN_TYPES[kind]))
    if path == STANDARD_STREAM or not path.is_file():
        return None
    count, width = np.resize(np.fromfile(path, "<u4", 2), 2).tolist()
    sizes = {name: 8 + count * width * np.dtype(name).itemsize for name in BigAnnType}
    fitting = [name for name, size in sizes.items() if count * width and size == path.stat().st_size]
    if dtype and (fitting or path.suffix.lower() == ".bin"):
        return BigAnnShard(path, np.dtype(dtype).newbyteorder("<"))
    if fitting:
        options = " or ".join(f"--dtype {name}" for name in fitting)
        raise ValueError(
            f"{path} has big-ann's layout, {count:,} × {width:,}, but its name gives no type. Pass {options}."
        )
    return None


class _PlainShard(Shard):
    """The values lie one after another from `_offset` to the end of the file."""

    _offset: int
    _by_columns = False

    def runs(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return map(self._read, cuts)

    def _read(self, cut: slice) -> np.ndarray:
        count, width = self.shape
        rows = np.empty((cut.stop - cut.start, width), self.dtype, order="F" if self._by_columns else "C")
        with self._whole_path.open("rb") as file:
            if self._by_columns:
                for place, column in enumerate(rows.T):
                    _fill(column, file, self._offset + (place * count + cut.start) * self.dtype.itemsize)
            else:
                _fill(rows, file, self._offset + cut.start * width * self.dtype.itemsize)
        return rows

    def _check_size(self) -> None:
        size = self.path.stat().st_size
        expected = self._offset + self.shape[0] * self.shape[1] * self.dtype.itemsize
        if size != expected:
            raise ValueError(
                f"{self.path} is truncated or damaged: it has {size:,} bytes, and the {self.shape[0]:,} × "
                f"{self.shape[1]:,} values of {self.dtype.name} that its header promises need {expected:,}."
            )


class NpyShard(_PlainShard):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _naming_damage(str(path)):
            mapped = np.lib.format.open_memmap(path, "r")  # for its header alone
        self.shape = _matrix_shape(mapped, str(path))
        self.dtype = mapped.dtype
        self._offset = mapped.offset
        self._by_columns = not mapped.flags.c_contiguous
        self._check_size()


class BigAnnShard(_PlainShard):
    """The counts of rows and of columns as two uint32, and then the rows."""

    _offset = 8

    def __init__(self, path: Path, dtype: np.dtype) -> None:
        super().__init__(path)
        self.dtype = dtype
        self.shape = tuple(np.fromfile(path, "<u4", 2).tolist())
        if len(self.shape) < 2 or not self.shape[1]:
            raise ValueError(f"{path} is truncated or not {path.suffix}: it starts with no counts of rows and columns.")
        self._check_size()


class TexmexShard(Shard):
    """Each row is its length as an int32, and then its values."""

    def __init__(self, path: Path, kind: str) -> None:
        super().__init__(path)
        self.dtype = np.dtype(TEXMEX_TYPES[kind])
        size = path.stat().st_size
        width = int(np.fromfile(path, "<i4", 1).sum())
        self._row_bytes = 4 + width * self.dtype.itemsize
        if width < 1 or size % self._row_bytes:
            raise ValueError(f"{path} is truncated or not {path.suffix}: {size:,} bytes are no whole number of rows.")
        self.shape = size // self._row_bytes, width

    def runs(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        width = self.shape[1]
        start = cuts[0].start
        for span in spans(cuts[-1].stop - start, self._rows_in_a_run):
            cut = slice(start + span.start, start + span.stop)
            stored = np.empty((cut.stop - cut.start, self._row_bytes), np.uint8)
            with self._whole_path.open("rb") as file:
                _fill(stored, file, cut.start * self._row_bytes)
            for row in np.flatnonzero(stored[:, :4].view("<i4") != width)[:1]:
                raise ValueError(f"{self.path} is damaged: row {cut.start + row} is not {width} long, as the first is.")
            yield stored[:, 4:].view(self.dtype)


class Hdf5Shard(Shard):
    def __init__(self, path: Path, name: str, stored: Any) -> None:
        super().__init__(path)
        self._name = name
        self.shape = _matrix_shape(stored, f"{path}:{name}")
        self.dtype = stored.dtype

    def runs(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        for cut in cuts:
            with _opened_hdf5(self._whole_path) as file:
                stored = file[self._name]
                rows = stored[cut] if stored.ndim == 2 else stored[:][None]
            yield rows


def open_hdf5(path: Path, name: str | None) -> Any:
    """A dataset as `Shards`, or ann-benchmarks' sets as a SciPy matrix."""
    with _opened_hdf5(path) as file:
        names: list[str] = []
        file.visititems(lambda name, item: names.append(name) if hasattr(item, "shape") else None)
        name = _member(path, name and name.lstrip("/"), names)
        if file[name].ndim != 1 or f"size_{name}" not in names:
            return Shards([Hdf5Shard(path, name, file[name])])
        check_fits(3 * file[name].nbytes, f"Reading {path}:{name}", "Use fewer rows.")
        return _sets(file[name][:], file[f"size_{name}"][:], f"{path}:{name}")


def _sets(members: np.ndarray, sizes: np.ndarray, source: str) -> Any:
    """The members of all the sets stand end to end."""
    from scipy.sparse import csr_array

    are_counts = all(part.dtype.kind in "iu" and part.min(initial=0) >= 0 for part in (members, sizes))
    if not are_counts or sizes.sum() != len(members):
        raise ValueError(f"{source} is damaged: it must list the members of sets whose sizes stand beside it.")
    starts = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    shape = len(sizes), int(members.max(initial=0)) + 1
    return csr_array((np.ones(len(members), bool), members.astype(np.int64), starts), shape)


@contextmanager
def _opened_hdf5(path: Path) -> Iterator[Any]:
    try:
        import h5py
    except ImportError:
        raise ValueError(f"{path} is an HDF5 file, which needs h5py: install the extra 'hdf5'.") from None
    path.stat()  # A missing file is not a damaged one.
    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or not an HDF5 file ({error}).") from None


def read_npz(path: Path, name: str | None) -> Any:
    """One array of the archive, or the sparse matrix that SciPy saved in it, whole."""
    try:
        with ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            if {"format", "shape", "data"} <= members.keys():
                from scipy.sparse import load_npz

                check_fits(3 * members["data"].file_size, f"Reading {path}", "Use fewer rows.")
                with _naming_damage(str(path)):
                    return load_npz(path)
            name = _member(path, name, list(members))
            check_fits(members[name].file_size, f"Reading {path}", "Save the array as .npy, which is read in pieces.")
            with archive.open(members[name]) as stream:
                return read_npy(stream, f"{path}:{name}")
    except (BadZipFile, KeyError, zlib.error) as error:
        raise ValueError(f"{path} is damaged or not an .npz archive ({error}).") from None


def read_npy(stream: IO[bytes], source: str) -> np.ndarray:
    """The whole array in a stream."""
    with _naming_damage(source):
        rows = np.lib.format.read_array(stream if stream.seekable() else io.BytesIO(stream.read()))
    return rows.reshape(_matrix_shape(rows, source))


@contextmanager
def _naming_damage(source: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except _DAMAGED_NPY as error:
        reason = " ".join(str(error).split())[:200]
        raise ValueError(f"{source} is truncated, damaged or not an array of numbers ({reason}).") from None


def _member(path: Path, name: str | None, names: list[str]) -> str:
    if name is None and len(names) == 1:
        return names[0]
    if name not in names:
        asked = "" if name is None else f", and not {quoted(name)}"
        raise ValueError(f"{path} holds {listing(names) or 'no array'}{asked}. Name one, as in {path}:NAME.")
    return name


def _matrix_shape(array: Any, source: str) -> tuple[int, ...]:
    """A one-dimensional array is one row."""
    shape = (1, *array.shape) if array.ndim == 1 else array.shape or ()
    if len(shape) != 2 or shape[1] == 0 or array.dtype.kind not in "biuf":
        raise ValueError(f"{source} must hold rows × columns of real numbers, not {array.shape} of {array.dtype}.")
    return shape


def _fill(array: np.ndarray, file: io.BufferedReader, offset: int) -> None:
    file.seek(offset)
    if file.readinto(array.reshape(-1).view(np.uint8).data) < array.nbytes:
        raise ValueError(f"{file.name} is truncated.")
