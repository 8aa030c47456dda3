"""A stream of text, read in lines or in blocks of whole lines."""

from collections.abc import Iterator
from typing import TextIO

BLOCK_CHARACTERS = 2**22
MAX_LINE_CHARACTERS = 2**24
_FIRST_LINES = 30


class Text:
    def __init__(self, stream: TextIO, source: str, start: str = "") -> None:
        """`start` is some whole lines that come before the stream."""
        self.source = source
        self.lines_read = 0  # Readers advance this, so that a message can name a line.
        self._stream = stream
        self._ahead = start  # The first block shows the format. It is kept, since a pipe cannot be rewound.
        self._position = 0
        self._ahead = self.read_block()
        lines = self._ahead.lstrip("\n").split("\n", _FIRST_LINES)[:_FIRST_LINES]
        self.first_lines = [line for line in lines if line.strip()]

    def read_line(self) -> str:
        start, self._position = self._position, self._ahead.find("\n", self._position) + 1 or len(self._ahead)
        line = self._ahead[start : self._position] or self._stream.readline(MAX_LINE_CHARACTERS + 1)
        if len(line) > MAX_LINE_CHARACTERS:
            raise ValueError(f"{self.source} has a line longer than the limit of {MAX_LINE_CHARACTERS:,} characters.")
        return line

    def read_block(self) -> str:
        block = self._ahead[self._position :]
        self._ahead, self._position = "", 0
        return block or self._stream.read(BLOCK_CHARACTERS) + self.read_line()

    def filled_lines(self) -> Iterator[dict[int, str]]:
        """The remaining lines that are not blank, by their numbers, a block at a time."""
        while block := self.read_block():
            lines = block.removesuffix("\n").split("\n")
            first = self.lines_read + 1
            self.lines_read += len(lines)
            if filled := {number: line for number, line in enumerate(lines, first) if line.strip()}:
                yield filled
