"""Opens a file or standard input, and names the binary formats that are no table."""

import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from ..runtime.memory import MB

STANDARD_STREAM = Path("-")  # standard input or standard output, as the case may be
NPY_SIGNATURE = b"\x93NUMPY"
PARQUET_SIGNATURE = b"PAR1\x15"

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}  # the modules, which some builds of Python lack
_HEAD_BYTES = 4096
_PROBED_BYTES = 16 * MB
_CONVERT = "Save its rows as Parquet or CSV."
_SEARCH_ONLY = "Only search reads that, under a name that ends in {}."
_UNPACK = "Unpack it, or give it a name that ends in {}."
# How each format starts, what it is called, and what to do about it.
_BINARY_FORMATS = [
    (re.escape(NPY_SIGNATURE), "a NumPy array", _SEARCH_ONLY.format(".npy")),
    (rb"\x89HDF\r\n", "an HDF5 file", _SEARCH_ONLY.format(".h5 or .hdf5")),
    (rb"PK\x03\x04.{26}[^\0]*?\.npy", "a NumPy .npz archive", _SEARCH_ONLY.format(".npz")),
    (rb"PK\x03\x04.{26}[^\0]*?data\.pkl", "a PyTorch file", _CONVERT),
    (rb"PK\x03\x04", "a ZIP archive", "Unpack it. If it is a workbook, give it a name that ends in .xlsx or .ods."),
    (rb"\xd0\xcf\x11\xe0", "an old Office document", "If it is a workbook, give it a name that ends in .xls."),
    (rb"\x1f\x8b", "compressed with gzip", _UNPACK.format(".gz")),
    (rb"BZh[1-9]1AY&SY", "compressed with bzip2", _UNPACK.format(".bz2")),
    (rb"\xfd7zXZ\0", "compressed with xz", _UNPACK.format(".xz")),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", "Unpack it."),
    (rb".{257}ustar[\0 ]", "a tar archive", "Unpack it."),
    (rb"ARROW1\0|FEA1\0|\xff\xff\xff\xff..\0\0\x10\0", "an Arrow or Feather file", _CONVERT),
    (rb"SQLite format 3\0", "an SQLite database", _CONVERT),
    (rb"\x80[\x02-\x05]", "a Python pickle", _CONVERT),
    (rb".{4}\0{4}\{\"", "a safetensors file, as a saved model or index is", "Check the order of the arguments."),
    (rb"MATLAB [57]\.[03] MAT-file", "a MATLAB file", _CONVERT),
    (rb"RD[XA][23]\n|X\n\0\0\0", "a file of R's", _CONVERT),
    (rb"\$FL[23]@|<stata_dta>", "an SPSS or Stata file", _CONVERT),
    (rb"Obj\x01|ORC[\x00-\x1f]", "an Avro or ORC file", _CONVERT),
    (rb"(Ix|Iw|IB|IH)\w\w..\0\0", "a FAISS index", _CONVERT),
    (rb"%PDF-", "a PDF document", _CONVERT),
    (rb"\x89PNG|\xff\xd8\xff", "an image", _CONVERT),
]
_WORD2VEC_HEADER = re.compile(rb"[0-9]+ [0-9]+\n")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


def source_name(path: Path) -> str:
    return "Standard input" if path == STANDARD_STREAM else str(path)


def format_suffix(path: Path) -> str:
    """The suffix that names the format, in lower case: ".csv" for "rows.CSV.gz"."""
    return (Path(path.stem) if path.suffix.lower() in _COMPRESSIONS else path).suffix.lower()


@contextmanager
def open_bytes(path: Path, *, unpack: bool = True) -> Iterator[Any]:
    """A buffered stream of the file's bytes, unpacked if the name ends in .gz, .bz2 or .xz."""
    if path == STANDARD_STREAM:
        yield sys.stdin.buffer
        return
    with path.open("rb") as file:
        if not unpack or path.suffix.lower() not in _COMPRESSIONS:
            yield file
            return
        with _unpacking(file, path) as stream:
            yield stream


def head_of(stream: Any) -> bytes:
    """The first bytes, which stay in the stream."""
    return stream.peek(_HEAD_BYTES)[:_HEAD_BYTES]


def refuse_binary(head: bytes, source: str, *, is_utf8: bool) -> None:
    """Raise if a file that starts so is not text. Text in UTF-16 has zero bytes, so only UTF-8 is judged by those."""
    for signature, what, advice in _BINARY_FORMATS:
        if re.match(signature, head, re.DOTALL):
            raise ValueError(f"{source} is {what}. {advice}")
    controls = len(_CONTROL_BYTE.findall(head)) if is_utf8 else 0
    if controls and _WORD2VEC_HEADER.match(head):
        raise ValueError(f"{source} is word2vec's binary format. Save the vectors in its text format.")
    if controls > len(head) / 20:
        raise ValueError(
            f"{source} is a binary file of an unknown kind, or text that is not UTF-8. "
            f"{_CONVERT[:-1]}, or name its encoding, as in --encoding utf-16."
        )


def unpacked_start(path: Path) -> tuple[bytes, float] | None:
    """The start of a large compressed file, and the share of the file that it came from. None for any other file."""
    if path.suffix.lower() not in _COMPRESSIONS or not path.is_file():
        return None
    with path.open("rb") as file, _unpacking(file, path) as stream:
        start = stream.read(_PROBED_BYTES)
        return (start, file.tell() / path.stat().st_size) if len(start) == _PROBED_BYTES else None


@contextmanager
def _unpacking(file: Any, path: Path) -> Iterator[Any]:
    module = import_module(_COMPRESSIONS[path.suffix.lower()])
    try:
        with module.open(file) as stream:
            yield stream
    except (EOFError, OSError, getattr(module, "LZMAError", zlib.error)) as error:
        raise ValueError(f"{path} is truncated, damaged or not {path.suffix} ({error}).") from None
