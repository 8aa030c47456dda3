"""The limits that a container, Slurm or systemd sets on this process through Linux's control groups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIPS = Path("/proc/self/cgroup")
MOUNT = Path("/sys/fs/cgroup")


def memory_left(own_bytes: int) -> Iterator[int]:
    """The bytes left under each memory limit. `own_bytes`, this process's use, counts where a group's is unknown."""
    for folder in _groups("memory"):
        for limit_file, usage_name in [("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")]:
            with suppress(ValueError):  # The file is missing, or says "max".
                limit = int(_read(folder / limit_file))
                # The group's page cache is not counted as used, since the system evicts it to make room.
                usage = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
                yield limit - max(own_bytes, int(usage.get(usage_name, 0)))


def core_limits() -> Iterator[int]:
    """Each quota of CPU time, as a number of cores."""
    for folder in _groups("cpu"):
        text = _read(folder / "cpu.max") or _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
        with suppress(ValueError):  # The files are missing, or the quota is "max".
            quota, period = map(int, text.split())
            if quota > 0:
                yield math.ceil(quota / period)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of every group above it, since the limits of all of them apply."""
    for line in _read(MEMBERSHIPS).splitlines():
        _, controllers, group = line.split(":", 2)
        # Version 2 has one tree and names no controllers. Version 1 has a tree for each controller.
        if not controllers or controller in controllers.split(","):
            root = MOUNT / controller if controllers else MOUNT
            own = Path(group.lstrip("/"))
            yield from (root / each for each in [own, *own.parents])


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:  # Only Linux has these files, and a sandbox may forbid them.
        return ""
