"""Errors that name the first bad row of an input."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..runtime.memory import MB, spans

ROUNDED_INTEGER = "an integer that float64 would round. Subtract an origin (the smallest value, say) first"


class BadRowError(ValueError):
    """Its arguments are the row's number, and the rest of the sentence."""

    def __str__(self) -> str:
        return "Row {} of {}".format(*self.args)


@contextmanager
def counting_from(first_row: int) -> Iterator[None]:
    """Use while a piece of a larger array is checked, so that a bad row gets its number in the whole."""
    try:
        yield
    except BadRowError as error:
        error.args = first_row + int(error.args[0]), error.args[1]
        raise


def refuse_rows(rows: np.ndarray, name: str, fault: str, is_bad: Callable[[np.ndarray], Any]) -> None:
    """Raise for the first row with a bad entry. Works in pieces, since `rows` may not fit in memory."""
    for span in spans(len(rows), MB // max(1, rows[:1].nbytes)):
        with np.errstate(all="ignore"):
            bad = is_bad(rows[span])
        if bad.any():
            raise BadRowError(span.start + np.argwhere(bad)[0, 0], f"{name} holds {fault}.")


def refuse_rounding(rows: np.ndarray, name: str) -> None:
    """Raise unless float64 holds every value exactly."""
    if rows.dtype.kind in "iu" and rows.itemsize == 8:
        largest = np.nextafter(float(np.iinfo(rows.dtype).max), 0)  # Casting a larger float back would overflow.
        refuse_rows(rows, name, ROUNDED_INTEGER, lambda x: np.minimum(x, largest).astype(x.dtype) != x)
    elif rows.itemsize > 8:
        fault = "a long double that float64 would round. Cast it to float64 if that is acceptable"
        refuse_rows(rows, name, fault, lambda x: (x.astype(np.float64) != x) & (x == x))
