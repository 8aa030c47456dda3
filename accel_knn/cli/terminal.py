"""Messages and progress bars. Text from a file is printed so that it cannot act as markup or as a control code."""

import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

_WIDEST_CELL = 40
_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def plain(text: str) -> str:
    """The text with escapes, such as \\x1b, for the characters that would move the cursor or reverse the line."""

    def acts(character: str) -> bool:
        category = unicodedata.category(character)
        return category in ("Cc", "Cs", "Zl", "Zp") or unicodedata.bidirectional(character) in _REORDERING

    return "".join(repr(character)[1:-1] if acts(character) else character for character in text)


def say(lines: Iterable[str], *, error: bool = False) -> None:
    for line in lines:
        print(plain(line), file=sys.stderr if error else sys.stdout)


def say_grid(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column is set to the left, and the others to the right."""
    cells = [[_shortened(plain(cell)) for cell in row] for row in [headings, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    say(["", title])
    for row in cells if rows else []:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        say(["  ".join(["", row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])])])


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Gives the function that advances the bar, which shows on a terminal only."""
    if not sys.stderr.isatty():  # older releases of rich print an empty line even for a disabled bar
        yield lambda steps=1: None
        return
    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda steps=1: bar.advance(task, steps)


def _shortened(cell: str) -> str:
    return cell if len(cell) <= _WIDEST_CELL else cell[: _WIDEST_CELL - 3] + "..."
