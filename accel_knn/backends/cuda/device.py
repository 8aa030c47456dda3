"""One GPU, through CuPy. Above this file, the package only slices, views, gets and sets CuPy's arrays."""

import copy
import importlib
import os
import sys
import threading
from collections.abc import Callable, Container
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...runtime.gpu_arrays import GpuArray, lies_on_gpu
from ...runtime.memory import MB
from ..choice.request import BackendDefectError
from ..protocol import BackendUnavailableError
from .compiler import compile_module
from .copies import Copier
from .source import CAPABILITY_TO_SCREEN, OLDEST_CAPABILITY, THREADS, CudaModule
from .structs import by_value

GPU_PASSING_SHARE = 0.5  # the most for one piece of rows that are only passing through the card
GPU_BUFFER_BYTES = 256 * MB  # for one batch of queries: their codes, candidates and results
_MEMORY_PER_BUFFER = 8192 * MB  # A batch gets GPU_BUFFER_BYTES for each 8 GB of the card.

INSTALL = "In a checkout, run: pip install '.[cuda12]' (or '.[cuda13]', whichever nvidia-smi names)."

_OUT_OF_MEMORY = 2  # the status in both the runtime's errors and the driver's

_process_with_cuda: int | None = None


class CardFullError(MemoryError):
    """An array could not be allocated on the GPU. A smaller piece of the job may still fit."""


class CardSpeed(NamedTuple):
    """Half of a card's peak rates, a second: operations of each type, and bytes of its memory."""

    float32: float
    float64: float
    int8: float  # multiply-adds on the tensor cores
    memory_bytes: float
    capability: int

    @classmethod
    def of(cls, capability: int, multiprocessors: int) -> "CardSpeed":
        """From the operations that one multiprocessor does in a cycle. Only data-centre chips are quick at float64."""
        cycles = multiprocessors * 1.5e9 / 2
        float64 = {80: 32, 90: 64, 100: 64}.get(capability, 2)
        float32 = 64 if capability <= 80 else 128
        int8 = 2048 if float64 > 2 else 1024
        return cls(float32 * cycles, float64 * cycles, int8 * cycles, 8 * cycles, capability)


FASTEST_CARD = CardSpeed.of(100, 148)  # what is assumed until CuPy is loaded


def current_card() -> int:
    """The number of CuPy's current GPU. Raises, with the reason, if this process can use none."""
    global _process_with_cuda
    if _process_with_cuda == os.getpid() and (loaded := sys.modules.get("cupy")):
        return loaded.cuda.runtime.getDevice()
    if _process_with_cuda not in (None, os.getpid()):
        raise BackendUnavailableError(
            "CUDA was in use before this process was forked, so it has the CPU only. Start it with 'spawn' instead."
        )
    if not sys.modules.get("cupy") and (failure := _import_failure()):
        raise BackendUnavailableError(f"CuPy does not import ({failure}). {INSTALL}")
    import cupy

    try:
        cupy.cuda.runtime.getDeviceCount()
        card = cupy.cuda.runtime.getDevice()
    except RuntimeError as error:
        raise BackendUnavailableError(
            f"CUDA finds no GPU to use ({error}). Install an NVIDIA driver as new as CuPy's CUDA, and check "
            "nvidia-smi and CUDA_VISIBLE_DEVICES."
        ) from error
    _process_with_cuda = os.getpid()
    return card


@cache  # Python would try a failed import again for every job.
def _import_failure() -> str | None:
    try:
        importlib.import_module("cupy")
    except (ImportError, OSError, RuntimeError) as error:
        return repr(error)
    return None


