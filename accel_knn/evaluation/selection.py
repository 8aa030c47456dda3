"""Chooses k, and the metric, by cross-validation within the rows that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..estimators.voting import Ballot, average, weigh
from ..features.dataset import Dataset
from ..metrics import metric_named
from ..model import Machine, Model, Settings
from .splits import Split, folds


@dataclass(frozen=True)
class Plan:
    """What to try, and how."""

    ks: Sequence[int]  # rising
    metrics: Sequence[str]
    settings: Settings  # for all but k and the metric
    machine: Machine
    folds: int = 5
    seed: int = 0
    searched: Callable[[], None] = lambda: None  # called after each fold's search

    def __post_init__(self) -> None:
        if self.settings.p is not None and "minkowski" not in self.metrics:
            raise ValueError("--p belongs to --metric minkowski.")
        for metric in self.metrics:
            metric_named(metric, self.settings_for(metric, 1).p)

    @property
    def has_choice(self) -> bool:
        return len(self.ks) * len(self.metrics) > 1

    def settings_for(self, metric: str, k: int) -> Settings:
        return replace(self.settings, k=k, metric=metric, p=self.settings.p if metric == "minkowski" else None)


@dataclass(frozen=True)
class Curves:
    metrics: Sequence[str]
    ks: Sequence[int]
    losses: np.ndarray  # the share of wrong classes, or the mean squared error; a row for each metric

    def best_k(self, metric: str) -> int:
        return self.ks[int(self.losses[self.metrics.index(metric)].argmin())]

    @property
    def best_metric(self) -> str:
        return self.metrics[int(self.losses.min(axis=1).argmin())]


def sweep(data: Dataset, plan: Plan) -> Curves:
    """Every k that the folds have rows for, from one search for each fold and metric."""
    splits = folds(data, plan.folds, plan.seed)
    fewest = min(len(split.train) for split in splits)
    ks = [k for k in plan.ks if k <= fewest]
    if not ks:
        raise ValueError(f"k is {plan.ks[0]}, more than the {fewest} rows that a fold has to train on.")
    totals = [sum(_losses(data, split, metric, ks, plan) for split in splits) for metric in plan.metrics]
    return Curves(plan.metrics, ks, np.array(totals) / len(data))


def fit_best(data: Dataset, plan: Plan) -> Model:
    metric, k = plan.metrics[0], plan.ks[0]
    if plan.has_choice:
        curves = sweep(data, plan)
        metric, k = curves.best_metric, curves.best_k(curves.best_metric)
    return Model.fit(data, plan.settings_for(metric, k), plan.machine)


def _losses(data: Dataset, split: Split, metric: str, ks: list[int], plan: Plan) -> np.ndarray:
    model = Model.fit(data.take(split.train), plan.settings_for(metric, ks[-1]), plan.machine)
    totals = np.zeros(len(ks))
    for batch, found in model.neighbors(data.values[split.test]):
        labels, truth = model.labels[found.indices], data.labels[split.test[batch]]
        ballot, weights = Ballot(labels) if data.classifies else None, weigh(found.distances, plan.settings.weights)
        for place, k in enumerate(ks):
            if ballot:
                totals[place] += np.count_nonzero(ballot.count(weights[:, :k], "nearest").winners != truth)
            else:
                totals[place] += np.square(average(labels[:, :k], weights[:, :k]) - truth).sum()
    plan.searched()
    return totals
