import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ..files.array_files import BigAnnType
from ..files.opening import keep_pandas_unloaded
from ..metrics import metric_named
from ..runtime.job import Job
from . import long_runs, options

DEFAULT_K = 10

Data = Annotated[
    Path,
    typer.Argument(
        help="The rows to search in: a table, JSON Lines, .npy, .fvecs, .fbin, FILE.hdf5:NAME and others, "
        "a folder of shards, or - for standard input."
    ),
]
Queries = Annotated[
    Path | None,
    typer.Argument(help="The rows to search for. Without them, each row of DATA gets its nearest other rows."),
]
Output = Annotated[
    str,
    typer.Option(
        "-o",
        "--output",
        help="A .csv, .tsv, .parquet, .npz, .npy, .ivecs or .ibin file, a folder, or - for CSV on standard output.",
    ),
]
K = Annotated[
    int | None,
    typer.Option("-k", "--k", min=1, help="Neighbours for each query.", show_default=f"{DEFAULT_K}; all by --radius"),
]
Radius = Annotated[float | None, typer.Option(help="Only rows at most this far away.", show_default=False)]
MetricName = Annotated[
    str, typer.Option(help="euclidean, cosine, inner_product, hamming, manhattan, chebyshev, minkowski and others.")
]
Id = Annotated[
    str | None,
    typer.Option("--id", help="A column to write in place of row numbers.", metavar="COLUMN", show_default=False),
]
Group = Annotated[
    str | None,
    typer.Option(
        help="A query meets only the rows with its label in this column.", metavar="COLUMN", show_default=False
    ),
]
Degrees = Annotated[
    bool, typer.Option("--degrees", help="For haversine: places are in degrees. Distances are radians all the same.")
]
SkipZeroRows = Annotated[
    bool, typer.Option("--skip-zero-rows", help="Leave out rows and queries of zeros, which cosine refuses.")
]
Dtype = Annotated[BigAnnType | None, typer.Option(help="Of a big-ann file whose name hides it.", show_default=False)]


@options.with_options_of(options.read_options)
def search(
    data: Data,
    output: Output,
    queries: Queries = None,
    k: K = None,
    radius: Radius = None,
    metric: MetricName = "euclidean",
    p: options.P = None,
    id_column: Id = None,
    group: Group = None,
    drop: options.Drop = None,
    keep: options.SearchedColumns = None,
    degrees: Degrees = False,
    skip_zero_rows: SkipZeroRows = False,
    dtype: Dtype = None,
    backend: options.Backend = "auto",
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    resume: options.Resume = False,
    batch_size: options.BatchSize = None,
    **how_to_read: Any,
) -> None:
    """Find each query's nearest rows, with the numbers as they stand. Rows count from 0."""
    keep_pandas_unloaded()
    from ..batch.file_search import FileSearch
    from ..batch.search_adjustments import in_radians, naming_the_options, without_zero_rows
    from ..batch.search_input import SearchReader, file_and_member
    from ..files.neighbor_files import NEIGHBOR_SUFFIXES, Answer, NeighborWriter
    from ..files.notes import Notes
    from ..files.writing import output_suffix

    k = DEFAULT_K if k is None and radius is None else k
    if scheduler and k is None:
        raise ValueError("On a cluster, --radius needs -k, the most neighbours for each query.")
    if group and (scheduler or radius is not None):
        raise ValueError("--group goes with neither --radius nor --scheduler.")
    files, members = zip(*(file_and_member(path) for path in (data, queries) if path), strict=True)
    parts = long_runs.part_folder(output, files, NEIGHBOR_SUFFIXES, resume)
    chosen_metric = metric_named(metric.lower(), p)
    if degrees and chosen_metric.name != "haversine":
        raise ValueError("--degrees is for --metric haversine.")
    job = Job(jobs, sys.stderr.isatty())
    reading = options.read_options(**how_to_read)
    notes = Notes()

    reader = SearchReader(chosen_metric, reading, notes, drop or (), keep or (), id_column, dtype, group)
    base, wanted = reader.read_both(data, queries)
    sides = {"data": base} | ({"queries": wanted} if queries else {})
    for name, side in sides.items():
        side = in_radians(side, name) if degrees else side
        sides[name] = without_zero_rows(side, name, notes) if skip_zero_rows else side
    base, wanted = sides["data"], sides.get("queries", sides["data"])
    labels = None if base.labels is None or wanted.labels is None else (base.labels, wanted.labels)
    with naming_the_options():
        work = FileSearch(base.rows, wanted.rows if queries else None, chosen_metric, k, radius, batch_size, labels)
    suffix = parts.suffix if parts else output_suffix(Path(output))
    writer = NeighborWriter(suffix, chosen_metric.name, len(base.rows), radius is not None, base.ids, wanted.ids)
    if parts:
        settings = {"k": k, "radius": radius, "metric": chosen_metric.name, "p": chosen_metric.p, "id": id_column}
        settings |= {"degrees": degrees, "skip_zero_rows": skip_zero_rows, "dtype": dtype, "group": group}
        typed = long_runs.as_typed(reading, drop=drop, keep=keep, batch_size=work.batch_size, **settings)
        inputs = {"the data": base.files, "the queries": wanted.files if queries else []}
        parts.identify(inputs, typed | {"the array after the colon": members if any(members) else None})

    def write_part(path: Path, answer: Answer) -> None:
        writer.write(path, [answer], answer.queries.stop - answer.queries.start)

    with naming_the_options(), long_runs.cluster(scheduler, jobs) as client:
        find = work.on_the_cluster(backend, job) if client else work.in_this_process(backend, job)
        if parts:
            parts.fill(work.batches, partial(work.answers, find=find, job=job), write_part)
        else:
            writer.write(Path(output), work.answers(work.batches, find, job), len(wanted.rows))

    rows, columns = base.rows.shape
    which = f"the {k} nearest" if radius is None else f"{f'up to {k}' if k else 'all'} within {radius:g}"
    asked = f"each of {len(wanted.rows):,} queries" if queries else "each of them"
    long_runs.report(notes, f"{which} of {rows:,} × {columns:,} rows for {asked}", output, parts)
