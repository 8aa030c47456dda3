from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ..tables.table import Table
from . import options
from .terminal import progress, say


def predict(
    model: Annotated[Path, typer.Argument(help="A file written by fit.")],
    new: Annotated[Path, typer.Argument(help="The rows to predict, in any format that fit reads.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The .csv, .tsv or .parquet file to write.")],
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add each class's share of the vote.")] = False,
    neighbors: Annotated[
        bool, typer.Option("--neighbors", "--neighbours", help="Add each neighbour's line, distance and label.")
    ] = False,
    keep: Annotated[list[str] | None, typer.Option(help="Columns to copy to the output, beside identifiers.")] = None,
    backend: options.Backend = "auto",
    jobs: options.Jobs = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
) -> None:
    """Predict every row of a file of any length."""
    from ..model import Model
    from ..predictions import Extras, predict_tables
    from ..tables.notes import Notes
    from ..tables.reading import read_batches
    from ..tables.writing import TABLE_SUFFIXES, write_tables

    options.check_output(output, [model, new], TABLE_SUFFIXES)
    reading, notes = options.read_options(header, delimiter, decimal, encoding, sheet), Notes()
    fitted = Model.load(model, backend=backend, n_jobs=jobs)
    with progress("Predicting rows") as advance:

        def batches() -> Iterator[Table]:
            for table in read_batches(new, replace(reading, expected_names=fitted.schema.columns), notes):
                yield table
                advance(len(table))

        extras = Extras(probabilities, neighbors, keep or ())
        rows = write_tables(output, predict_tables(fitted, batches(), extras, notes))
    say([*notes, f"Wrote {rows:,} predictions to {output}"])
