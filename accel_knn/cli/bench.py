from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress
from rich.table import Table


def bench(
    rows: Annotated[int, typer.Option(min=1, help="Rows to search in.")] = 100_000,
    columns: Annotated[int, typer.Option(min=1, help="float32 columns; 32 bits each for Hamming.")] = 128,
    queries: Annotated[int, typer.Option(min=1, help="Queries per search.")] = 1_000,
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="Neighbours per query.")] = 10,
    metric: Annotated[str, typer.Option(help="The distance to search by.")] = "euclidean",
    rounds: Annotated[int, typer.Option(min=1, help="Timed searches per contender; the best counts.")] = 3,
) -> None:
    """Time this machine's back ends and the installed peers on generated data, and check their answers."""
    from ..bench.comparison import compare, explanation
    from ..bench.workloads import generated

    workload = generated("Generated", rows, columns, queries, k=k, metric=metric)
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Making the data", total=1)
        results = compare(workload, rounds, lambda step, done: bar.update(task, description=step, completed=done))

    table = Table("Contender", box=None, pad_edge=False)
    for heading in ("Time", "× fastest", "Wrong answers", "Extra memory"):
        table.add_column(heading, justify="right")
    fastest = min(result.seconds for result in results)
    for result in sorted(results, key=lambda result: result.seconds):
        seconds = f"{result.seconds * 1e3:,.3f} ms{'*' if result.extrapolated else ''}"
        memory = "" if result.peak_bytes is None else f"{result.peak_bytes / 1e6:,.0f} MB"
        table.add_row(result.name, seconds, f"{result.seconds / fastest:,.1f}", f"{result.wrong:.1%}", memory)
    console = Console(markup=False, highlight=False)
    console.print(f"{rows:,} × {columns:,} rows, {queries:,} queries, k = {k}, {metric}\n")
    console.print(table)
    console.print(f"\nOur search: {explanation(workload)}.")
    if any(result.extrapolated for result in results):
        console.print("\n* Scaled up from the sample of queries that every other back end was checked on.")
