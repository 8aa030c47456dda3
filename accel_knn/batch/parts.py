"""An output folder with a part for each batch, from which an interrupted run can go on."""

import errno
import hashlib
import json
import re
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..files.opening import STANDARD_STREAM, source_name
from ..files.shards import stamp
from ..runtime.atomic import DRAFTS, replacing, sync_folder
from ..runtime.memory import MB
from ..runtime.overlap import write_behind
from ..runtime.version import __version__

Batch = TypeVar("Batch")
Result = TypeVar("Result")

# Readers of Parquet folders pass over names that start with an underscore.
RECORD = "_run.json"
CHECKSUMS = "_checksums"  # a line for each finished part, as sha256sum writes it, and a comment with its input's
LOCK = "_lock"
FINISHED = "_SUCCESS"
HASHED_INPUT_MAX_BYTES = 1024 * MB


class _Checksums(NamedTuple):
    part: str
    batch: str  # empty where the input is identified as a whole

    def lines(self, name: str) -> bytes:
        return (f"# input {self.batch}\n" * bool(self.batch) + f"{self.part}  {name}\n").encode()


class PartFolder:
    def __init__(self, folder: Path, suffix: str, resume: bool) -> None:
        self.suffix = suffix
        self.written = 0
        self.kept = 0
        self.damaged = 0
        self._has_no_locks = False
        self._folder = folder
        self._resume = resume
        self._record: dict[str, object] = {}
        self._check_contents()

    def identify(self, inputs: Mapping[str, Sequence[Path]], options: Mapping[str, object]) -> None:
        """Take note of all that decides the answers. Raises if the folder's parts came from anything else."""
        files = {name: _fingerprint(paths) for name, paths in inputs.items()}
        self._record = {"the release of accel-knn": __version__, "the format": self.suffix, **files, **options}
        self._check_contents()

    def fill(
        self,
        batches: Iterable[Batch],
        answer: Callable[[Iterable[Batch]], Iterable[Result]],
        write: Callable[[Path, Result], object],
        digest_of: Callable[[Batch], str] | None = None,
    ) -> None:
        """Make the parts that are missing or damaged.

        `answer` gets their batches, and gives the results in order. `write` must be atomic. With `digest_of`, each
        finished part is checked against its own batch, so the rest of the input may have been mended meanwhile.
        """
        awaited: deque[tuple[Path, str]] = deque()

        def unfinished() -> Iterator[Batch]:
            unmet = dict(checksums)
            for number, batch in enumerate(batches):
                path = self._folder / f"part-{number:08}{self.suffix}"
                digest = digest_of(batch) if digest_of else ""
                earlier = unmet.pop(path.name, None)
                if earlier and path.exists() and earlier.part == _sha256(path):
                    if earlier.batch != digest:
                        raise self._changed(["the input"])
                    self.kept += 1
                    continue
                self.damaged += path.exists()
                (self._folder / FINISHED).unlink(missing_ok=True)
                awaited.append((path, digest))
                yield batch
            if any((self._folder / name).exists() for name in unmet):
                raise self._changed(["the input"])

        def finish(path: Path, digest: str, result: Result) -> None:
            if not self.written:
                self._begin(checksums)  # not earlier, so that a command which fails at once leaves nothing
            write(path, result)
            checksums[path.name] = _Checksums(_sha256(path), digest)
            with (self._folder / CHECKSUMS).open("ab") as file:
                file.write(checksums[path.name].lines(path.name))
            self.written += 1

        with self._locked():
            self._check_contents()  # another run may have come and gone since the last check
            checksums = self._read_checksums()
            with write_behind(finish) as start_writing:
                for result in answer(unfinished()):
                    start_writing(*awaited.popleft(), result)
            self._write_checksums(checksums)
            (self._folder / FINISHED).touch()
            sync_folder(self._folder)

    def summary(self) -> str:
        parts = self.written + self.kept
        kept = f", {self.kept:,} from the earlier run" * bool(self.kept)
        damaged = f", {self.damaged:,} made again for want of a matching checksum" * bool(self.damaged)
        unlocked = "; its file system has no locks, so nothing kept a second run out" * self._has_no_locks
        return f"{parts:,} part{'s' * (parts != 1)}{kept}{damaged}{unlocked}"

    def _check_contents(self) -> None:
        folder = self._folder
        if not folder.exists() or all(path.match(DRAFTS) or path.name == LOCK for path in folder.iterdir()):
            return
        if not (folder / RECORD).exists():
            raise ValueError(f"The folder {folder} holds other files. Write to a new or empty one.")
        if not self._resume:
            raise ValueError(f"{folder} holds an earlier run. Pass --resume to finish it, or write to another folder.")
        try:
            earlier = dict(json.loads((folder / RECORD).read_bytes()))
        except (TypeError, ValueError):
            raise ValueError(f"Cannot resume: {folder / RECORD} is damaged. Write to another folder.") from None
        changed = [name for name, value in self._record.items() if json.dumps(earlier.get(name)) != json.dumps(value)]
        if changed:
            raise self._changed(changed)

    def _changed(self, names: list[str]) -> ValueError:
        return ValueError(
            f"Cannot resume {self._folder}: {' and '.join(names)} changed since its run began. "
            "Repeat that run's command, or write to another folder."
        )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The operating system holds the lock, so a run that is killed leaves the folder free.

        Some network file systems have no locks. A lock made of a file's existence would outlive a killed run, so there
        the run goes on without one, and says so.
        """
        is_new = not self._folder.exists()
        self._folder.mkdir(exist_ok=True)
        from filelock import FileLock, Timeout  # At the top, it would slow the start of jobs that take no lock.

        lock = FileLock(self._folder / LOCK, fallback_to_soft=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise ValueError(f"Another run is writing to {self._folder}. Wait for it, or write elsewhere.") from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            self._has_no_locks = True
        try:
            yield
        finally:
            # Removed while it is still held, or it might be the next run's lock. On Windows, releasing it removes it.
            with suppress(OSError):
                (self._folder / LOCK).unlink()
            lock.release()
            if is_new:
                with suppress(OSError):  # this fails unless the folder is still empty
                    self._folder.rmdir()

    def _begin(self, checksums: Mapping[str, _Checksums]) -> None:
        for draft in self._folder.glob(DRAFTS):
            draft.unlink()
        with replacing(self._folder / RECORD) as draft:
            draft.write_text(json.dumps(self._record, indent=1), encoding="utf-8")
        self._write_checksums(checksums)  # a crash may have cut its last line short

    def _read_checksums(self) -> dict[str, _Checksums]:
        path = self._folder / CHECKSUMS
        text = path.read_text("ascii", "ignore") if path.exists() else ""
        entries = re.findall(rf"^(?:# input (\w+)\n)?(\w+)  (part-\d+{re.escape(self.suffix)})$", text, re.MULTILINE)
        return {name: _Checksums(part, batch) for batch, part, name in entries}

    def _write_checksums(self, checksums: Mapping[str, _Checksums]) -> None:
        with replacing(self._folder / CHECKSUMS) as draft:
            draft.write_bytes(b"".join(each.lines(name) for name, each in sorted(checksums.items())))


def require_files(paths: Iterable[Path]) -> None:
    for path in paths:
        if path == STANDARD_STREAM or not stat.S_ISREG(path.stat().st_mode):
            fault = f"{source_name(path)} is not a regular file, so a run on it could not be resumed"
            raise ValueError(f"{fault}. Write to one file.")


def _fingerprint(paths: Sequence[Path]) -> str:
    """A hash of the files' content or, if reading all of that would take long, of their names, sizes and times."""
    require_files(paths)
    if sum(path.stat().st_size for path in paths) > HASHED_INPUT_MAX_BYTES:
        described: list[object] = [[path.name, *stamp(path)] for path in paths]
    else:
        described = [[path.suffix.lower(), _sha256(path)] for path in paths]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
