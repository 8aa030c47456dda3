"""The report's charts as positions on a canvas. The template draws them, and escapes every text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_curve
from sklearn.utils.extmath import randomized_svd

from ..features.cleaning import Cleaning
from ..features.roles import Role
from ..files.notes import shown
from .plan import Scoring
from .splits import sample
from .summary import Summary, class_shares
from .trial import Trial
from .wording import SCORE_TITLES, figure

MAX_POINTS = 4_000
MAX_BARS = 25
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#8c6d31", "#b5bd00", "#17365d"]
GREY = "#999999"  # for the classes past the largest ten
PALE = "#c9ced8"


class Axis:
    """Maps values to pixels, and has ticks at round numbers. `form` is "%" for shares and "d" for whole numbers."""

    def __init__(
        self, title: str, values: Sequence[float] | np.ndarray, pixels: tuple[int, int], form: str = ""
    ) -> None:
        low, high = float(np.min(values)), float(np.max(values))
        margin = 0.04 * (high - low) or 0.02 * abs(high) or 1
        self.title = title
        self._range = low - margin, high + margin
        self._pixels = pixels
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
    style: str  # a class of the report's style sheet


class Bars(NamedTuple):
    caption: str
    bars: list[tuple[str, float]]  # each one's name and length, from 0 to 1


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

    def draw_point(self, x: float, y: float, colour: str, tip: str, style: str = "dot") -> None:
        self.points.append(Point(self.x.place(x), self.y.place(y), colour, tip, style))


_ACROSS = (64, 510)  # pixels
_UP = (316, 10)


def charts(trial: Trial, summary: Summary) -> Iterator[Chart]:
    if summary["sweep"] and len(summary["sweep"]["k"]) > 1:
        yield _score_against_k(summary)
    if trial.test.classifies:
        yield from _scatter_plots(trial)
        yield _roc_curves(trial, summary)
    else:
        yield _predicted_against_actual(trial)


def weight_bars(summary: Summary) -> Bars:
    weights = sorted(summary["feature_weights"].items(), key=lambda item: -item[1])
    caption = "How much a difference in each column counts towards the distance. "
    caption += "All count the same." if summary["column_weights"] == "equal" else "Learnt from the training rows."
    caption += f" The first {MAX_BARS} of {len(weights):,} are shown." * (len(weights) > MAX_BARS)
    return Bars(caption, [(shown(name, 24), weight) for name, weight in weights[:MAX_BARS]])


def _score_against_k(summary: Summary) -> Chart:
    curves = dict(summary["sweep"])
    ks = curves.pop("k")
    name = SCORE_TITLES[summary["scoring"]]
    form = "%" if summary["scoring"] in (Scoring.ACCURACY, Scoring.BALANCED_ACCURACY) else ""
    caption = "Cross-validated on the training rows. The ringed best is chosen here, so it is not the headline score."
    y = Axis(name, np.concatenate(list(curves.values())), _UP, form)
    chart = Chart(f"{name} against k", caption, Axis("k", ks, _ACROSS, "d"), y)
    for place, (metric, scores) in enumerate(curves.items()):
        colour = COLOURS[place % len(COLOURS)]
        chart.draw_line(colour, ks, scores)
        chart.legend.append((colour, metric))
        for k, score in zip(ks, scores, strict=True):
            chosen = (metric, k) == (summary["metric"], summary["k"])
            chart.draw_point(k, score, colour, f"{metric}, k = {k}: {figure(score)}", "ringed" if chosen else "dot")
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
            chart.legend.append((colour, f"{shown(name)} ({area:.3f})"))
    return chart


def _sample(trial: Trial) -> tuple[np.ndarray, str]:
    """The rows to draw, in random order so that no class is always on top, and a sentence for the caption."""
    rows = np.random.default_rng(trial.plan.seed).permutation(sample(trial.test, MAX_POINTS, trial.plan.seed))
    return rows, f" A sample of {len(rows):,} of the {len(trial.test):,} rows is shown." * (len(rows) < len(trial.test))


def _scatter_plots(trial: Trial) -> Iterator[Chart]:
    """The mistakes have a plot of their own. Marked among the classes, they would hide the rows that were right."""
    test = trial.test
    rows, sampled = _sample(trial)
    colours = _class_colours(trial)
    titles, plane = _plane(trial, rows)
    plane, moved = _spread_out(plane, trial.plan.seed)
    x = Axis(titles[0], plane[0], _ACROSS)
    y = Axis(titles[1], plane[1], _UP)
    legend = [(colour, shown(test.target.names[code])) for code, colour in colours.items()]
    legend += [(GREY, "other classes")] * (len(np.unique(test.labels)) > len(colours))
    classes = Chart("Classes", f"Coloured by actual class.{moved}{sampled}", x, y, legend=legend)
    caption = "The same rows. Each mistake has the colour of its actual class."
    mistakes = Chart("Mistakes", caption, x, y, legend=[*legend, (PALE, "predicted rightly")])
    dot = "dot" if len(rows) <= 1_000 else "speck"
    for across, up, row in zip(*plane, rows, strict=True):
        actual = test.labels[row]
        predicted = trial.predictions.predicted[row]
        colour = colours.get(actual, GREY)
        tip = f"{_row_name(trial, row)}: {figure(test.target.shown(actual))}"
        classes.draw_point(across, up, colour, tip, dot)
        if actual == predicted:
            mistakes.draw_point(across, up, PALE, "", dot)
        else:
            mistakes.draw_point(across, up, colour, f"{tip}, predicted {figure(test.target.shown(predicted))}", dot)
    mistakes.points.sort(key=lambda point: point.colour != PALE)
    yield classes
    yield mistakes


def _row_name(trial: Trial, row: int) -> str:
    test = trial.test
    place = f"{shown(test.file(row))} {test.table.unit} {test.line(row)}".lstrip()
    return next((f"{shown(test.cell(row, name))} ({place})" for name in test.schema.identifiers), place)


def _plane(trial: Trial, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Two axes' titles and positions: one or two numeric features, or else the model's principal components."""
    schema = trial.data.schema
    settings = trial.selection.best.settings
    values = trial.test.values[rows]
    if trial.saved:
        cleaning = trial.saved.cleaning
    else:
        cleaning = Cleaning.fit(trial.data.values, schema, settings.scale, settings.column_weights)
    if len(schema.features) <= 2 and all(feature.role == Role.NUMBERS for feature in schema.features):
        plane = np.vstack([np.where(np.isnan(values), cleaning.fill, values).T, trial.test.lines[rows]])
        return [*(shown(feature.name) for feature in schema.features), trial.test.table.unit][:2], plane[:2]
    centred = cleaning.apply(values)
    centred -= centred.mean(axis=0)
    left, lengths, _ = randomized_svd(centred, 2, random_state=0)
    plane = np.zeros((2, len(rows)))
    plane[: len(lengths)] = (left * lengths).T
    shares = np.square(plane).sum(axis=1) / (np.square(centred).sum() or 1)
    return [f"Principal component {n} ({share:.0%} of variance)" for n, share in enumerate(shares, 1)], plane