class Device:
    """Allocations and launches belong inside `active`. All work goes to CuPy's current stream."""

    def __init__(self, card: int, self_test: Callable[[str, "Device"], None]) -> None:
        import cupy

        self.card = card
        self.verdicts: dict[str, bool | str] = {}  # what `trusts` returns for each tested family, or why it raises
        self._self_test = self_test
        self._testing = threading.Lock()
        self._compiling = threading.Lock()
        self.copier = Copier(cupy, card)
        self._cupy = cupy
        self._modules: dict[CudaModule, Any] = {}
        self._kernels: dict[tuple[CudaModule, str], tuple[Any, int]] = {}  # each with its limit of shared memory
        properties = cupy.cuda.runtime.getDeviceProperties(card)
        self.name = properties["name"].decode()
        self.capability = 10 * properties["major"] + properties["minor"]
        self.memory_bytes = properties["totalGlobalMem"]
        self.multiprocessors = properties["multiProcessorCount"]
        self.can_screen = self.capability >= CAPABILITY_TO_SCREEN
        self.speed = CardSpeed.of(self.capability, self.multiprocessors)
        if self.capability < OLDEST_CAPABILITY:
            raise BackendUnavailableError(
                f"{self.name} is sm_{self.capability}, and the kernels need sm_{OLDEST_CAPABILITY}. Use the CPU."
            )

    def describe(self) -> str:
        return f"CuPy {self._cupy.__version__}, {self.name} (sm_{self.capability}, {self.memory_bytes / 1e9:.0f} GB)"

    @property
    def batch_bytes(self) -> int:
        return GPU_BUFFER_BYTES * max(1, self.memory_bytes // _MEMORY_PER_BUFFER)

    def active(self) -> "_Activation":
        """Make this card the current one. The work inside must end with a `get` or a `wait`."""
        return _Activation(self, self._cupy.cuda.Device(self.card))

    def wait(self) -> None:
        self._cupy.cuda.get_current_stream().synchronize()

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> GpuArray:
        try:
            return self._cupy.empty(shape, dtype)
        except (MemoryError, RuntimeError) as error:
            if self.is_shortage(error):
                raise CardFullError(f"{self.name} is out of memory: {error}") from None
            raise

    def zeros(self, length: int) -> GpuArray:
        """Flags or counters, in int32."""
        counters = self.empty(length, np.int32)
        counters.data.memset_async(0, counters.nbytes)
        return counters

    def put(self, array: np.ndarray) -> GpuArray:
        """`array` on this GPU. It is copied only if it lies on the host."""
        if lies_on_gpu(array):
            return array
        on_card = self.empty(array.shape, array.dtype)
        self.put_into(on_card, array)
        return on_card

    def put_into(self, target: GpuArray, source: np.ndarray) -> None:
        if Copier.suits(target):
            self.wait()  # The pool may have handed out memory that a queued kernel still uses.
            self.copier.upload(target, source)
        else:
            target.set(source)

    def sort(self, keys: GpuArray) -> None:
        """In place. CuPy's sort does not report a shortage of memory cleanly, so its room is tried first."""
        self.empty(keys.nbytes * 9 // 8, np.int8)
        keys.sort()

    def get_into(self, target: np.ndarray, source: GpuArray) -> None:
        if Copier.suits(source):
            self.wait()
            self.copier.download(target, source)
        elif target.flags.c_contiguous:
            source.get(out=target)
        else:
            target[...] = source.get()

    def launch(
        self, module: CudaModule, name: str, blocks: int, *arguments: Any, threads: int = THREADS, shared_bytes: int = 0
    ) -> None:
        """`shared_bytes` is each block's dynamic shared memory."""
        shape_and_arguments = (blocks,), (threads,), tuple(map(by_value, arguments))
        try:
            self._kernel(module, name, shared_bytes)(*shape_and_arguments, shared_mem=shared_bytes)
        except RuntimeError as error:
            if not self.is_shortage(error):
                raise
            # Loading a kernel takes memory too, and the driver cannot use what CuPy's pool holds free.
            self._cupy.get_default_memory_pool().free_all_blocks()
            self._kernel(module, name, shared_bytes)(*shape_and_arguments, shared_mem=shared_bytes)

    def trusts(self, family: str) -> bool:
        """Whether a family of kernels in selftest.py may be used. The first call compares it with the reference.

        Raises BackendDefectError for a faulty family that has no plainer kernel to give way to.
        """
        if family not in self.verdicts:
            with self._testing:
                if family not in self.verdicts:
                    self._self_test(family, self)
        if isinstance(verdict := self.verdicts[family], str):
            raise BackendDefectError(verdict)
        return verdict

    def trusting_only(self, families: Container[str]) -> "Device":
        """The same card for a self-test, which must reach the kernels that it is about."""
        trial = copy.copy(self)
        trial.trusts = families.__contains__  # type: ignore[assignment, method-assign]
        return trial

    def _kernel(self, module: CudaModule, name: str, shared_bytes: int) -> Callable[..., None]:
        kernel, allowed_bytes = self._kernels.get((module, name), (None, -1))
        if shared_bytes > allowed_bytes:
            with self._compiling:
                if module not in self._modules:
                    self._modules[module] = compile_module(module, self._cupy)
                kernel = self._modules[module].get_function(name)
                if shared_bytes > kernel.max_dynamic_shared_size_bytes:  # More than 48 KB must be asked for.
                    kernel.max_dynamic_shared_size_bytes = shared_bytes
                self._kernels[module, name] = kernel, shared_bytes
        return kernel

    def is_shortage(self, error: Exception) -> bool:
        """CuPy's pool and RMM raise a MemoryError. With no pool, and outside allocations, CUDA's own error comes."""
        cuda = self._cupy.cuda
        if isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
            return error.status == _OUT_OF_MEMORY
        return isinstance(error, MemoryError)


class _Activation(NamedTuple):
    device: Device
    cupy_device: Any

    def __enter__(self) -> None:
        try:
            self.cupy_device.__enter__()
        except RuntimeError as error:  # Starting CUDA on a card takes memory too.
            self._name_a_shortage(error)
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None:
                self.device.wait()  # The owner of an array may reuse it as soon as the call has ended.
                self._name_a_shortage(error)
        finally:
            self.cupy_device.__exit__(None, None, None)

    def _name_a_shortage(self, error: BaseException) -> None:
        if isinstance(error, RuntimeError) and self.device.is_shortage(error):
            raise MemoryError(f"{self.device.name} is out of memory: {error}") from None


def groups(count: int, size: int = THREADS) -> int:
    """How many groups of `size` it takes to cover `count`."""
    return -(-count // size)
