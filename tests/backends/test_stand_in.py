"""Under "auto", no search waits for the compiler, and the answer is the same whoever gives it."""

import os
import sys
import threading

import numpy as np
import pytest

from accel_knn.backends import PROVIDERS, stand_in
from accel_knn.backends.protocol import Scope
from accel_knn.backends.reference import ReferenceBackend
from accel_knn.backends.request import Request
from accel_knn.backends.stand_in import StandInBackend
from accel_knn.metrics import EUCLIDEAN, metric_named
from accel_knn.neighbors import Neighbors
from accel_knn.runtime import background
from accel_knn.runtime.job import Job
from accel_knn.runtime.threads import run_all

from ..helpers import assert_same, by_full_sort, full_matrix, normal, run_python


class SlowToCompile:
    """A back end that needs a kernel half way through its work. The kernel is ready after three turns."""

    def __init__(self):
        self.ready = threading.Event()
        self.job = Job(2)
        self.job.advance = self._after_a_turn
        self.turns = 0
        self.spans_finished = []

    def _after_a_turn(self, pairs):
        self.turns += 1
        if self.turns == 3:
            self.ready.set()
            assert background.wait_for(self, 60)

    def load(self):
        return self

    def prepare(self, rows, metric, expected_queries, job):
        self.block = ReferenceBackend().prepare(rows, metric, expected_queries, job)
        return self

    def _need_a_kernel(self):
        """On other threads, as a scan's tasks do."""
        run_all(lambda _: background.defer(self, self.ready.wait), range(4), Job(2), 1e12)

    def nearest(self, queries, scope, best, job):
        self.block.nearest(queries, scope, best, Job(1))
        self._need_a_kernel()
        self.spans_finished.append(len(queries))

    def within(self, queries, scope, bound, collect, job):
        if not self.hands_over_early:
            self._need_a_kernel()
        self.block.within(queries, scope, bound, collect, Job(1))
        self._need_a_kernel()
        self.spans_finished.append(len(queries))


@pytest.fixture
def slow(tune):
    """With these costs, a turn of the reference is one query."""
    tune(longest_stand_in_seconds=20, reference_seconds_per_call=0.029 * 30, reference_terms_per_second=np.inf)
    tune(screened_reference_speedup=1)
    compiled = SlowToCompile()
    yield compiled
    compiled.ready.set()
    assert background.wait_for(compiled, 60)


def block_of(compiled, rows):
    return StandInBackend(compiled, PROVIDERS["numpy"], False, "numba").prepare(rows, EUCLIDEAN, 30, Job(1))


@pytest.mark.parametrize(
    ("limits", "compiled_queries"),
    [({}, 27), ({"longest_stand_in_seconds": 0.8}, 30), ({"largest_stand_in_result": 16 * 30 * 4 - 1}, 30)],
)
def test_the_compiled_block_takes_the_queries_that_are_left(slow, tune, limits, compiled_queries):
    tune(**limits)
    rows = normal(30, 5)
    best = Neighbors(np.full((30, 4), np.inf), np.full((30, 4), -1))
    block_of(slow, rows).nearest(rows, Scope(own_row=0), best, slow.job)
    assert slow.spans_finished == [compiled_queries]
    assert_same(best, by_full_sort(rows, None, 4))


def test_a_large_search_that_has_run_before_works_on_no_copy(slow, tune, monkeypatch):
    tune(stand_in_result_copied_freely=0)
    monkeypatch.setattr(stand_in, "_kinds_that_have_run", set())
    rows, in_place, real = normal(30, 5), [], slow.nearest
    slow.nearest = lambda queries, scope, found, job: (
        real(queries, scope, found, job),
        in_place.append(np.shares_memory(found.indices, best.indices)),
    )
    for k in (4, 4, 3):
        best = Neighbors(np.full((30, k), np.inf), np.full((30, k), -1))
        block_of(slow, rows).nearest(rows, Scope(own_row=0), best, slow.job)
        assert_same(best, by_full_sort(rows, None, k))
    assert in_place == [False, True, False]


