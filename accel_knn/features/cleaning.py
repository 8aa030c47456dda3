"""From feature values to coordinates: filling gaps, scaling, weighting, and spreading categories over columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from ..runtime.cached import cached_property
from ..runtime.memory import allocate_result
from .roles import Role
from .schema import Schema

MAX_COORDINATES = 50_000
GAP = -2  # the code of the category "missing"
UNKNOWN = -1  # in place of the coordinate of a category that training lacked
_QUANTILES = 65  # kept for each column under rank scaling


class Scale(StrEnum):
    MINMAX = "minmax"
    RANK = "rank"
    STANDARD = "standard"
    NONE = "none"


@dataclass(frozen=True)
class Cleaning:
    """Each list has an entry for each column of values, learnt from training rows alone.

    A number becomes (number - offset) / spread × weight. Where there are quantiles, its rank among them takes its
    place first. A category becomes one-hot columns, with the weight in place of the 1.
    """

    fill: list[float]  # takes the place of a gap
    offset: list[float]
    spread: list[float]
    weight: list[float]
    quantiles: list[list[float] | None]
    codes: list[list[int] | None]  # the categories that get a coordinate each; None for numbers

    @classmethod
    def fit(
        cls, values: np.ndarray, schema: Schema, scale: Scale, weights: Sequence[float] | None = None
    ) -> "Cleaning":
        """`weights` has one for each feature. By default all are 1."""
        columns = values.shape[1]
        gaps = np.isnan(values)
        fill = _medians(values, gaps)
        filled = np.where(gaps, fill, values)
        offset, spread = _scaling(filled, scale)
        weight = np.ones(columns)
        quantiles: list[list[float] | None] = [None] * columns
        codes: list[list[int] | None] = [None] * columns
        for place, (feature, span) in enumerate(zip(schema.features, schema.spans, strict=True)):
            column = span.start
            weight[span] = 1 if weights is None else weights[place]
            if feature.role == Role.VECTORS:
                # One divisor for the whole vector keeps its direction, and the proportions of its entries.
                offset[span] = 0
                spread[span] = spread[span][np.ptp(filled[:, span], axis=0).argmax()]
            elif feature.role == Role.CATEGORIES:
                fill[column], offset[column], spread[column] = GAP, 0, 1
                codes[column] = np.unique(np.where(gaps[:, column], GAP, values[:, column])).astype(int).tolist()
                if weights is not None:
                    weight[column] /= 2  # Two categories differ in two coordinates, and two numbers in one.
            elif scale == Scale.RANK:
                offset[column], spread[column] = 0, 1
                picks = np.linspace(0, len(values) - 1, min(len(values), _QUANTILES)).round().astype(int)
                quantiles[column] = np.sort(filled[:, column])[picks].tolist()
        cleaning = cls(fill.tolist(), offset.tolist(), spread.tolist(), weight.tolist(), quantiles, codes)
        if cleaning.width > MAX_COORDINATES:
            raise ValueError(
                f"The features and their categories make {cleaning.width:,} columns; the limit is "
                f"{MAX_COORDINATES:,}. Leave some out with --drop."
            )
        return cleaning

    @cached_property
    def width(self) -> int:
        """The number of coordinates."""
        return sum(1 if codes is None else len(codes) for codes in self.codes)

    def apply(self, values: np.ndarray) -> np.ndarray:
        return self.one_hot(self.scaled(values))

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """The numbers in their final form, and each category still as one code. A model stores its rows so."""
        rows = np.where(np.isnan(values), self.fill, values)
        for column, (quantiles, ranks) in self._rankings.items():
            rows[:, column] = np.interp(rows[:, column], quantiles, ranks)
        is_number = self.is_number
        rows -= np.where(is_number, self.offset, 0)
        rows /= np.where(is_number, self.spread, 1)
        rows *= np.where(is_number, self.weight, 1)
        return rows

    def one_hot(self, scaled: np.ndarray, without: Sequence[int] = ()) -> np.ndarray:
        """The numbers, and then the categories. An unseen category is 0 in all of its feature's coordinates."""
        if self.is_number.all():
            return scaled
        kept = {column: codes for column, codes in enumerate(self.codes) if codes is not None and column not in without}
        start = self.is_number.sum()
        way_out = "Use fewer rows, or drop the columns with the most categories."
        (rows,) = allocate_result((len(scaled), start + sum(map(len, kept.values()))), np.float64, way_out=way_out)
        rows[:, :start] = scaled[:, self.is_number]
        for column, codes in kept.items():
            np.multiply(scaled[:, column, None] == codes, self.weight[column], out=rows[:, start : start + len(codes)])
            start += len(codes)
        return rows

    def sparse_one_hot(self, scaled: np.ndarray) -> Any:
        """The same as a SciPy matrix."""
        from scipy.sparse import csr_array

        numbers = scaled[:, self.is_number]
        categories = np.flatnonzero(~self.is_number).tolist()
        places = np.column_stack([np.indices(numbers.shape)[1], *(self.places(scaled, each) for each in categories)])
        values = np.column_stack([numbers, np.tile(np.take(self.weight, categories), (len(scaled), 1))])
        stored = (places != UNKNOWN) & (values != 0)
        starts = np.concatenate([[0], np.cumsum(stored.sum(axis=1))])
        return csr_array((values[stored], places[stored], starts), (len(scaled), self.width))

    def places(self, scaled: np.ndarray, column: int) -> np.ndarray:
        """The coordinate that stands for each row's category in this column, or `UNKNOWN` if none does."""
        return self._places_by_code[column].take(scaled[:, column].astype(np.int64) - GAP, mode="clip")

    @cached_property
    def is_number(self) -> np.ndarray:
        return np.array([codes is None for codes in self.codes])

    @cached_property
    def _places_by_code(self) -> dict[int, np.ndarray]:
        tables = {}
        start = self.is_number.sum()
        for column, codes in enumerate(self.codes):
            if codes is not None:
                tables[column] = np.full(max(codes) - GAP + 2, UNKNOWN)  # The last stands for every higher code.
                tables[column][np.subtract(codes, GAP)] = start + np.arange(len(codes))
                start += len(codes)
        return tables

    @cached_property
    def _rankings(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Each ranked column's distinct quantiles, and their ranks from 0 to 1. Equal ones get their middle rank."""
        rankings = {}
        for column, quantiles in enumerate(self.quantiles):
            if quantiles is not None:
                distinct, first, counts = np.unique(quantiles, return_index=True, return_counts=True)
                ranks = first + (counts - counts[0]) / 2
                rankings[column] = distinct, ranks / (ranks[-1] or 1)
        return rankings


def _medians(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """A column of gaps gets 0. `np.nanmedian` would warn of those, and it loops over the columns in Python."""
    ordered = np.sort(values, axis=0)
    known = (~gaps).sum(axis=0)
    middles = np.take_along_axis(ordered, np.stack([(known - 1) // 2, known // 2]), axis=0)
    return np.nan_to_num(middles.mean(axis=0))


def _scaling(filled: np.ndarray, scale: Scale) -> tuple[np.ndarray, np.ndarray]:
    """Each column's offset and spread."""
    lowest = filled.min(axis=0)
    extent = filled.max(axis=0) - lowest
    if scale == Scale.NONE:
        return np.zeros_like(lowest), np.ones_like(lowest)
    offset, spread = (filled.mean(axis=0), filled.std(axis=0)) if scale == Scale.STANDARD else (lowest, extent)
    return offset, np.where((extent > 0) & (spread > 0), spread, 1)
