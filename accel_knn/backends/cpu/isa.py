"""The instruction sets that tiles are generated for."""

import os
import platform
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm


@dataclass(frozen=True)
class InstructionSet:
    name: str
    features: tuple[str, ...]  # as LLVM spells them; the generated code may use nothing else
    vector_bytes: int
    tile_rows: int
    tile_vectors: int  # rows × vectors accumulators, the vectors and two spares fill the register file
    int8_dot: str | None = None  # adds four unsigned × signed byte products to each 32-bit lane

    @property
    def lanes(self) -> int:
        """Of 32 bits each."""
        return self.vector_bytes // 4

    @property
    def panel_queries(self) -> int:
        return self.lanes * self.tile_vectors


_AVX2 = ("avx", "avx2", "fma", "popcnt")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_VNNI = (*_AVX512, "avx512vnni")
_VPDPBUSD = "llvm.x86.avx512.vpdpbusd.512"

BASELINE = InstructionSet("baseline", (), 16, 4, 2)  # SSE2 on x86-64
# Each family runs from least to most capable.
X86 = (
    BASELINE,
    InstructionSet("avx2", _AVX2, 32, 4, 2),
    InstructionSet("avx512", _AVX512, 64, 6, 4),
    InstructionSet("avx512_vnni", _VNNI, 64, 6, 4, _VPDPBUSD),
    InstructionSet("avx512_vpopcnt", (*_VNNI, "avx512vpopcntdq"), 64, 6, 4, _VPDPBUSD),
)
ARM = (BASELINE, InstructionSet("neon", ("neon",), 16, 6, 4))


@cache
def runnable() -> tuple[InstructionSet, ...]:
    """The instruction sets that this CPU and operating system can run, the best last."""
    machine = platform.machine().lower()
    if machine in ("aarch64", "arm64"):
        return ARM  # NEON is part of the architecture
    if machine in ("x86_64", "amd64"):
        present = llvm.get_host_cpu_features()
        return tuple(isa for isa in X86 if all(present.get(feature) for feature in isa.features))
    return (BASELINE,)


def current() -> InstructionSet:
    """The best runnable instruction set, or the one that ACCEL_KNN_ISA names if that is lower."""
    cap = os.environ.get("ACCEL_KNN_ISA", "").lower()
    names = dict.fromkeys(isa.name for isa in X86 + ARM)
    if cap and cap not in names:
        raise ValueError(f"Unknown ACCEL_KNN_ISA {cap!r}. Choose from {', '.join(names)}.")
    return next((isa for isa in runnable() if isa.name == cap), runnable()[-1])
