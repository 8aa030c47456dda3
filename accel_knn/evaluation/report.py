"""A trial as one HTML file that loads nothing and runs no script."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..features.dataset import Dataset
from ..files.notes import plain, shown
from ..runtime.atomic import replacing
from . import wording
from .charts import charts, weight_bars
from .summary import Summary, mistaken_rows
from .trial import MAX_SHOWN_NEIGHBOURS, Trial

MAX_MISTAKES = 1_000
MAX_FEATURES = 30


class Mistake(NamedTuple):
    identifier: str
    line: str
    actual: str
    predicted: str
    confidence: str
    neighbours: wording.Grid


def write_report(path: Path, trial: Trial, summary: Summary, notes: Iterable[str]) -> None:
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("report.html").render(
        summary=summary,
        target=shown(summary["target"]),
        file=shown(Path(summary["file"]).name),
        identifier=shown(summary["identifier"] or ""),
        warnings=wording.warnings(summary),
        facts=map(plain, [*wording.about_data(summary), *wording.about_method(summary), *notes]),
        headline=wording.headline(summary),
        grids=wording.score_grids(summary),
        confusion=wording.confusion_grid(summary) if summary["classes"] else None,
        shaded=len(summary["classes"] or ()) <= wording.MAX_CLASSES_IN_MATRIX,
        missing=wording.missing_grid(summary),
        weights=weight_bars(summary),
        charts=list(charts(trial, summary)),
        mistakes_title=wording.mistakes_grid(summary, MAX_MISTAKES).title,
        mistakes=_mistakes(trial, summary),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


def _mistakes(trial: Trial, summary: Summary) -> Iterator[Mistake]:
    test = trial.test
    weights = summary["feature_weights"]
    heaviest = set(sorted(weights, key=lambda name: -weights[name])[:MAX_FEATURES])
    features = [name for name in weights if name in heaviest]
    columns = [*test.schema.identifiers[:1], test.target.name, *features]
    for row, each in zip(mistaken_rows(trial), summary["mistakes"][:MAX_MISTAKES], strict=False):
        yield Mistake(
            shown(each.get("id", "")),
            _line(test, row),
            shown(test.cell(row, test.target.name)),
            wording.figure(each["predicted"]),
            f"{each['confidence']:.0%}" if test.classifies else "",
            _with_neighbours(trial, row, columns),
        )


def _with_neighbours(trial: Trial, row: int, columns: list[str]) -> wording.Grid:
    predictions = trial.predictions
    k = predictions.k[row]
    rows = [_cells(trial.test, row, "this row", columns)]
    for neighbour, distance in zip(predictions.neighbors[row, :k], predictions.distances[row, :k], strict=True):
        rows.append(_cells(trial.data, neighbour, wording.figure(distance), columns))
    title = (
        f"The nearest {MAX_SHOWN_NEIGHBOURS} of its {k} neighbours"
        if k > MAX_SHOWN_NEIGHBOURS
        else f"Its neighbours, k = {k}"
    )
    title += f" (the {MAX_FEATURES} features that weigh most)" * (len(trial.data.schema.features) > MAX_FEATURES)
    title += ". A saved model does not keep their cells" * bool(trial.saved)
    return wording.Grid(title, ["Line", "Distance", *map(shown, columns)], rows)


def _line(data: Dataset, row: int) -> str:
    return f"{data.line(row)}" + f" of {shown(data.file(row))}" * bool(data.file(row))


def _cells(data: Dataset, row: int, distance: str, columns: list[str]) -> list[str]:
    return [_line(data, row), distance, *(shown(data.cell(row, name)) for name in columns)]
