"""Seeded, stratified splits that keep rows with identical features together."""

from typing import NamedTuple

import numpy as np

from ..features.dataset import Dataset
from ..runtime.memory import COPIED_BYTES
from ..voting.neighborhoods import first_copies


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray

    @classmethod
    def holding_out(cls, held_out: np.ndarray) -> "Split":
        return cls(np.flatnonzero(~held_out), np.flatnonzero(held_out))


def first_identical_row(values: np.ndarray) -> np.ndarray:
    """For each row, the first with the same values and the same gaps."""
    canonical = np.where(np.isnan(values), np.inf, values + 0.0)  # + 0.0 turns -0.0 into 0.0
    return first_copies(canonical.__getitem__, len(values), COPIED_BYTES // canonical[0].nbytes)


def folds(data: Dataset, count: int, seed: int) -> list[Split]:
    """`count` splits, or one for each distinct row if those are fewer."""
    place = _stratified_ranks(data, seed)
    return [Split.holding_out(place % count == fold) for fold in range(min(count, place.max() + 1))]


def holdout(data: Dataset, share: float, seed: int) -> Split:
    place = _stratified_ranks(data, seed)
    split = Split.holding_out(np.floor((place + 1) * share + 0.5) > np.floor(place * share + 0.5))
    if not (len(split.train) and len(split.test)):
        raise ValueError(f"Holding out {share:g} of {len(data):,} rows leaves none for training or none for testing.")
    return split


def sample(data: Dataset, size: int, seed: int) -> np.ndarray:
    """About `size` random rows, in order. A rare class gets more than its share, so that it stays visible."""
    if len(data) <= size:
        return np.arange(len(data))
    chance = np.full(len(data), size / len(data))
    if data.classifies:
        class_sizes = np.bincount(data.labels)
        fewest = size / (4 * np.count_nonzero(class_sizes))
        chance = np.maximum(chance, fewest / class_sizes[data.labels])
    return np.flatnonzero(np.random.default_rng(seed).random(len(data)) < chance)


def _commonest(codes: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Each group's commonest class. Its first row's class would be the same for all, in a table sorted by class."""
    _, first, counts = np.unique(group * (codes.max() + 1) + codes, return_index=True, return_counts=True)
    rows = first[np.lexsort((first, -counts, group[first]))]
    return codes[rows[np.diff(group[rows], prepend=-1) > 0]]


def _stratified_ranks(data: Dataset, seed: int) -> np.ndarray:
    """Each row's place when groups of identical rows are shuffled, and then sorted by class and size.

    Dealing the groups out in that order, like cards, gives every fold its share of each class and of the large groups.
    """
    first, group, sizes = np.unique(first_identical_row(data.values), return_inverse=True, return_counts=True)
    if len(first) < 2:
        raise ValueError(f"{data.source} has too few distinct labelled rows to hold any out.")
    strata = np.zeros(len(first))
    if data.classifies:
        # The classes are taken in the order in which they appear, so that renaming them changes nothing.
        _, appears, codes = np.unique(data.labels, return_index=True, return_inverse=True)
        strata = appears[_commonest(codes, group)]
    deck = np.lexsort((np.random.default_rng(seed).random(len(first)), -sizes, strata))
    return np.argsort(deck)[group]
