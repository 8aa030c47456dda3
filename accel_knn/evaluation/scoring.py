"""The scores that a model can be chosen by, and whether a score is more than luck."""

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from ..features.dataset import Dataset
from .plan import Scoring


def score(scoring: Scoring, truth: np.ndarray, predicted: np.ndarray) -> float:
    """For ROC AUC, `predicted` is the second class's share of the vote.

    A choice takes hundreds of scores, and scikit-learn's checks of the labels cost far more than a mean does.
    """
    if scoring == Scoring.ROC_AUC:
        return float(roc_auc_score(truth, predicted)) if np.ptp(truth) else 0.5
    if scoring == Scoring.F1_MACRO:
        return float(f1_score(truth, predicted, average="macro"))
    mean = np.average(_by_row(scoring, truth, predicted), weights=_row_weights(scoring, truth))
    return float(np.sqrt(mean) if scoring == Scoring.RMSE else mean)


def baseline_of(data: Dataset) -> float:
    """The answer of a model that ignores the features: the commonest class, or the mean."""
    return int(np.bincount(data.labels).argmax()) if data.classifies else float(data.labels.mean())


def beats(scoring: Scoring, truth: np.ndarray, predicted: np.ndarray, baseline: float, errors: float = 2) -> bool:
    """Whether `predicted` is better than always answering `baseline`, by more than that many standard errors."""
    gains = _by_row(scoring, truth, predicted) - _by_row(scoring, truth, baseline)
    gains = -gains if scoring.is_error else gains
    weights = _row_weights(scoring, truth)
    if weights is None:
        return bool(gains.mean() > errors * gains.std() / np.sqrt(len(gains)))
    # Each class is a sample of its own, and has the same say however few its rows are.
    class_means = np.bincount(truth, gains * weights)
    variance = np.square(weights * (gains - class_means[truth])).sum()
    return bool(class_means.sum() > errors * np.sqrt(variance) + 1e-12)


def _by_row(scoring: Scoring, truth: np.ndarray, predicted: np.ndarray | float) -> np.ndarray:
    if scoring.is_error:
        return np.abs(predicted - truth) ** (2 if scoring == Scoring.RMSE else 1)
    return np.equal(predicted, truth).astype(np.float64)


def _row_weights(scoring: Scoring, truth: np.ndarray) -> np.ndarray | None:
    return 1 / np.bincount(truth)[truth] if scoring == Scoring.BALANCED_ACCURACY else None
