import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ..features.cleaning import Scale
from . import options
from .terminal import progress, say, say_grid


def evaluate(
    data: options.Data,
    target: options.Target = None,
    task: options.TaskChoice = None,
    k: options.Ks = "1..40",
    metric: options.Metrics = None,
    p: options.P = None,
    weights: options.Weights = options.Weighting.UNIFORM,
    scale: options.Scaling = Scale.MINMAX,
    drop: options.Drop = None,
    keep: options.Keep = None,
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
    from ..evaluation.scores import summarise
    from ..evaluation.selection import Plan
    from ..features.dataset import Dataset
    from ..files.notes import Notes
    from ..files.reading import read_table
    from ..model import Machine, Settings

    if sum(given is not None for given in (folds, test_size, test)) > 1:
        raise ValueError("Give only one of --folds, --test-size and --test.")
    if test_size is not None and not 0 < test_size < 1:
        raise ValueError(f"--test-size is a share between 0 and 1, such as 0.25, not {test_size:g}.")
    if report:
        options.check_output(report, [data, test], [".html", ".htm"])
    settings, machine = Settings(p=p, weights=weights, scale=scale), Machine(backend, jobs)
    plan = Plan(options.parse_ks(k), options.parse_metrics(metric), settings, machine, folds or Plan.folds, seed)
    reading, notes, test_notes = options.read_options(header, delimiter, decimal, encoding, sheet), Notes(), Notes()

    with progress("Evaluating", trials.searches(plan, not (test or test_size))) as advance:
        plan = replace(plan, searched=advance)
        rows = Dataset.of(read_table(data, reading, notes), notes, target, task, drop or (), keep or ())
        if test:
            table = read_table(test, replace(reading, expected_names=rows.schema.columns), test_notes)
            trial = trials.against(rows, rows.like(table, test_notes), plan)
        else:
            trial = trials.hold_out(rows, test_size, plan) if test_size else trials.cross_validate(rows, plan)

    summary, remarks = summarise(trial), [*notes, *(f"Test file: {note}" for note in test_notes)]
    if report:
        write_report(report, trial, summary, remarks)
    if as_json:
        print(json.dumps(summary | {"notes": remarks}, indent=2))
        return
    say([*wording.about_data(summary), *remarks, "", *wording.about_method(summary), ""])
    say(["   ".join(f"{name}: {value}" for name, value in wording.headline(summary))])
    confusion = [wording.confusion_grid(summary)] if rows.classifies else []
    for grid in [*wording.score_grids(summary), *confusion, wording.mistakes_grid(summary, mistakes)]:
        say_grid(*grid)
    if report:
        say(["", f"Wrote {report}"])
