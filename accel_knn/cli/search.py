import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from . import options
from .terminal import say


def search(
    data: Annotated[Path, typer.Argument(help="The rows to search in: .npy, .fvecs, .bvecs, .ivecs or a table.")],
    queries: Annotated[Path, typer.Argument(help="The rows to search for, in any of those formats.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="A .csv, .tsv, .parquet, .npz, .npy or .ivecs file.")],
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="Neighbours for each query.")] = 10,
    metric: Annotated[
        str, typer.Option(help="euclidean, manhattan, chebyshev, minkowski, cosine or hamming.")
    ] = "euclidean",
    p: options.P = None,
    drop: options.Drop = None,
    keep: options.Keep = None,
    backend: options.Backend = "auto",
    jobs: options.Jobs = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
) -> None:
    """Find each query's nearest rows, with the numbers as they stand. Rows count from 0."""
    from .. import index
    from ..tables.notes import Notes
    from ..tables.vectors import NEIGHBOR_SUFFIXES, read_vectors, write_neighbors

    options.check_output(output, [data, queries], NEIGHBOR_SUFFIXES)
    reading, notes = options.read_options(header, delimiter, decimal, encoding, sheet), Notes()
    base = read_vectors(data, reading, notes, drop or (), keep or ())
    wanted = read_vectors(queries, replace(reading, expected_names=base.names or ()), notes, drop or (), keep or ())
    shown = sys.stderr.isatty()
    found = index.search(
        base.rows, wanted.rows, k, metric=metric.lower(), p=p, backend=backend, n_jobs=jobs, progress=shown
    )
    write_neighbors(output, found)
    rows, columns = base.rows.shape
    what = f"the {k} nearest of {rows:,} × {columns:,} rows for each of {len(wanted.rows):,} queries"
    say([*notes, f"Wrote {what} to {output}"])
