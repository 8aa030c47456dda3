from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from . import options
from .terminal import progress, say


@options.with_options_of(options.training_options)
def fit(
    data: options.Data,
    output: Annotated[Path, typer.Option("-o", "--output", help="The model file to write.")],
    **training: Any,
) -> None:
    """Save a table's rows, labels and cleaning as a model, with settings chosen by cross-validation unless given."""
    from ..evaluation import wording
    from ..evaluation.summary import describe, describe_choice
    from ..features.dataset import Dataset
    from ..files.notes import Notes
    from ..files.reading import read_table
    from ..model import Model

    options.check_output(output, data)
    given, reading = options.training_options(**training)
    plan = given.plan()
    notes = Notes()
    with progress("Fitting", 1) as advance:
        rows = Dataset.of(read_table(data, reading, notes), notes, given.columns())
        model, chosen = Model.chosen_for(rows, replace(plan, advance=advance))
    model.save(output)
    summary = describe(rows) | describe_choice(rows, chosen)
    if chosen.beats_baseline is False:
        say([f"{wording.NO_BETTER} accel-knn evaluate tells more.", ""])
    say([*wording.about_data(summary), *notes, *wording.about_choice(summary), f"Wrote {output}"])
