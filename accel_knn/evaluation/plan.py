"""Which settings cross-validation may choose among, and what it chooses them by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from ..features.cleaning import Scale
from ..features.dataset import Dataset
from ..features.roles import Role
from ..metrics import metric_named
from ..predictor import Machine
from ..voting.weights import check_weights
from .splits import first_identical_row

SELECTION_MIN_ROWS = 30  # With fewer distinct rows, chance would make the choice, so only k is chosen.


class Scoring(StrEnum):
    ACCURACY = "accuracy"
    BALANCED_ACCURACY = "balanced_accuracy"
    F1_MACRO = "f1_macro"
    ROC_AUC = "roc_auc"
    RMSE = "rmse"
    MAE = "mae"

    @property
    def is_error(self) -> bool:
        """Whether this scores quantities, where lower is better."""
        return self in (Scoring.RMSE, Scoring.MAE)

    @property
    def leading(self) -> "Scoring":
        """The score that is set beside its baseline. For ROC AUC and F1, that is balanced accuracy."""
        return Scoring.BALANCED_ACCURACY if self in (Scoring.ROC_AUC, Scoring.F1_MACRO) else self


class Weighting(StrEnum):
    UNIFORM = "uniform"
    DISTANCE = "distance"
    SOFTMAX = "softmax"


class ColumnWeights(StrEnum):
    EQUAL = "equal"
    MILD = "mild"
    STRONG = "strong"

    @property
    def power(self) -> float:
        """A column's weight is its importance to this power."""
        return {"equal": 0, "mild": 0.5, "strong": 1}[self]


@dataclass(frozen=True)
class Plan:
    """An empty sequence, or None, leaves that choice open. `suited_to` fills in the candidates."""

    ks: Sequence[int]  # rising
    metrics: Sequence[str] = ()  # to compare; with none, Euclidean or Manhattan is chosen along with the scaling
    p: float | None = None
    scales: Sequence[Scale] = ()
    weights: Sequence[str] = ()
    column_weights: Sequence[ColumnWeights] = ()
    scoring: Scoring | None = None
    balance: bool | None = None
    temperature: float = 1.0
    include_ties: bool = True
    backend: str = "auto"
    n_jobs: int | None = None
    folds: int = 5
    seed: int = 0
    advance: Callable[[], None] = lambda: None  # called when a choice has been made on some training rows

    def __post_init__(self) -> None:
        check_weights(None, self.temperature)
        if self.p is not None and "minkowski" not in self.metrics:
            raise ValueError("--p belongs to --metric minkowski.")
        for metric in self.metrics:
            named = metric_named(metric, self.p_for(metric))
            if named.transforms_rows or named.can_be_negative:
                raise ValueError(f"--metric {metric} does not suit scaled columns. Use the estimators from Python.")

    @property
    def machine(self) -> Machine:
        return Machine(self.backend, self.n_jobs)

    def p_for(self, metric: str) -> float | None:
        return self.p if metric == "minkowski" else None

    def suited_to(self, data: Dataset) -> "Plan":
        """The plan with candidates for its open choices, the plainest first. Those that could not matter are left out.

        `scoring` stays None only if a rare class may yet decide it.
        """
        self.check_task(data)
        may_choose = len(np.unique(first_identical_row(data.values))) >= SELECTION_MIN_ROWS
        features = data.schema.features
        has_numbers = any(feature.role in (Role.NUMBERS, Role.DATES) for feature in features)
        scoring = self.scoring
        if scoring is None and not data.classifies:
            scoring = Scoring.RMSE
        elif scoring is None and self.balance:
            scoring = Scoring.BALANCED_ACCURACY
        elif scoring is None and not (may_choose and self.balance is None and len(data.target.names) == 2):
            scoring = Scoring.ACCURACY
        return replace(
            self,
            metrics=self.metrics or ([] if may_choose else ["euclidean"]),
            scales=self.scales or ([Scale.MINMAX, Scale.RANK] if may_choose and has_numbers else [Scale.MINMAX]),
            weights=self.weights or (["uniform", "distance"] if may_choose and self.ks[-1] > 1 else ["uniform"]),
            column_weights=self.column_weights
            or ([*ColumnWeights] if may_choose and len(features) > 1 else [ColumnWeights.EQUAL]),
            scoring=scoring,
        )

    def balances_for(self, scoring: Scoring) -> list[bool]:
        """Whether to try plain votes, balanced votes, or both."""
        if self.balance is not None:
            return [self.balance]
        if scoring == Scoring.F1_MACRO:
            return [False, True]
        return [scoring in (Scoring.BALANCED_ACCURACY, Scoring.ROC_AUC)]

    def check_task(self, data: Dataset) -> None:
        task = data.target.task
        if self.scoring and self.scoring.is_error == data.classifies:
            raise ValueError(f"--scoring {self.scoring} is not for {task}. If the task is wrong, pass --task.")
        if self.scoring == Scoring.ROC_AUC and len(data.target.names) != 2:
            raise ValueError(f"--scoring roc_auc needs two classes, and there are {len(data.target.names):,}.")
        if self.balance and not data.classifies:
            raise ValueError(f"--balance is not for {task}. If the task is wrong, pass --task.")
