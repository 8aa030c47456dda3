"""Saved indexes and models: one checksummed safetensors file each, laid out as docs/file-format.md describes."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..metrics import Metric, metric_named
from ..runtime.atomic import PathLike, replacing
from ..runtime.mapped import WatchedFile
from ..runtime.memory import MB, check_fits, spans
from .streaming import StoredRows, read_in_order

VERSION = 1  # of the saved index
CHECKED_BLOCK_BYTES = 4 * MB
_BLOCKS_PER_SYNC = 16  # Ctrl-C cannot interrupt a sync, so none may be long
_TYPES = {"BOOL": np.dtype(bool), "F32": np.dtype("<f4"), "F64": np.dtype("<f8")} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)
}


class Kind(NamedTuple):
    """What a file holds, and the newest version of its format."""

    name: str
    version: int

    @property
    def format(self) -> str:
        return f"accel_knn.{self.name}"


class Contents(NamedTuple):
    header: dict[str, str]
    rows: np.ndarray
    extras: dict[str, np.ndarray]


class SavedRows(StoredRows):
    """The rows of a saved file, mapped. Each block is verified when it is first read."""

    def __init__(self, path: PathLike, mapped: np.ndarray, block_rows: int, checksums: np.ndarray) -> None:
        super().__init__(mapped.shape, mapped.dtype)
        self._path, self._mapped, self._block_rows, self._checksums = path, mapped, block_rows, checksums
        self._verified = np.zeros(len(checksums), bool)

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        for cut in cuts:
            for block in range(cut.start // self._block_rows, -(-cut.stop // self._block_rows)):
                if not self._verified[block]:
                    self._verify(block)
            yield self._mapped[cut]

    def copied(self) -> np.ndarray:
        rows = np.empty(self.shape, self.dtype)
        for span in spans(len(rows), self._block_rows):  # in pieces, to let Ctrl-C through
            rows[span] = self[span]
        return rows

    def _verify(self, block: int) -> None:
        start = block * self._block_rows
        if zlib.crc32(self._mapped[start : start + self._block_rows].data) != self._checksums[block]:
            raise ValueError(f"{self._path} is damaged: the rows from {start} on do not match their checksum.")
        self._verified[block] = True


def save_index(path: PathLike, rows: np.ndarray, metric: Metric) -> None:
    header = {"metric": metric.name} | ({} if metric.p is None else {"p": repr(metric.p)})
    save(path, Kind("index", VERSION), Contents(header, rows, {}), metric.working_dtype(rows.dtype))


def load_index(path: PathLike) -> tuple[np.ndarray, Metric]:
    header, rows, _ = load(path, Kind("index", VERSION), way_out="Load it with mmap=True.")
    return rows, _metric_in(header)


def map_index(path: PathLike) -> tuple[SavedRows, Metric, WatchedFile]:
    file = WatchedFile(Path(path).absolute())
    header, rows, _ = _open(path, Kind("index", VERSION), ())
    return rows, _metric_in(header), file


def save(path: PathLike, kind: Kind, contents: Contents, dtype: np.dtype | None = None) -> None:
    """The rows are converted to `dtype` and written a block at a time. safetensors' own writer needs them whole."""
    rows, dtype = contents.rows, (dtype or contents.rows.dtype).newbyteorder("<")
    extras = {name: _as_stored(array, array.dtype) for name, array in contents.extras.items()}
    block_rows = max(1, CHECKED_BLOCK_BYTES // (rows.shape[1] * dtype.itemsize))
    blocks = spans(len(rows), block_rows)
    checksums, outline = np.zeros(len(blocks), "<u4"), np.broadcast_to(np.zeros((), dtype), rows.shape)
    header = {"format": kind.format, "version": str(kind.version), "block_rows": str(block_rows), **contents.header}
    # The widest items first, so that all are aligned.
    tensors = dict(sorted({"rows": outline, "checksums": checksums, **extras}.items(), key=lambda t: -t[1].itemsize))

    def preamble() -> tuple[bytes, dict[str, int]]:
        return _preamble(header | {"checksum": _header_checksum(header, outline, checksums, extras)}, tensors)

    starts = preamble()[1]  # the checksums, still unknown, do not change its length
    with replacing(path) as draft, draft.open("wb") as file:
        file.seek(starts["rows"])
        for number, block in enumerate(read_in_order(rows, blocks)):
            stored = _as_stored(block, dtype)
            checksums[number] = zlib.crc32(stored.data)
            file.write(stored.data)
            if (number + 1) % _BLOCKS_PER_SYNC == 0:
                os.fsync(file.fileno())
        for name, array in {"checksums": checksums, **extras}.items():
            file.seek(starts[name])
            file.write(array.data)
        file.seek(0)
        file.write(preamble()[0])


def load(
    path: PathLike, kind: Kind, extra_names: Sequence[str] = (), way_out: str = "Load it on a machine with more memory."
) -> Contents:
    header, rows, extras = _open(path, kind, extra_names)
    check_fits(rows.nbytes, str(path), way_out)
    return Contents(header, rows.copied(), extras)


def _open(
    path: PathLike, kind: Kind, extra_names: Sequence[str]
) -> tuple[dict[str, str], SavedRows, dict[str, np.ndarray]]:
    """Verifies all but the rows."""
    from safetensors import SafetensorError, safe_open

    with Path(path).open("rb") as file:
        try:
            with safe_open(path, "numpy") as tensors:  # it checks that the tensors fill the file exactly
                header = tensors.metadata() or {}
                _check_version(header, path, kind)
                checksums = tensors.get_tensor("checksums")
                extras = {name: tensors.get_tensor(name) for name in extra_names}
            # The library only hands out copies, so the place of the rows is read here.
            length = int.from_bytes(file.read(8), "little")
            entry = json.loads(file.read(length))["rows"]
            start, shape = 8 + length + entry["data_offsets"][0], tuple(entry["shape"])
            mapped = np.asarray(np.memmap(file, _TYPES[entry["dtype"]], "r", start, shape))
        except (SafetensorError, TypeError, KeyError) as error:
            raise ValueError(f"{path} is truncated, damaged or not a saved {kind.name} ({error}).") from None
    if header.pop("checksum", None) != _header_checksum(header, mapped, checksums, extras):
        raise ValueError(f"{path} is damaged: its header does not match its checksum.")
    return header, SavedRows(path, mapped, int(header["block_rows"]), checksums), extras


def _preamble(header: dict[str, str], tensors: dict[str, np.ndarray]) -> tuple[bytes, dict[str, int]]:
    """What stands before the tensors in a safetensors file, and where in the file each of them starts."""
    type_names = {dtype: name for name, dtype in _TYPES.items()}
    offsets = dict(zip(tensors, pairwise(accumulate((t.nbytes for t in tensors.values()), initial=0)), strict=True))
    entries = {
        name: {"dtype": type_names[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets[name]}
        for name, tensor in tensors.items()
    }
    text = json.dumps({"__metadata__": header, **entries}, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, {name: 8 + len(text) + offsets[name][0] for name in tensors}


def _metric_in(header: dict[str, str]) -> Metric:
    return metric_named(header["metric"], float(header["p"]) if "p" in header else None)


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
        [name, array.dtype.name, array.shape, zlib.crc32(array.data)] for name, array in sorted(extras.items())
    ]
    return hashlib.sha256(json.dumps(described, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
