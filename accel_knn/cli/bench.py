"""`accel-knn bench`: this machine's back ends beside the installed peers."""

import json
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.markup import escape

from ..inputs.validation import check_k
from ..metrics import metric_named
from . import options
from .terminal import say, say_grid

GENERATED_ROWS = 100_000
GENERATED_COLUMNS = 128

Data = Annotated[
    Path | None,
    typer.Argument(help="Your own rows, in any file that `search` reads. Without it, normal values are generated."),
]
QueryFile = Annotated[
    Path | None, typer.Argument(help="Your own queries. Without them, random rows of DATA are held out.")
]
Rows = Annotated[int | None, typer.Option(min=1, help="Rows to generate.", show_default=f"{GENERATED_ROWS:,}")]
Columns = Annotated[
    int | None,
    typer.Option(
        min=1, help="float32 columns to generate; 32 bits each for Hamming.", show_default=f"{GENERATED_COLUMNS}"
    ),
]


@options.with_options_of(options.read_options)
def bench(
    data: Data = None,
    query_file: QueryFile = None,
    rows: Rows = None,
    columns: Columns = None,
    queries: Annotated[int, typer.Option(min=1, help="Queries per search, if the files have so many.")] = 1_000,
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="Neighbours per query.")] = 10,
    metric: Annotated[str, typer.Option(help="The distance to search by.")] = "euclidean",
    rounds: Annotated[int, typer.Option(min=1, help="Turns each. The best counts; the first may load code.")] = 3,
    jobs: Annotated[int | None, typer.Option(help="Threads for every contender.", show_default="all cores")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Time and show the hopeless contenders too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
    drop: options.Drop = None,
    keep: options.SearchedColumns = None,
    **how_to_read: Any,
) -> None:
    """Time this machine's back ends and the installed peers, on your file or on generated rows, and check them."""
    from ..batch.search_input import SearchReader
    from ..bench import searches
    from ..bench.comparison import Comparison
    from ..bench.worker import Workers
    from ..bench.workloads import Problem, Workload, in_short_calls, standard_normal
    from ..files.notes import Notes

    measure = metric_named(metric.lower())
    make: Callable = standard_normal
    if data is None:
        shape = rows or GENERATED_ROWS, columns or GENERATED_COLUMNS
        problem = in_short_calls(Problem(*shape, queries, check_k(k, shape[0]), measure.name))
    elif rows or columns:
        raise ValueError("--rows and --columns shape generated rows. Leave them out, or leave out the file.")
    else:
        notes = Notes()
        reading = options.read_options(**how_to_read)
        base, wanted = SearchReader(measure, reading, notes, drop or (), keep or ()).read_both(data, query_file)
        say(notes, error=as_json)
        arrays = searches.users_arrays(base.rows, wanted.rows if query_file else None, queries, measure)
        count, width = arrays["data"].shape
        problem = Problem(count, width, len(arrays["queries"]), check_k(k, count), measure.name)
        make = partial(searches.first_rows, arrays)

    problem = replace(problem, jobs=jobs)
    job = {"rows": problem.rows, "columns": problem.columns, "queries": problem.batch or problem.queries, "k": k}
    summary: dict[str, Any] = job | {"metric": measure.name, "threads": problem.threads}
    workload = Workload(searches.ON_EVERY_BACKEND, problem, make, rounds)
    workload = replace(workload, hopeless=math.inf) if everyone else workload
    with Console(stderr=True).status("Making the data") as status, closing(Workers()) as workers:
        comparison = Comparison(workload, workers, ["search", "with_build"], lambda step: status.update(escape(step)))
    summary["contenders"], summary["left_out"] = searches.standings(comparison, workload.hopeless)
    summary |= {"failures": comparison.failures, "explanation": searches.explanation(workload)}
    summary["reference_seconds"] = comparison.reference_seconds
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _show(summary, everyone)


def _show(summary: dict[str, Any], with_reference: bool) -> None:
    fastest = min((line["search_seconds"] for line in summary["contenders"]), default=summary["reference_seconds"])

    def timing(seconds: float, scaled: bool) -> list[str]:
        return [f"{seconds * 1e3:,.3f} ms{'*' if scaled else ' '}", f"{seconds / fastest:,.1f}"]

    lines = [
        [
            line["name"],
            *timing(line["search_seconds"], line["share_timed"] < 1),
            f"{line['with_build_seconds'] * 1e3:,.1f} ms",
            f"{line['share_wrong']:.1%}",
            f"{line['index_bytes'] / 1e6:,.0f} MB",
        ]
        for line in summary["contenders"]
    ]
    if with_reference:
        lines.append(["accel_knn numpy", *timing(summary["reference_seconds"], True), "", "0.0%", ""])
    title = "{rows:,} × {columns:,} rows, {queries:,} queries, k = {k}, {metric}, {threads} threads".format(**summary)
    say_grid(title, ["Contender", "Search", "× fastest", "With the build", "Wrong answers", "Index"], lines)
    say(["", "* Scaled up from a share of the queries.", *summary["failures"]])
    if summary["left_out"]:
        say([f"Left out as hopeless on these rows: {', '.join(summary['left_out'])}. Add --all to see them."])
    say([f"Our search: {summary['explanation']}."])
