"""What real CuPy and NVRTC can show with no GPU.

The modules and arguments are those of the self-tests' launches on the emulator, so no list of kernels is kept here.
"""

import re
import struct
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest

from accel_knn.backends import load_backend
from accel_knn.backends.cuda.compiler import machine_code
from accel_knn.backends.cuda.device import Device
from accel_knn.backends.cuda.formula import translate
from accel_knn.backends.cuda.selftest import FAMILIES, find_fault
from accel_knn.backends.cuda.source import ARRAYS, KERNELS, CudaModule
from accel_knn.backends.cuda.structs import Packed, by_value
from accel_knn.metrics import METRICS, metric_named

from ...gpus import use_gpu
from ...helpers import run_python

pytestmark = pytest.mark.skipif(not find_spec("cupy"), reason="CuPy and NVRTC are absent: install the extra test-cuda.")

CAPABILITIES = [75, 80, 90, 120]
KERNEL_NAMES = re.compile(r"^KERNEL\S*\s(\w+)\(", re.MULTILINE)
_UNUSED_IN_A_HEADER = "--diag-suppress=177"

# For static assertions about a kernel's parameters. NVRTC has no standard library, and spells offsetof its own way.
LAYOUT_TOOLS = """
template <int N, class Function> struct Parameter;
template <class First, class... Rest> struct Parameter<0, void(First, Rest...)> { typedef First Type; };
template <int N, class First, class... Rest>
struct Parameter<N, void(First, Rest...)> : Parameter<N - 1, void(Rest...)> {};
template <class T> struct KindOf { static constexpr char KIND = '?'; };
template <class T> struct KindOf<const T> : KindOf<T> {};
template <class T> struct KindOf<T*> { static constexpr char KIND = 'p'; };
template <class T> struct KindOf<T* __restrict__> : KindOf<T*> {};
template <> struct KindOf<double> { static constexpr char KIND = 'd'; };
template <> struct KindOf<long long> { static constexpr char KIND = 'i'; };
template <> struct KindOf<unsigned long long> : KindOf<long long> {};
"""


def describe(argument, path=""):
    """Each eight-byte word of an argument, as its field's name and its kind. A plain tuple's fields have no names."""
    if isinstance(argument, Packed):
        argument = argument.fields
    if isinstance(argument, tuple):
        is_named = path is not None and hasattr(argument, "_fields")
        paths = [f"{path}.{name}" for name in argument._fields] if is_named else [None] * len(argument)
        return tuple(word for field, each in zip(argument, paths, strict=True) for word in describe(field, each))
    return ((path, "d" if isinstance(argument, float) else "i" if isinstance(argument, int | np.integer) else "p"),)


