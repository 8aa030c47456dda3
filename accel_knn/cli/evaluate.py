import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from . import options
from .terminal import progress, say, say_grid

# A saved model has settled the other options of fit.
_SAVED_MODEL_OPTIONS = ("target", "id", "case", "dates", "scoring", "seed", "backend", "jobs")


@options.with_options_of(options.training_options)
def evaluate(
    data: options.Data,
    folds: Annotated[int | None, typer.Option(min=2, help="Folds of cross-validation.", show_default="5")] = None,
    test_size: Annotated[float | None, typer.Option(help="Hold out this share of the rows instead.")] = None,
    test: Annotated[Path | None, typer.Option(help="Test on this file or folder instead.")] = None,
    model: Annotated[Path | None, typer.Option(help="Score this saved model on DATA instead.")] = None,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML report.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    mistakes: Annotated[int, typer.Option(min=0, help="The most mistakes to print.")] = 25,
    **training: Any,
) -> None:
    """Measure how well a column can be predicted from the others, on rows held out from training."""
    from ..evaluation import trial as trials
    from ..evaluation import wording
    from ..evaluation.report import write_report
    from ..evaluation.summary import summarise
    from ..features.dataset import Dataset
    from ..files.notes import Notes, quoted
    from ..files.reading import read_table
    from ..model import Model

    if sum(given is not None for given in (folds, test_size, test, model)) > 1:
        raise ValueError("Give only one of --folds, --test-size, --test and --model.")
    if test_size is not None and not 0 < test_size < 1:
        raise ValueError(f"--test-size is a share between 0 and 1, such as 0.25, not {test_size:g}.")
    if report:
        options.check_output(report, [*data, test, model], [".html", ".htm"])
    given, reading = options.training_options(**training)
    plan = given.plan()
    columns = given.columns()
    notes = Notes()
    test_notes = Notes()

    with progress("Evaluating", 1 if test or test_size or model else 1 + (folds or plan.folds)) as advance:
        plan = replace(plan, advance=advance, folds=folds or plan.folds)
        if model:
            for name in sorted({*given.given} - {*_SAVED_MODEL_OPTIONS}):
                raise ValueError(f"--{name.replace('_', '-')} cannot change a saved model. Leave it out, or fit again.")
            saved = Model.load(model, **plan.machine._asdict())
            table = read_table(data, replace(reading, expected_names=saved.schema.columns), notes)
            named = saved.schema.named(table)
            if columns.target and named.resolve(columns.target) != named.resolve(saved.target.name):
                raise ValueError(f"{model} predicts {quoted(saved.target.name)}. Leave --target out.")
            if columns.id and (not saved.schema.id or named.resolve(columns.id) != named.resolve(saved.schema.id)):
                raise ValueError("--id cannot change a saved model. Leave it out, or fit again.")
            trial = saved.trial_on(table, notes, columns, plan)
        else:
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
        print(json.dumps(wording.as_json(summary, remarks), indent=2))
        return
    if warnings := wording.warnings(summary):
        say([*warnings, ""])
    say([*wording.about_data(summary), *remarks, "", *wording.about_method(summary), ""])
    say(["   ".join(f"{name}: {value}" for name, value in wording.headline(summary))])
    confusion = [wording.confusion_grid(summary)] if trial.test.classifies else []
    for grid in [*wording.score_grids(summary), *confusion, wording.mistakes_grid(summary, mistakes)]:
        say_grid(*grid)
    if report:
        say(["", f"Wrote {report}"])
