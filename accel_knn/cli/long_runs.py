"""What search and predict share: an output folder that can be resumed, and a cluster."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..backends import BackendUnavailableError
from ..files.opening import STANDARD_STREAM
from ..files.table import ReadOptions
from ..files.writing import output_suffix
from ..runtime.job import Job
from ..runtime.loading import load
from .options import check_output
from .terminal import say

if TYPE_CHECKING:
    from ..batch.parts import PartFolder


def part_folder(given: str, inputs: Sequence[Path], suffixes: Sequence[str], resume: bool) -> "PartFolder | None":
    """Checks the output, and gives None unless it is a folder. Parts are Parquet, unless the folder has a suffix."""
    from ..batch.parts import PartFolder

    output = Path(given)
    if output == STANDARD_STREAM:
        if sys.__stdout__ is None:
            raise ValueError("Standard output is closed, so -o - has nowhere to write.")
    elif given.endswith(("/", os.sep)) or output.is_dir() or not output.suffix:
        check_output(output, inputs)
        if output.exists() and not output.is_dir():
            raise ValueError(f"The output {output} is a file, and cannot become a folder.")
        return PartFolder(output, output_suffix(output) if output_suffix(output) in suffixes else ".parquet", resume)
    else:
        check_output(output, inputs, suffixes)
    if resume:
        raise ValueError(f"--resume needs a folder as the output, as in -o out/, and {given} is not one.")
    return None


def report(notes: Iterable[str], what: str, output: str, parts: "PartFolder | None") -> None:
    """Print the notes, and what was written where. If standard output holds the result, this goes to standard error."""
    is_piped = Path(output) == STANDARD_STREAM
    where = "standard output" if is_piped else output + (f" ({parts.summary()})" if parts else "")
    say([*notes, f"Wrote {what} to {where}"], error=is_piped)


def as_typed(reading: ReadOptions, **others: object) -> dict[str, object]:
    """The options that decide the answers, named as on the command line."""
    settings = {name: value for name, value in asdict(reading).items() if name != "expected_names"} | others
    return {f"--{name.replace('_', '-')}": value for name, value in settings.items()}


@contextmanager
def cluster(scheduler: str | None, jobs: int | None) -> Iterator[Any]:
    """Gives Dask's client, or None without a scheduler."""
    if scheduler is None:
        yield None
        return
    if jobs is not None and scheduler != "local":
        raise ValueError("--jobs cannot change a running cluster. Its workers' threads are set when they start.")
    try:
        connect = load("accel_knn.distributed.cluster").connect
    except ImportError as error:
        raise BackendUnavailableError(str(error)) from None
    with connect(scheduler, Job(jobs).threads) as client:
        if not client.nthreads():
            say([f"Waiting for a worker to join {scheduler}."], error=True)
        yield client