@pytest.mark.parametrize(
    ("options", "stands_in"), [({}, True), ({"operation": "matrix"}, False), ({"metric": 3.0}, False)]
)
def test_only_where_the_bits_are_the_same(tune, options, stands_in):
    tune(longest_stand_in_seconds=20)
    metric = metric_named("minkowski", options.get("metric", 2))
    request = Request(options.get("operation", "nearest"), metric, normal(30, 5), normal(3, 5))
    assert isinstance(PROVIDERS["numba"].for_auto(request), StandInBackend) == stands_in


@pytest.mark.parametrize(("hands_over_early", "compiled_queries"), [(False, 27), (True, 30)])
def test_a_radius_search_hands_each_pair_over_once(slow, hands_over_early, compiled_queries):
    slow.hands_over_early = hands_over_early
    rows, found = normal(30, 5), []
    block_of(slow, rows).within(
        rows, Scope(own_row=0), 3.0, lambda query, row, _: found.extend(zip(query, row, strict=True)), slow.job
    )
    assert slow.spans_finished == [compiled_queries]
    assert sorted(found) == list(map(tuple, np.argwhere(full_matrix(rows, None) < 3)))


def test_failed_work_is_left_to_the_caller_and_the_switch_interval_is_restored():
    before, go = sys.getswitchinterval(), threading.Event()
    with pytest.raises(background.NotReadyError):
        background.Attempt().run(background.defer, go, lambda: go.wait() / 0)
    assert sys.getswitchinterval() < 1e-4
    go.set()
    assert background.wait_for(go, 60)
    background.Attempt().run(background.defer, go, pytest.fail)
    assert sys.getswitchinterval() == before or background._workers.running


def test_no_later_query_waits_for_the_compiler():
    """Another thread holds the compiler's lock, so a query that needed it would never return."""
    printed = run_python("""
        import threading, time, numpy as np, accel_knn as ak
        from numba.core.compiler_lock import global_compiler_lock
        data = np.random.default_rng(0).standard_normal((20_000, 64), "f4")
        index, reference = ak.Index(data), ak.Index(data, backend="numpy")
        done = threading.Event()
        def hold_the_lock():
            with global_compiler_lock:
                done.wait()
        ak.available_backends()
        threading.Thread(target=hold_the_lock).start()
        for query in data[:80]:
            found = index.search(query, 3)
        print(np.array_equal(found, reference.search(query, 3)), index.radius_search(query, 0).indices)
        done.set()
        while "reference" in index.explain(query, 3).methods:
            time.sleep(0.01)
        print(np.array_equal(found, index.search(query, 3)))
    """)
    assert printed.split() == ["True", "[79]", "True"]


SEARCH_THAT_STARTS_THE_COMPILER = """
        import os, signal, sys, threading, time, numpy as np, accel_knn as ak
        sys.stderr = sys.stdout
        data = np.random.default_rng(0).standard_normal((2000, 32), "f4")
        ak.available_backends()
        def search(**options):
            return ak.search(data, data[:100], 3, **options)
        expected = search(backend="numpy")
        print(np.array_equal(search(), expected), "accel_knn compiler" in [each.name for each in threading.enumerate()])
"""


@pytest.mark.parametrize("ending", ["exit", "ctrl-c"])
def test_exit_abandons_the_compilation_without_a_word(tmp_path, ending):
    interrupt = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        try:
            while True:
                search()
        except KeyboardInterrupt:
            pass
    """
    code = SEARCH_THAT_STARTS_THE_COMPILER + (interrupt if ending == "ctrl-c" else "")
    assert run_python(code, ACCEL_KNN_CACHE_DIR=str(tmp_path)) == "True True"
    assert not list(tmp_path.glob("scan*"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_forked_child_does_not_wait_for_its_parents_thread():
    printed = run_python("""
        import os, sys, threading
        from accel_knn.runtime import background
        before, go = sys.getswitchinterval(), threading.Event()
        try:
            background.Attempt().run(background.defer, "key", go.wait)
        except background.NotReadyError:
            if os.fork() == 0:
                os._exit(not (background.wait_for("key") and sys.getswitchinterval() == before))
            print(os.wait()[1], background.wait_for("key"))
            go.set()
    """)
    assert printed == "0 False"
