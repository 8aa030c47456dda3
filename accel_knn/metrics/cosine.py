"""Cosine distance."""

import numpy as np

from ..runtime.memory import MB, spans
from .base import Numbers
from .norms import Euclidean
from .validation import refuse_rows


class Cosine(Euclidean):
    """1 minus the cosine similarity, computed as half the squared distance between unit vectors.

    That form is never negative, stays accurate for nearly parallel rows, and shares Euclidean distance's bounds.
    """

    unit_length = True

    def distance(self, total: Numbers) -> Numbers:
        return total * 0.5

    def norm(self, distance: Numbers) -> Numbers:
        return np.sqrt(distance * 2)

    def operand(self, rows: np.ndarray) -> np.ndarray:
        """Each row's largest magnitude lies between 2⁻⁶⁰ and 2⁶⁰, so that its length can be computed."""
        rows = super().operand(rows)
        exponents = np.empty(len(rows), np.int16)
        for span in spans(len(rows), MB // rows[0].nbytes):
            exponents[span] = np.frexp(np.abs(rows[span]).max(axis=1))[1]
        extreme = np.abs(exponents) >= 60
        if not extreme.any():
            return rows
        # Scaling by a power of two changes no direction.
        with np.errstate(under="ignore"):
            return np.ldexp(rows, np.where(extreme, -exponents, 0)[:, None], dtype=np.float64)

    def row_bytes(self, rows: np.ndarray) -> int:
        return super().row_bytes(rows) + 8 * rows.shape[1]

    def _check_values(self, rows: np.ndarray, name: str) -> None:
        super()._check_values(rows, name)
        refuse_rows(rows, name, "a zero vector, which has no direction for cosine distance", lambda x: ~x.any(axis=1))
