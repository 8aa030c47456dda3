"""Saved indexes and models: one checksummed safetensors file each, laid out as docs/file-format.md describes."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .memory import MB, check_fits, spans
from .metrics import Metric, metric_named

VERSION = 1  # of the saved index
CHECKED_BLOCK_BYTES = 4 * MB

PathLike = str | os.PathLike[str]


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


def save_index(path: PathLike, rows: np.ndarray, metric: Metric) -> None:
    with np.errstate(under="ignore", invalid="ignore"):
        rows = _as_stored(rows, metric.working_dtype(rows.dtype))
    header = {"metric": metric.name} | ({} if metric.p is None else {"p": repr(metric.p)})
    save(path, Kind("index", VERSION), Contents(header, rows, {}))


def load_index(path: PathLike) -> tuple[np.ndarray, Metric]:
    header, rows, _ = load(path, Kind("index", VERSION))
    return rows, metric_named(header["metric"], float(header["p"]) if "p" in header else None)


def save(path: PathLike, kind: Kind, contents: Contents) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    rows = _as_stored(contents.rows, contents.rows.dtype)
    extras = {name: _as_stored(array, array.dtype) for name, array in contents.extras.items()}
    block_rows = max(1, CHECKED_BLOCK_BYTES // rows[0].nbytes)
    checksums = _block_checksums(rows, block_rows)
    header = {"format": kind.format, "version": str(kind.version), "block_rows": str(block_rows), **contents.header}
    header["checksum"] = _header_checksum(header, rows, checksums, extras)
    try:
        with replacing(path) as draft:
            save_file({"rows": rows, "checksums": checksums, **extras}, draft, header)
    except SafetensorError as error:
        raise OSError(f"Could not write {path}: {error}") from None


def load(path: PathLike, kind: Kind, extra_names: Sequence[str] = ()) -> Contents:
    from safetensors import SafetensorError, safe_open

    with Path(path).open("rb") as file:  # for the usual errors about a missing or unreadable file
        check_fits(os.fstat(file.fileno()).st_size, str(path), "Load it on a machine with more memory.")
    try:
        with safe_open(path, "numpy") as tensors:
            header = tensors.metadata() or {}
            _check_version(header, path, kind)
            rows, checksums = tensors.get_tensor("rows"), tensors.get_tensor("checksums")
            extras = {name: tensors.get_tensor(name) for name in extra_names}
    except (SafetensorError, TypeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a saved {kind.name} ({error}).") from None
    if header.pop("checksum", None) != _header_checksum(header, rows, checksums, extras):
        raise ValueError(f"{path} is damaged: its header does not match its checksum.")
    block_rows = int(header["block_rows"])
    for block in np.flatnonzero(_block_checksums(rows, block_rows) != checksums)[:1]:
        raise ValueError(f"{path} is damaged: the rows from {block * block_rows} on do not match their checksum.")
    return Contents(header, rows, extras)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A name to write under. The file takes `path`'s place only once it is whole and on the disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        try:
            draft.touch()
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        permissions = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.chmod(permissions)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _as_stored(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    # safetensors writes an array's memory as it lies, whatever its strides and byte order.
    return np.require(array, dtype.newbyteorder("<"), ["C", "A", "E"])


def _check_version(header: dict[str, str], path: PathLike, kind: Kind) -> None:
    if header.get("format") != kind.format or not header.get("version", "").isdecimal():
        raise ValueError(f"{path} is damaged or not a saved {kind.name}: its header names no known format.")
    if int(header["version"]) > kind.version:
        raise ValueError(
            f"{path} has format version {header['version']}, and this release reads up to {kind.version}. "
            "Upgrade accel_knn."
        )


def _block_checksums(rows: np.ndarray, block_rows: int) -> np.ndarray:
    return np.array([zlib.crc32(rows[span].data) for span in spans(len(rows), block_rows)], "<u4")


def _header_checksum(
    header: dict[str, str], rows: np.ndarray, checksums: np.ndarray, extras: dict[str, np.ndarray]
) -> str:
    described = [header, rows.dtype.name, rows.shape, checksums.tolist()]
    described += [
        [name, array.dtype.name, array.shape, zlib.crc32(array.data)] for name, array in sorted(extras.items())
    ]
    return hashlib.sha256(json.dumps(described, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
