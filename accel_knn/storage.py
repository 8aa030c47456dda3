"""The saved index: one safetensors file, laid out as docs/file-format.md describes."""

import hashlib
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .memory import MB, check_fits, spans
from .metrics import Metric, metric_named

FORMAT = "accel_knn.index"
VERSION = 1
CHECKED_BLOCK_BYTES = 4 * MB

PathLike = str | os.PathLike[str]


def save_index(path: PathLike, rows: np.ndarray, metric: Metric) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    # safetensors writes an array's memory as it lies, whatever its strides and byte order.
    with np.errstate(under="ignore", invalid="ignore"):
        rows = np.require(rows, metric.working_dtype(rows.dtype).newbyteorder("<"), ["C", "A", "E"])
    block_rows = max(1, CHECKED_BLOCK_BYTES // rows[0].nbytes)
    checksums = _block_checksums(rows, block_rows)
    header = {"format": FORMAT, "version": str(VERSION), "metric": metric.name, "block_rows": str(block_rows)}
    if metric.p is not None:
        header["p"] = repr(metric.p)
    header["checksum"] = _header_checksum(header, rows, checksums)
    try:
        with replacing(path) as draft:
            save_file({"rows": rows, "checksums": checksums}, draft, header)
    except SafetensorError as error:
        raise OSError(f"Could not write {path}: {error}") from None


def load_index(path: PathLike) -> tuple[np.ndarray, Metric]:
    from safetensors import SafetensorError, safe_open

    with Path(path).open("rb") as file:  # for the usual errors about a missing or unreadable file
        check_fits(os.fstat(file.fileno()).st_size, str(path), "Load it on a machine with more memory.")
    try:
        with safe_open(path, "numpy") as tensors:
            header = tensors.metadata() or {}
            _check_version(header, path)
            rows, checksums = tensors.get_tensor("rows"), tensors.get_tensor("checksums")
    except (SafetensorError, TypeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a saved index ({error}).") from None
    if header.pop("checksum", None) != _header_checksum(header, rows, checksums):
        raise ValueError(f"{path} is damaged: its header does not match its checksum.")
    block_rows = int(header["block_rows"])
    for block in np.flatnonzero(_block_checksums(rows, block_rows) != checksums)[:1]:
        raise ValueError(f"{path} is damaged: the rows from {block * block_rows} on do not match their checksum.")
    return rows, metric_named(header["metric"], float(header["p"]) if "p" in header else None)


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


def _check_version(header: dict[str, str], path: PathLike) -> None:
    if header.get("format") != FORMAT or not header.get("version", "").isdecimal():
        raise ValueError(f"{path} is damaged or not a saved index: its header names no known format.")
    if int(header["version"]) > VERSION:
        raise ValueError(
            f"{path} has format version {header['version']}, and this release reads up to {VERSION}. Upgrade accel_knn."
        )


def _block_checksums(rows: np.ndarray, block_rows: int) -> np.ndarray:
    return np.array([zlib.crc32(rows[span].data) for span in spans(len(rows), block_rows)], "<u4")


def _header_checksum(header: dict[str, str], rows: np.ndarray, checksums: np.ndarray) -> str:
    described = [header, rows.dtype.name, rows.shape, checksums.tolist()]
    return hashlib.sha256(json.dumps(described, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
