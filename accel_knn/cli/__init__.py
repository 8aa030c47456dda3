"""The `accel-knn` command."""

import sys

import typer
from rich.console import Console

from ..backends import BackendUnavailableError
from .bench import bench
from .demo import demo
from .info import info

app = typer.Typer(
    help="Exact k-nearest-neighbour search and prediction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (info, demo, bench):
    app.command()(command)


def main() -> None:
    try:
        app()
    except (BackendUnavailableError, MemoryError, OSError, TypeError, ValueError) as error:
        Console(stderr=True).print(f"Error: {error}", markup=False, highlight=False, soft_wrap=True)
        sys.exit(1)
