"""A trial as one HTML file that loads nothing and runs no script."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..features.dataset import Dataset
from ..features.schema import UNSEEN
from ..runtime.atomic import replacing
from . import wording
from .charts import charts
from .scores import Summary, mistaken_rows
from .trial import KEPT_NEIGHBOURS, Trial

MOST_MISTAKES = 1_000
MOST_FEATURES = 30


def write_report(path: Path, trial: Trial, summary: Summary, notes: Iterable[str]) -> None:
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    mistakes = wording.mistakes_grid(summary, MOST_MISTAKES)
    page = templates.get_template("report.html").render(
        summary=summary,
        file=Path(summary["file"]).name,
        facts=[*wording.about_data(summary), *wording.about_method(summary), *notes],
        headline=wording.headline(summary),
        grids=wording.score_grids(summary),
        confusion=wording.confusion_grid(summary) if summary["classes"] else None,
        shaded=len(summary["classes"] or ()) <= wording.MOST_CLASSES_IN_MATRIX,
        charts=list(charts(trial, summary)),
        mistakes_title=mistakes.title,
        mistakes=zip(mistakes.rows, (_with_neighbours(trial, row) for row in mistaken_rows(trial)), strict=False),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _with_neighbours(trial: Trial, row: int) -> wording.Grid:
    predictions, k = trial.predictions, trial.predictions.k[row]
    rows = [_cells(trial.test, row, "this row")]
    for neighbour, distance in zip(predictions.neighbors[row, :k], predictions.distances[row, :k], strict=True):
        rows.append(_cells(trial.data, neighbour, wording.figure(distance)))
    names = [feature.name for feature in trial.data.schema.features]
    title = (
        f"The nearest {KEPT_NEIGHBOURS} of its {k} neighbours" if k > KEPT_NEIGHBOURS else f"Its neighbours, k = {k}"
    )
    title += f" (the first {MOST_FEATURES} features)" * (len(names) > MOST_FEATURES)
    return wording.Grid(title, ["Line", "Distance", trial.data.target.name, *names[:MOST_FEATURES]], rows)


def _cells(data: Dataset, row: int, distance: str) -> list[str]:
    cells = [str(data.lines[row]), distance, wording.figure(data.target.shown(data.labels[row]))]
    for feature, value in zip(data.schema.features[:MOST_FEATURES], data.values[row], strict=False):
        if np.isnan(value) or feature.levels is None:
            cells.append("?" if np.isnan(value) else f"{value:.8g}")
        else:
            cells.append("(unseen)" if value == UNSEEN else feature.levels[int(value)][:60])
    return cells
