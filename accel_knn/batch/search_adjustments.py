"""The two options by which `search` does not take rows as they stand: --degrees and --skip-zero-rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from ..files.notes import Notes
from ..inputs.bad_rows import BadRowError, counting_from, refuse_rows
from ..inputs.rows import Rows, SelectedRows, StoredRows, wrap
from ..runtime.memory import COPIED_BYTES
from .search_input import SearchRows


class Radians(StoredRows):
    """Places in degrees, converted as they are read."""

    def __init__(self, degrees: Rows, name: str) -> None:
        super().__init__(degrees.shape, np.dtype(np.float64))
        self._degrees = degrees
        self._name = name

    def read(self, cuts: Sequence[slice]) -> Iterator[np.ndarray]:
        for cut, piece in zip(cuts, self._degrees.read(cuts), strict=True):
            piece = np.asarray(piece, np.float64)
            with counting_from(cut.start):
                fault = "a latitude beyond ±90° or a longitude beyond ±720°. The latitude comes first"
                refuse_rows(piece, self._name, fault, lambda rows: np.abs(rows) > (90, 720))
            yield np.radians(piece)


def in_radians(side: SearchRows, name: str) -> SearchRows:
    """Rows of any other width than two are left for the metric to refuse."""
    return side._replace(rows=Radians(wrap(side.rows), name)) if side.rows.shape[1] == 2 else side


def without_zero_rows(side: SearchRows, name: str, notes: Notes) -> SearchRows:
    """The other rows, which keep their numbers as ids."""
    rows = wrap(side.rows)
    if not len(rows):
        return side
    if rows.starts is not None:
        is_kept = np.diff(rows.starts) > 0
    else:
        cuts = rows.cuts(COPIED_BYTES // (rows.shape[1] * rows.itemsize))
        is_kept = np.concatenate([piece.any(axis=1) for piece in rows.read(cuts)])
    if is_kept.all():
        return side
    if not is_kept.any():
        raise ValueError(f"Every row of the {name} is zero.")
    notes.count(f"Zero rows of the {name}, left out", np.flatnonzero(~is_kept), "row")
    kept = np.flatnonzero(is_kept)
    ids = pa.array(kept) if side.ids is None else side.ids.take(kept)
    labels = None if side.labels is None else side.labels[kept]
    return side._replace(rows=SelectedRows(rows, kept), ids=ids, labels=labels)


@contextmanager
def naming_the_options() -> Iterator[None]:
    """The library's advice about a bad row is for Python. This gives the option that does the same."""
    try:
        yield
    except BadRowError as error:
        message = str(error).replace("convert degrees with np.radians", "pass --degrees for degrees")
        raise ValueError(message + " --skip-zero-rows leaves such rows out." * ("a zero vector" in message)) from None
