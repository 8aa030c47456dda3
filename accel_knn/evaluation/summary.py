"""A trial's figures as plain data. `--json` prints them, and the terminal and the report present them."""

from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support, r2_score, roc_auc_score

from ..features.dataset import Dataset
from ..features.roles import Role
from .plan import Scoring
from .scoring import baseline_of, beats, score
from .selection import Candidate, Selection
from .trial import Trial

Summary = dict[str, Any]
_MAX_LISTED_ERRORS = 100


def describe(data: Dataset) -> Summary:
    schema = data.schema
    gaps = np.isnan(data.values)
    missing = {
        feature.name: int(gaps[:, span].any(axis=1).sum())
        for feature, span in zip(schema.features, schema.spans, strict=True)
    }

    def names_of(role: Role) -> list[str]:
        return [feature.name for feature in schema.features if feature.role == role]

    return {
        "file": data.source,
        "task": data.target.task,
        "task_reason": data.target.reason,
        "target": data.target.name,
        "rows": len(data),
        "features": len(schema.features),
        "feature_names": [feature.name for feature in schema.features],
        "categorical_features": names_of(Role.CATEGORIES),
        "date_features": names_of(Role.DATES),
        "vector_features": names_of(Role.VECTORS),
        "missing_cells": sum(missing.values()),
        "missing_by_column": {name: count for name, count in missing.items() if count},
        "ignored_columns": list(schema.ignored),
        "ignored_reasons": schema.ignored,
        "id": schema.id,
        "identifier": next(iter(schema.identifiers), None),
        "classes": data.target.names or None,
    }


def describe_choice(data: Dataset, selection: Selection) -> Summary:
    weights = selection.best.settings.column_weights or [1.0] * len(data.schema.features)
    curves = {metric: each.scores.tolist() for metric, each in selection.by_metric.items()}
    return _choice(selection.best) | {
        "feature_weights": {each.name: weight for each, weight in zip(data.schema.features, weights, strict=True)},
        "scoring": selection.scoring,
        "rare_class_recall_under_accuracy": selection.rare_class_recall,
        "sweep": {"k": selection.ks} | curves if len(selection.ks) * len(curves) > 1 else None,
    }


def summarise(trial: Trial) -> Summary:
    test = trial.test
    baseline = baseline_of(trial.data)
    scores: Summary = {}
    for scoring in (Scoring.ACCURACY, Scoring.BALANCED_ACCURACY) if test.classifies else (Scoring.RMSE, Scoring.MAE):
        scores[scoring] = score(scoring, test.labels, trial.predictions.predicted)
        scores[f"baseline_{scoring}"] = score(scoring, test.labels, np.full(len(test), baseline))
        scores[f"{scoring}_by_metric"] = {
            metric: score(scoring, test.labels, predicted) for metric, predicted in trial.by_metric.items()
        }
    judged_by = trial.selection.scoring.leading
    identifier = next(iter(test.schema.identifiers), None)
    return {
        **describe(test if trial.saved else trial.data),
        "method": trial.method,
        "saved_model": trial.saved is not None,
        "tested_rows": len(test),
        "duplicate_rows": trial.repeats,
        "test_rows_also_in_training": trial.shared,
        **describe_choice(trial.data, trial.selection),
        "fold_choices": list(map(_choice, trial.fold_choices)),
        **scores,
        "better_than_baseline": beats(judged_by, test.labels, trial.predictions.predicted, baseline),
        **(_class_scores(trial) if test.classifies else _errors(trial)),
        "mistakes": [_mistake(trial, row, identifier) for row in mistaken_rows(trial)],
    }


def mistaken_rows(trial: Trial) -> np.ndarray:
    """The wrongly classified rows, the most confident first; or the rows with the largest errors."""
    predictions = trial.predictions
    truth = trial.test.labels
    if not trial.test.classifies:
        return np.argsort(-np.abs(predictions.predicted - truth), kind="stable")[:_MAX_LISTED_ERRORS]
    wrong = np.flatnonzero(predictions.predicted != truth)
    return wrong[np.argsort(-predictions.confidence[wrong], kind="stable")]


def class_shares(trial: Trial, code: int) -> np.ndarray:
    # The winner of a tied vote has its share raised by one bit. Rounding keeps that from ranking the rows.
    return trial.predictions.probabilities[:, code].round(12)


def _choice(candidate: Candidate) -> Summary:
    settings = candidate.settings
    return {
        "metric": settings.metric,
        "k": settings.k,
        "weights": settings.weights,
        "temperature": settings.temperature if settings.weights == "softmax" else None,
        "include_ties": settings.include_ties,
        "balanced": settings.balanced,
        "scale": settings.scale,
        "column_weights": candidate.column_weights,
    }


def _mistake(trial: Trial, row: int, identifier: str | None) -> Summary:
    test = trial.test
    mistake: Summary = {"line": test.line(row)}
    if test.file(row):
        mistake["file"] = test.file(row)
    if identifier:
        mistake["id"] = test.cell(row, identifier)
    mistake["actual"] = test.target.shown(test.labels[row])
    mistake["predicted"] = test.target.shown(trial.predictions.predicted[row])
    if test.classifies:
        mistake["confidence"] = float(trial.predictions.confidence[row])
    return mistake


def _class_scores(trial: Trial) -> Summary:
    names = trial.test.target.names
    truth = trial.test.labels
    predicted = trial.predictions.predicted
    codes = list(range(len(names)))
    precision, recall, f1, rows = precision_recall_fscore_support(truth, predicted, labels=codes, zero_division=np.nan)
    areas = [
        roc_auc_score(truth == code, class_shares(trial, code)) if 0 < rows[code] < len(truth) else np.nan
        for code in codes
    ]
    return {
        "roc_auc": None if np.isnan(areas).all() else float(np.nanmean(areas)),
        "f1_macro": float(np.nanmean(f1)),
        "per_class": {
            name: {
                "rows": int(rows[code]),
                "precision": _defined(precision[code]),
                "recall": _defined(recall[code]),
                "roc_auc": _defined(areas[code]),
            }
            for code, name in enumerate(names)
        },
        "confusion_matrix": confusion_matrix(truth, predicted, labels=codes).tolist(),
    }


def _errors(trial: Trial) -> Summary:
    truth = trial.test.labels
    r2 = float(r2_score(truth, trial.predictions.predicted)) if truth.var() else None
    return {"r2": r2, "confusion_matrix": None}


def _defined(value: float) -> float | None:
    """JSON has no NaN."""
    return None if np.isnan(value) else float(value)
