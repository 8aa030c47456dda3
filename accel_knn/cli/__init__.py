"""The `accel-knn` command."""

import signal
import sys
from collections.abc import Sequence

import typer

from ..backends import BackendUnavailableError
from ..mapped import FileChangedError
from .bench import bench
from .demo import demo
from .evaluate import evaluate
from .fit import fit
from .info import info
from .predict import predict
from .search import search
from .terminal import say
from .warm_up import warm_up

app = typer.Typer(
    help="Exact k-nearest-neighbour search and prediction.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (evaluate, fit, predict, search, info, demo, bench, warm_up):
    app.command()(command)


def run(arguments: Sequence[str]) -> int:
    """The exit status. A user's mistake is one line on standard error."""
    try:
        return app(list(arguments) or ["--help"], "accel-knn", standalone_mode=False) or 0
    except typer.TyperException as error:
        status, message = 2, error.format_message()
    except OSError as error:
        status, message = 1, f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except (BackendUnavailableError, FileChangedError, MemoryError, TypeError, ValueError) as error:
        status, message = 1, str(error)
    say([f"Error: {message}"], error=True)
    return status


def main() -> None:
    # As an exception, so that a half-written output is removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.exit(run(sys.argv[1:]))
