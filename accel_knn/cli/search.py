import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..metrics import metric_named
from ..neighbors import Neighbors
from ..runtime.job import Job
from . import long_runs, options
from .terminal import say


def search(
    data: Annotated[
        Path,
        typer.Argument(help="The rows to search in: .npy, .fvecs, .bvecs, .ivecs, a table, or a folder of shards."),
    ],
    queries: Annotated[Path, typer.Argument(help="The rows to search for, in any of those formats.")],
    output: Annotated[
        str, typer.Option("-o", "--output", help="A .csv, .tsv, .parquet, .npz, .npy or .ivecs file, or a folder.")
    ],
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="Neighbours for each query.")] = 10,
    metric: Annotated[
        str, typer.Option(help="euclidean, manhattan, chebyshev, minkowski, cosine or hamming.")
    ] = "euclidean",
    p: options.P = None,
    drop: options.Drop = None,
    keep: options.Keep = None,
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
    """Find each query's nearest rows, with the numbers as they stand. Rows count from 0."""
    from ..batch.file_search import FileSearch
    from ..files.notes import Notes
    from ..files.vectors import NEIGHBOR_SUFFIXES, read_vectors, write_neighbors

    parts = long_runs.part_folder(output, [data, queries], NEIGHBOR_SUFFIXES, resume)
    measure, job = metric_named(metric.lower(), p), Job(jobs, sys.stderr.isatty())
    reading, notes = options.read_options(header, delimiter, decimal, encoding, sheet), Notes()
    base = read_vectors(data, reading, notes, drop or (), keep or ())
    wanted = read_vectors(queries, replace(reading, expected_names=base.names or ()), notes, drop or (), keep or ())
    work = FileSearch(base.rows, wanted.rows, k, measure, batch_size)
    if parts:
        settings = {"k": k, "metric": measure.name, "p": measure.p, "drop": drop, "keep": keep}
        typed = long_runs.as_typed(reading, batch_size=work.batch_size, **settings)
        parts.identify({"the data": base.files, "the queries": wanted.files}, typed)

    def write_part(path: Path, answer: tuple[slice, Neighbors]) -> None:
        write_neighbors(path, [answer], len(answer[1].indices))

    with long_runs.cluster(scheduler, jobs) as client:
        if client:
            from ..distributed.cluster import searcher
        find = searcher(base.rows, k, measure, backend, job) if client else work.in_this_process(backend, job)
        if parts:
            parts.fill(work.batches, partial(work.answers, find=find, job=job), write_part)
        else:
            write_neighbors(Path(output), work.answers(work.batches, find, job), len(wanted.rows))
    rows, columns = base.rows.shape
    what = f"the {k} nearest of {rows:,} × {columns:,} rows for each of {len(wanted.rows):,} queries"
    say([*notes, f"Wrote {what} to {output}" + (f" ({parts.summary()})" if parts else "")])
