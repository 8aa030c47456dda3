"""Keeps something that is built from rows up to date as rows are appended, without rebuilding all of it each time."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Built = TypeVar("Built")


def rows_covered(runs: Sequence[tuple[slice, Built]]) -> int:
    return runs[-1][0].stop if runs else 0


def extend_runs(
    runs: Sequence[tuple[slice, Built]], count: int, build: Callable[[slice], Built]
) -> list[tuple[slice, Built]]:
    """Runs of consecutive rows that cover the first `count`, each with what `build` made of it.

    The new rows absorb the shortest runs until every run is over twice as long as the next. So there are O(log n)
    runs, and a row is rebuilt O(log n) times in its life. `runs` is left as it is, since other threads may read it.
    """
    kept = list(runs)
    start = rows_covered(kept)
    if start == count:
        return kept
    while kept and start - kept[-1][0].start <= 2 * (count - start):
        start = kept.pop()[0].start
    span = slice(start, count)
    return [*kept, (span, build(span))]
