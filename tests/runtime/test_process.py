"""Memory, threads, fork, Ctrl-C and imports."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.runtime import threads
from accel_knn.runtime.job import Job

from ..helpers import assert_same, by_full_sort, normal, run_python


def scratch_megabytes(call):
    tracemalloc.start()
    try:
        result = call()
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    del result
    return (peak - kept) / 1e6


@pytest.mark.parametrize(
    ("rows", "columns", "queries", "k"), [(700_000, 128, 64, 10), (20, 128, 700_000, 10), (60, 131_072, 300, 3)]
)
def test_scratch_memory_is_bounded(rows, columns, queries, k):
    """Bytes take four times their size once converted, so converting them all would break the limit."""
    data, points = (np.random.default_rng(n).integers(256, size=(n, columns), dtype=np.uint8) for n in (rows, queries))
    assert scratch_megabytes(lambda: ak.search(data, points, k, backend="numba", n_jobs=16)) < 256


def test_weighing_cells_for_wide_rows_needs_no_more_memory_on_many_threads():
    index = ak.Index(normal(6000, 4096), metric="manhattan", backend="numba", n_jobs=16)
    assert scratch_megabytes(index.prepare) < 128


def test_a_mapped_index_keeps_no_codes(tmp_path):
    np.save(tmp_path / "rows.npy", normal(50_000, 64))
    index = ak.Index(np.load(tmp_path / "rows.npy", mmap_mode="r"), backend="numba")
    index.search(normal(64, 64), 3)
    assert not index._snapshot.corpus.prepared


def test_predicting_needs_no_more_memory_for_more_queries_or_classes():
    model = ak.KNeighborsClassifier(20, backend="numba").fit(normal(2000, 2), np.arange(2000) % 1000)
    few, many = (normal(count, 2) for count in (60_000, 300_000))
    model.predict(few[:100])
    assert scratch_megabytes(lambda: model.predict(many)) < scratch_megabytes(lambda: model.predict(few)) + 5 < 100


def test_a_result_that_cannot_fit_is_refused_with_its_size():
    rows = np.zeros((10**6, 1), np.float32)
    with pytest.raises(MemoryError, match=r"4,000\.0 GB.*memory map as out="):
        ak.pairwise_distances(rows)
    with pytest.raises(MemoryError, match=r"16,000\.0 GB.*fewer queries"):
        ak.search(rows, rows, 10**6)


def test_many_threads_share_an_index():
    data, queries = normal(20_000, 16), normal(200, 16)
    index, expected = ak.Index(data, backend="numba"), by_full_sort(data, queries, 5)
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(lambda _: index.search(queries, 5), range(24)):
            assert_same(found, expected)


@pytest.mark.parametrize(("backend", "n_jobs"), [("numba", 1), ("numba", 2), ("numpy", 1)])
def test_ctrl_c_stops_a_search_and_its_threads(backend, n_jobs):
    """Left alone, this search would far outlast the time that `run_python` allows."""
    printed = run_python(f"""
        import signal, threading, numpy as np, accel_knn as ak
        data = np.random.default_rng(0).standard_normal((3_000_000, 16), "f4")
        index = ak.Index(data, backend="{backend}", n_jobs={n_jobs})
        before = index.search(data[:1], 3)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
        try:
            index.search(None, 3)
        except KeyboardInterrupt:
            for thread in threading.enumerate()[1:]:
                thread.join()
            print("stopped", np.array_equal(index.search(data[:1], 3), before))
    """)
    assert printed == "stopped True"


def test_the_first_import_of_numba_survives_ctrl_c(tmp_path):
    program = """
        import signal, sys, threading, time, accel_knn as ak
        def search():
            print(ak.search([[0.0], [2.0]], [1.5], 1, backend="numba").indices)
        def interrupt_the_import():
            while "numba.core" not in sys.modules:
                time.sleep(0.001)
            signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt_the_import).start()
        try:
            search()
        except KeyboardInterrupt:
            search()
    """
    assert run_python(program, ACCEL_KNN_CACHE_DIR=str(tmp_path)) == "[1]"


def test_importing_and_a_small_job_load_only_numpy():
    printed = run_python("""
        import sys, numpy
        before = set(sys.modules)
        import accel_knn as ak
        ak.Index(numpy.ones((500, 2))).search(numpy.ones((10, 2)), 5)
        known = {"numpy", "__mp_main__", "_missing_stdlib_info"}  # the last two come with Python
        print({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - known)
    """)
    assert printed == "{'accel_knn'}"


@pytest.mark.parametrize("imported_first", [True, False])
def test_a_first_search_on_a_thread_that_outlives_the_main_one(imported_first):
    printed = run_python(f"""
        import threading, numpy as np
        if {imported_first}:
            import accel_knn
        def search():
            threading.main_thread().join()
            import accel_knn as ak
            rows = np.random.default_rng(0).standard_normal((20_000, 16), "f4")
            print(ak.search(rows, rows[:600], 1, backend="numba").indices[-1])
            if {imported_first}:
                print(ak.KNeighborsClassifier(1).fit(rows, rows[:, 0] > -9).predict(rows[:1]))
        threading.Thread(target=search).start()
    """)
    assert printed.split() == ["[599]", "[", "True]"][: 3 if imported_first else 1]


def test_the_caller_does_the_work_when_no_thread_can_start(monkeypatch, tune):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    done = []
    tune(work_per_thread=1, brief_work=0)
    monkeypatch.setattr(threads, "_idle", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    threads.run_all(done.append, range(5), Job(3), 100)
    assert done == [0, 1, 2, 3, 4]


def test_a_large_radius_result_needs_no_second_copy(tune):
    tune(block_bytes=0)  # which an index in memory lends to the pairs
    index = ak.Index(normal(3000, 2), backend="numba")
    index.radius_search(normal(100, 2), 1)
    assert scratch_megabytes(lambda: index.radius_search(None, 2)) < 60  # beside a result of 90
