"""A trial's figures as plain data. `--json` prints them, and the terminal and the report present them."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from ..features.dataset import Dataset
from .trial import Trial

Summary = dict[str, Any]
_LARGEST_ERRORS = 100


def describe(data: Dataset) -> Summary:
    schema = data.schema
    return {
        "file": data.source,
        "task": data.target.task,
        "task_reason": data.target.reason,
        "target": data.target.name,
        "rows": len(data),
        "features": len(schema.features),
        "feature_names": [feature.name for feature in schema.features],
        "categorical_features": [feature.name for feature in schema.features if feature.levels is not None],
        "missing_cells": int(np.isnan(data.values).sum()),
        "ignored_columns": list(schema.ignored),
        "ignored_reasons": schema.ignored,
        "classes": data.target.names or None,
    }


def summarise(trial: Trial) -> Summary:
    test, curves, classifies = trial.test, trial.curves, trial.test.classifies
    score_of = (lambda loss: 1 - loss) if classifies else np.sqrt

    def score(predicted: np.ndarray | np.number) -> float:
        right = np.mean(predicted == test.labels)
        return float(right if classifies else np.sqrt(np.mean(np.square(predicted - test.labels))))

    name, known = "accuracy" if classifies else "rmse", trial.data.labels
    return describe(trial.data) | {
        "method": trial.method,
        "tested_rows": len(test),
        "duplicate_rows": trial.repeats,
        "test_rows_also_in_training": trial.shared,
        "scale": trial.plan.settings.scale,
        "metric": trial.choice.metric,
        "k": trial.choice.k,
        "fold_choices": [choice._asdict() for choice in trial.fold_choices],
        name: score(trial.predictions.predicted),
        f"baseline_{name}": score(np.bincount(known).argmax() if classifies else known.mean()),
        f"{name}_by_metric": {metric: score(predicted) for metric, predicted in trial.by_metric.items()},
        **(_class_scores(trial) if classifies else _errors(trial)),
        "sweep": curves and {"k": curves.ks} | dict(zip(curves.metrics, score_of(curves.losses).tolist(), strict=True)),
        "mistakes": [_mistake(trial, row) for row in mistaken_rows(trial)],
    }


def mistaken_rows(trial: Trial) -> np.ndarray:
    """The wrongly classified rows, the most confident first; or the rows with the largest errors."""
    predictions, truth = trial.predictions, trial.test.labels
    if not trial.test.classifies:
        return np.argsort(-np.abs(predictions.predicted - truth), kind="stable")[:_LARGEST_ERRORS]
    wrong = np.flatnonzero(predictions.predicted != truth)
    return wrong[np.argsort(-predictions.confidence[wrong], kind="stable")]


def _mistake(trial: Trial, row: int) -> Summary:
    test, predictions = trial.test, trial.predictions
    mistake = {
        "line": int(test.lines[row]),
        "actual": test.target.shown(test.labels[row]),
        "predicted": test.target.shown(predictions.predicted[row]),
    }
    return mistake | {"confidence": float(predictions.confidence[row])} if test.classifies else mistake


def _class_scores(trial: Trial) -> Summary:
    names, truth, predictions = trial.test.target.names, trial.test.labels, trial.predictions
    confusion = np.zeros((len(names), len(names)), np.int64)
    np.add.at(confusion, (truth, predictions.predicted), 1)
    per_class = {}
    for code, name in enumerate(names):
        right, actual, called = int(confusion[code, code]), int(confusion[code].sum()), int(confusion[:, code].sum())
        has_both = 0 < actual < len(truth)
        per_class[name] = {
            "rows": actual,
            "precision": right / called if called else None,
            "recall": right / actual if actual else None,
            "roc_auc": float(roc_auc_score(truth == code, class_shares(trial, code))) if has_both else None,
        }
    areas = [scores["roc_auc"] for scores in per_class.values() if scores["roc_auc"] is not None]
    return {
        "roc_auc": float(np.mean(areas)) if areas else None,
        "per_class": per_class,
        "confusion_matrix": confusion.tolist(),
    }


def class_shares(trial: Trial, code: int) -> np.ndarray:
    # Rounded, so that the last bit by which a tie's winner is lifted does not rank rows.
    return trial.predictions.probabilities[:, code].round(12)


def _errors(trial: Trial) -> Summary:
    truth = trial.test.labels
    errors, variance = trial.predictions.predicted - truth, truth.var()
    return {
        "mae": float(np.abs(errors).mean()),
        "r2": float(1 - np.square(errors).mean() / variance) if variance else None,
        "confusion_matrix": None,
    }
