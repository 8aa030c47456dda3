"""`accel-knn bench`: this machine's back ends beside the installed peers."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.markup import escape

from ..inputs.validation import check_k
from ..metrics import metric_named
from . import options
from .terminal import say, say_grid

if TYPE_CHECKING:
    from ..bench.comparison import Comparison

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
Keep = Annotated[list[str] | None, typer.Option(help="The columns to search, with commas.", show_default=False)]


def bench(
    data: Data = None,
    query_file: QueryFile = None,
    rows: Rows = None,
    columns: Columns = None,
    queries: Annotated[int, typer.Option(min=1, help="Queries per search, if the files have so many.")] = 1_000,
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="Neighbours per query.")] = 10,
    metric: Annotated[str, typer.Option(help="The distance to search by.")] = "euclidean",
    rounds: Annotated[int, typer.Option(min=1, help="Turns each. The best counts; the first may load code.")] = 3,
    drop: options.Drop = None,
    keep: Keep = None,
    header: options.Header = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
) -> None:
    """Time this machine's back ends and the installed peers, on your file or on generated rows, and check them."""
    from ..batch.search_input import SearchReader
    from ..bench import searches
    from ..bench.comparison import compare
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
        reading = options.read_options(header, delimiter, decimal, encoding, sheet)
        base, wanted = SearchReader(measure, reading, notes, drop or (), keep or ()).read_both(data, query_file)
        say(notes)
        arrays = searches.users_arrays(base.rows, wanted.rows if query_file else None, queries, measure)
        count, width = arrays["data"].shape
        problem = Problem(count, width, len(arrays["queries"]), check_k(k, count), measure.name)
        make = partial(searches.first_rows, arrays)

    workload = Workload(searches.ON_EVERY_BACKEND, problem, make, turns=rounds)
    with Console(stderr=True).status("Making the data") as status, closing(Workers()) as workers:
        comparison = compare(workload, workers, announce=lambda step: status.update(escape(step)))
    asked = problem.batch or problem.queries
    _show(f"{problem.rows:,} × {problem.columns:,} rows, {asked:,} queries, k = {k}, {measure.name}", comparison)
    say([f"Our search: {searches.explanation(workload)}."])


def _show(title: str, comparison: "Comparison") -> None:
    fastest = min(comparison.reference_seconds, *(result.search for result in comparison.results))

    def timing(seconds: float, scaled: bool) -> list[str]:
        return [f"{seconds * 1e3:,.3f} ms{'*' if scaled else ' '}", f"{seconds / fastest:,.1f}"]

    lines: dict[str, list[str]] = {}  # each of our back ends, and each peer's best setting
    for result in sorted(comparison.results, key=lambda result: result.search):
        name = f"accel_knn {result.setting}" if result.ours else result.name
        line = [name, *timing(result.search, result.share < 1), f"{result.with_build * 1e3:,.1f} ms"]
        line += [f"{result.wrong:.1%}", f"{max(0, result.held_bytes) / 1e6:,.0f} MB"]
        lines.setdefault(name if result.ours else result.library, line)
    reference = ["accel_knn numpy", *timing(comparison.reference_seconds, True), "", "0.0%", ""]
    headings = ["Contender", "Search", "× fastest", "With the build", "Wrong answers", "Index"]
    say_grid(title, headings, [*lines.values(), reference])
    say(["", "* Scaled up from a share of the queries.", *comparison.failures])
