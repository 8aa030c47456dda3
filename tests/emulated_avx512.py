"""A pytest plugin that runs the AVX-512 kernels on an AVX2 CPU: `scripts/test -p tests.emulated_avx512`.

LLVM splits wide vectors by itself. Only the instructions that we name must be replaced, by two halves or by plain code.
"""

from llvmlite import ir

from accel_knn.backends.cpu.codegen import isa, machine_code, vectors

BY_HALVES = {
    "llvm.x86.avx512.pmaddubs.w.512": "llvm.x86.avx2.pmadd.ub.sw",
    "llvm.x86.avx512.pmaddw.d.512": "llvm.x86.avx2.pmadd.wd",
    "llvm.x86.avx512.psad.bw.512": "llvm.x86.avx2.psad.bw",
    "llvm.x86.avx512.pshuf.b.512": "llvm.x86.avx2.pshuf.b",
}
SETS = {each.name: each for each in isa.X86}
real_call, real_target_machine = vectors._call, machine_code.target_machine
real_cache_file = machine_code.cache_file


def lanes_of(builder, first, second, lanes):
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes)))


def emulated_call(builder, name, result, arguments):
    if name in BY_HALVES:
        count, half = arguments[0].type.count, ir.VectorType(result.element, result.count // 2)
        halves = [
            real_call(builder, BY_HALVES[name], half, [lanes_of(builder, each, each, lanes) for each in arguments])
            for lanes in (range(count // 2), range(count // 2, count))
        ]
        return lanes_of(builder, *halves, range(result.count))
    if "vpdpbusd" not in name:
        return real_call(builder, name, result, arguments)
    total, unsigned, signed = arguments
    octets, wide = (ir.VectorType(ir.IntType(bits), 4 * result.count) for bits in (8, 32))
    unsigned, signed = (builder.bitcast(each, octets) for each in (unsigned, signed))
    products = builder.mul(builder.zext(unsigned, wide), builder.sext(signed, wide))
    for first in range(4):
        total = builder.add(total, lanes_of(builder, products, products, range(first, wide.count, 4)))
    return total


def target_machine(features, triple="", cpu=""):
    return real_target_machine(features if cpu else [f"+{feature}" for feature in SETS["avx2"].features], triple, cpu)


def cache_file(name, made_from):
    return real_cache_file(name, (made_from, "emulated"))


vectors._call, machine_code.target_machine = emulated_call, target_machine
machine_code.cache_file = cache_file
isa.runnable = lambda: (SETS["avx512"], SETS["avx512_vpopcnt"])
