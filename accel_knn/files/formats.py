"""Chooses a file's reader. The suffix or signature tells the binary formats apart, and the first lines the others."""

import codecs
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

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

TextReader = Callable[[Text, ReadOptions, Notes], Iterator[Table]]

_BINARY_READERS = {
    **dict.fromkeys(PARQUET_SUFFIXES, read_parquet),
    **dict.fromkeys([".arrow", ".arrows", ".feather"], read_arrow),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], read_workbook),
}
# Each with the test that knows it by its first lines. Any other text is a table with separators.
_TEXT_READERS = [
    (is_arff, read_arff),
    (is_json, read_json),
    (is_libsvm, read_libsvm),
    (is_word_vectors, read_word_vectors),
]


def read_file(path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    """The file's rows in order, in at least one table. The path "-" is standard input."""
    source = source_name(path)
    reader = _BINARY_READERS.get(format_suffix(path))
    with open_bytes(path, unpack=reader is None) as stream:
        for signature, known in [(PARQUET_SIGNATURE, read_parquet), (ARROW_SIGNATURE, read_arrow)]:
            reader = known if reader is None and signature.match(head_of(stream)) else reader
        if reader:
            yield from reader(stream, source, options, notes)
            return
        refuse_binary(head_of(stream), source, is_utf8=codecs.lookup(options.encoding).name.startswith("utf-8"))
        yield from _read_text(stream, path, options, notes)


def check_room_for(path: Path, *, with_text: bool) -> None:
    """Refuses at once a compressed table whose numbers, or numbers and text, would fill the memory."""
    if format_suffix(path) in _BINARY_READERS or not (sample := unpacked_start(path)):
        return
    start, share = sample
    # A cell becomes a float64, and all that is kept is held twice while the batches are joined.
    needed = 2 * (8 * sum(map(start.count, b",;\t\n")) + with_text * len(start)) / share
    what = f"{path} unpacks to roughly {len(start) / share / 1e9:,.1f} GB. Reading it"
    check_fits(int(needed), what, "Use a sample of its rows.")


def _read_text(stream: IO[bytes], path: Path, options: ReadOptions, notes: Notes) -> Iterator[Table]:
    decoded = io.TextIOWrapper(stream, options.encoding)
    try:
        text = Text(decoded, source_name(path))
        yield from _text_reader(text, format_suffix(path), options)(text, options, notes)
    except UnicodeError:
        raise ValueError(
            f"{source_name(path)} is not {options.encoding.removesuffix('-sig').upper()} text. "
            "Save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None


def _text_reader(text: Text, suffix: str, options: ReadOptions) -> TextReader:
    if suffix == ".arff":
        return read_arff
    if options.delimiter or not text.first_lines:
        return read_delimited
    return next((reader for knows, reader in _TEXT_READERS if knows(text.first_lines)), read_delimited)
