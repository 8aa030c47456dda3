"""What real CuPy and NVRTC can show with no GPU."""

import io
import re
from functools import cache
from importlib.util import find_spec

import pytest

from accel_knn.backends.cuda.source import CAPABILITY_TO_SCREEN, KERNELS, Module
from accel_knn.metrics import METRICS

from ...helpers import run_python

pytestmark = pytest.mark.skipif(not find_spec("cupy"), reason="CuPy and NVRTC are absent: install the extra test-cuda.")

_UNUSED_IN_A_HEADER = "--diag-suppress=177"
MODULES = [
    *map(Module, ["arrays", "encode", "select"]),
    *(Module("exact", name) for name in sorted({"minkowski", *(metric.name for metric in METRICS.values())})),
    *(Module("screen", name) for name in ["euclidean", "cosine", "hamming"]),
]


@cache
def compiled(module, target):
    """The code and the compiler's log, with the options that `cupy.RawModule` adds to ours."""
    from cupy.cuda.compiler import _NVRTCProgram

    options = (*module.options, "-ftz=true", f"-arch={target}", "--device-as-default-execution-space")
    program, log = _NVRTCProgram(module.text(), method="cubin" if target.startswith("sm") else "ptx"), io.StringIO()
    return program.compile((*options, "--ptxas-options=-v", _UNUSED_IN_A_HEADER), log)[0], log.getvalue()


def test_the_list_has_every_file():
    assert {module.file for module in MODULES} == {path.stem for path in KERNELS.glob("*.cu")}


@pytest.mark.parametrize(
    ("module", "capability"),
    [(m, sm) for m in MODULES for sm in (75, 80, 90, 120) if m.file != "screen" or sm >= CAPABILITY_TO_SCREEN],
    ids=lambda value: "-".join(filter(None, value)) if isinstance(value, Module) else f"sm_{value}",
)
def test_every_kernel_compiles_without_spills_or_warnings(module, capability):
    log = compiled(module, f"sm_{capability}")[1]
    assert log.count("Compiling entry function") == len(re.findall("^KERNEL", module.text(), re.MULTILINE))
    assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", log)) == {"0"}, log
    assert "warning" not in log


@pytest.mark.parametrize(
    "module", [Module("arrays"), Module("encode"), Module("exact", "cosine"), MODULES[-3]], ids=str
)
def test_no_value_is_flushed_or_fused(module):
    """The emulator cannot see either."""
    ptx = compiled(module, "compute_80")[0].decode()
    assert "cvt.f64.f32" in ptx
    assert not re.search(r"cvt\.ftz\.f64\.f32|fma\.rn\.f64|\b(add|sub|mul)\.f64", ptx)


def test_with_no_gpu_auto_works_and_the_name_says_why():
    printed = run_python(
        """
        import sys, accel_knn as ak
        from tests.backends.requests import HUGE
        print(ak.available_backends(), ak.backends.choose_backend("auto", HUGE).name, "cupy" in sys.modules)
        try:
            ak.search([[1.0]], [1.0], 1, backend="cupy")
        except ak.BackendUnavailableError as error:
            print(error)
        """,
        CUDA_VISIBLE_DEVICES="",
    )
    assert printed.startswith("['numpy', 'numba'] numba True") and "Install an NVIDIA driver" in printed


def test_cupy_has_all_that_the_emulator_imitates():
    import cupy

    from ...emulator import EmulatedCupy

    def compare(imitation, real):
        for name, value in vars(imitation).items():
            assert hasattr(real, name), name
            if hasattr(value, "__dict__") and not callable(value):
                compare(value, getattr(real, name))

    emulated = EmulatedCupy()
    compare(emulated.cuda, cupy.cuda)
    names = [name for name in dir(emulated.empty(1, "f4")) if not name.startswith("_") or "dlpack" in name]
    assert all(hasattr(cupy.ndarray, name) for name in names)
