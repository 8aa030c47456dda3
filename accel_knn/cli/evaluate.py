import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ..features.options import ColumnOptions
from . import options
from .terminal import progress, say, say_grid


def evaluate(
    data: options.Data,
    target: options.Target = None,
    task: options.TaskChoice = None,
    drop: options.Drop = None,
    keep: options.Keep = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    missing: options.Missing = None,
    case: options.Case = None,
    dates: options.Dates = None,
    k: options.Ks = "1..40",
    metric: options.Metrics = None,
    p: options.P = None,
    weights: options.Weights = None,
    scale: options.Scaling = None,
    column_weights: options.ColumnWeighting = None,
    scoring: options.ScoringChoice = None,
    balance: options.Balance = None,
    seed: options.Seed = 0,
    folds: Annotated[int | None, typer.Option(min=2, help="Folds of cross-validation.", show_default="5")] = None,
    test_size: Annotated[float | None, typer.Option(help="Hold out this share of the rows instead.")] = None,
    test: Annotated[Path | None, typer.Option(help="Test on this file instead.")] = None,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML report.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    mistakes: Annotated[int, typer.Option(min=0, help="The most mistakes to print.")] = 25,
    backend: options.Backend = "auto",
    jobs: options.Jobs = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
) -> None:
    """Measure how well a column can be predicted from the others, on rows held out from training."""
    from ..evaluation import trial as trials
    from ..evaluation import wording
    from ..evaluation.report import write_report
    from ..evaluation.summary import summarise
    from ..features.dataset import Dataset
    from ..files.notes import Notes
    from ..files.reading import read_table

    if sum(given is not None for given in (folds, test_size, test)) > 1:
        raise ValueError("Give only one of --folds, --test-size and --test.")
    if test_size is not None and not 0 < test_size < 1:
        raise ValueError(f"--test-size is a share between 0 and 1, such as 0.25, not {test_size:g}.")
    if report:
        options.check_output(report, [data, test], [".html", ".htm"])
    plan = options.plan_for(k, metric, weights, scale, column_weights, p=p, scoring=scoring, balance=balance, seed=seed)
    plan = replace(plan, backend=backend, n_jobs=jobs, folds=folds or plan.folds)
    marks = options.parse_marks(missing)
    columns = ColumnOptions(target, task, drop or (), keep or (), categorical or (), numeric or (), marks, case, dates)
    reading = options.read_options(header, delimiter, decimal, encoding, sheet)
    notes = Notes()
    test_notes = Notes()

    with progress("Evaluating", 1 if test or test_size else 1 + plan.folds) as advance:
        plan = replace(plan, advance=advance)
        rows = Dataset.of(read_table(data, reading, notes), notes, columns)
        if test:
            table = read_table(test, replace(reading, expected_names=rows.schema.columns), test_notes)
            trial = trials.against(rows, rows.like(table, test_notes, columns), plan)
        else:
            trial = trials.hold_out(rows, test_size, plan) if test_size else trials.cross_validate(rows, plan)

    summary = summarise(trial)
    remarks = [*notes, *(f"Test file: {note}" for note in test_notes)]
    if report:
        write_report(report, trial, summary, remarks)
    if as_json:
        print(json.dumps(summary | {"warnings": wording.warnings(summary), "notes": remarks}, indent=2))
        return
    if warnings := wording.warnings(summary):
        say([*warnings, ""])
    say([*wording.about_data(summary), *remarks, "", *wording.about_method(summary), ""])
    say(["   ".join(f"{name}: {value}" for name, value in wording.headline(summary))])
    confusion = [wording.confusion_grid(summary)] if rows.classifies else []
    for grid in [*wording.score_grids(summary), *confusion, wording.mistakes_grid(summary, mistakes)]:
        say_grid(*grid)
    if report:
        say(["", f"Wrote {report}"])
