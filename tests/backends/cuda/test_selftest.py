"""Each family of kernels is tested at its own first use, and a faulty one never answers."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn import backends
from accel_knn.backends import PROVIDERS, choose_backend, load_backend
from accel_knn.backends.choice.chooser import Chooser
from accel_knn.backends.cuda import provider
from accel_knn.backends.cuda.compiler import compile_module
from accel_knn.backends.cuda.selftest import FAMILIES, self_test
from accel_knn.backends.cuda.source import ARRAYS

from ...emulator.memory import CUDADriverError, CUDARuntimeError
from ...helpers import assert_same, by_full_sort, normal
from ..requests import HUGE


@pytest.fixture
def untested(emulator, monkeypatch):
    """An emulated GPU that nothing has used yet."""
    monkeypatch.setattr(provider, "self_test", self_test)
    monkeypatch.setattr(backends, "auto", Chooser(list(PROVIDERS.values())))
    return emulator


def verdicts():
    return load_backend("cupy").device.verdicts


def test_a_family_is_tested_once_and_only_when_a_job_needs_it(untested):
    assert verdicts() == {"arrays": True}
    ak.top_k(normal(5, 40), 3, backend="cupy")
    assert verdicts() == {"arrays": True, "selection": True}
    first = untested.launches.total()
    untested.reset_counts()
    ak.top_k(normal(5, 40), 3, backend="cupy")
    assert 0 < 2 * untested.launches.total() < first


@pytest.mark.parametrize("name", FAMILIES)
def test_sound_kernels_pass(untested, name):
    assert load_backend("cupy").device.trusts(name)


def search(metric):
    data = normal(3000, 40)
    assert_same(ak.search(data, data[:9], 3, metric=metric, backend="cupy"), by_full_sort(data, data[:9], 3, metric))


def matrix(metric):
    rows = normal(50, 70)
    found, expected = (ak.pairwise_distances(rows, metric=metric, backend=name) for name in ("cupy", "numpy"))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("job", "metric", "sound", "faulty", "message"),
    [
        (matrix, "euclidean", "fmaf(q - x, q - x,", "fmaf(q + x, q - x,", r"float32 matrix gave a wrong .* such as \S"),
        (matrix, "manhattan", "KERNEL make_panels(", "KERNEL make_panels(mistyped ", "float32 matrix cannot run"),
        (matrix, "euclidean", "(0, i, j), 256,", "(0, i, j), 255,", "sliced matrix"),
        (matrix, "hamming", "q - shared,", "q,", "bit matrix"),
        (search, "hamming", "add_common_bits(", "add_int8_products(", "bit screen"),
        (search, "cosine", "add_int8_products(", "add_common_bits(", "int8 screen"),
    ],
)
def test_a_faulty_family_gives_way_with_one_warning(untested, job, metric, sound, faulty, message):
    untested.capability = 80
    untested.edit_source = lambda code: code.replace(sound, faulty)
    with pytest.warns(RuntimeWarning, match=f"(?s){message}.*instead") as caught:
        job(metric)
    assert len(caught) == 1 and list(verdicts().values()).count(False) == 1
    job(metric)  # A second warning would fail.


def far_search(metric):
    data = normal(3000, 40) + 200 * (np.arange(3000) % 2)[:, None]
    assert_same(ak.search(data, data[:70], 3, backend="cupy"), by_full_sort(data, data[:70], 3))


def narrow_search(metric):
    data = normal(3000, 3)
    index = ak.Index(data, backend="cupy")
    index.prepare()
    assert_same(index.search(data[:9], 3), by_full_sort(data, data[:9], 3))


@pytest.mark.parametrize(
    ("job", "metric", "sound", "faulty", "family"),
    [
        (search, "euclidean", "descriptor(row_slab) + 2 * step", "descriptor(row_slab)", "Hopper int8 screen"),
        (search, "hamming", "descriptor(row_slab) + 2 * step", "descriptor(row_slab)", "Hopper bit screen"),
        (far_search, None, "(0, i, j), 256,", "(0, i, j), 255,", "sliced screen"),
        (narrow_search, None, "distance * tree.trust", "distance * 2", "tree"),
    ],
)
def test_a_faulty_quicker_search_gives_way(untested, job, metric, sound, faulty, family):
    untested.edit_source = lambda code: code.replace(sound, faulty)
    with pytest.warns(RuntimeWarning, match=f"(?s){family}.*instead") as caught:
        job(metric)
    assert len(caught) == 1 and [name for name, is_sound in verdicts().items() if not is_sound] == [family]


def test_with_no_plainer_kernel_auto_warns_once_and_the_name_raises(untested):
    untested.edit_source = lambda code: code.replace("How::combine(p[1], p[5])", "p[1]")
    data = normal(50, 9)
    with pytest.warns(RuntimeWarning, match="Using another back end.*exact scan gave a wrong answer"):
        assert choose_backend("auto", HUGE).name == "numba"
    found = ak.search(untested.asarray(data), None, 3)  # A second warning would fail.
    assert_same([part.get() for part in found], by_full_sort(data, None, 3))
    with pytest.raises(ak.BackendUnavailableError, match="exact scan gave a wrong answer"):
        ak.search(data, None, 3, backend="cupy")


def test_a_card_whose_compiler_fails_is_not_available(untested):
    untested.edit_source = lambda code: "mistyped"
    assert "cupy" not in ak.available_backends()
    data = normal(50, 9)
    with pytest.warns(RuntimeWarning, match="Using another back end.*cannot run"):
        assert_same(ak.search(untested.asarray(data), None, 3), by_full_sort(data, None, 3))


def fail_to_launch(name):
    raise CUDADriverError(2)


@pytest.mark.parametrize("where", ["allocation", "launch"])
def test_a_card_that_is_full_is_tested_again_later(untested, where):
    if where == "launch":
        untested.before_launch = fail_to_launch
    else:
        untested.refuses = lambda size: True
        untested.shortage = lambda size: CUDARuntimeError(2)
    with pytest.raises(ak.BackendUnavailableError, match="out of memory"):
        load_backend("cupy")
    untested.refuses = untested.before_launch = lambda _: False
    assert load_backend("cupy").describe() == "CuPy (emulated), Emulated GPU (sm_90, 9 GB)"


def test_code_for_one_architecture_is_cached_and_needs_no_cache(emulator, monkeypatch, tmp_path):
    compiled, compile_program = [], emulator.cuda.nvrtc.compileProgram
    monkeypatch.setattr(
        emulator.cuda.nvrtc, "compileProgram", lambda *it: (compiled.append(it[1]), compile_program(*it))
    )

    def compilations(folder):
        monkeypatch.setenv("CUPY_CACHE_DIR", str(folder))
        compiled.clear()
        assert compile_module(ARRAYS._replace(architecture="sm_90a"), emulator).get_function("copy_items")
        return len(compiled)

    assert compilations(tmp_path) == 1 and compiled[0][-1] == "-arch=sm_90a"
    assert compilations(tmp_path) == 0
    next(tmp_path.iterdir()).write_bytes(b"")
    assert [compilations(tmp_path), compilations(tmp_path), compilations(tmp_path / "absent")] == [1, 0, 1]
