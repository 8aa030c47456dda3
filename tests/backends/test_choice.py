import pytest

import accel_knn as ak
from accel_knn import backends

from ..helpers import run_python


def test_both_cpu_backends_are_available():
    assert ak.available_backends()[:2] == ["numpy", "numba"]


def test_auto_takes_numba_for_a_large_job_or_many_small_ones(monkeypatch):
    monkeypatch.setattr(backends, "_work_offered", 0)
    names = [backends.choose_backend("auto", 3e7).name for _ in range(4)]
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
