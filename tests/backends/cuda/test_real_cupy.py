"""What real CuPy and NVRTC can show with no GPU."""

import io
import re
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest

from accel_knn.backends.cuda import matrices, operands, screens
from accel_knn.backends.cuda.source import ARRAYS, CAPABILITY_TO_SCREEN, ENCODE, KERNELS, SELECT
from accel_knn.metrics import METRICS, metric_named

from ...helpers import run_python

pytestmark = pytest.mark.skipif(not find_spec("cupy"), reason="CuPy and NVRTC are absent: install the extra test-cuda.")

_UNUSED_IN_A_HEADER = "--diag-suppress=177"
ROWS = np.zeros((1, 128), np.float32)
FORMULAS = sorted({"minkowski", *(metric.name for metric in METRICS.values())})
SCREENED = ["euclidean", "cosine", "inner_product", "hamming", "jaccard"]


def module_for(file, name, capability):
    if name is None:
        return {module.file: module for module in (ARRAYS, ENCODE, SELECT)}[file]
    metric = metric_named(name, 3.0 if name == "minkowski" else None)
    if file == "exact":
        return screens.exact_module(metric)
    if file == "matrix":
        return matrices.float32_module(ROWS, ROWS, metric, ROWS)
    return screens.screen_module(file, metric, operands.screen_bound(ROWS, metric, can_screen=True), capability)


UNSCREENED_MODULES = [
    *((file, None) for file in ["arrays", "encode", "select"]),
    *(("exact", name) for name in ["euclidean", "minkowski", "hamming"]),
    ("matrix", "euclidean"),
]
SCREEN_MODULES = [
    *(("screen", name) for name in SCREENED if name != "cosine"),
    ("int8_survivors", "cosine"),
    ("bit_survivors", "jaccard"),
]
# These repeat a file above with another formula, so one architecture is enough.
OTHER_FORMULAS = [
    *(("exact", name) for name in FORMULAS),
    *(("matrix", name) for name in ["manhattan", "chebyshev", "cosine", "inner_product"]),
    *(("int8_survivors", name) for name in ["euclidean", "inner_product"]),
    ("bit_survivors", "hamming"),
]
BUILDS = dict.fromkeys(
    [(*module, sm) for module in UNSCREENED_MODULES for sm in (75, 80, 90, 120)]
    + [(*module, sm) for module in SCREEN_MODULES for sm in (CAPABILITY_TO_SCREEN, 90, 120)]
    + [(*module, 90) for module in OTHER_FORMULAS]
)


@cache
def compiled(module, target):
    """The code and the compiler's log, with the options that `cupy.RawModule` adds to ours."""
    from cupy.cuda.compiler import _NVRTCProgram

    options = (*module.options, "-ftz=true", f"-arch={target}", "--device-as-default-execution-space")
    program, log = _NVRTCProgram(module.text(), method="cubin" if target.startswith("sm") else "ptx"), io.StringIO()
    return program.compile((*options, "--ptxas-options=-v", _UNUSED_IN_A_HEADER), log)[0], log.getvalue()


def test_the_list_has_every_file():
    assert {file for file, _, _ in BUILDS} == {path.stem for path in KERNELS.glob("*.cu")}


@pytest.mark.parametrize(("file", "metric", "capability"), BUILDS)
def test_every_kernel_compiles_without_spills_or_warnings(file, metric, capability):
    module = module_for(file, metric, capability)
    log = compiled(module, f"sm_{capability}")[1]
    assert log.count("Compiling entry function") == len(re.findall("^KERNEL", module.text(), re.MULTILINE))
    assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", log)) == {"0"}, log
    assert "warning" not in log


@pytest.mark.parametrize(("capability", "multiplies"), [(90, True), (100, False)])
def test_the_one_bit_product_is_used_only_where_the_card_has_it(capability, multiplies):
    ptx = compiled(module_for("screen", "hamming", capability), f"compute_{capability}")[0].decode()
    assert ("mma.sync" in ptx) == multiplies


@pytest.mark.parametrize(
    ("file", "metric"), [("arrays", None), ("encode", None), ("exact", "cosine"), ("int8_survivors", "cosine")]
)
def test_no_value_is_flushed_or_fused(file, metric):
    """The emulator cannot see either."""
    ptx = compiled(module_for(file, metric, 80), "compute_80")[0].decode()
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
