"""Predicts held-out rows with models whose cleaning and settings were chosen without them."""

from dataclasses import dataclass, replace

import numpy as np

from ..features.dataset import Dataset
from ..predictor import Predictor, trained
from ..runtime.memory import allocate_result
from .plan import Plan, Scoring
from .selection import Candidate, Selection, select
from .splits import Split, first_identical_row, folds, holdout

MAX_SHOWN_NEIGHBOURS = 10


class Predictions:
    """For every held-out row, filled in a fold at a time."""

    def __init__(self, test: Dataset) -> None:
        rows = len(test)
        self.predicted = np.empty_like(test.labels)
        self.confidence = np.ones(rows)
        shape = rows, len(test.target.names)
        (self.probabilities,) = allocate_result(shape, np.float64, way_out="Use a sample of the rows.")
        self.k = np.empty(rows, np.int64)
        # Rows of the training data, of which only the first k are filled in.
        self.neighbors = np.zeros((rows, MAX_SHOWN_NEIGHBOURS), np.int64)
        self.distances = np.zeros((rows, MAX_SHOWN_NEIGHBOURS))

    def fill(self, predictor: Predictor, split: Split, test: Dataset) -> None:
        rows = split.test
        answers = predictor.answer(test.values[rows], probabilities=test.classifies, neighbors=True)
        self.predicted[rows], self.confidence[rows], self.probabilities[rows] = answers[:3]
        self.k[rows] = predictor.settings.k
        kept = min(MAX_SHOWN_NEIGHBOURS, predictor.settings.k)
        self.neighbors[rows, :kept] = split.train[answers.neighbors.indices[:, :kept]]
        self.distances[rows, :kept] = answers.neighbors.distances[:, :kept]


@dataclass(frozen=True)
class Trial:
    data: Dataset  # the training file's rows
    test: Dataset  # the rows that were predicted
    plan: Plan
    method: str
    predictions: Predictions
    by_metric: dict[str, np.ndarray]  # the predictions, had each metric been the only one
    fold_choices: list[Candidate]
    selection: Selection  # made on all the training rows
    repeats: int  # training rows whose features equal an earlier row's
    shared: int = 0  # rows of a test file whose features equal a training row's
    saved: Predictor | None = None  # With a saved model, `data` has its rows' names and labels, but no values.


def cross_validate(data: Dataset, plan: Plan) -> Trial:
    splits = folds(data, plan.folds, plan.seed)
    if len(splits) < plan.folds:
        raise ValueError(f"{data.source} has {len(splits)} distinct labelled rows, too few for {plan.folds} folds.")
    method = f"{plan.folds}-fold {'stratified ' * data.classifies}cross-validation, seed {plan.seed}"
    plan = plan.suited_to(data)
    selection = select(data, plan)
    # All folds choose by one score, or their predictions could not be pooled.
    in_each_fold = (select(data.take(split.train), replace(plan, scoring=selection.scoring)) for split in splits)
    return _run(data, data, [*zip(splits, in_each_fold, strict=True)], selection, plan, method)


def hold_out(data: Dataset, share: float, plan: Plan) -> Trial:
    train, test = holdout(data, share, plan.seed)
    method = f"{len(test):,} of {len(data):,} rows held out, seed {plan.seed}"
    return _run_once(data, train, data.take(test), plan, method)


def against(data: Dataset, test: Dataset, plan: Plan) -> Trial:
    method = f"tested on the {len(test):,} rows of {test.source}"
    trial = _run_once(data, np.arange(len(data)), test, plan, method)
    first = first_identical_row(np.concatenate([data.values, test.values]))
    return replace(trial, shared=int((first[len(data) :] < len(data)).sum()))


def of_saved(predictor: Predictor, data: Dataset, test: Dataset, plan: Plan) -> Trial:
    plan.check_task(test)
    settings = predictor.settings
    usual = Scoring.BALANCED_ACCURACY if settings.balanced else Scoring.ACCURACY if test.classifies else Scoring.RMSE
    only = Candidate(settings, "learnt" if settings.column_weights else "equal", np.empty(0))
    selection = Selection({settings.metric: only}, only, [], plan.scoring or usual)
    if test.target != predictor.target:  # The new rows may have classes of their own.
        predictor, data = replace(predictor, target=test.target), replace(data, target=test.target)
    predictions = Predictions(test)
    predictions.fill(predictor, Split(np.arange(len(data)), np.arange(len(test))), test)
    plan.advance()
    method = f"a saved model of {len(data):,} rows, tested on the {len(test):,} rows of {test.source}"
    by_metric = {settings.metric: predictions.predicted}
    shared = int(np.count_nonzero(predictions.distances[:, 0] == 0))
    return Trial(data, test, plan, method, predictions, by_metric, [], selection, 0, shared, predictor)


def _run_once(data: Dataset, train: np.ndarray, test: Dataset, plan: Plan, method: str) -> Trial:
    training_rows = data.take(train)
    plan = plan.suited_to(training_rows)
    selection = select(training_rows, plan)
    data = replace(data, target=test.target)  # A test file may have classes of its own.
    return _run(data, test, [(Split(train, np.arange(len(test))), selection)], selection, plan, method)


def _run(
    data: Dataset, test: Dataset, rounds: list[tuple[Split, Selection]], selection: Selection, plan: Plan, method: str
) -> Trial:
    """In each round's split, `train` has rows of `data`, and `test` has rows of `test`."""
    predictions = Predictions(test)
    by_metric = {metric: np.empty_like(test.labels) for metric in selection.by_metric}
    for split, chosen in rounds:
        train = data.take(split.train)
        predictions.fill(trained(train, chosen.best.settings, plan.machine), split, test)
        # Unless metrics are compared, there is one candidate, and folds may differ in its metric.
        for predicted, candidate in zip(by_metric.values(), chosen.by_metric.values(), strict=True):
            if candidate is chosen.best:
                predicted[split.test] = predictions.predicted[split.test]
            else:
                predictor = trained(train, candidate.settings, plan.machine)
                predicted[split.test] = predictor.answer(test.values[split.test]).predicted
    repeats = int((first_identical_row(data.values) != np.arange(len(data))).sum())
    choices = [chosen.best for _, chosen in rounds]
    return Trial(data, test, plan, method, predictions, by_metric, choices, selection, repeats)
