"""Writes a file under a draft name, and puts it in place only when it is whole."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DRAFTS = ".accel-knn-*.tmp"  # the names of files that are still being written

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A name to write under. The file takes `path`'s place only once it is whole and on the disk."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file.")
    draft = target.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        try:
            draft.touch()
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        permissions = (target if target.exists() else draft).stat().st_mode
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
            if sys.platform == "darwin":  # there, fsync leaves the data in the drive's cache
                import fcntl

                with suppress(OSError):  # not every file system offers it
                    fcntl.fcntl(file, fcntl.F_FULLFSYNC)
        with suppress(OSError):  # FAT and some network drives have no permissions
            draft.chmod(permissions)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.chmod(0o600)  # Windows removes no read-only file
        draft.unlink(missing_ok=True)
