"""The `accel-knn` command."""

import io
import signal
import sys
from collections.abc import Sequence

import typer

from ..backends import BackendUnavailableError
from ..runtime.mapped import FileChangedError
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
        # Windows refuses to rename over a file that is open, as in Excel. The second name is the user's.
        name = error.filename2 or error.filename
        status, message = 1, f"{name}: {error.strerror}." if name else str(error)
    except (BackendUnavailableError, FileChangedError, MemoryError, TypeError, ValueError) as error:
        status, message = 1, str(error)
    say([f"Error: {message}"], error=True)
    return status


def main() -> None:
    # As exceptions, so that a half-written output is removed. Only Windows has SIGBREAK, and it has no SIGHUP.
    for stop in signal.Signals:
        if stop.name in ("SIGTERM", "SIGHUP", "SIGBREAK") and signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    # Redirected output on Windows has a code page, which lacks most characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
