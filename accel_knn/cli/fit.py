from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ..features.options import ColumnOptions
from . import options
from .terminal import progress, say


def fit(
    data: options.Data,
    output: Annotated[Path, typer.Option("-o", "--output", help="The model file to write.")],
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
    backend: options.Backend = "auto",
    jobs: options.Jobs = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
) -> None:
    """Save a table's rows, labels and cleaning as a model, with settings chosen by cross-validation unless given."""
    from ..evaluation import selection, wording
    from ..evaluation.summary import describe, describe_choice
    from ..features.dataset import Dataset
    from ..files.notes import Notes
    from ..files.reading import read_table
    from ..model import Model

    options.check_output(output, [data])
    plan = options.plan_for(k, metric, weights, scale, column_weights, p=p, scoring=scoring, balance=balance, seed=seed)
    plan = replace(plan, backend=backend, n_jobs=jobs)
    marks = options.parse_marks(missing)
    columns = ColumnOptions(target, task, drop or (), keep or (), categorical or (), numeric or (), marks, case, dates)
    reading = options.read_options(header, delimiter, decimal, encoding, sheet)
    notes = Notes()

    with progress("Fitting", 1) as advance:
        rows = Dataset.of(read_table(data, reading, notes), notes, columns)
        chosen = selection.select(rows, replace(plan, advance=advance).suited_to(rows))
    Model.of(rows, chosen.best.settings, plan.machine).save(output)
    summary = describe(rows) | describe_choice(rows, chosen)
    if chosen.beats_baseline is False:
        say(["In cross-validation this model is no better than the baseline. accel-knn evaluate tells more.", ""])
    say([*wording.about_data(summary), *notes, *wording.about_choice(summary), f"Wrote {output}"])
