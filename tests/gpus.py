"""The GPUs that tests can run on: the emulator, and a real card where there is one."""

import ctypes
import sys
import zlib

import pytest

from accel_knn.backends import PROVIDERS
from accel_knn.backends.cuda import device, provider

from .emulator import EmulatedCupy
from .emulator.build import CACHE, COMPILER


def _has_card():
    """Asks the driver, since importing CuPy takes a second."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


GPUS = ["emulated", *["hardware"] * _has_card()]
_ON_HARDWARE = {}  # The loaded cards are kept from test to test, with their compiled kernels.

TINY_GPU_PIECES = {
    "gpu_buffer_bytes": 100_000,
    "gpu_largest_capacity": 128,
    "gpu_pairs_per_lot": 500,
    "gpu_exact_terms_per_launch": 2**20,
    "gpu_fewest_queries_by_warp": 8,
    "gpu_pairs_that_repay_a_tree": 0,
    "gpu_queries_that_repay_a_tree": 1,
    "gpu_queries_that_repay_slices": 1,
}


def trust_untested(family, device):
    device.verdicts[family] = True


def use_gpu(name, test, monkeypatch):
    """Make backend="cupy" mean that GPU, and return its CuPy. Each test has its own repeatable thread schedules."""
    # The self-test has tests of its own. Here it would slow every test, and let one faulty kernel fail them all.
    monkeypatch.setattr(provider, "self_test", trust_untested)
    monkeypatch.setattr(PROVIDERS["cupy"].provider, "_backends", _ON_HARDWARE if name == "hardware" else {})
    if name == "hardware":
        return pytest.importorskip("cupy")
    if not COMPILER:
        pytest.skip("The GPU emulator needs a C++ compiler.")
    cupy = EmulatedCupy(seed=zlib.crc32(test.encode()))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(CACHE))
    # Real CuPy leaves this to load lazily. Hypothesis looks into every module, and would load it onto the stand-in.
    monkeypatch.delitem(sys.modules, "cupyx", raising=False)
    monkeypatch.setattr(device, "_process_with_cuda", None)
    return cupy
