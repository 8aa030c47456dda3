"""The kernels' source as the compiler gets it, and the constants that the host shares with it."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from .. import quantisation

KERNELS = Path(__file__).with_name("kernels")

THREADS = 256  # threads.cuh
TEAM = 8  # threads.cuh
TILE_ROWS = 128  # codes.cuh
SLAB = 128  # codes.cuh
TILE = 32  # exact.cu
SIDE = 32  # tiles.cuh

OLDEST_CAPABILITY = 75
CAPABILITY_TO_SCREEN = 80
CAPABILITY_WITHOUT_BIT_PRODUCT = 100

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_QUANTISATION = "\n".join(
    f"constexpr double {name} = {getattr(quantisation, name).hex()};"
    for name in ("ALLOWANCE", "SMALLEST_STEP", "LARGEST_VALUE")
)


class CudaModule(NamedTuple):
    """A .cu file, and what it is compiled for."""

    file: str
    formula: str = ""  # the header that formula.py made of a metric
    macros: tuple[str, ...] = ()  # each as NAME=VALUE
    architecture: str = ""  # such as "sm_90a", for instructions that one kind of card alone has

    @property
    def options(self) -> tuple[str, ...]:
        # A fused multiply-add would change a distance's bits.
        return ("--std=c++17", "--fmad=false", *(f"-D{macro}" for macro in self.macros))

    def text(self) -> str:
        """With each header pasted in once. CuPy's cache looks only at this text, and would miss a changed header."""
        generated = {"metric": self.formula, "quantisation": _QUANTISATION}
        seen = set()

        def paste(name: str) -> str:
            if name in seen:
                return ""
            seen.add(name)
            if name in generated:
                return generated[name]
            return _INCLUDE.sub(lambda match: paste(match[1]), (KERNELS / name).read_text("utf-8"))

        return paste(f"{self.file}.cu")


ARRAYS = CudaModule("arrays")
ENCODE = CudaModule("encode")


def source_hash() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(KERNELS.glob("*.cu*")))).hexdigest()[:16]
