"""How much each feature says about the target, as a small forest of extremely randomised trees sees it."""

from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from ..features.cleaning import Cleaning, Scale
from ..features.dataset import Dataset

_TREES = 40
_MIN_LEAF_ROWS = 3
# A split on noise removes about as much impurity as one row of its node holds, and seldom four times as much.
_CHANCE_GAIN = 4
_CHANCE_WEIGHT = 0.05  # Gains within chance still count a little, since a small table may have no others.
_MAX_ONE_HOT = 32  # A feature with more categories is summed up by their mean labels.
_MAX_MEAN_LABELS = 8
_MEAN_LABEL_FOLDS = 5


def importances(data: Dataset, seed: int) -> np.ndarray:
    """One for each feature, the largest being 1. A vector gets the mean of its entries."""
    # The trees cut at random points, so ranks keep a skewed column from being cut only in its tail.
    rows = Cleaning.fit(data.values, data.schema, Scale.RANK).scaled(data.values)
    labels = data.labels if data.classifies else rankdata(data.labels)
    random = np.random.default_rng(seed)
    blocks = [
        rows[:, span] if feature.levels is None else _category_columns(rows[:, span.start], labels, data, random)
        for feature, span in zip(data.schema.features, data.schema.spans, strict=True)
    ]
    widths = [block.shape[1] for block in blocks]
    tried = max(1, round(min(0.3 * sum(widths), 2 * np.sqrt(sum(widths)))))
    kind = ExtraTreesClassifier if data.classifies else ExtraTreesRegressor
    forest = kind(_TREES, min_samples_leaf=_MIN_LEAF_ROWS, max_features=tried, random_state=random.integers(2**31))
    forest.fit(np.hstack(blocks), labels)
    gains = np.sum([_gains(tree.tree_) for tree in forest], axis=0)
    totals = np.bincount(np.repeat(np.arange(len(blocks)), widths), gains)
    means = totals / [feature.width for feature in data.schema.features]
    return means / means.max() if means.max() > 0 else np.ones(len(blocks))


def _gains(tree: Any) -> np.ndarray:
    """For each column, the impurity that its splits removed beyond chance.

    scikit-learn's `feature_importances_` counts every split in full. Where the labels are noisy, most splits fit noise,
    and all columns come out nearly equal.
    """
    splits = np.flatnonzero(tree.children_left >= 0)
    impurity = tree.impurity * tree.weighted_n_node_samples
    gain = np.maximum(
        impurity[splits] - impurity[tree.children_left[splits]] - impurity[tree.children_right[splits]], 0
    )
    by_chance = np.minimum(gain, _CHANCE_GAIN * tree.impurity[splits])
    return np.bincount(tree.feature[splits], gain - (1 - _CHANCE_WEIGHT) * by_chance, tree.n_features)


def _category_columns(codes: np.ndarray, labels: np.ndarray, data: Dataset, random: np.random.Generator) -> np.ndarray:
    """One-hot columns, or, for many categories, each one's mean label.

    Trees can fit any labels with enough one-hot columns, so a postcode would look important even where it is not.
    """
    distinct, codes = np.unique(codes, return_inverse=True)
    if len(distinct) <= _MAX_ONE_HOT:
        return codes[:, None] == np.arange(len(distinct))
    if data.classifies:
        sizes = np.bincount(labels)
        commonest = np.argsort(-sizes, kind="stable")[: min(_MAX_MEAN_LABELS, max(1, np.count_nonzero(sizes) - 1))]
        outcomes = (labels[:, None] == commonest).astype(np.float64)
    else:
        outcomes = labels[:, None]
    outcomes = outcomes - outcomes.mean(axis=0)
    fold = random.integers(_MEAN_LABEL_FOLDS, size=len(codes))
    sums = np.zeros((_MEAN_LABEL_FOLDS, len(distinct), outcomes.shape[1]))
    counts = np.zeros((_MEAN_LABEL_FOLDS, len(distinct), 1))
    np.add.at(sums, (fold, codes), outcomes)
    np.add.at(counts, (fold, codes), 1)
    # A row's own fold is left out, or the mean would give its label away. The 1 pulls rare categories to the middle.
    return ((sums.sum(axis=0) - sums) / (counts.sum(axis=0) - counts + 1))[fold, codes]
