import os

import numpy as np
import pytest

import accel_knn as ak
from accel_knn import backends
from accel_knn.backends import PROVIDERS, choose_backend, load_backend
from accel_knn.backends.choice.chooser import Chooser
from accel_knn.backends.cuda import provider
from accel_knn.backends.cuda.selftest import self_test

from ...helpers import METRICS, assert_same, normal, run_python
from ..requests import HUGE, TINY, request


def chosen(job):
    return choose_backend("auto", job).name


def test_both_cpu_backends_are_available():
    assert ak.available_backends()[:2] == ["numpy", "numba"]


def test_auto_loads_numba_for_many_small_jobs_and_not_for_one():
    printed = run_python("""
        import sys
        from accel_knn import backends
        from tests.backends.requests import request
        small = request(1000, 10, 100)
        print(backends.choose_backend("auto", small).name, "numba" in sys.modules)
        print(backends.auto.missed_seconds["numba"] > 0)
        names = [backends.choose_backend("auto", small).name for _ in range(100)]
        print(3 < names.count("numpy") < 10, names[-1], "cupy" in sys.modules)
    """)
    assert printed.split() == ["numpy", "False", "True", "True", "numba", "False"]


@pytest.mark.parametrize("metric", [*METRICS, "jaccard", "inner_product", "nan_euclidean"])
@pytest.mark.parametrize("operation", ["nearest", "matrix"])
def test_once_loaded_numba_is_never_thought_slower_than_the_reference(metric, operation):
    for shape in [(10, 1, 1), (1000, 2, 1000), (100, 5000, 100)]:
        job = request(*shape, metric, operation=operation, threads=1)
        assert PROVIDERS["numba"].seconds(job) < PROVIDERS["numpy"].seconds(job)


def test_auto_passes_over_a_back_end_that_refuses_and_a_named_one_says_why(monkeypatch):
    monkeypatch.setattr(PROVIDERS["numba"], "refusal", lambda request: "does not take this")
    assert chosen(request(10**4, 3, 100)) == "numpy"
    with pytest.raises(ValueError, match=r"'numba' does not take this\. Choose from auto, numpy, cupy"):
        choose_backend("numba", TINY)


def test_the_environment_sets_what_auto_means(monkeypatch):
    monkeypatch.setenv("ACCEL_KNN_BACKEND", "numpy")
    assert chosen(HUGE) == "numpy"
    assert choose_backend("numba", TINY).name == "numba"


@pytest.mark.parametrize("variable", ["ACCEL_KNN_BACKEND", "ACCEL_KNN_ISA"])
def test_a_mistyped_variable_is_named(monkeypatch, variable):
    monkeypatch.setenv(variable, "fast")
    with pytest.raises(ValueError, match=f"Unknown {variable} 'fast'. Choose from"):
        choose_backend("auto", request(10**6, 3, 10**4)).describe()


@pytest.mark.parametrize(
    ("sabotage", "cure"),
    [("sys.modules['numba'] = None", "pip install"), ("os.environ['NUMBA_DISABLE_JIT'] = '1'", "NUMBA_DISABLE_JIT")],
)
def test_without_numba_auto_works_and_the_name_raises(sabotage, cure):
    printed = run_python(f"""
        import os, sys
        {sabotage}
        import accel_knn as ak
        from tests.backends.requests import HUGE
        print(ak.available_backends(), ak.backends.choose_backend("auto", HUGE).name)
        try:
            ak.search([[1.0]], [1.0], 1, backend="numba")
        except ak.BackendUnavailableError as error:
            print(error)
    """)
    assert printed.startswith("['numpy'] numpy") and cure in printed


@pytest.fixture
def fresh_process(emulator, monkeypatch):
    """An emulated GPU that nothing has used or tested yet."""
    monkeypatch.setattr(provider, "self_test", self_test)
    monkeypatch.setattr(backends, "auto", Chooser(list(PROVIDERS.values())))
    load_backend("numba")
    return emulator


def test_auto_takes_the_gpu_once_it_would_have_repaid_loading_it(fresh_process):
    job = request(10**6, 768, 1000)
    assert chosen(job) == "numba" and not fresh_process.launches
    assert [chosen(job) for _ in range(4)][-1] == "cupy"
    tested = fresh_process.launches.copy()
    assert "scan_exactly" in tested
    assert [chosen(each) for each in (TINY, HUGE)] == ["numba", "cupy"]
    assert fresh_process.launches == tested


H100, RTX_4090, T4 = (90, 132), (89, 128), (75, 40)


