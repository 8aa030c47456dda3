"""Opens a file or standard input, and names the binary formats that are no table."""

import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..runtime.memory import MB

STANDARD_STREAM = Path("-")  # standard input or standard output, as the case may be
NPY_SIGNATURE = b"\x93NUMPY"
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")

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
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", _UNPACK.format(".zst")),
    (rb".{257}ustar[\0 ]", "a tar archive", "Unpack it."),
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


def keep_pandas_unloaded() -> None:
    """PyArrow looks for pandas once, when it makes its first array, and importing pandas takes 0.3 s.

    This makes that one look fail. It is for the command alone: afterwards PyArrow takes a Series for a plain list.
    """

    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)

    finder: Any = SimpleNamespace(find_spec=find_spec)
    sys.meta_path.insert(0, finder)
    try:
        import_module("pyarrow").scalar("")
    finally:
        sys.meta_path.remove(finder)


def source_name(path: Path) -> str:
    return "Standard input" if path == STANDARD_STREAM else str(path)


def format_suffix(path: Path) -> str:
    """The suffix that names the format, in lower case: ".csv" for "rows.CSV.gz"."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


@contextmanager
def open_bytes(path: Path, *, unpack: bool = True) -> Iterator[Any]:
    """A buffered stream of the file's bytes, unpacked if the name ends in one of `COMPRESSIONS`."""
    if path == STANDARD_STREAM:
        yield sys.stdin.buffer
        return
    with path.open("rb") as file:
        if not unpack or path.suffix.lower() not in COMPRESSIONS:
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


class _ShortReads(io.FileIO):
    """Keeps a decompressor from reading far ahead, so that the file's position shows what it has used."""

    def read(self, size: int | None = -1) -> bytes:
        return super().read(min(size, 2**13) if size else size)


def unpacked_start(path: Path) -> tuple[bytes, float] | None:
    """The start of a large compressed file, and the share of the file that it came from. None for any other file."""
    if path.suffix.lower() not in COMPRESSIONS or not path.is_file():
        return None
    with _ShortReads(path) as file, _unpacking(file, path) as stream:
        start = stream.read(_PROBED_BYTES)
        return (start, file.tell() / path.stat().st_size) if len(start) == _PROBED_BYTES else None


def compressed(file: Any, path: Path, mode: str) -> AbstractContextManager[Any]:
    """`file` behind the compression that `path` names, if any. Some builds of Python lack these modules."""
    match path.suffix.lower():
        case ".gz":
            # Level 1 is several times faster than the usual 9. With no name or time, equal rows give equal files.
            return import_module("gzip").GzipFile("", mode, compresslevel=1, fileobj=file, mtime=0)
        case ".bz2":
            return import_module("bz2").open(file, mode)
        case ".xz":
            return import_module("lzma").open(file, mode)
        case ".zst" if mode == "rb":
            return io.BufferedReader(import_module("pyarrow").CompressedInputStream(file, "zstd"))
        case ".zst":
            return import_module("pyarrow").CompressedOutputStream(file, "zstd")
    return nullcontext(file)


@contextmanager
def _unpacking(file: Any, path: Path) -> Iterator[Any]:
    damage = import_module("lzma").LZMAError if path.suffix.lower() == ".xz" else zlib.error
    try:
        with compressed(file, path, "rb") as stream:
            yield stream
    except (EOFError, OSError, damage) as error:
        raise ValueError(f"{path} is truncated, damaged or not {path.suffix} ({error}).") from None
