"""A stream of text, read in lines or in blocks of whole lines."""

import io
from collections.abc import Iterator
from typing import TextIO

BLOCK_CHARACTERS = 2**22
MAX_LINE_CHARACTERS = 2**24
_FIRST_LINES = 30


class Text:
    def __init__(self, stream: TextIO, source: str) -> None:
        self.source = source
        self.lines_read = 0  # readers advance this, so that a message can name a line
        self._stream = stream
        self._read_ahead = io.StringIO()
        block = self.read_block()
        # These show the format. They are read again from `_read_ahead`, since a pipe cannot be rewound.
        self.first_lines = [
            line for line in block.lstrip("\n").split("\n", _FIRST_LINES)[:_FIRST_LINES] if line.strip()
        ]
        self._read_ahead = io.StringIO(block)

    def read_line(self) -> str:
        line = self._read_ahead.readline() or self._stream.readline(MAX_LINE_CHARACTERS + 1)
        if len(line) > MAX_LINE_CHARACTERS:
            raise ValueError(f"{self.source} has a line longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
        return line

    def read_block(self) -> str:
        block = self._read_ahead.read()
        self._read_ahead = io.StringIO()
        return block or self._stream.read(BLOCK_CHARACTERS) + self.read_line()

    def filled_lines(self) -> Iterator[dict[int, str]]:
        """The remaining lines that are not blank, by their numbers, a block at a time."""
        while block := self.read_block():
            lines = block.removesuffix("\n").split("\n")
            first = self.lines_read + 1
            self.lines_read += len(lines)
            if filled := {number: line for number, line in enumerate(lines, first) if line.strip()}:
                yield filled
