from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ..features.cleaning import Scale
from . import options
from .terminal import progress, say


def fit(
    data: options.Data,
    output: Annotated[Path, typer.Option("-o", "--output", help="The model file to write.")],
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
    backend: options.Backend = "auto",
    jobs: options.Jobs = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
) -> None:
    """Save a table's rows, labels and cleaning as a model, with k chosen by cross-validation unless given."""
    from ..evaluation.scores import describe
    from ..evaluation.selection import Plan, fit_best
    from ..evaluation.wording import about_data
    from ..features.dataset import Dataset
    from ..files.notes import Notes
    from ..files.reading import read_table
    from ..model import Machine, Settings

    options.check_output(output, [data])
    settings, machine = Settings(p=p, weights=weights, scale=scale), Machine(backend, jobs)
    plan = Plan(options.parse_ks(k), options.parse_metrics(metric), settings, machine, seed=seed)
    reading, notes = options.read_options(header, delimiter, decimal, encoding, sheet), Notes()
    with progress("Fitting", plan.folds * len(plan.metrics)) as advance:
        rows = Dataset.of(read_table(data, reading, notes), notes, target, task, drop or (), keep or ())
        model = fit_best(rows, replace(plan, searched=advance))
    model.save(output)
    chosen = f"k = {model.settings.k}, {model.settings.metric}" + ", chosen by cross-validation" * plan.has_choice
    say([*about_data(describe(rows)), *notes, f"Model: {chosen}", f"Wrote {output}"])
