import os

import numpy as np
import pytest

import accel_knn as ak
from accel_knn import backends
from accel_knn.backends import cuda
from accel_knn.backends.cuda.selftest import self_test
from accel_knn.runtime.tuning import tuning

from ..helpers import assert_same, by_full_sort, normal, run_python


def test_both_cpu_backends_are_available():
    assert ak.available_backends()[:2] == ["numpy", "numba"]


def test_auto_takes_numba_for_a_large_job_or_many_small_ones(monkeypatch):
    monkeypatch.setattr(backends, "_work_offered", 0)
    names = [backends.choose_backend("auto", 6e7).name for _ in range(4)]
    assert names == ["numpy", "numpy", "numpy", "numba"]


def test_the_environment_sets_what_auto_means(monkeypatch):
    monkeypatch.setenv("ACCEL_KNN_BACKEND", "numpy")
    assert backends.choose_backend("auto", 1e15).name == "numpy"
    assert backends.choose_backend("numba", 1).name == "numba"


@pytest.mark.parametrize("variable", ["ACCEL_KNN_BACKEND", "ACCEL_KNN_ISA"])
def test_a_mistyped_variable_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "fast")
    with pytest.raises(ValueError, match=f"Unknown {variable} 'fast'. Choose from"):
        backends.choose_backend("auto", 1e9)


@pytest.mark.parametrize(
    ("sabotage", "cure"),
    [("sys.modules['numba'] = None", "pip install"), ("os.environ['NUMBA_DISABLE_JIT'] = '1'", "NUMBA_DISABLE_JIT")],
)
def test_without_numba_auto_works_and_the_name_raises(sabotage, cure):
    printed = run_python(f"""
        import os, sys
        {sabotage}
        import accel_knn as ak
        print(ak.available_backends(), ak.backends.choose_backend("auto", 1e15).name)
        try:
            ak.search([[1.0]], [1.0], 1, backend="numba")
        except ak.BackendUnavailableError as error:
            print(error)
    """)
    assert printed.startswith("['numpy'] numpy") and cure in printed


@pytest.fixture
def fresh_process(emulator, monkeypatch):
    """An emulated GPU that nothing has used or tested yet."""
    monkeypatch.setattr(cuda, "self_test", self_test)
    monkeypatch.setattr(backends, "_work_offered_to_gpu", 0)
    monkeypatch.setattr(backends, "_warned_of_self_test", False)
    return emulator


def test_auto_takes_the_gpu_once_the_work_repays_loading_it(fresh_process):
    assert [backends.choose_backend("auto", 4e11, 1e6).name for _ in range(2)] == ["numba", "numba"]
    assert not fresh_process.launches
    assert backends.choose_backend("auto", 4e11, 1e6).name == "cupy"
    tested = fresh_process.launches.copy()
    assert {"fill_matrix", "scan_entries", "scan_exactly", "screen", "refine", "merge", "pack_bits"} <= set(tested)
    jobs = [(3e9, 1e6), (1e9, 1e6), (1e12, 9e9), (1e12, 2e10)]
    assert [backends.choose_backend("auto", *job).name for job in jobs] == ["cupy", "numba", "cupy", "numba"]
    assert fresh_process.launches == tested


def test_auto_counts_an_indexs_rows_only_until_they_are_on_the_card(emulator, monkeypatch):
    for name in ("_WORK_THAT_REPAYS_CUPY", "_WORK_THAT_REPAYS_LAUNCHES"):
        monkeypatch.setattr(backends, name, 0)
    monkeypatch.setattr(backends, "_WORK_THAT_REPAYS_A_BYTE", 10)
    monkeypatch.setattr(tuning, "fast_path_values", 0)
    index, used_gpu = ak.Index(normal(2000, 16)), []
    for count in (5, 80, 5):
        emulator.launches.clear()
        index.search(normal(count, 16), 1)
        used_gpu.append(bool(emulator.launches))
    assert used_gpu == [False, True, True]


def test_auto_leaves_host_data_off_a_card_with_no_screen(emulator):
    emulator.capability = 75
    assert backends.choose_backend("auto", 1e15, 0).name == "numba"
    assert backends.choose_backend("auto", 1, card=0).name == "cupy"


def test_a_card_older_than_the_kernels_is_refused(emulator):
    emulator.capability = 70
    with pytest.raises(ak.BackendUnavailableError, match="sm_70, and the kernels need sm_75"):
        backends.choose_backend("cupy", 1)


@pytest.mark.parametrize(
    ("sound", "broken", "message"),
    [
        ("return row.ones - 2 * dot <", "return row.ones - dot <", "Hamming scan gave a wrong answer"),
        ("fill_matrix(", "fill_matrix(mistyped ", "matrix kernel cannot run"),
    ],
)
def test_after_a_failed_self_test_auto_warns_once_and_the_name_raises(fresh_process, sound, broken, message):
    fresh_process.edit_source = lambda code: code.replace(sound, broken)
    data = normal(50, 9)
    with pytest.warns(RuntimeWarning, match=f"Using the CPU.*{message}"):
        assert backends.choose_backend("auto", 1e15, 0).name == "numba"
    assert_same(ak.search(fresh_process.asarray(data), None, 3), by_full_sort(data, None, 3))  # a warning would fail
    with pytest.raises(ak.BackendUnavailableError, match=message):
        ak.search(data, None, 3, backend="cupy")
    assert "cupy" not in ak.available_backends()


def test_a_card_that_is_full_is_tested_again_later(fresh_process):
    fresh_process.refuses = lambda size: True
    with pytest.raises(ak.BackendUnavailableError, match="out of memory"):
        backends.choose_backend("cupy", 1)
    fresh_process.refuses = lambda size: False
    assert backends.choose_backend("cupy", 1).describe() == "CuPy (emulated), Emulated GPU (sm_90, 9 GB)"


def test_without_cupy_auto_works_and_the_name_says_what_to_install():
    printed = run_python("""
        import sys
        sys.modules["cupy"] = None
        import accel_knn as ak
        print(ak.backends.choose_backend("auto", 1e15, 0).name)
        try:
            ak.search([[1.0]], [1.0], 1, backend="cupy")
        except ak.BackendUnavailableError as error:
            print(error)
    """)
    assert printed.startswith("numba") and "pip install '.[cuda12]'" in printed


def test_a_forked_child_has_the_cpu_only(emulator, monkeypatch):
    data = normal(50, 9)
    on_card, parent = ak.Index(emulator.asarray(data)), os.getpid()
    monkeypatch.setattr(os, "getpid", lambda: parent + 1)
    assert backends.choose_backend("auto", 1e15, 0).name == "numba"
    for call in (lambda: ak.search(data, None, 1, backend="cupy"), lambda: on_card.search(np.ones(9), 1)):
        with pytest.raises(ak.BackendUnavailableError, match=r"forked.*spawn"):
            call()
