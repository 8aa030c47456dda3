"""Chooses a model's settings by cross-validation within the rows that it is given.

The first step chooses the space: the metric, the scaling and the columns' weights. The second chooses the votes in that
space: k, their weights, and whether they are balanced. Metrics that the user wants compared each go through both steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..features.cleaning import Scale
from ..features.dataset import Dataset
from ..predictor import Settings, trained
from ..voting.votes import Vote, class_votes, weighted_means
from .importance import importances
from .plan import SELECTION_MIN_ROWS, ColumnWeights, Plan, Scoring
from .scoring import baseline_of, beats, score
from .splits import Split, folds, sample

SPACE_SAMPLE_ROWS = 4000  # the sample that gives the columns' weights and the scaling
SPACE_TEST_ROWS = 1600  # rows of that sample that are held out and predicted
VOTE_TEST_ROWS = 6000  # rows that are held out and predicted to choose k

MIN_RECALL = 0.1  # A class of which a smaller share is found is almost never predicted.
_USUAL_METRICS = ("euclidean", "manhattan")
_SPACE_KS = (1, 3, 6, 12, 24, 40)
# Column weights are learnt from the same rows that then score them, which flatters them. To make up for that, their
# loss is raised by a share of this constant × the weights' power / √rows.
_COLUMN_WEIGHT_PENALTY = 0.6


class Candidate(NamedTuple):
    """The best settings under one metric."""

    settings: Settings
    column_weights: str  # a `ColumnWeights`, or "learnt" for a saved model, which keeps only the weights
    scores: np.ndarray  # for each k that was tried, with the other settings as chosen; empty if nothing was tried


@dataclass(frozen=True)
class Selection:
    by_metric: dict[str, Candidate]
    best: Candidate
    ks: Sequence[int]  # those that were tried
    scoring: Scoring
    beats_baseline: bool | None = None  # on the rows that it was chosen by; None where those cannot tell
    rare_class_recall: float | None = None  # under accuracy, if it was so low that balanced accuracy took over


class _Space(NamedTuple):
    settings: Settings
    column_weights: ColumnWeights


class _Votes(NamedTuple):
    weights: str
    balanced: bool


def select(data: Dataset, plan: Plan) -> Selection:
    """`plan` has been through `Plan.suited_to`."""
    spaces = _choose_spaces(data, plan)
    selection, outcome = _choose_votes(data, plan, spaces, plan.scoring or Scoring.ACCURACY)
    if plan.scoring is None and (recall := _recall_of_rarest(*outcome)) < MIN_RECALL:
        balanced, (truth, predicted) = _choose_votes(data, plan, spaces, Scoring.BALANCED_ACCURACY)
        # Where the features say nothing, balanced votes would only trade right answers for guesses. The margin is wide,
        # since this is the best of many scores.
        if beats(Scoring.BALANCED_ACCURACY, truth, predicted, 0, errors=3):
            selection = replace(balanced, rare_class_recall=recall)
    plan.advance()
    return selection


def _choose_spaces(data: Dataset, plan: Plan) -> list[_Space]:
    """The best for each of the plan's metrics, or the best of all if it names none. A large table is sampled."""
    data = data.take(sample(data, SPACE_SAMPLE_ROWS, plan.seed))
    importance = importances(data, plan.seed) if any(each.power for each in plan.column_weights) else None

    def space(metric: str, scale: Scale, strength: ColumnWeights) -> _Space:
        weights = (importance**strength.power).tolist() if importance is not None and strength.power else None
        settings = Settings(metric=metric, p=plan.p_for(metric), scale=scale, column_weights=weights)
        return _Space(replace(settings, temperature=plan.temperature, include_ties=plan.include_ties), strength)

    if plan.metrics and len(plan.scales) == len(plan.column_weights) == 1:
        return [space(metric, plan.scales[0], plan.column_weights[0]) for metric in plan.metrics]
    splits = _inner_folds(data, plan, SPACE_TEST_ROWS)

    @cache
    def loss(metric: str, scale: Scale, strength: ColumnWeights) -> float:
        return _loss(data, splits, space(metric, scale, strength), plan)

    def best_of(metrics: Sequence[str]) -> _Space:
        # One choice at a time takes half as many trials as every combination would, and does as well.
        middle = plan.column_weights[len(plan.column_weights) // 2]
        metric = min(metrics, key=lambda each: loss(each, plan.scales[0], middle))
        scale = min(plan.scales, key=lambda each: loss(metric, each, middle))
        strength = min(plan.column_weights, key=lambda each: loss(metric, scale, each))
        # That path may never have met the plainest space, which the result should at least match.
        plainest = metrics[0], plan.scales[0], plan.column_weights[0]
        return space(*min(plainest, (metric, scale, strength), key=lambda each: loss(*each)))

    return [best_of([metric]) for metric in plan.metrics] or [best_of(_USUAL_METRICS)]


def _loss(data: Dataset, splits: list[Split], space: _Space, plan: Plan) -> float:
    """The mean squared error at the best k: of the quantities, or of the classes' shares (the Brier score).

    Unlike accuracy, it does not jump when a close vote tips over, so chance decides less on a small table.
    """

    def squared_errors(vote: Vote, truth: np.ndarray) -> np.ndarray:
        return np.square(vote.shares).sum(axis=0) - 2 * vote.share_of(truth) + 1

    def squared_differences(means: np.ndarray, truth: np.ndarray) -> np.ndarray:
        return np.square(means - truth)

    measure = squared_errors if data.classifies else squared_differences
    fewest = min(len(split.train) for split in splits)
    ks = sorted({min(max(k, plan.ks[0]), plan.ks[-1], fewest) for k in _SPACE_KS})
    errors = _sweep(data, splits, space.settings, ks, [_Votes(plan.weights[-1], False)], plan, measure)
    penalty = 1 + _COLUMN_WEIGHT_PENALTY * space.column_weights.power / np.sqrt(len(data))
    return float(errors.mean(axis=2).min() * penalty)


def _choose_votes(
    data: Dataset, plan: Plan, spaces: list[_Space], scoring: Scoring
) -> tuple[Selection, tuple[np.ndarray, np.ndarray]]:
    """Also gives the labels of the rows that were scored, and what the best settings predicted for them."""
    votes = [_Votes(*each) for each in product(plan.weights, plan.balances_for(scoring))]
    if len(spaces) * len(votes) * len(plan.ks) == 1 and plan.scoring:
        settings = replace(spaces[0].settings, k=plan.ks[0], **votes[0]._asdict())
        only = Candidate(settings, spaces[0].column_weights, np.empty(0))
        return Selection({settings.metric: only}, only, [], scoring), (np.empty(0), np.empty(0))

    splits = _inner_folds(data, plan, VOTE_TEST_ROWS)
    truth = np.concatenate([data.labels[split.test] for split in splits])
    fewest = min(len(split.train) for split in splits)
    ks = [k for k in plan.ks if k <= fewest] or [*plan.ks]
    if ks[0] > fewest and len(ks) > 1:
        raise ValueError(f"k is {ks[0]}, more than the {fewest} rows that a fold has to train on.")

    def outcome(answer: Any, truth: np.ndarray) -> np.ndarray:
        if not data.classifies:
            return answer
        return answer.share_of(1) if scoring == Scoring.ROC_AUC else answer.winners

    candidates = []
    predictions = []
    for space in spaces:
        # A k that the user fixed may need nearly all the rows. The folds then try it with as many as they have.
        predicted = _sweep(data, splits, space.settings, [min(k, fewest) for k in ks], votes, plan, outcome)
        scores = np.array([[score(scoring, truth, each) for each in by_k] for by_k in predicted])
        vote, place = np.unravel_index(_best(scores, scoring), scores.shape)
        settings = replace(space.settings, k=ks[place], **votes[vote]._asdict())
        candidates.append(Candidate(settings, space.column_weights, scores[vote]))
        predictions.append(predicted[vote, place].copy())
    winner = _best(np.array([score(scoring, truth, each) for each in predictions]), scoring)
    by_metric = {each.settings.metric: each for each in candidates}
    selection = Selection(by_metric, candidates[winner], ks, scoring)
    if scoring == scoring.leading and len(truth) >= SELECTION_MIN_ROWS:
        selection = replace(selection, beats_baseline=beats(scoring, truth, predictions[winner], baseline_of(data)))
    return selection, (truth, predictions[winner])


def _sweep(
    data: Dataset,
    splits: list[Split],
    settings: Settings,
    ks: list[int],
    votes: list[_Votes],
    plan: Plan,
    measure: Callable[[Any, np.ndarray], np.ndarray],
) -> np.ndarray:
    """`measure` of each held-out row's vote or mean, as votes × ks × rows. Each fold takes one search."""
    by_fold = []
    for train, test in splits:
        predictor = trained(data.take(train), replace(settings, k=ks[-1]), plan.machine)
        measured = np.empty((len(votes), len(ks), len(test)))
        for queries, near in predictor.neighborhoods(data.values[test]):
            truth = data.labels[test[queries]]
            for by_k, vote in zip(measured, votes, strict=True):
                rule = predictor.rule(*vote)
                answers = (
                    class_votes(near, ks, rule)
                    if data.classifies
                    else map(np.transpose, weighted_means(near, ks, rule))
                )
                by_k[:, queries] = [measure(answer, truth) for (answer,) in answers]
        by_fold.append(measured)
    return np.concatenate(by_fold, axis=2)


def _inner_folds(data: Dataset, plan: Plan, max_rows: int) -> list[Split]:
    """As many of the folds as it takes to hold out `max_rows`. The last may hold out only some of its own."""
    splits = []
    for train, test in folds(data, plan.folds, plan.seed):
        if max_rows > 0:
            kept = np.random.default_rng(plan.seed).permutation(len(test))[:max_rows]
            splits.append(Split(train, test[np.sort(kept)]))
        max_rows -= len(test)
    return splits


def _best(scores: np.ndarray, scoring: Scoring) -> int:
    """The position of the first score that is as good as any, but for rounding."""
    best = scores.min() if scoring.is_error else scores.max()
    return int(np.isclose(scores, best, rtol=1e-12, atol=0).argmax())


def _recall_of_rarest(truth: np.ndarray, predicted: np.ndarray) -> float:
    classes, sizes = np.unique(truth, return_counts=True)
    rarest = classes[sizes.argmin()]
    return float(np.mean(predicted[truth == rarest] == rarest))
