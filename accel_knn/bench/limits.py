"""What this machine could do at best: each kind of tile's instructions on registers alone, and reading memory."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import add

import numpy as np

from ..backends.cpu.codegen import isa as instruction_sets
from ..backends.cpu.codegen.compiler import native
from ..backends.cpu.codegen.isa import InstructionSet
from ..backends.cpu.codegen.vectors import Function, Value, add_byte_dot, multiply_add, popcount
from ..runtime.cores import usable_cores

_STEPS = 2_000_000
_MEMORY_BYTES = 2**30


def _words(total: Value, x: Value) -> list[Value]:
    dot = total.code.isa.int8_dot
    return [total, x, x, total][: 2 * (dot.words if dot else 0)]


# For each limit: the lanes' type, the terms that one lane handles in a step, and the step.
_ARITHMETIC: dict[str, tuple[type, int, Callable[[Value, Value], Value]]] = {
    "int8": (np.int32, 4, lambda total, x: add_byte_dot(total, *_words(total, x))),
    "float32": (np.float32, 1, lambda total, x: multiply_add(x, x, total)),
    "popcount": (np.int32, 32, lambda total, x: total + popcount(total ^ x)),
}


@native
def _spin(name: str, isa: InstructionSet) -> Function:
    dtype, _, step = _ARITHMETIC[name]
    code, lanes = Function(np.int64, [np.int64] * 2, isa), isa.lanes
    memory, steps = code.pointer(code.parameters[0], dtype), code.parameters[1]
    # Loaded and stored, so that the compiler can neither merge the totals nor drop them.
    x, *totals = [(memory + i).load(lanes) for i in range(1 + isa.tile_rows * isa.tile_vectors)]
    totals = code.for_range(0, steps, 1, lambda _, *totals: [step(total, x) for total in totals], totals)
    memory.store(reduce(add, totals))
    return code.finish(steps)


def _calls_per_second(function: Callable[[int], object], threads: int) -> float:
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(20):
            start = time.perf_counter()
            list(pool.map(function, range(threads)))
            times.append(time.perf_counter() - start)
    return threads / min(times)


def _arithmetic_limit(name: str, isa: InstructionSet, threads: int) -> float:
    spin, memory = _spin(name, isa).call, np.zeros((threads, 256), np.int32)
    terms = _STEPS * isa.tile_rows * isa.tile_vectors * isa.lanes * _ARITHMETIC[name][1]
    terms *= isa.int8_dot.words if name == "int8" and isa.int8_dot else 1
    return terms * _calls_per_second(lambda thread: spin(memory[thread].ctypes.data, _STEPS), threads)


def measure_limits() -> dict[str, float]:
    """Per second, on all cores: multiply-adds for int8 and float32, bits for popcount, bytes for memory."""
    isa, threads = instruction_sets.current(), usable_cores()
    names = [name for name in _ARITHMETIC if name != "int8" or isa.int8_dot]
    limits = {name: _arithmetic_limit(name, isa, threads) for name in names}
    shares = np.ones((threads, _MEMORY_BYTES // 4 // threads), np.int32)
    limits["memory"] = shares[0].nbytes * _calls_per_second(lambda thread: shares[thread].max(), threads)
    return limits
