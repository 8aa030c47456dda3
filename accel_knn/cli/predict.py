from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from ..files.table import Table
from . import long_runs, options
from .terminal import progress


def predict(
    model: Annotated[Path, typer.Argument(help="A file written by fit.")],
    new: Annotated[Path, typer.Argument(help="The rows to predict, in any format that fit reads.")],
    output: Annotated[str, typer.Option("-o", "--output", help="A .csv, .tsv or .parquet file, or a folder.")],
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add each class's share of the vote.")] = False,
    neighbors: Annotated[
        bool, typer.Option("--neighbors", "--neighbours", help="Add each neighbour's line, distance and label.")
    ] = False,
    copy: Annotated[list[str] | None, typer.Option(help="Columns to copy to the output, beside identifiers.")] = None,
    dates: options.Dates = None,
    backend: options.Backend = "auto",
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    resume: options.Resume = False,
    batch_size: options.BatchSize = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
) -> None:
    """Predict every row of a file of any length."""
    from ..batch.predictions import BATCH_ROWS, Batch, Extras, batches_of, predict_batch
    from ..files.notes import Notes
    from ..files.reading import read_batches
    from ..files.writing import TABLE_SUFFIXES, write_tables
    from ..model import Model

    parts = long_runs.part_folder(output, [model, new], TABLE_SUFFIXES, resume)
    reading = options.read_options(header, delimiter, decimal, encoding, sheet)
    notes = Notes()
    fitted = Model.load(model, backend=backend, n_jobs=jobs)
    if dates:
        fitted = replace(fitted, schema=fitted.schema.with_date_order(dates))
    suffix = Path(output).suffix.lower()
    as_text = suffix in (".csv", ".tsv") if parts else suffix != ".parquet"
    size = batch_size or BATCH_ROWS
    rows = 0
    if parts:
        typed = long_runs.as_typed(
            reading, probabilities=probabilities, neighbors=neighbors, copy=copy, dates=dates, batch_size=size
        )
        parts.identify({"the model": [model], "the input": [new]}, typed)

    with long_runs.cluster(scheduler, jobs) as client, progress("Predicting rows") as advance:

        def tables() -> Iterator[Table]:
            nonlocal rows
            for table in read_batches(new, replace(reading, expected_names=fitted.schema.columns), notes):
                yield table
                rows += len(table)
                advance(len(table))

        def answer(batches: Iterable[Batch]) -> Iterable[Iterable[Any]]:
            if not client:
                return (predict_batch(fitted, batch) for batch in batches)
            from ..distributed.cluster import in_order

            return in_order(client, predict_batch, fitted, batches)

        batches = batches_of(fitted, tables(), Extras(probabilities, neighbors, copy or (), as_text), size, notes)
        if parts:
            parts.fill(batches, answer, write_tables)
        else:
            write_tables(Path(output), chain.from_iterable(answer(batches)))
    long_runs.report(notes, f"{rows:,} predictions", output, parts)
