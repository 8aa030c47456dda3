"""An output folder with a part for each batch, from which an interrupted run can go on."""

import hashlib
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from .. import __version__
from ..files.shards import stamp
from ..runtime.atomic import DRAFTS, replacing
from ..runtime.memory import MB

Batch = TypeVar("Batch")
Result = TypeVar("Result")

# Readers of Parquet folders pass over names that start with an underscore.
RECORD, FINISHED = "_run.json", "_SUCCESS"
LARGEST_HASHED_INPUT = 1024 * MB


class PartFolder:
    def __init__(self, folder: Path, suffix: str, resume: bool) -> None:
        self._folder, self._suffix = folder, suffix
        self._resuming = folder.exists() and any(not path.match(DRAFTS) for path in folder.iterdir())
        self.written = self.kept = 0
        if self._resuming and not (folder / RECORD).exists():
            raise ValueError(f"The folder {folder} holds other files. Write to a new or empty one.")
        if self._resuming and not resume:
            raise ValueError(f"{folder} holds an earlier run. Pass --resume to finish it, or write to another folder.")

    def identify(self, inputs: Mapping[str, Sequence[Path]], options: Mapping[str, object]) -> None:
        """Take note of all that decides the answers. Raises if the folder's parts came from anything else."""
        files = {name: _fingerprint(paths) for name, paths in inputs.items()}
        given = {"the release of accel-knn": __version__, "the format": self._suffix, **files, **options}
        self._record = json.dumps(given, indent=1)
        if not self._resuming:
            return
        try:
            earlier = dict(json.loads((self._folder / RECORD).read_bytes()))
        except (TypeError, ValueError):
            raise ValueError(f"Cannot resume: {self._folder / RECORD} is damaged. Write to another folder.") from None
        if changed := [name for name, value in given.items() if json.dumps(earlier.get(name)) != json.dumps(value)]:
            raise ValueError(
                f"Cannot resume {self._folder}: {' and '.join(changed)} changed since its run began. "
                "Repeat that run's command, or write to another folder."
            )

    def fill(
        self,
        batches: Iterable[Batch],
        answer: Callable[[Iterable[Batch]], Iterable[Result]],
        write: Callable[[Path, Result], object],
    ) -> None:
        """`answer` gets the batches that have no part yet, and gives their results in order. `write` is atomic."""
        awaited: deque[Path] = deque()

        def unfinished() -> Iterator[Batch]:
            for number, batch in enumerate(batches):
                path = self._folder / f"part-{number:08}{self._suffix}"
                if path.exists():
                    self.kept += 1
                else:
                    awaited.append(path)
                    yield batch

        for result in answer(unfinished()):
            if not self.written:
                self._begin()  # no sooner, so that a command which fails at once can be corrected and repeated
            write(awaited.popleft(), result)
            self.written += 1
        (self._folder / FINISHED).touch()

    def summary(self) -> str:
        parts = self.written + self.kept
        return f"{parts:,} part{'s' * (parts != 1)}" + f", {self.kept:,} from the earlier run" * bool(self.kept)

    def _begin(self) -> None:
        self._folder.mkdir(exist_ok=True)
        for leftover in [*self._folder.glob(DRAFTS), self._folder / FINISHED]:
            leftover.unlink(missing_ok=True)
        with replacing(self._folder / RECORD) as draft:
            draft.write_text(self._record, encoding="utf-8")


def _fingerprint(paths: Sequence[Path]) -> str:
    """Of the files' content. Where reading all that would take long, of their names, sizes and times."""
    for path in paths:
        if not path.is_file():
            raise ValueError(f"{path} is not a regular file, so a run on it could not be resumed. Write to one file.")
    if sum(path.stat().st_size for path in paths) > LARGEST_HASHED_INPUT:
        described: list[object] = [[path.name, *stamp(path)] for path in paths]
    else:
        described = [[path.suffix.lower(), _sha256(path)] for path in paths]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
