"""From feature values to coordinates: filling gaps, scaling numbers and spreading categories over columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from ..runtime.cached import cached_property
from ..runtime.memory import allocate_result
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
        missing, fill = np.isnan(values), _medians(values)
        codes: list[list[int] | None] = [None] * len(features)
        for place, feature in enumerate(features):
            if feature.levels is not None:
                counts = np.bincount(values[~missing[:, place], place].astype(np.int64), minlength=1)
                fill[place], codes[place] = counts.argmax(), np.flatnonzero(counts).tolist() or [0]
        offset, spread = _scaling(np.where(missing, fill, values), scale)
        cleaning = cls(fill.tolist(), offset.tolist(), spread.tolist(), codes)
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


def _medians(values: np.ndarray) -> np.ndarray:
    """0 for a column of gaps. `np.nanmedian` would warn of those, and loops over the columns in Python."""
    ordered, known = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    middles = np.take_along_axis(ordered, np.stack([(known - 1) // 2, known // 2]), axis=0)
    return np.nan_to_num(middles.mean(axis=0))


def _scaling(filled: np.ndarray, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
    offset, span = filled.min(axis=0), np.ptp(filled, axis=0)
    if scale == Scale.NONE:
        return np.zeros_like(offset), np.ones_like(offset)
    offset, spread = (offset, span) if scale == Scale.MINMAX else (filled.mean(axis=0), filled.std(axis=0))
    return offset, np.where((span > 0) & (spread > 0), spread, 1)