@pytest.mark.parametrize(
    ("card", "job", "expected"),
    [
        (RTX_4090, request(10**6, 3, 10**6), "numba"),  # The card's tree is slow in float64.
        (H100, request(10**6, 3, 10**6), "cupy"),  # a tree on each
        (H100, request(10**6, 3, 10**6, "manhattan"), "cupy"),
        (RTX_4090, request(10**6, 128, 10**4, "manhattan"), "numba"),
        (RTX_4090, request(20_000, 128, 20_000, operation="matrix", dtype=np.float64), "numba"),  # bound by the copy
        (H100, request(10**6, 768, 10**5), "cupy"),
        (RTX_4090, request(10**6, 768, 10**5, "cosine"), "cupy"),
        (T4, request(10**6, 768, 10**5), "numba"),  # no screen
        (H100, request(10**6, 32, 10**5, "hamming", dtype=np.uint32), "cupy"),
        (H100, request(10**6, 768, 10), "numba"),  # not worth the copy
        (H100, request(10**6, 768, 1000, prepared_on=frozenset({"cupy", "numba"})), "cupy"),
    ],
)
def test_the_choice_follows_the_job_and_the_card(emulator, card, job, expected):
    emulator.capability, emulator.multiprocessors = card
    ak.available_backends()
    assert chosen(job) == expected


FITTED = frozenset({"numba"})  # `fit` prepares its rows on the CPU.

# Milliseconds with "cupy" and with "numba", from NumPy arrays: version 0.2.0 on an H100 beside 16 cores of a Xeon.
MEASURED = {
    "search": (request(10**6, 128, 10**4), 149, 1206),
    "few queries": (request(10**6, 128, 100), 133, 285),
    "wide rows": (request(300_000, 768, 10**4), 252, 1370),
    "images": (request(50_000, 784, 10**4, k=5, prepared_on=FITTED), 108, 438),
    "predict": (request(10**5, 32, 2 * 10**6, k=5, prepared_on=FITTED), 1598, 8089),
    "flights": (request(325_000, 15, 325_000, k=15), 234, 449),
    "points": (request(10**6, 3, 10**5, k=16), 14, 100),  # the card's tree, on an H200
    "manhattan": (request(200_000, 128, 2000, "manhattan"), 55, 131),
    "bits": (request(10**6, 512, 2000, "hamming", dtype=np.uint8), 79, 997),
    "matrix": (request(20_000, 128, 20_000, operation="matrix"), 814, 129),
}


@pytest.mark.parametrize("name", MEASURED)
def test_auto_takes_the_back_end_that_was_quicker_on_an_h100(emulator, name):
    job, on_gpu, on_cpu = MEASURED[name]
    ak.available_backends()
    assert chosen(job) == ("cupy" if on_gpu < on_cpu else "numba")
    assert 1 / 3 < PROVIDERS["numba"].seconds(job) * 1000 / on_cpu < 3


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_arrays_on_a_card_go_to_the_host_and_back_if_that_is_quicker(emulator, monkeypatch, metric):
    monkeypatch.setattr(PROVIDERS["cupy"], "seconds", lambda request: 60)
    data = normal(300, 3)
    index, on_host = ak.Index(emulator.asarray(data), metric=metric), ak.Index(data, metric=metric, backend="numpy")
    assert_same([part.get() for part in index.search(None, 3)], on_host.search(None, 3))
    assert_same([part.get() for part in index.radius_search(None, 0.3)], on_host.radius_search(None, 0.3))
    matrix = ak.pairwise_distances(emulator.asarray(data), metric=metric).get()
    np.testing.assert_allclose(matrix, ak.pairwise_distances(data, metric=metric, backend="numpy"), rtol=1e-5)
    assert not {"scan_exactly", "fill_matrix", "fill_from_differences", "fill_from_products"} & set(emulator.launches)


def test_a_card_that_turns_out_slow_is_not_used_for_the_job_that_loaded_it(fresh_process):
    fresh_process.capability, fresh_process.multiprocessors = T4
    assert chosen(HUGE) == "numba" and fresh_process.launches


def test_a_card_older_than_the_kernels_is_refused(emulator):
    emulator.capability = 70
    with pytest.raises(ak.BackendUnavailableError, match="sm_70, and the kernels need sm_75"):
        load_backend("cupy")


def test_without_cupy_auto_works_and_the_name_says_what_to_install():
    printed = run_python("""
        import sys
        sys.modules["cupy"] = None
        import accel_knn as ak
        from tests.backends.requests import HUGE
        print(ak.backends.choose_backend("auto", HUGE).name)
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
    assert chosen(HUGE) == "numba"
    for call in (lambda: ak.search(data, None, 1, backend="cupy"), lambda: on_card.search(np.ones(9), 1)):
        with pytest.raises(ak.BackendUnavailableError, match=r"forked.*spawn"):
            call()
