"""Cuts a job into pieces that the card has room for."""

from collections.abc import Callable
from typing import NamedTuple

from .device import CardFullError


class Extent(NamedTuple):
    """One side of a job: its rows, or its queries."""

    length: int
    step: int  # the longest piece to try
    item_bytes: int  # what each item of a piece takes on the card
    is_kept: bool = False  # If it is on the card already, it is the last to be cut.


def cover(rows: Extent, queries: Extent, work: Callable[[slice, slice], int | None]) -> None:
    """Call `work` with spans of both sides until it has had every pair once.

    When the card is full, the side that takes more memory is halved and the piece is tried again. So `work` must make
    all of its allocations before it changes any result. It may take only the first queries of a piece, and then
    returns their number.
    """
    sides = rows, queries
    steps = [max(1, min(side.step, side.length)) for side in sides]
    waiting = [(slice(0, rows.length), slice(0, queries.length))]
    while waiting:
        piece = waiting.pop()
        lengths = [span.stop - span.start for span in piece]
        if lengths[0] > steps[0]:
            waiting += [(part, piece[1]) for part in _rest_and_start(piece[0], steps[0])]
        elif lengths[1] > steps[1]:
            waiting += [(piece[0], part) for part in _rest_and_start(piece[1], steps[1])]
        else:
            try:
                if (taken := work(*piece)) and taken < lengths[1]:
                    waiting.append((piece[0], _rest_and_start(piece[1], taken)[0]))
            except CardFullError:
                savings = [length // 2 * side.item_bytes for length, side in zip(lengths, sides, strict=True)]
                if not any(savings):
                    raise
                halved = 1 if rows.is_kept and savings[1] else savings.index(max(savings))
                steps[halved] = (lengths[halved] + 1) // 2
                waiting.append(piece)


def _rest_and_start(span: slice, step: int) -> tuple[slice, slice]:
    return slice(span.start + step, span.stop), slice(span.start, span.start + step)
