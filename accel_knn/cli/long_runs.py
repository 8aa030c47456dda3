"""What search and predict share: an output folder that can be resumed, and a cluster."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..backends import BackendUnavailableError
from ..files.table import ReadOptions
from ..runtime.job import Job
from ..runtime.loading import load
from .options import check_output
from .terminal import say

if TYPE_CHECKING:
    from ..batch.parts import PartFolder


def part_folder(given: str, inputs: Sequence[Path], suffixes: Sequence[str], resume: bool) -> "PartFolder | None":
    """Checks the output, and gives None if it is one file. Parts are Parquet, unless the folder ends otherwise."""
    from ..batch.parts import PartFolder

    output = Path(given)
    if not (given.endswith(("/", os.sep)) or output.is_dir() or not output.suffix):
        check_output(output, inputs, suffixes)
        if resume:
            raise ValueError(f"--resume needs a folder as the output, as in -o {output.stem}/, and {output} is a file.")
        return None
    check_output(output, inputs)
    if output.exists() and not output.is_dir():
        raise ValueError(f"The output {output} is a file, and cannot become a folder.")
    return PartFolder(output, output.suffix.lower() if output.suffix.lower() in suffixes else ".parquet", resume)


def as_typed(reading: ReadOptions, **others: object) -> dict[str, object]:
    """Options that decide the answers, under the names that they are given by."""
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
