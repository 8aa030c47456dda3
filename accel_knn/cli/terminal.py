"""Messages and progress bars. Text from a file is printed so that it cannot act as markup or as a control code."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from ..files.notes import plain


def say(lines: Iterable[str], *, error: bool = False) -> None:
    for line in lines:
        print(plain(line), file=sys.stderr if error else sys.stdout)


def say_grid(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column is set to the left, and the others to the right."""
    say(["", title])
    if rows:
        from rich.console import Console
        from rich.table import Column, Table

        columns = [Column(plain(name), justify="right" if place else "left") for place, name in enumerate(headings)]
        table = Table(*columns, box=None)
        for row in rows:
            table.add_row(*map(plain, row))
        # On a console of the terminal's width, rich would squeeze a wide table by cutting its figures short.
        Console(width=10_000, markup=False, highlight=False, emoji=False).print(table)


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Gives the function that advances the bar, which shows on a terminal only."""
    if not sys.stderr.isatty():  # older releases of rich print an empty line even for a disabled bar
        yield lambda steps=1: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda steps=1: bar.advance(task, steps)
