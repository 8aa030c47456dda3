from rich.console import Console
from rich.table import Table

from ..backends import PROVIDERS, BackendUnavailableError
from ..runtime.cores import usable_cores
from ..runtime.version import __version__


def info() -> None:
    """Show the back ends, the instruction set and the threads that this machine offers."""
    table = Table("Back end", "Available", "Details", box=None, pad_edge=False)
    for name, provider in PROVIDERS.items():
        try:
            table.add_row(name, "yes", provider.load().describe())
        except BackendUnavailableError as reason:
            table.add_row(name, "no", str(reason))
    console = Console(markup=False, highlight=False)
    console.print(f"accel_knn {__version__}\nThreads: {usable_cores()}\n")
    console.print(table)
