"""A stand-in for the `cupy` module, which runs the package's real CUDA source and host code on the CPU.

    scheduler.h   runs a grid, with shuffled schedules
    cuda.h        CUDA's built-in functions, and the tensor-core instructions
    hopper.h      the barriers, copies and products that only Hopper has
    build.py      compiles
    memory.py     the card's arrays

It does not model races between blocks, flush-to-zero, or time.
"""

import ctypes
import math
import pickle
import random
import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from .build import library
from .memory import Allocation, CUDADriverError, CUDARuntimeError, OutOfMemoryError, Stream, ndarray


class KernelFaultError(RuntimeError):
    pass


# Its machine code is the source and the options, which are compiled for the CPU when they are loaded.
_NVRTC = SimpleNamespace(
    getVersion=lambda: "emulated",
    createProgram=lambda code, name, headers, include_names: [code],
    compileProgram=lambda program, options: program.append(tuple(each for each in options if each[1] in "-D")),
    getCUBIN=pickle.dumps,
    getProgramLog=lambda program: "",
    destroyProgram=list.clear,
)


class EmulatedCupy:
    """Two equal cards. Tests may change the public attributes, and read the counters."""

    __version__ = "(emulated)"
    ndarray = ndarray

    def __init__(self, seed=0):
        self.capability = 90
        self.memory_bytes = 2**33
        self.multiprocessors = 132
        self.refuses = lambda size: False  # whether to fail an allocation for which there is room
        self.edit_source = lambda code: code
        self.shortage = lambda size: OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")  # as CuPy's pool
        self.before_launch = lambda name: None
        self.refusals = 0
        self.reset_counts()
        self.is_busy = False  # whether a kernel was launched since the host last waited
        self.queued_arguments = []  # of those kernels

        self._chance = random.Random(seed)
        self._thread = threading.local()
        self._lock = threading.RLock()
        self._allocations = weakref.WeakSet()
        runtime = SimpleNamespace(
            getDeviceCount=lambda: 2,
            getDevice=self._card,
            setDevice=lambda card: setattr(self._thread, "card", card),
            getDeviceProperties=self._properties,
            CUDARuntimeError=CUDARuntimeError,
        )
        self.cuda = SimpleNamespace(
            runtime=runtime,
            nvrtc=_NVRTC,
            Device=self._using_card,
            Stream=lambda non_blocking: Stream(self._card()),
            alloc_pinned_memory=bytearray,
            set_allocator=lambda allocator: None,  # There is no pool anyway.
            driver=SimpleNamespace(CUDADriverError=CUDADriverError),
            get_current_stream=lambda: SimpleNamespace(synchronize=self.synchronize),
        )

    def reset_counts(self):
        self.launches = Counter()
        self.synchronisations = self.bytes_uploaded = self.bytes_downloaded = 0

    def synchronize(self):
        self.synchronisations += 1
        self.is_busy = False
        self.queued_arguments = []
        self._check_guards()

    def get_default_memory_pool(self):
        return SimpleNamespace(free_all_blocks=lambda: None)

    @property
    def bytes_in_use(self):
        return sum(allocation.size for allocation in self._live())

    def empty(self, shape, dtype):
        size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
        if self.bytes_in_use + size > self.memory_bytes or self.refuses(size):
            self.refusals += 1
            raise self.shortage(size)
        allocation = Allocation(size, self._card(), self)
        with self._lock:
            self._allocations.add(allocation)
        return ndarray(allocation.bytes.view(dtype).reshape(shape), allocation)

    def asarray(self, values):
        array = self.empty(values.shape, values.dtype)
        array.set(values)
        return array

    def from_dlpack(self, tensor):
        return tensor.__dlpack__(stream=1)

    def RawModule(self, *, code=None, options=(), path=None):
        if path:
            try:
                code, options = pickle.loads(Path(path).read_bytes())
            except (OSError, EOFError, pickle.UnpicklingError):
                raise CUDADriverError(200) from None
        compiled = library(self.edit_source(code), options)
        return SimpleNamespace(compile=lambda: None, get_function=lambda name: self._kernel(name, compiled))

    def _kernel(self, name, compiled):
        launch = getattr(compiled, f"launch_{name}")
        launch.restype = ctypes.c_char_p

        def call(grid, block, arguments, *, shared_mem=0):
            assert shared_mem <= call.max_dynamic_shared_size_bytes
            arguments = [np.array([each]) if isinstance(each, np.number) else each for each in arguments]
            assert all(type(each) is np.ndarray and each.size == 1 for each in arguments), (
                "CuPy passes no others by value"
            )
            (blocks,), (threads,), count = grid, block, len(arguments)
            assert blocks < 2**31
            self._check_addresses(name, arguments)
            addresses = (ctypes.c_void_p * count)(*(each.ctypes.data for each in arguments))
            sizes = (ctypes.c_size_t * count)(*(each.nbytes for each in arguments))
            self.before_launch(name)
            self.launches[name] += 1
            self.is_busy = True
            self.queued_arguments += [each.view(np.uint64) for each in arguments]
            compiled.set_dynamic_shared_bytes(shared_mem)
            if fault := launch(blocks, threads, self._chance.getrandbits(31), count, addresses, sizes):
                raise KernelFaultError(f"{name}: {fault.decode()}")
            self._check_guards()

        call.max_dynamic_shared_size_bytes = 48 * 1024
        return call

    def _check_addresses(self, name, arguments):
        for other in (allocation for allocation in self._live() if allocation.card != self._card()):
            words = np.concatenate([each.view(np.uint64) for each in arguments])
            if ((words >= other.address) & (words < other.address + other.size)).any():
                raise KernelFaultError(f"{name}: an argument points into another card's memory")

    def _check_guards(self):
        if not all(allocation.guards_are_whole() for allocation in self._live()):
            raise KernelFaultError("a kernel wrote outside an allocation")

    def _live(self):
        with self._lock:
            return list(self._allocations)

    def _card(self):
        return getattr(self._thread, "card", 0)

    @contextmanager
    def _using_card(self, card):
        before, self._thread.card = self._card(), card
        try:
            yield
        finally:
            self._thread.card = before

    def _properties(self, card):
        major, minor = divmod(self.capability, 10)
        return {
            "name": b"Emulated GPU",
            "major": major,
            "minor": minor,
            "totalGlobalMem": self.memory_bytes,
            "multiProcessorCount": self.multiprocessors,
        }
