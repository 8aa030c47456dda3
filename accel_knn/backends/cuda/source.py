"""The kernels' source, as the compiler gets it, and the constants that the host shares with it."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

KERNELS = Path(__file__).with_name("kernels")

THREADS, TEAM = 256, 8  # threads.cuh
STRIPE = 128  # candidates.cuh
TILE = 32  # exact.cu
STAGE_BYTES = 64  # screen.cu

OLDEST_CAPABILITY = 75
CAPABILITY_TO_SCREEN = 80

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


class Module(NamedTuple):
    """A .cu file, and the metric to compile it for if it takes one."""

    file: str
    metric: str | None = None

    @property
    def options(self) -> tuple[str, ...]:
        metric = (f"-DMETRIC={self.metric.capitalize()}",) if self.metric else ()
        return ("--std=c++17", "--fmad=false", *metric)  # a fused multiply-add would change a distance's bits

    def text(self) -> str:
        """With each header pasted in once, so that a change to one cannot escape CuPy's cache."""
        seen = set()

        def paste(name: str) -> str:
            if name in seen:
                return ""
            seen.add(name)
            return _INCLUDE.sub(lambda match: paste(match[1]), (KERNELS / name).read_text("utf-8"))

        return paste(f"{self.file}.cu")


def source_hash() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(KERNELS.glob("*.cu*")))).hexdigest()[:16]