def _spread_out(plane: np.ndarray, seed: int) -> tuple[np.ndarray, str]:
    """Categories put many rows on one spot. Those are scattered round it, and the sentence says so."""
    extent = np.ptp(plane, axis=1, keepdims=True)
    extent[extent == 0] = 1
    _, spot, crowd = np.unique(np.rint(100 * plane / extent), axis=1, return_inverse=True, return_counts=True)
    neighbours = crowd[spot.ravel()] - 1
    if np.median(neighbours) < 3:
        return plane, ""
    reach = np.minimum(0.003 * np.sqrt(neighbours), 0.04) * extent
    moved = plane + reach * np.random.default_rng(seed).normal(size=plane.shape)
    return moved, " Rows that would hide each other are moved apart a little."


def _predicted_against_actual(trial: Trial) -> Chart:
    rows, sampled = _sample(trial)
    actual = trial.test.labels[rows]
    predicted = trial.predictions.predicted[rows]
    ends = [min(actual.min(), predicted.min()), max(actual.max(), predicted.max())]
    x, y = Axis("Actual", ends, _ACROSS), Axis("Predicted", ends, _UP)
    chart = Chart("Predicted against actual", f"A perfect prediction lies on the line.{sampled}", x, y)
    chart.draw_line(GREY, ends, ends)
    for row, truth, guess in zip(rows, actual, predicted, strict=True):
        chart.draw_point(truth, guess, COLOURS[0], _row_name(trial, row))
    return chart
