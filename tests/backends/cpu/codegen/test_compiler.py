import pkgutil
import re
import shutil
from importlib import import_module
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
import pytest

from accel_knn.backends import cpu
from accel_knn.backends.cpu.codegen import isa, machine_code
from accel_knn.backends.cpu.codegen.compiler import Kernel, call, kernel, read_only
from accel_knn.backends.cpu.codegen.machine_code import target_machine
from accel_knn.backends.cpu.codegen.rows import RowLayout
from accel_knn.backends.cpu.codegen.tiles import PanelShape
from accel_knn.backends.cpu.kernels import exact, selection, sorting
from accel_knn.backends.cpu.kernels.exact import ExactCall
from accel_knn.backends.cpu.screens.floats import Float32Screen, Float64Screen
from accel_knn.backends.cpu.screens.int8 import Int8Screen
from accel_knn.backends.cpu.screens.loop import screen_function
from accel_knn.backends.cpu.screens.popcount import PopcountScreen
from accel_knn.backends.cpu.sources.cells import vector_code
from accel_knn.metrics import EUCLIDEAN, HAMMING

from ....helpers import ROOT, run_python

SETS = {each.name: each for each in isa.X86 + isa.ARM}


def assembly(code):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        triple = f"{'x86_64' if code.isa in isa.X86 else 'aarch64'}-unknown-linux-gnu"
        machine = target_machine([f"+{feature}" for feature in code.isa.features], triple)
    except RuntimeError:
        pytest.skip("this LLVM lacks the target")
    return machine.emit_assembly(llvm.parse_assembly(str(code.module)))


def screen_assembly(screen, name):
    metric = HAMMING if screen is PopcountScreen else EUCLIDEAN
    shape = PanelShape.fitting(64, screen.lane_dtype, metric, SETS[name])
    return assembly(
        screen_function.__wrapped__(screen, metric, RowLayout(screen.lane_dtype), shape, False, False, SETS[name])
    )


@pytest.mark.parametrize(
    ("name", "screen", "wanted", "forbidden"),
    [
        ("baseline", Float32Screen, r"\bmulps", "ymm|zmm"),
        ("avx2", Float32Screen, r"vfmadd\d+ps.*ymm", r"zmm|mm1[6-9]|%k\d"),
        ("avx2", Int8Screen, r"vpmaddubsw.*ymm", r"zmm|mm1[6-9]|%k\d|vpdp"),
        ("avx_vnni", Int8Screen, r"vpdpbusd.*ymm", r"zmm|mm1[6-9]|%k\d"),
        ("neon_dot", Int8Screen, r"sdot", r"\bbl\b"),
        ("avx512", PopcountScreen, r"vpshufb.*zmm", "vpopcnt"),
        ("avx512_vnni", Int8Screen, r"vpdpbusd.*zmm", "call"),
        ("avx512_vpopcnt", PopcountScreen, r"vpopcntd.*zmm", "call"),
        ("neon", Float32Screen, r"fmla.*\.4s", r"\bbl\b"),
        ("neon", PopcountScreen, r"cnt.*\.16b", r"\bbl\b"),
    ],
)
def test_tiles_use_their_instruction_set_and_no_other(name, screen, wanted, forbidden):
    text = screen_assembly(screen, name)
    assert len(re.findall(wanted, text)) >= SETS[name].tile_rows * SETS[name].tile_vectors
    assert not re.search(forbidden, text)


@pytest.mark.parametrize("name", SETS)
def test_exact_arithmetic_is_never_fused(name):
    measuring = exact.exact_distances.__wrapped__(EUCLIDEAN, np.dtype("f8"), RowLayout(np.dtype("f4")), SETS[name])
    for text in (assembly(measuring), screen_assembly(Float64Screen, name)):
        assert re.search("mulpd|fmul", text) and not re.search("fmadd|fmla", text)


SELECT = """
    import sys, accel_knn as ak
    found = ak.top_k([[3.0, 1.0, 2.0]], 2, backend="numba")
    print(found.indices.tolist(), "compiled" if "numba" in sys.modules else "loaded")
"""


def test_the_cache_is_used_and_survives_damage(tmp_path):
    def select():
        return run_python(SELECT, ACCEL_KNN_CACHE_DIR=str(tmp_path))

    assert select() == "[[1, 2]] compiled"
    (file,) = tmp_path.glob("_select*")
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 0xFF
    file.write_bytes(content)
    assert select() == "[[1, 2]] compiled"
    assert select() == "[[1, 2]] loaded"


