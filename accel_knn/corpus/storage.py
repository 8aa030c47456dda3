"""The container of saved indexes and models: a safetensors file with checksums. See docs/file-format.md."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from ..inputs.mapped import WatchedFile
from ..inputs.mapped_rows import MappedRows
from ..inputs.rows import Rows, StoredRows, wrap
from ..runtime.atomic import PathLike, replacing
from ..runtime.dtypes import bfloat16
from ..runtime.memory import MB, check_fits, spans

CHECKED_BLOCK_BYTES = 4 * MB
_BLOCKS_PER_SYNC = 16  # Ctrl-C cannot interrupt a sync to the disk, so each must be short.
# safetensors' name for each of NumPy's types.
_TYPE_NAMES = {"bool": "BOOL", "bfloat16": "BF16"} | {
    f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)
}


class Kind(NamedTuple):
    """What a file holds, and the newest version of its format."""

    name: str
    version: int

    @property
    def format(self) -> str:
        return f"accel_knn.{self.name}"


class Contents(NamedTuple):
    """The rows may be larger than memory. The header and the extra tensors are always read whole."""

    header: dict[str, str]
    rows: Any  # a NumPy array, or `Rows`
    extras: dict[str, np.ndarray]


class SavedRows(StoredRows):
    """The rows of a saved file. Each block is verified when it is first read."""

    def __init__(self, path: PathLike, rows: Rows, block_rows: int, checksums: np.ndarray) -> None:
        super().__init__(rows.shape, rows.dtype)
        self.file = rows.file
        self._path = path
        self._rows = rows
        self._block_rows = block_rows
        self._checksums = checksums
        self._verified = np.zeros(len(checksums), bool)

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        return map(self._verified_rows, cuts)

    def take(self, positions: np.ndarray) -> np.ndarray:
        blocks = np.unique(positions // self._block_rows)
        for start in (blocks[~self._verified[blocks]] * self._block_rows).tolist():
            self._verified_rows(slice(start, min(start + self._block_rows, len(self))))
        return self._rows[positions]

    def cuts(self, most: int) -> list[slice]:
        return self._rows.cuts(most)

    def _verified_rows(self, cut: slice) -> np.ndarray:
        rows = self._rows[cut]
        for block in range(cut.start // self._block_rows, -(-cut.stop // self._block_rows)):
            if self._verified[block]:
                continue
            start = block * self._block_rows
            stop = min(start + self._block_rows, len(self))
            is_read = cut.start <= start and stop <= cut.stop
            content = rows[start - cut.start : stop - cut.start] if is_read else self._rows[start:stop]
            _verify(content, self._checksums[block], self._path, start)
            self._verified[block] = True
        return rows


def save(path: PathLike, kind: Kind, contents: Contents, dtype: np.dtype | None = None) -> None:
    """The rows are converted to `dtype` and written a block at a time. safetensors' own writer needs them whole."""
    rows = contents.rows
    dtype = (dtype or rows.dtype).newbyteorder("<")
    extras = {name: _as_stored(array, array.dtype) for name, array in contents.extras.items()}
    block_rows = max(1, CHECKED_BLOCK_BYTES // (rows.shape[1] * dtype.itemsize))
    blocks = spans(len(rows), block_rows)
    checksums = np.zeros(len(blocks), "<u4")
    outline = np.broadcast_to(np.zeros((), dtype), rows.shape)  # the stored shape and type, in no memory
    header = {"format": kind.format, "version": str(kind.version), "block_rows": str(block_rows), **contents.header}
    # Tensors with the widest items come first, so that every tensor is aligned.
    tensors = dict(sorted({"rows": outline, "checksums": checksums, **extras}.items(), key=lambda t: -t[1].itemsize))

    def preamble() -> tuple[bytes, dict[str, int]]:
        return _preamble(header | {"checksum": _header_checksum(header, outline, checksums, extras)}, tensors)

    starts = preamble()[1]  # The checksums are not known yet, but they do not change the preamble's length.
    with replacing(path) as draft, draft.open("wb") as file:
        file.seek(starts["rows"])
        for number, block in enumerate(wrap(rows).read(blocks)):
            stored = _bytes_of(_as_stored(block, dtype))
            checksums[number] = zlib.crc32(stored)
            file.write(stored)
            if (number + 1) % _BLOCKS_PER_SYNC == 0:
                os.fsync(file.fileno())
        for name, array in {"checksums": checksums, **extras}.items():
            file.seek(starts[name])
            file.write(_bytes_of(array))
        file.seek(0)
        file.write(preamble()[0])


def load(path: PathLike, kind: Kind, way_out: str = "Load it on a machine with more memory.") -> Contents:
    """Read and verify the whole file. Another may take its name meanwhile."""
    with Path(path).open("rb") as file:
        (header, outline, extras), checksums = _read_all_but_rows(file, path, kind)
        check_fits(outline.nbytes, str(path), way_out)
        rows = np.empty(outline.shape, outline.dtype)
        for span, checksum in zip(spans(len(rows), int(header["block_rows"])), checksums, strict=True):
            file.readinto(_bytes_of(rows[span]))  # A short read fails the check.
            _verify(rows[span], checksum, path, span.start)
    return Contents(header, rows, extras)


def open_mapped(path: PathLike, kind: Kind) -> Contents:
    """Verify all but the rows, which stay in the file until they are read."""
    watched = WatchedFile(Path(path).absolute())
    with Path(path).open("rb") as file:
        (header, rows, extras), checksums = _read_all_but_rows(file, path, kind)
        if len(rows):
            mapped = np.memmap(file, rows.dtype, "r", file.tell(), rows.shape)
            rows = MappedRows(mapped, mapped, watched)
    return Contents(header, SavedRows(path, wrap(rows), int(header["block_rows"]), checksums), extras)


def _read_all_but_rows(file: BinaryIO, path: PathLike, kind: Kind) -> tuple[Contents, np.ndarray]:
    """The contents, whose rows have only a shape and a type, and the rows' checksums. `file` is left at the rows."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as tensors:  # This checks that the tensors fill the file exactly.
            header = tensors.metadata() or {}
            _check_version(header, path, kind)
            checksums = tensors.get_tensor("checksums")
            extras = {name: tensors.get_tensor(name) for name in sorted({*tensors.keys()} - {"rows", "checksums"})}
        # The library only hands out whole copies. To read the rows in blocks, we find their offset ourselves.
        length = int.from_bytes(file.read(8), "little")
        entry = json.loads(file.read(length))["rows"]
        file.seek(8 + length + entry["data_offsets"][0])
        outline = np.broadcast_to(np.zeros((), _dtype_named(entry["dtype"])), entry["shape"])
    except (SafetensorError, TypeError, KeyError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a saved {kind.name} ({error}).") from None
    if header.pop("checksum", None) != _header_checksum(header, outline, checksums, extras):
        raise ValueError(f"{path} is damaged: its header does not match its checksum.")
    return Contents(header, outline, extras), checksums


def _verify(block: np.ndarray, checksum: int, path: PathLike, first_row: int) -> None:
    if zlib.crc32(_bytes_of(block)) != checksum:
        raise ValueError(f"{path} is damaged: the rows from {first_row} on do not match their checksum.")


def _preamble(header: dict[str, str], tensors: dict[str, np.ndarray]) -> tuple[bytes, dict[str, int]]:
    """What stands before the tensors in a safetensors file, and where in the file each of them starts."""
    offsets = dict(zip(tensors, pairwise(accumulate((t.nbytes for t in tensors.values()), initial=0)), strict=True))
    entries = {
        name: {"dtype": _TYPE_NAMES[tensor.dtype.name], "shape": tensor.shape, "data_offsets": offsets[name]}
        for name, tensor in tensors.items()
    }
    text = json.dumps({"__metadata__": header, **entries}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, {name: 8 + len(text) + offsets[name][0] for name in tensors}


def _dtype_named(type_name: str) -> np.dtype:
    name = {theirs: ours for ours, theirs in _TYPE_NAMES.items()}[type_name]
    return bfloat16() if name == "bfloat16" else np.dtype(name).newbyteorder("<")


def _bytes_of(array: np.ndarray) -> memoryview:
    """Of a C-ordered array. `array.data` would refuse bfloat16."""
    return array.reshape(-1).view(np.uint8).data


def _as_stored(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    with np.errstate(under="ignore", invalid="ignore"):
        return np.require(array, dtype.newbyteorder("<"), ["C", "A", "E"])


def _check_version(header: dict[str, str], path: PathLike, kind: Kind) -> None:
    if header.get("format") != kind.format or not header.get("version", "").isdecimal():
        raise ValueError(f"{path} is damaged or not a saved {kind.name}: its header names no known format.")
    if int(header["version"]) > kind.version:
        raise ValueError(
            f"{path} has format version {header['version']}, and this release reads up to {kind.version}. "
            "Upgrade accel_knn."
        )


def _header_checksum(
    header: dict[str, str], rows: np.ndarray, checksums: np.ndarray, extras: dict[str, np.ndarray]
) -> str:
    described = [header, rows.dtype.name, rows.shape, checksums.tolist()]
    described += [
        [name, array.dtype.name, array.shape, zlib.crc32(_bytes_of(array))] for name, array in sorted(extras.items())
    ]
    return hashlib.sha256(json.dumps(described, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
