"""A forked child must never wait for a lock that was held by a thread of its parent."""

import os

import pytest

from ..helpers import run_python

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")

FORKING = """
        import os, signal, sys, threading, time, warnings, numpy as np, accel_knn as ak
        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
        sys.stderr = sys.stdout
        data = np.random.default_rng(0).standard_normal((20_000, 32), "f4")
        expected = ak.search(data, data[:5], 5, backend="numpy")
        def is_right(**options):
            return np.array_equal([each[:5] for each in ak.search(data, data[:400], 5, **options)], expected)
        def fork(check):
            if (child := os.fork()) == 0:
                signal.alarm(120)
                os._exit(not check())
            return os.waitpid(child, 0)[1]
"""


@pytest.mark.parametrize("cache", ["warm", "empty"])
@pytest.mark.parametrize("searcher", ["has ended", "goes on"])
def test_forks_at_many_moments_after_a_first_search(tmp_path, cache, searcher):
    environment = {"ACCEL_KNN_CACHE_DIR": str(tmp_path / "cache")} if cache == "empty" else {}
    if cache == "warm":
        run_python(FORKING + "        assert is_right(backend='numba')")
    program = f"""
        def keep_searching():
            while True:
                assert is_right()
        if {searcher == "goes on"}:
            threading.Thread(target=keep_searching, daemon=True).start()
        else:
            assert is_right() and is_right() and is_right()
        statuses = set()
        for pause in [0, 0.001, 0.003, 0.01, 0.01, 0.03, 0.03, 0.1, 0.1, 0.3]:
            time.sleep(pause)
            statuses.add(fork(is_right))
        print(statuses, flush=True)
        os._exit(0)
    """
    assert run_python(FORKING + program, **environment) == "{0}"
    if cache == "empty" and (tmp_path / "cache").exists():
        (tmp_path / "cache").rename(tmp_path / "gone")  # which ends the compiling process


def test_forks_while_another_thread_imports_numba_and_compiles(tmp_path):
    program = """
        def selects(dtype):
            return ak.top_k(np.array([[3, 1, 2]], dtype), 1, backend="numba").indices[0, 0] == 1
        thread = threading.Thread(target=lambda: [selects(dtype) for dtype in ("f4", "i4")])
        thread.start()
        statuses = set()
        for dtype in ("f8", "i8", "u8"):  # Each child has to compile too.
            time.sleep(0.1)
            statuses.add(fork(lambda: selects(dtype)))
        print(statuses)
    """
    assert run_python(FORKING + program, ACCEL_KNN_CACHE_DIR=str(tmp_path)) == "{0}"


@pytest.mark.parametrize("lock", ["llvmlite.binding.ffi.lib._lock._lock", "blas.using_blas", "loading._importing"])
def test_a_fork_waits_for_a_lock_whose_holder_needs_another(lock):
    program = f"""
        import llvmlite.binding, logging
        from accel_knn.backends.cpu.codegen import compiler
        from accel_knn.runtime import blas, loading
        is_held = threading.Event()
        def hold():
            with {lock}:
                is_held.set()
                time.sleep(0.2)
                with compiler._compiling, loading._importing:
                    logging.getLogger("takes the lock of logging")
        threading.Thread(target=hold).start()
        is_held.wait()
        print(fork(lambda: {lock}.acquire(timeout=5)))
    """
    assert run_python(FORKING + program) == "0"
