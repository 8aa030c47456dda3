"""The instruction sets that tiles are generated for."""

import os
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm


@dataclass(frozen=True)
class ByteDot:
    """How four products of a query's and a row's bytes are added to each 32-bit lane."""

    intrinsic: str
    max_code: int = 127  # codes lie in [-max_code, max_code]
    query_bias: int = 128  # added to a query's codes, where the instruction takes them as unsigned
    takes_bytes: bool = False  # whether the intrinsic's operands are typed as bytes, and not as 32-bit words
    widen: str = ""  # where the intrinsic gives 16-bit sums of two products, a second one that adds those in 32 bits
    words: int = 1  # 32-bit words of the query, and of the row, that one step of a lone pair consumes

    @classmethod
    def in_pairs(cls, intrinsic: str, widen: str) -> "ByteDot":
        """For CPUs with no byte dot product. 7-bit codes let two words' products add up in 16 bits before widening."""
        return cls(intrinsic, 63, 64, True, widen, 2)


class Costs(NamedTuple):
    """The time of one column of one pair, in units of work: as a multiple of the int8 screen's on the same CPU."""

    float32: float  # a multiply-add in a tile
    exact: float  # an exact distance to a row that comes from memory
    cached_exact: float  # the same for a row that is in the cache


_WITH_BYTE_DOT = Costs(float32=5, exact=64, cached_exact=24)  # an EPYC Zen 5
_WITHOUT_BYTE_DOT = Costs(float32=3, exact=40, cached_exact=20)  # an EPYC Zen 3


@dataclass(frozen=True, eq=False)  # Hashing every field would slow each look-up of compiled code.
class InstructionSet:
    name: str
    features: tuple[str, ...]  # as LLVM spells them; the generated code may use nothing else
    vector_bytes: int
    # A tile keeps tile_rows × tile_vectors sums in registers. Its queries and two spares take the others.
    tile_rows: int
    tile_vectors: int  # vectors of queries
    int8_dot: ByteDot | None = None
    byte_differences: str = ""  # the intrinsic that sums the absolute differences of eight bytes
    byte_lookup: str = ""  # the intrinsic for a 16-entry table, where that counts bits faster than popcount

    @property
    def converts_float16(self) -> bool:
        """Whether an instruction widens float16. Without one, LLVM would call a library that may be missing."""
        return "f16c" in self.features or "neon" in self.features

    @property
    def word_dot(self) -> str:
        """The intrinsic that multiplies int16 values and adds the products in pairs, if there is one."""
        return "" if "avx2" not in self.features else (_PMADD_512 if self.vector_bytes == 64 else _PMADD_256).widen

    @property
    def costs(self) -> Costs:
        return _WITH_BYTE_DOT if self.int8_dot and not self.int8_dot.widen else _WITHOUT_BYTE_DOT

    @property
    def lanes(self) -> int:
        """The number of 32-bit values in a vector."""
        return self.vector_bytes // 4


_AVX2 = ("avx", "avx2", "f16c", "fma", "popcnt")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_VNNI = (*_AVX512, "avx512vnni")
_VPDPBUSD_256, _VPDPBUSD_512 = ByteDot("llvm.x86.avx512.vpdpbusd.256"), ByteDot("llvm.x86.avx512.vpdpbusd.512")
_PMADD_256 = ByteDot.in_pairs("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd")
_PMADD_512 = ByteDot.in_pairs("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512")
_PSADBW_256, _PSADBW_512 = "llvm.x86.avx2.psad.bw", "llvm.x86.avx512.psad.bw.512"
_PSHUFB_256, _PSHUFB_512 = "llvm.x86.avx2.pshuf.b", "llvm.x86.avx512.pshuf.b.512"

BASELINE = InstructionSet("baseline", (), 16, 4, 2)  # SSE2 on x86-64
# Each family runs from least to most capable.
X86 = (
    BASELINE,
    InstructionSet("avx2", _AVX2, 32, 6, 2, _PMADD_256, _PSADBW_256, _PSHUFB_256),
    InstructionSet("avx_vnni", (*_AVX2, "avxvnni"), 32, 6, 2, _VPDPBUSD_256, _PSADBW_256, _PSHUFB_256),
    InstructionSet("avx512", _AVX512, 64, 6, 4, _PMADD_512, _PSADBW_512, _PSHUFB_512),
    InstructionSet("avx512_vnni", _VNNI, 64, 6, 4, _VPDPBUSD_512, _PSADBW_512, _PSHUFB_512),
    InstructionSet("avx512_vpopcnt", (*_VNNI, "avx512vpopcntdq"), 64, 6, 4, _VPDPBUSD_512, _PSADBW_512),
)
_SDOT = ByteDot("llvm.aarch64.neon.sdot.v4i32.v16i8", query_bias=0, takes_bytes=True)
ARM = (
    BASELINE,
    InstructionSet("neon", ("neon",), 16, 6, 4),
    InstructionSet("neon_dot", ("neon", "dotprod"), 16, 6, 4, _SDOT),
)


@cache
def runnable() -> tuple[InstructionSet, ...]:
    """The instruction sets that this CPU and operating system can run, the best last."""
    # The process's own target. The machine's may differ, as under x86-64 Python on Windows on Arm.
    machine = llvm.get_process_triple().partition("-")[0]
    if machine in ("aarch64", "arm64"):
        # LLVM's list of an Arm CPU's features is incomplete, and on some systems empty. NumPy asks the kernel.
        from numpy._core._multiarray_umath import __cpu_features__

        return ARM if __cpu_features__.get("ASIMDDP") else ARM[:-1]
    if machine == "x86_64":
        present = llvm.get_host_cpu_features()
        return tuple(isa for isa in X86 if all(present.get(feature) for feature in isa.features))
    return (BASELINE,)


def current() -> InstructionSet:
    """The best runnable instruction set, up to the one that ACCEL_KNN_ISA names."""
    cap = os.environ.get("ACCEL_KNN_ISA", "").lower()
    names = list(dict.fromkeys(isa.name for isa in X86 + ARM))
    if not cap:
        return runnable()[-1]
    if cap not in names:
        raise ValueError(f"Unknown ACCEL_KNN_ISA {cap!r}. Choose from {', '.join(names)}.")
    return [isa for isa in runnable() if names.index(isa.name) <= names.index(cap)][-1]