@cache
def launches_on(capability):
    """For each module that the self-tests use on such a card, its kernels with the layouts of their arguments."""
    modules = {}
    launch = Device.launch

    def record(device, module, name, blocks, *arguments, **options):
        assert [by_value(each).nbytes for each in arguments] == [8 * len(describe(each)) for each in arguments]
        modules.setdefault(module, set()).add((name, tuple(map(describe, arguments))))
        launch(device, module, name, blocks, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        use_gpu("emulated", "launches", patch).capability = capability
        patch.setattr(Device, "launch", record)
        device = load_backend("cupy").device
        for name, family in FAMILIES.items():
            for case in (family.case, *family.variants):
                assert find_fault(name, case, device) is None
    return modules


def layout_assertions(launches):
    lines = [LAYOUT_TOOLS]
    for kernel, arguments in sorted(launches, key=repr):
        for number, words in enumerate(arguments):
            address = f"((Parameter<{number}, decltype({kernel})>::Type*)0)"
            for place, (path, kind) in enumerate(words):
                if path is not None:
                    field = f"{address}->{path[1:]}" if path else None
                    field_type = f"decltype({field})" if path else f"Parameter<{number}, decltype({kernel})>::Type"
                    at_offset = f" && __INTADDR__(&{field}) == {8 * place}" if path else ""
                    what = f"{kernel}: parameter {number}{path} differs from the host's"
                    lines.append(f"""static_assert(KindOf<{field_type}>::KIND == '{kind}'{at_offset}, "{what}");""")
    return "\n".join(lines)


def options_for(module, target):
    """Ours, and those that `cupy.RawModule` adds."""
    return (*module.options, "-ftz=true", f"-arch={target}", "--device-as-default-execution-space")


def build(module, capability, launches=()):
    """The cubin and the compiler's log. It fails if a field of these launches is not where the kernel has it."""
    from cupy.cuda import nvrtc

    options = (*options_for(module, module.architecture or f"sm_{capability}"), _UNUSED_IN_A_HEADER)
    return machine_code(module.text() + layout_assertions(launches), (*options, "--ptxas-options=-v"), nvrtc)


def parameters_in(cubin):
    """Each kernel's parameters as (offset, size), from the records of the ELF file by which the driver fills them."""
    table, count, names_section = struct.unpack_from("<Q12xHH", cubin, 40)
    sections = [struct.unpack_from("<I20xQQ", cubin, table + 64 * number) for number in range(count)]
    found = {}
    for name_start, place, size in sections:
        name = cubin[sections[names_section][1] + name_start :].partition(b"\0")[0].decode()
        parameters, end = {}, place + size
        while name.startswith(".nv.info.") and place < end:
            form, attribute, length = struct.unpack_from("<BBH", cubin, place)
            if attribute == 0x17:  # EIATTR_KPARAM_INFO
                number, offset, bits = struct.unpack_from("<4xHHI", cubin, place + 4)
                parameters[number] = offset, bits >> 18
            place += 4 + length * (form == 4)  # Only this form has a body.
        if parameters:
            found[name.removeprefix(".nv.info.")] = [parameters[number] for number in sorted(parameters)]
    return found


# These wait for memory, so more threads gain them more than a few spilled registers lose.
MOST_SPILLED_BYTES = {"start": 128, "finish": 128, "finish_by_warp": 128}


def assert_compiles_cleanly(module, capability, launches=()):
    cubin, log = build(module, capability, launches)
    stack_bytes = dict(re.findall(r"Function properties for (\w+)\D+(\d+) bytes stack frame", log))
    assert stack_bytes and "warning" not in log, log
    assert all(int(size) <= MOST_SPILLED_BYTES.get(kernel, 0) for kernel, size in stack_bytes.items()), log
    parameters = parameters_in(cubin)
    assert set(parameters) == set(KERNEL_NAMES.findall(module.text()))
    for kernel, arguments in launches:
        sizes = [8 * len(words) for words in arguments]
        assert parameters[kernel] == [(sum(sizes[:number]), size) for number, size in enumerate(sizes)], kernel


def ptx_of(module, capability):
    from cupy.cuda.compiler import _NVRTCProgram

    return _NVRTCProgram(module.text()).compile(options_for(module, f"compute_{capability}"))[0].decode()


@pytest.mark.parametrize("file", sorted(path.stem for path in KERNELS.glob("*.cu")))
@pytest.mark.parametrize("capability", CAPABILITIES, ids="sm_{}".format)
def test_every_kernel_compiles_into_its_registers_and_has_the_hosts_parameters(capability, file):
    for module, launches in launches_on(capability).items():
        if module.file == file:
            assert_compiles_cleanly(module, capability, launches)


def test_the_self_tests_reach_every_kernel():
    """So none escapes the test above. A new kernel needs a case in selftest.py."""
    written = {name for path in KERNELS.glob("*.cu*") for name in KERNEL_NAMES.findall(path.read_text())}
    assert written == {name for each in (80, 90) for found in launches_on(each).values() for name, _ in found}


@pytest.mark.parametrize(
    ("sound", "faulty", "message"),
    [
        ("int64 rows, columns, row_stride", "int64 columns, rows, row_stride", r"parameter 0\.rows differs"),
        ("double largest, Faults", "float largest, Faults", "find_faults: parameter 1 differs"),
        ("type, item_bytes;", "type, item_bytes, more;", r"\(0, 64\)"),
    ],
)
def test_a_parameter_that_differs_from_the_hosts_is_caught(monkeypatch, sound, faulty, message):
    launches, text = launches_on(90)[ARRAYS], ARRAYS.text()
    monkeypatch.setattr(CudaModule, "text", lambda module: text.replace(sound, faulty))
    with pytest.raises((RuntimeError, AssertionError), match=message):
        assert_compiles_cleanly(ARRAYS, 90, launches)


@pytest.mark.parametrize("name", sorted({"minkowski", *(metric.name for metric in METRICS.values())}))
def test_every_formula_compiles(name):
    metric = metric_named(name, 3.0 if name == "minkowski" else None)
    assert_compiles_cleanly(CudaModule("exact", translate(metric).header), 90)


@pytest.mark.parametrize(("capability", "multiplies"), [(90, True), (120, False)])
def test_the_one_bit_product_is_used_only_where_the_card_has_it(capability, multiplies):
    of_bits = [each for each in launches_on(capability) if "typedef unsigned Value" in each.formula]
    assert any(".b1.b1" in ptx_of(each, capability) for each in of_bits if not each.architecture) == multiplies


def test_no_value_is_flushed_or_fused():
    """The emulator cannot see either."""
    cosine = translate(metric_named("cosine")).header
    for module in launches_on(80):
        if module.formula in ("", cosine) and "matrix" not in module.file:
            assert not re.search(r"cvt\.ftz\.f64\.f32|fma\.rn\.f64|\b(add|sub|mul)\.f64", ptx_of(module, 80)), (
                module.file
            )
    assert "cvt.f64.f32" in ptx_of(ARRAYS, 80)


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
