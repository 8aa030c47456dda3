"""Another library's floating-point flags change no answer, and are as they were afterwards."""

import ctypes
import inspect
import platform
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.runtime import threads
from accel_knn.runtime.floats import default_float_flags, flags_are_default
from accel_knn.runtime.job import Job

from ..helpers import assert_same, hard_data, run_python

# The word of Linux's fenv_t that holds the flags, and the bits that flush subnormals or round upwards.
FLAGS = {
    "x86_64": (7, {"flush": 0x8040, "round up": 0x4000}),
    "aarch64": (0, {"flush": 1 << 24, "round up": 1 << 22}),
}
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() not in FLAGS, reason="the test knows only Linux's fenv_t"
)


@contextmanager
def flags_set(kind):
    """What `torch.set_flush_denormal(True)` or `fesetround` does."""
    word, bits = FLAGS[platform.machine()]
    library, usual, changed = ctypes.CDLL(None), (ctypes.c_uint32 * 16)(), (ctypes.c_uint32 * 16)()
    library.fegetenv(usual), library.fegetenv(changed)
    changed[word] |= bits[kind]
    library.fesetenv(changed)
    try:
        assert not flags_are_default()
        yield
        assert not flags_are_default()
    finally:
        library.fesetenv(usual)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize(
    ("kind", "name"),
    [("flush", "normal"), ("flush", "subnormal float32"), ("flush", "squares that underflow"), ("round up", "normal")],
)
def test_answers_do_not_depend_on_the_flags(backend, kind, name):
    data, _ = hard_data(name, 200, 20, 0)
    options = {"backend": backend}

    def answers():
        index = ak.Index(data, **options)
        return [
            *index.radius_search(data[:100], 0),
            *index.search(data[0], 3),
            *ak.search(data, None, 3, **options),
            *ak.top_k(data, 3, **options),
            ak.pairwise_distances(data[:20], **options),
        ]

    expected = answers()
    with flags_set(kind):
        found = answers()
    assert_same(found, expected)


def test_a_thread_that_inherits_the_flags_clears_them(tune, monkeypatch):
    tune(work_per_thread=1, brief_work=0)
    monkeypatch.setattr(threads, "_idle", [])
    seen = []
    with flags_set("flush"):
        threads.run_all(lambda task: seen.append(flags_are_default()), range(4), Job(2), 100)
    assert seen == [True] * 4


def test_the_flags_come_back_after_an_error():
    with flags_set("flush"), pytest.raises(ValueError, match="k must be"):
        ak.search([[0]], [[0]], 0)


def test_an_estimator_s_votes_do_not_depend_on_the_flags():
    data, _ = hard_data("subnormal float32", 60, 3, 0)
    model = ak.KNeighborsRegressor(weights="distance", backend="numpy")
    expected = model.fit(data, data[:, 0]).predict(None)
    with flags_set("flush"):
        found = model.fit(data, data[:, 0]).predict(None)
    assert expected.any() and np.array_equal(found, expected)


def test_everything_public_that_computes_clears_the_flags():
    guard = default_float_flags(print).__code__
    unguarded = []
    for name in set(ak.__all__) - {"available_backends"}:
        public = getattr(ak, name)
        if inspect.isclass(public) and issubclass(public, tuple):
            continue
        members = inspect.getmembers(public, inspect.isroutine) if inspect.isclass(public) else [(name, public)]
        for member, function in members:
            if not callable(function) or member.startswith(("_", "set_", "get_feature")):
                continue
            outermost_guard = inspect.unwrap(function, stop=lambda each: each.__code__ is guard)
            if (
                str(getattr(function, "__module__", "")).startswith("accel_knn")
                and outermost_guard.__code__ is not guard
            ):
                unguarded.append(f"{name}.{member}")
    assert not unguarded, "These need @default_float_flags."


def test_every_kind_of_entry_answers_under_torch_compile():
    pytest.importorskip("torch")
    program = """
        import sys, numpy as np, torch, accel_knn as ak
        sys.stderr = sys.stdout
        def use(tensor):
            rows = tensor * 2
            labels, index = np.arange(len(rows)) % 3, ak.Index(rows)
            matrix = ak.pairwise_distances(rows[:9], rows[:99])
            return [
                *ak.search(rows, rows[:300], 3),
                *ak.search(rows, rows[:300], 3, backend="numba"),
                *index.search(rows[:9], 3),
                index.radius_search(rows[:9], 15.0).indices,
                index.search(rows[0], 2).indices,
                len(index),
                matrix,
                *ak.top_k(matrix, 2),
                ak.recall(index.search(rows[:9], 3).indices, index.search(rows[:9], 3).indices),
                ak.KNeighborsClassifier(3).fit(rows, labels).predict(rows[:9]),
                ak.KNeighborsRegressor(3).fit(rows, labels).predict(rows[:9]),
                ak.kneighbors_graph(rows[:99], 2).indices,
            ]
        tensor = torch.randn(20_000, 64, generator=torch.Generator().manual_seed(0))
        compiled = torch.compile(use, backend="eager")(tensor)
        print(all(np.array_equal(*pair) for pair in zip(compiled, use(tensor), strict=True)))
    """
    assert run_python(program) == "True"