def test_an_unwritable_cache_costs_time_only(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(SELECT, ACCEL_KNN_CACHE_DIR=str(tmp_path / "file" / "cache")) == "[[1, 2]] compiled"


def test_a_release_in_a_zip_file_caches_nothing(tmp_path):
    archive = shutil.make_archive(tmp_path / "release", "zip", ROOT, "accel_knn")
    code = f"\n    import sys; sys.path.insert(0, {archive!r}){SELECT}"
    assert run_python(code, ACCEL_KNN_CACHE_DIR=str(tmp_path / "cache")) == "[[1, 2]] compiled"
    assert not (tmp_path / "cache").exists()


def test_a_kernel_s_key_covers_what_is_compiled_into_it_and_the_cpu(monkeypatch):
    def key():
        return machine_code.cache_file("kernel", selection._select.function)

    keys = [key()]
    monkeypatch.setattr(selection, "_WORK_PER_ENTRY", 1)  # which only Python reads
    assert key() == keys[0]
    for change in [
        (selection, "_RUN", 32),
        (sorting, "after", sorting.insert),  # a helper's helper, in another module
        (selection.sink, "options", {"fastmath": True}),
        (machine_code, "host_cpu", lambda: ("generic", [])),
    ]:
        monkeypatch.setattr(*change)
        keys.append(key())
    assert None not in keys and len(set(keys)) == len(keys)


def test_every_kernel_can_be_cached():
    modules = [import_module(each.name) for each in pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}.")]
    kernels = [each for module in modules for each in vars(module).values() if isinstance(each, Kernel)]
    assert len(kernels) > 20 and all(machine_code.cache_file("kernel", each.function) for each in kernels)


def test_vector_code_is_cached_until_any_source_changes(tmp_path):
    shutil.copytree(ROOT / "accel_knn", tmp_path / "accel_knn")
    program = f"""
        import sys; sys.path.insert(0, {str(tmp_path)!r})
        import numpy as np
        from accel_knn.backends.cpu.codegen import isa, machine_code
        from accel_knn.backends.cpu.kernels.exact import lengths_of
        machine_code.parse = lambda *given, real=machine_code.parse: print("compiled") or real(*given)
        print(lengths_of(np.array([[3.0, 4.0]]), isa.current(), None))
    """

    def measure():
        return run_python(program, ACCEL_KNN_CACHE_DIR=str(tmp_path / "cache")).split()

    assert [measure(), measure()] == [["compiled", "[5.]"], ["[5.]"]]
    with (tmp_path / "accel_knn/metrics/norms.py").open("a") as file:
        file.write("Euclidean.distance = lambda self, total: total\n")
    assert measure() == ["compiled", "[25.]"]


class Corner(NamedTuple):
    values: np.ndarray
    place: tuple


@kernel
def read_corner(corner, scale, is_wanted):
    return corner.values[corner.place] * scale, len(corner.values), is_wanted


def test_a_kernel_tells_its_arguments_types_apart():
    grid = np.arange(12.0).reshape(3, 4)
    for _ in range(2):
        for values in (
            grid,
            grid.T,
            grid[::-1],
            grid.astype("f4"),
            grid.astype("i8"),
            read_only(grid),
            grid.view(np.memmap),
        ):
            assert read_corner(Corner(values, (1, 2)), 2, True) == (2 * values[1, 2], len(values), True)
        assert read_corner(Corner(grid[0], (-1,)), np.float32(0.5), np.False_) == (1.5, 4, False)
        for unfit in (grid.astype(grid.dtype.newbyteorder()), grid.tolist()):
            with pytest.raises(TypeError, match="A kernel cannot take"):
                read_corner(Corner(unfit, (1, 2)), 2, True)


def test_a_call_that_does_not_match_the_declared_parameters_is_refused():
    def one_too_few(function, pairs):
        call(function, ExactCall(0, 0, pairs, 0))

    def a_float_for_a_count(function, pairs):
        call(function, ExactCall(0, 0, pairs, 0.5, pairs))

    def unnamed(function, pairs):
        call(function, (0, 0, pairs, 0, pairs))

    function = exact.exact_distances(EUCLIDEAN, np.dtype("f8"), RowLayout(np.dtype("f8")), isa.current())
    for caller, cause in [(one_too_few, "distances"), (a_float_for_a_count, "given float64"), (unnamed, "named tuple")]:
        with pytest.raises(Exception, match=cause):
            kernel(caller)(function.address, np.zeros(2))
    with pytest.raises(TypeError, match="takes a ExactCall"):
        function.call((0, 0, 0, 0, 0))


def test_a_numba_without_a_private_name_that_we_use_costs_one_warning(tmp_path):
    program = """
        import warnings, numba.core.codegen, accel_knn as ak
        from accel_knn.backends.choice import providers
        del numba.core.codegen.JITCodeLibrary
        providers.SECONDS_TO_LOAD_NUMBA, providers.REFERENCE_SECONDS_PER_CALL = 0, 1
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert "numba" not in ak.available_backends()
            print(*(ak.search([[0], [2]], [1.5], 1).indices for _ in range(3)), len(caught), caught[0].message)
    """
    printed = run_python(program, ACCEL_KNN_CACHE_DIR=str(tmp_path))
    assert printed.startswith("[1] [1] [1] 1 Using another back end. The installed Numba does not work")


@pytest.mark.parametrize("name", SETS)
def test_cells_compile_for_every_instruction_set(name):
    several = vector_code.queries_scored_together(SETS[name])
    text = assembly(vector_code.score_cell_function.__wrapped__(2, several, SETS[name]))
    assert not re.search(r"\t(bl|call\w*)\t", text)
    assert ("avx" in name) <= (len(re.findall("vpmaddwd|vpdpwssd", text)) >= 8)


def test_bounds_checks_are_compiled_in_on_request_and_cached_apart(tmp_path):
    code = """
        import numpy as np
        from accel_knn.backends.cpu.kernels.selection import _select
        try:  # The view has no room for the columns, but the memory behind it does.
            print(_select(np.ones((1, 3)), np.empty(2), np.empty((1, 2), int)[:0], np.zeros(1, bool)))
        except IndexError:
            print("caught")
    """
    assert run_python(code, ACCEL_KNN_CACHE_DIR=str(tmp_path), NUMBA_BOUNDSCHECK="0") == "True"
    assert run_python(code, ACCEL_KNN_CACHE_DIR=str(tmp_path), NUMBA_BOUNDSCHECK="1") == "caught"
