"""Writes a file under a draft name, and puts it in place only when it is whole."""

import os
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DRAFTS = ".accel-knn-*.tmp"  # The names of files that are still being written.
_OWNER_ONLY = 0o600
_ACCESS_LIST = "system.posix_acl_access"

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """A name to write under. The file takes `path`'s place only once it is whole and on the disk.

    A file that replaces another is private while it is written, and then gets the other's owner and permissions.
    A new file has the usual permissions from the start.
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"{path} is not a regular file.")
    draft = target.with_name(DRAFTS.replace("*", uuid.uuid4().hex))
    try:
        try:
            draft.touch(_OWNER_ONLY if target.exists() else 0o666, exist_ok=False)
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        yield draft
        with draft.open("r+b") as file:
            with suppress(OSError):  # The file is new, or lies on FAT or a network drive that has no permissions.
                _copy_access(target, draft)
            _sync(file.fileno())
        draft.replace(target)
        sync_folder(target.parent)
    finally:
        with suppress(OSError):
            draft.chmod(_OWNER_ONLY)  # Windows removes no read-only file.
        draft.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Put the folder's list of names on the disk, or a power cut could undo a rename."""
    with suppress(OSError):  # Windows opens no folder, and some file systems sync none.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def _copy_access(target: Path, draft: Path) -> None:
    """Let those read `draft` who may read `target`, and nobody else."""
    status = target.stat()
    mode = stat.S_IMODE(status.st_mode)
    if hasattr(os, "chown"):
        with suppress(OSError):  # Only a member may give a file to a group.
            os.chown(draft, -1, status.st_gid)
    same_group = draft.stat().st_gid == status.st_gid
    if not same_group:
        # The target's rights for its group must not pass to another group, which gets what everybody has.
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if sys.platform == "linux":
        with suppress(OSError):  # The draft may have inherited a list from the folder.
            os.removexattr(draft, _ACCESS_LIST)
        if same_group:
            with suppress(OSError):  # Most files have no list.
                os.setxattr(draft, _ACCESS_LIST, os.getxattr(target, _ACCESS_LIST))
    draft.chmod(mode)
    if hasattr(os, "chown"):
        os.chown(draft, status.st_uid, -1)  # Last, since only root may give a file to another user.


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        with suppress(OSError):  # Not every file system offers it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
