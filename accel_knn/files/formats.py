"""Chooses a file's reader. The suffix or signature tells the binary formats apart, and the first lines the others."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..runtime.memory import check_fits
from .arff import is_arff, read_arff
from .columnar import ARROW_SIGNATURE, PARQUET_SIGNATURE, PARQUET_SUFFIXES, read_arrow, read_parquet
from .delimited import read_delimited
from .json_rows import is_json, read_json
from .libsvm import is_libsvm, read_libsvm
from .notes import Notes
from .opening import format_suffix, head_of, open_bytes, refuse_binary, source_name, unpacked_start
from .table import ReadOptions, Table
from .text import Text
from .word_vectors import is_word_vectors, read_word_vectors
from .workbook import read_workbook

Reader = Callable[..., Iterator[Table]]

_BINARY_READERS = {
    **dict.fromkeys(PARQUET_SUFFIXES, read_parquet),
    **dict.fromkeys([".arrow", ".arrows", ".feather"], read_arrow),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], read_workbook),
}
_SIGNATURES = [(PARQUET_SIGNATURE, read_parquet), (ARROW_SIGNATURE, read_arrow)]
# Each with the test that knows it by its first lines. Any other text is a table with separators.
_TEXT_READERS = [
    (is_arff, read_arff),
    (is_json, read_json),
    (is_libsvm, read_libsvm),
    (is_word_vectors, read_word_vectors),
]


def read_file(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    """The file's rows in order, in at least one table. The path "-" is standard input."""
    with open_file(path, options) as (reader, content):
        yield from reader(*content, options, notes)


@contextmanager
def open_file(path: Path, options: ReadOptions) -> Iterator[tuple[Reader, tuple[Any, ...]]]:
    """The file's reader, and its first arguments: a `Text`, or a stream of bytes and its name."""
    source = source_name(path)
    suffix = format_suffix(path)
    with open_bytes(path, unpack=suffix not in _BINARY_READERS) as stream:
        head = head_of(stream)
        by_signature = (reader for signature, reader in _SIGNATURES if signature.match(head))
        if reader := _BINARY_READERS.get(suffix) or next(by_signature, None):
            yield reader, (stream, source)
            return
        refuse_binary(head, source, is_utf8=codecs.lookup(options.encoding).name.startswith("utf-8"))
        try:
            text = Text(io.TextIOWrapper(stream, options.encoding), source)
            yield _text_reader(text, suffix, options), (text,)
        except UnicodeError:
            raise ValueError(
                f"{source} is not {options.encoding.removesuffix('-sig').upper()} text. "
                "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
            ) from None


def check_room_for(path: Path, *, with_text: bool) -> None:
    """Refuses at once a compressed table whose numbers, or numbers and text, would fill the memory."""
    if format_suffix(path) in _BINARY_READERS or not (sample := unpacked_start(path)):
        return
    start, share = sample
    # A cell becomes a float64, and all that is kept is held twice while the batches are joined.
    needed = 2 * (8 * sum(map(start.count, b",;\t\n")) + with_text * len(start)) / share
    what = f"{path} unpacks to roughly {len(start) / share / 1e9:,.1f} GB. Reading it"
    check_fits(int(needed), what, "Use a sample of its rows.")


def _text_reader(text: Text, suffix: str, options: ReadOptions) -> Reader:
    if suffix == ".arff":
        return read_arff
    if options.delimiter or not text.first_lines:
        return read_delimited
    return next((reader for knows, reader in _TEXT_READERS if knows(text.first_lines)), read_delimited)
