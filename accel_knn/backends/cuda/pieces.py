"""Cuts a job into pieces that the card has room for."""

from collections.abc import Callable
from typing import NamedTuple

from .device import CardFullError


class Axis(NamedTuple):
    length: int
    step: int  # the longest piece to try
    item_bytes: int  # what each of a piece's items takes on the card
    held: bool = False  # whether it is on the card already, and so should be the last to shrink


def cover(rows: Axis, queries: Axis, work: Callable[[slice, slice], None]) -> None:
    """Call `work` once for every pair, in rectangles. When the card is full, halve the side that takes more of it.

    So that a piece can be tried again, `work` must make all of its allocations before it changes any result.
    """
    axes = rows, queries
    steps = [max(1, min(axis.step, axis.length)) for axis in axes]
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
                work(*piece)
            except CardFullError:
                savings = [length // 2 * axis.item_bytes for length, axis in zip(lengths, axes, strict=True)]
                if not any(savings):
                    raise
                side = 1 if rows.held and savings[1] else savings.index(max(savings))
                steps[side] = (lengths[side] + 1) // 2
                waiting.append(piece)


def _rest_and_start(span: slice, step: int) -> tuple[slice, slice]:
    return slice(span.start + step, span.stop), slice(span.start, span.start + step)
