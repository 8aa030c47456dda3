"""The report's charts as positions on a canvas. The template draws them, and escapes every text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_curve
from sklearn.utils.extmath import randomized_svd

from ..features.cleaning import Cleaning
from .scores import Summary, class_shares
from .trial import Trial
from .wording import figure

MOST_POINTS = 4_000
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#8c6d31", "#b5bd00", "#17365d"]
GREY = "#999999"  # for the classes past the largest ten


class Axis:
    """From values to pixels."""

    def __init__(
        self, title: str, values: Sequence[float] | np.ndarray, pixels: tuple[int, int], form: str = ""
    ) -> None:
        low, high = float(np.min(values)), float(np.max(values))
        margin = 0.04 * (high - low) or 0.02 * abs(high) or 1
        self.title, self._range, self._pixels = title, (low - margin, high + margin), pixels
        rough = max((high - low + 2 * margin) / 6, form == "d")
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        ticks = step * np.arange(math.ceil((low - margin) / step), math.floor((high + margin) / step) + 1)
        self.ticks = [(self.place(tick), f"{100 * tick:g}%" if form == "%" else f"{tick:g}") for tick in ticks]

    def place(self, value: float) -> float:
        return round(float(np.interp(value, self._range, self._pixels)), 1)


class Point(NamedTuple):
    x: float
    y: float
    colour: str
    tip: str
    ringed: bool = False


@dataclass
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    lines: list[tuple[str, str]] = field(default_factory=list)  # each one's colour and SVG points
    points: list[Point] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)

    def draw_line(self, colour: str, xs: Sequence[float], ys: Sequence[float]) -> None:
        corners = dict.fromkeys(f"{self.x.place(x)},{self.y.place(y)}" for x, y in zip(xs, ys, strict=True))
        self.lines.append((colour, " ".join(corners)))

    def draw_point(self, x: float, y: float, colour: str, tip: str, ringed: bool = False) -> None:
        self.points.append(Point(self.x.place(x), self.y.place(y), colour, tip, ringed))


_ACROSS, _UP = (64, 510), (316, 10)


def charts(trial: Trial, summary: Summary) -> Iterator[Chart]:
    if summary["sweep"]:
        yield _score_against_k(summary)
    if trial.test.classifies:
        yield _roc_curves(trial, summary)
        yield _scatter(trial)
    else:
        yield _predicted_against_actual(trial)


def _score_against_k(summary: Summary) -> Chart:
    curves = dict(summary["sweep"])
    ks, (name, form) = curves.pop("k"), ("Accuracy", "%") if summary["classes"] else ("RMSE", "")
    caption = "Cross-validated on the training rows. The ringed best is chosen here, so it is not the headline score."
    y = Axis(name, np.concatenate(list(curves.values())), _UP, form)
    chart = Chart(f"{name} against k", caption, Axis("k", ks, _ACROSS, "d"), y)
    for place, (metric, scores) in enumerate(curves.items()):
        colour = COLOURS[place % len(COLOURS)]
        chart.draw_line(colour, ks, scores)
        chart.legend.append((colour, metric))
        for k, score in zip(ks, scores, strict=True):
            chosen = (metric, k) == (summary["metric"], summary["k"])
            chart.draw_point(k, score, colour, f"{metric}, k = {k}: {figure(score)}", chosen)
    return chart


def _class_colours(trial: Trial) -> dict[int, str]:
    counts = np.bincount(trial.test.labels)
    largest = np.argsort(-counts, kind="stable")[: min(len(COLOURS), np.count_nonzero(counts))]
    return dict(zip(sorted(largest.tolist()), COLOURS, strict=False))


def _roc_curves(trial: Trial, summary: Summary) -> Chart:
    x, y = Axis("False positive rate", [0, 1], _ACROSS), Axis("True positive rate", [0, 1], _UP)
    chart = Chart("ROC curves", "Each class against the rest, for up to ten of the largest.", x, y)
    chart.draw_line("#dddddd", [0, 1], [0, 1])
    for code, colour in _class_colours(trial).items():
        name = trial.test.target.names[code]
        if (area := summary["per_class"][name]["roc_auc"]) is not None:
            chart.draw_line(colour, *roc_curve(trial.test.labels == code, class_shares(trial, code))[:2])
            chart.legend.append((colour, f"{name} ({area:.3f})"))
    return chart


def _sample(trial: Trial) -> tuple[np.ndarray, str]:
    rows = len(trial.test)
    chosen = np.sort(np.random.default_rng(trial.plan.seed).permutation(rows)[:MOST_POINTS])
    return chosen, f" A random {MOST_POINTS:,} of the {rows:,} rows are shown." * (rows > MOST_POINTS)


def _scatter(trial: Trial) -> Chart:
    (rows, sampled), test, colours = _sample(trial), trial.test, _class_colours(trial)
    titles, (xs, ys) = _plane(trial, rows)
    caption = f"Coloured by actual class; mistakes are ringed.{sampled}"
    chart = Chart("Classes and mistakes", caption, Axis(titles[0], xs, _ACROSS), Axis(titles[1], ys, _UP))
    chart.legend = [(colour, test.target.names[code]) for code, colour in colours.items()]
    chart.legend += [(GREY, "other classes")] * (len(np.unique(test.labels)) > len(colours))
    for x, y, row in zip(xs, ys, rows, strict=True):
        actual, predicted = test.labels[row], trial.predictions.predicted[row]
        wrong = f", predicted {test.target.shown(predicted)}" * bool(actual != predicted)
        tip = f"{test.unit} {test.lines[row]}: {test.target.shown(actual)}{wrong}"
        chart.draw_point(x, y, colours.get(actual, GREY), tip, bool(wrong))
    chart.points.sort(key=lambda point: point.ringed)
    return chart


def _plane(trial: Trial, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Two axes for the rows: the features themselves if there are no more, and otherwise principal components."""
    features, values = trial.data.schema.features, trial.test.values[rows]
    cleaning = Cleaning.fit(trial.data.values, features, trial.plan.settings.scale)
    if len(features) <= 2 and all(feature.levels is None for feature in features):
        plane = np.vstack([np.where(np.isnan(values), cleaning.fill, values).T, trial.test.lines[rows]])
        return [*(feature.name for feature in features), trial.test.unit][:2], plane[:2]
    centred = cleaning.apply(values)
    centred -= centred.mean(axis=0)
    left, lengths, _ = randomized_svd(centred, 2, random_state=0)
    plane = np.zeros((2, len(rows)))
    plane[: len(lengths)] = (left * lengths).T
    shares = np.square(plane).sum(axis=1) / (np.square(centred).sum() or 1)
    return [f"Principal component {n} ({share:.0%} of variance)" for n, share in enumerate(shares, 1)], plane


def _predicted_against_actual(trial: Trial) -> Chart:
    (rows, sampled), test = _sample(trial), trial.test
    actual, predicted = test.labels[rows], trial.predictions.predicted[rows]
    ends = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    x, y = Axis("Actual", ends, _ACROSS), Axis("Predicted", ends, _UP)
    chart = Chart("Predicted against actual", f"A perfect prediction lies on the line.{sampled}", x, y)
    chart.draw_line(GREY, ends, ends)
    for row, truth, guess in zip(rows, actual, predicted, strict=True):
        chart.draw_point(truth, guess, COLOURS[0], f"{test.unit} {test.lines[row]}")
    return chart
