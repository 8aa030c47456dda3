"""Cosine distance, and correlation distance, which is the cosine distance between centred rows."""

import numpy as np

from ..inputs.bad_rows import refuse_rows
from ..runtime.dtypes import is_bfloat16, is_float, largest_magnitudes
from ..runtime.memory import MB, spans
from .base import Numbers, Overlap
from .norms import Euclidean

MAX_ROW_EXPONENT = 60


class Cosine(Euclidean):
    """1 minus the cosine similarity, computed as half the squared distance between unit vectors.

    That form is never negative, stays accurate for nearly parallel rows, and shares Euclidean distance's bounds.
    """

    total_exponent = 1
    overlap = Overlap.COSINE
    standard_checks = True
    smallest_difference = 0
    unit_length = True

    def distance(self, total: Numbers) -> Numbers:
        return total * 0.5

    def norm(self, distance: Numbers) -> Numbers:
        return np.sqrt(distance * 2)

    def operand(self, rows: np.ndarray) -> np.ndarray:
        """Each row's largest magnitude lies between 2⁻⁶⁰ and 2⁶⁰, so that its length can be computed."""
        rows = super().operand(rows)
        if _has_usual_lengths(rows).all():
            return rows
        exponents = _exponents(rows)
        extreme = np.abs(exponents) >= MAX_ROW_EXPONENT
        if not extreme.any():
            return rows
        # Scaling by a power of two changes no direction.
        with np.errstate(under="ignore"):
            return np.ldexp(rows, np.where(extreme, -exponents, 0)[:, None], dtype=np.float64)

    def row_bytes(self, rows: np.ndarray) -> int:
        return super().row_bytes(rows) + 8 * rows.shape[1]

    def _only_widens(self, rows: np.ndarray) -> bool:
        if rows.dtype.char in "fd":
            needs_rescaling = not _has_usual_lengths(rows).all()
        else:  # Of the narrow types, only bfloat16 has the range to need it.
            needs_rescaling = is_bfloat16(rows.dtype) and np.abs(_exponents(rows)).max() >= MAX_ROW_EXPONENT
        return type(self).operand is Cosine.operand and not needs_rescaling

    def _check_values(self, rows: np.ndarray, name: str) -> None:
        super()._check_values(rows, name)
        self._check_directions(rows, name)

    def _check_directions(self, rows: np.ndarray, name: str) -> None:
        refuse_rows(rows, name, "a zero vector, which has no direction for cosine distance", _is_zero)


class Correlation(Cosine):
    """1 minus Pearson's correlation between the values of two rows."""

    standard_checks = False
    transforms_rows = True

    def operand(self, rows: np.ndarray) -> np.ndarray:
        """Each row less its mean, in float64."""
        centred = np.empty(rows.shape)
        for span in spans(len(rows), MB // (8 * rows.shape[1])):
            values = super().operand(rows[span]).astype(np.float64)
            # Taking the first value off is exact for values that lie close together, however large they are.
            values -= values[:, :1].copy()
            with np.errstate(under="ignore"):
                values -= np.cumsum(values, axis=1)[:, -1:] / rows.shape[1]  # np.sum promises no order
            centred[span] = super().operand(values)
        return centred

    def row_bytes(self, rows: np.ndarray) -> int:
        return 8 * rows.shape[1]

    def _check_directions(self, rows: np.ndarray, name: str) -> None:
        fault = "the same value in every column, so its correlation with other rows is undefined"
        refuse_rows(rows, name, fault, lambda x: (x == x[:, :1]).all(axis=1))


def _has_usual_lengths(rows: np.ndarray) -> np.ndarray:
    """For float rows. True rules out zeros and extreme exponents, several times sooner than looking for them."""
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", rows, rows)
    return (squares > 2.0**-90) & (squares < 2.0**90)


def _exponents(rows: np.ndarray) -> np.ndarray:
    """The power of two of each row's largest magnitude."""
    exponents = np.empty(len(rows), np.int16)
    for span in spans(len(rows), MB // rows[0].nbytes):
        exponents[span] = np.frexp(largest_magnitudes(rows[span]))[1]
    return exponents


def _is_zero(rows: np.ndarray) -> np.ndarray:
    if is_float(rows.dtype) and rows.itemsize == 2:
        return largest_magnitudes(rows) == 0
    if rows.dtype.char in "fd" and _has_usual_lengths(rows).all():
        return np.zeros(len(rows), bool)
    return np.logical_not(rows.any(axis=1))
