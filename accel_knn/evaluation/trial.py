"""Predicts held-out rows with models whose cleaning, k and metric were settled without them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..features.dataset import Dataset
from ..model import Model
from ..runtime.memory import allocate_result
from .selection import Curves, Plan, sweep
from .splits import first_identical_row, folds, holdout

KEPT_NEIGHBOURS = 10


class Choice(NamedTuple):
    metric: str
    k: int


class Predictions:
    """For every held-out row, filled in a fold at a time."""

    def __init__(self, test: Dataset) -> None:
        rows, way_out = len(test), "Use a sample of the rows."
        self.predicted, self.confidence = np.empty_like(test.labels), np.ones(rows)
        (self.probabilities,) = allocate_result((rows, len(test.target.classes)), np.float64, way_out=way_out)
        self.k = np.empty(rows, np.int64)
        self.neighbors = np.zeros((rows, KEPT_NEIGHBOURS), np.int64)  # rows of the training file; the first k count
        self.distances = np.zeros((rows, KEPT_NEIGHBOURS))

    def fill(self, model: Model, train_rows: np.ndarray, test: Dataset, test_rows: np.ndarray) -> None:
        self.k[test_rows] = model.settings.k
        kept = min(KEPT_NEIGHBOURS, model.settings.k)
        for batch, answers in model.answer(test.values[test_rows], probabilities=True):
            rows = test_rows[batch]
            self.predicted[rows] = answers.predicted
            self.neighbors[rows, :kept] = train_rows[answers.neighbors.indices[:, :kept]]
            self.distances[rows, :kept] = answers.neighbors.distances[:, :kept]
            if test.classifies:
                self.confidence[rows], self.probabilities[rows] = answers.confidence, answers.probabilities


@dataclass(frozen=True)
class Trial:
    data: Dataset  # the training file's rows
    test: Dataset  # the rows that were predicted
    plan: Plan
    method: str
    predictions: Predictions
    by_metric: dict[str, np.ndarray]  # the predictions, had each metric been the only one
    fold_choices: list[Choice]
    choice: Choice  # made on all the training rows
    curves: Curves | None  # on which that was made
    repeats: int  # training rows whose features equal an earlier row's
    shared: int = 0  # rows of a test file whose features equal a training row's


def cross_validate(data: Dataset, plan: Plan) -> Trial:
    splits = folds(data, plan.folds, plan.seed)
    if len(splits) < plan.folds:
        raise ValueError(f"{data.source} has {len(splits)} distinct labelled rows, too few for {plan.folds} folds.")
    method = f"{plan.folds}-fold {'stratified ' * data.classifies}cross-validation, seed {plan.seed}"
    return _run(data, data, [(split.train, split.test) for split in splits], plan, method)


def hold_out(data: Dataset, share: float, plan: Plan) -> Trial:
    train, test = holdout(data, share, plan.seed)
    method = f"{len(test):,} of {len(data):,} rows held out, seed {plan.seed}"
    return _run(data, data.take(test), [(train, np.arange(len(test)))], plan, method)


def against(data: Dataset, test: Dataset, plan: Plan) -> Trial:
    data = replace(data, target=test.target)  # which knows the classes of both
    method = f"tested on the {len(test):,} rows of {test.source}"
    trial = _run(data, test, [(np.arange(len(data)), np.arange(len(test)))], plan, method)
    first = first_identical_row(np.concatenate([data.values, test.values]))
    return replace(trial, shared=int((first[len(data) :] < len(data)).sum()))


def searches(plan: Plan, cross_validated: bool) -> int:
    """How often a trial calls `plan.searched`."""
    rounds = plan.folds if cross_validated else 1
    return len(plan.metrics) * (rounds + plan.has_choice * plan.folds * (rounds + cross_validated))


def _run(data: Dataset, test: Dataset, rounds: list[tuple[np.ndarray, np.ndarray]], plan: Plan, method: str) -> Trial:
    predictions, choices, curves = Predictions(test), [], None
    by_metric = {metric: np.empty_like(test.labels) for metric in plan.metrics}
    for train_rows, test_rows in rounds:
        train = data.take(train_rows)
        curves = sweep(train, plan) if plan.has_choice else None
        choices.append(_choose(curves, plan))
        for metric in plan.metrics:
            model = Model.fit(train, plan.settings_for(metric, _choose(curves, plan, metric).k), plan.machine)
            if metric == choices[-1].metric:
                predictions.fill(model, train_rows, test, test_rows)
                predicted = predictions.predicted[test_rows]
            else:
                predicted = np.concatenate([answers.predicted for _, answers in model.answer(test.values[test_rows])])
            by_metric[metric][test_rows] = predicted
            plan.searched()
    if len(rounds) > 1 and plan.has_choice:
        curves = sweep(data, plan)
    repeats = int((first_identical_row(data.values) != np.arange(len(data))).sum())
    return Trial(data, test, plan, method, predictions, by_metric, choices, _choose(curves, plan), curves, repeats)


def _choose(curves: Curves | None, plan: Plan, metric: str | None = None) -> Choice:
    if curves is None:
        return Choice(plan.metrics[0], plan.ks[0])
    metric = metric or curves.best_metric
    return Choice(metric, curves.best_k(metric))
