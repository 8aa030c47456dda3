"""From feature values to coordinates: filling gaps, scaling numbers and spreading categories over columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from ..memory import allocate_result
from .schema import Feature

MAX_COORDINATES = 50_000


class Scale(StrEnum):
    MINMAX = "minmax"
    STANDARD = "standard"
    NONE = "none"


@dataclass(frozen=True)
class Cleaning:
    """An entry for each feature, all learnt from training rows alone."""

    fill: list[float]
    offset: list[float]
    spread: list[float]
    codes: list[list[int] | None]  # the categories that get a column each; None for numbers

    @classmethod
    def fit(cls, values: np.ndarray, features: Sequence[Feature], scale: Scale) -> "Cleaning":
        cleaning = cls([], [], [], [])
        for column, feature in zip(values.T, features, strict=True):
            missing = np.isnan(column)
            known = column[~missing] if not missing.all() else np.zeros(1)
            codes, offset, spread = None, 0.0, 1.0
            if feature.levels is None:
                fill = np.median(known)
                offset, spread = _scaling(np.where(missing, fill, column), scale)
            else:
                counts = np.bincount(known.astype(np.int64))
                fill, codes = counts.argmax(), np.flatnonzero(counts).tolist()
            cleaning.fill.append(float(fill))
            cleaning.offset.append(offset)
            cleaning.spread.append(spread)
            cleaning.codes.append(codes)
        if cleaning.width > MAX_COORDINATES:
            raise ValueError(
                f"The features and their categories make {cleaning.width:,} columns; the limit is "
                f"{MAX_COORDINATES:,}. Leave some out with --drop."
            )
        return cleaning

    @cached_property
    def width(self) -> int:
        return sum(1 if codes is None else len(codes) for codes in self.codes)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """The numbers, and then the categories. An unseen category is 0 in all of its feature's columns."""
        way_out = "Use fewer rows, or drop the columns with the most categories."
        (rows,) = allocate_result((len(values), self.width), np.float64, way_out=way_out)
        filled = np.where(np.isnan(values), self.fill, values)
        numeric = np.array([codes is None for codes in self.codes])
        start = numeric.sum()
        rows[:, :start] = ((filled - self.offset) / self.spread)[:, numeric]
        for column, codes in zip(filled.T, self.codes, strict=True):
            if codes is not None:
                rows[:, start : start + len(codes)] = column[:, None] == codes
                start += len(codes)
        return rows


def _scaling(column: np.ndarray, scale: Scale) -> tuple[float, float]:
    low, high = float(column.min()), float(column.max())
    if scale == Scale.NONE:
        return 0.0, 1.0
    if scale == Scale.MINMAX or low == high:
        return low, high - low or 1.0
    return float(column.mean()), float(column.std()) or 1.0
