"""The `accel-knn` command."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from ..backends import BackendUnavailableError
from ..inputs.mapped import FileChangedError
from ..runtime.floats import default_float_flags
from ..runtime.version import __version__
from .terminal import say

# Each is the function of that name in the module of that name.
_COMMANDS = "evaluate", "fit", "predict", "search", "info", "demo", "bench", "warm_up"
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def app_for(first_argument: str) -> typer.Typer:
    """With only the command that is to run, if one is named, since importing them all takes as long as a small job."""
    app = typer.Typer(
        help="Exact k-nearest-neighbour search and prediction.",
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_before_any_command)
    for name in [name for name in _COMMANDS if name.replace("_", "-") == first_argument] or _COMMANDS:
        app.command()(getattr(import_module(f".{name}", __name__), name))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        say([f"accel-knn {__version__}"])
        raise typer.Exit


def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Typer needs a function to attach --version to."""


@default_float_flags
def run(arguments: Sequence[str]) -> int:
    """Run a command, and return its exit status.

    A user's mistake is one line on standard error. Any other exception is a bug, and keeps its traceback.
    """
    try:
        arguments = list(arguments) or ["--help"]
        return app_for(arguments[0])(arguments, "accel-knn", standalone_mode=False) or 0
    except typer.TyperException as error:
        status, message = 2, error.format_message()
    except OSError as error:
        # Windows refuses to rename over a file that is open, as in Excel. The second name is the user's.
        name = error.filename2 or error.filename
        status, message = 1, f"{name}: {error.strerror}." if name else str(error)
    except (BackendUnavailableError, FileChangedError, MemoryError, ValueError) as error:
        status, message = 1, str(error)
    say([f"Error: {message}"], error=True)
    return status


def main() -> None:
    _replace_closed_streams()
    # These signals raise, so that a half-written output is removed. Only Windows has SIGBREAK, and it has no SIGHUP.
    for stop in signal.Signals:
        if stop.name in ("SIGTERM", "SIGHUP", "SIGBREAK") and signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    # Redirected output on Windows has a code page, which lacks most characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Libraries make many lasting objects as they load. Searching those for garbage, then and again as Python exits,
    # would take a fifth of a small job's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def _replace_closed_streams() -> None:
    """After `2>&-`, Python has no sys.stderr, and the next file to be opened would get the libraries' warnings."""
    for name, mode in [("stdin", "r"), ("stdout", "w"), ("stderr", "w")]:  # in this order, each gets its usual number
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, encoding="utf-8", errors="replace"))
