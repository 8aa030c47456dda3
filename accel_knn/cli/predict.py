from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ..files.opening import STANDARD_STREAM, keep_pandas_unloaded
from . import long_runs, options
from .terminal import progress


@options.with_options_of(options.read_options)
def predict(
    model: Annotated[Path, typer.Argument(help="A file written by fit.")],
    new: Annotated[list[Path], typer.Argument(help="The rows to predict: files or folders, as fit reads them.")],
    output: Annotated[
        str, typer.Option("-o", "--output", help="A .csv, .tsv, .csv.gz, .parquet or .arrow file, or a folder.")
    ],
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add each class's share of the vote.")] = False,
    neighbors: Annotated[
        bool, typer.Option("--neighbors", "--neighbours", help="Add each neighbour's id or line, distance and label.")
    ] = False,
    copy: Annotated[list[str] | None, typer.Option(help="Columns to copy to the output, beside identifiers.")] = None,
    dates: options.Dates = None,
    backend: options.Backend = "auto",
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    resume: options.Resume = False,
    batch_size: options.BatchSize = None,
    **how_to_read: Any,
) -> None:
    """Predict every row of files of any length."""
    keep_pandas_unloaded()
    from ..batch.parts import require_files
    from ..batch.predictions import BATCH_ROWS, Extras, InputBatch, batch_rows, batches_of, predict_batch, rebatched
    from ..files.notes import Notes
    from ..files.reading import read_batches
    from ..files.writing import TABLE_SUFFIXES, is_text_output, output_suffix, table_writer, write_tables
    from ..model import Model
    from ..runtime.overlap import read_ahead, write_behind

    parts = long_runs.part_folder(output, [model, *new], TABLE_SUFFIXES, resume)
    reading = options.read_options(**how_to_read)
    notes = Notes()
    fitted = Model.load(model, backend=backend, n_jobs=jobs)
    if dates:
        fitted = replace(fitted, schema=fitted.schema.with_date_order(dates))
    as_text = is_text_output(parts.suffix if parts else output_suffix(Path(output)))
    extras = Extras(probabilities, neighbors, copy or (), as_text)
    size = batch_rows(fitted, extras, batch_size or BATCH_ROWS)
    rows = 0
    if parts:
        require_files(path for path in new if not path.is_dir())
        typed = long_runs.as_typed(
            reading, probabilities=probabilities, neighbors=neighbors, copy=copy, dates=dates, batch_size=size
        )
        parts.identify({"the model": [model]}, typed)

    with ExitStack() as stack:
        client = stack.enter_context(long_runs.cluster(scheduler, jobs))
        advance = stack.enter_context(progress("Predicting rows"))

        def read() -> Iterator[InputBatch]:
            nonlocal rows
            tables = read_batches(new, replace(reading, expected_names=fitted.schema.columns), notes)
            for batch in batches_of(fitted, tables, extras, size, notes):
                yield batch
                rows += len(batch.values)
                advance(len(batch.values))

        def answer(batches: Iterable[InputBatch]) -> Iterable[Any]:
            if not client:
                return (predict_batch(fitted, batch) for batch in batches)
            from ..distributed.cluster import in_order

            return in_order(client, predict_batch, fitted, batches)

        batches = rebatched(read(), size) if parts else read()
        if all(path != STANDARD_STREAM and (path.is_file() or path.is_dir()) for path in new):
            batches = stack.enter_context(read_ahead(batches))
        if parts:
            parts.fill(batches, answer, lambda path, table: write_tables(path, [table]), InputBatch.digest)
        else:
            write = stack.enter_context(table_writer(Path(output)))
            if Path(output) != STANDARD_STREAM:
                write = stack.enter_context(write_behind(write))
            for table in answer(batches):
                write(table)
    long_runs.report(notes, f"{rows:,} predictions", output, parts)
