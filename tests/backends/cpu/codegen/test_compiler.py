import re
import shutil

import llvmlite.binding as llvm
import numpy as np
import pytest

from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.codegen.compiler import target_machine
from accel_knn.backends.cpu.codegen.rows import RowLayout
from accel_knn.backends.cpu.codegen.tiles import PanelShape
from accel_knn.backends.cpu.kernels import exact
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
        machine = target_machine(code.isa, f"{'x86_64' if code.isa in isa.X86 else 'aarch64'}-unknown-linux-gnu")
    except RuntimeError:
        pytest.skip("this LLVM lacks the target")
    return machine.emit_assembly(llvm.parse_assembly(str(code.module)))


def screen_assembly(screen, name):
    metric = HAMMING if screen is PopcountScreen else EUCLIDEAN
    shape = PanelShape.fitting(64, screen.lane_dtype, metric, SETS[name])
    return assembly(screen_function.__wrapped__(screen, metric, RowLayout(screen.lane_dtype), shape, False, SETS[name]))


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
    import accel_knn as ak
    from accel_knn.backends.cpu.kernels.selection import _select
    found = ak.top_k([[3.0, 1.0, 2.0]], 2, backend="numba")
    print(found.indices.tolist(), "loaded" if _select.stats.cache_hits else "compiled")
"""


def test_the_cache_is_used_and_survives_damage(tmp_path):
    def select():
        return run_python(SELECT, ACCEL_KNN_CACHE_DIR=str(tmp_path))

    assert select() == "[[1, 2]] compiled"
    (file,) = tmp_path.iterdir()
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 0xFF
    file.write_bytes(content)
    assert select() == "[[1, 2]] compiled"
    assert select() == "[[1, 2]] loaded"


def test_an_unwritable_cache_costs_time_only(tmp_path):
    (tmp_path / "file").touch()
    assert run_python(SELECT, ACCEL_KNN_CACHE_DIR=str(tmp_path / "file" / "cache")) == "[[1, 2]] compiled"


def test_other_source_or_another_cpu_misses_the_cache(tmp_path):
    shutil.copytree(ROOT / "accel_knn", tmp_path / "accel_knn")

    def select(**environment):
        code = f"\n    import sys; sys.path.insert(0, {str(tmp_path)!r}){SELECT}"
        return run_python(code, ACCEL_KNN_CACHE_DIR=str(tmp_path / "cache"), **environment).split()[-1]

    assert select() == "compiled"
    assert select(NUMBA_CPU_NAME="generic") == "compiled"
    with (tmp_path / "accel_knn/backends/cpu/kernels/selection.py").open("a") as its_file:
        its_file.write("# changed\n")
        its_file.flush()
        assert select() == "loaded"
        its_file.write("sink.py_func.__defaults__ = (0,)\n")
    assert select() == "compiled"


def test_a_numba_without_a_private_name_that_we_use_costs_one_warning():
    printed = run_python("""
        import warnings, numba.core.compiler, accel_knn as ak
        from tests.thresholds import tuning
        del numba.core.compiler.CompileResult._rebuild
        tuning.seconds_to_load_numba, tuning.reference_seconds_per_call = 0, 1
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert "numba" not in ak.available_backends()
            print(*(ak.search([[0], [2]], [1.5], 1).indices for _ in range(3)), len(caught), caught[0].message)
    """)
    assert printed.startswith("[1] [1] [1] 1 Using another back end. accel_knn does not work with Numba")


@pytest.mark.parametrize("name", SETS)
def test_cells_compile_for_every_instruction_set(name):
    several = vector_code.queries_scored_together(SETS[name])
    text = assembly(vector_code.score_cell_function.__wrapped__(2, several, SETS[name]))
    assert not re.search(r"\bbl\b|\bcall", text)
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
