"""Under "auto", no search waits for the compiler, and the answer is the same whoever gives it."""

import sys
import tracemalloc

import numpy as np
import pytest

from accel_knn.backends import PROVIDERS
from accel_knn.backends.choice.request import Request
from accel_knn.backends.protocol import Scope
from accel_knn.backends.reference import ReferenceBackend
from accel_knn.backends.stand_in.backend import StandInBackend
from accel_knn.backends.stand_in.screened import ScreenedReferenceBlock
from accel_knn.metrics import metric_named
from accel_knn.neighbors import Neighbors
from accel_knn.runtime import background
from accel_knn.runtime.job import Job
from accel_knn.runtime.threads import run_all

from ...helpers import assert_same, by_full_sort, full_matrix, normal, run_python, wait_for_the_compiler

MANHATTAN = metric_named("manhattan", None)


class SlowToCompile:
    """A back end that needs a kernel half way through its work. The kernel is ready after three turns of NumPy's."""

    hands_over_early = False

    def __init__(self, folder):
        self.kernel = folder / "kernel.bin"
        self.job = Job(2)
        self.job.advance = self._after_a_turn
        self.turns = 0
        self.spans_finished = []

    def _after_a_turn(self, pairs):
        self.turns += 1
        if self.turns == 3:
            self.kernel.touch()

    def seconds_to_load(self, card):
        return 0

    def load(self):
        return self

    def prepare(self, rows, metric, expected_queries, job):
        self.block = ReferenceBackend().prepare(rows, metric, expected_queries, job)
        return self

    def _need_a_kernel(self):
        """On other threads, as a scan's tasks do."""
        if not self.kernel.exists():
            run_all(lambda _: background.defer(self.kernel, pytest.fail), range(4), Job(2), 1e12)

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

    def block_of(self, rows):
        return StandInBackend(self, PROVIDERS["numpy"], False, "numba").prepare(rows, MANHATTAN, 30, Job(1))


@pytest.fixture
def slow(tune, tmp_path, monkeypatch):
    tune(stand_in_turn_seconds=0)  # so that a turn is one query
    monkeypatch.setattr(background, "_is_busy", lambda folder: True)
    return SlowToCompile(tmp_path)


@pytest.mark.parametrize("earlier_rows", [0, 10])
@pytest.mark.parametrize("bound", [np.inf, 4.0])
def test_the_compiled_block_takes_the_queries_that_are_left(slow, earlier_rows, bound):
    rows = normal(30, 5)
    best = Neighbors(np.full((30, 4), bound), np.full((30, 4), -1))
    if earlier_rows:
        ReferenceBackend().prepare(rows[:earlier_rows], MANHATTAN, 30, Job(1)).nearest(rows, Scope(0, 0), best, Job(1))
    slow.block_of(rows[earlier_rows:]).nearest(rows, Scope(earlier_rows, 0), best, slow.job)
    assert slow.spans_finished == [27]
    distances, indices = by_full_sort(rows, None, 4, "manhattan")
    assert_same(best, (np.minimum(distances, bound), np.where(distances < bound, indices, -1)))


def peak_bytes(call, *arguments):
    tracemalloc.start()
    try:
        call(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_lists_that_earlier_blocks_have_filled_are_not_copied(slow):
    slow.nearest = lambda *arguments: None
    best = Neighbors(np.ones((1000, 1000)), np.tile(np.arange(1000), (1000, 1)))
    block = slow.block_of(normal(30, 5))
    assert peak_bytes(block.nearest, normal(1000, 5), Scope(1000), best, slow.job) < best.indices.nbytes / 8


def test_very_wide_rows_are_centred_on_a_smaller_sample():
    rows = np.ones((15, 2**20), np.float32)
    block = ScreenedReferenceBlock(rows, metric_named("euclidean", None))
    assert peak_bytes(block.within, 2 * rows[:1], Scope(), 1.0, lambda *pairs: None, Job(1)) < rows.nbytes / 2


@pytest.mark.parametrize(("hands_over_early", "compiled_queries"), [(False, 27), (True, 30)])
def test_a_radius_search_hands_each_pair_over_once(slow, hands_over_early, compiled_queries):
    slow.hands_over_early = hands_over_early
    rows, found = normal(30, 5), []
    slow.block_of(rows).within(
        rows, Scope(own_row=0), 5.0, lambda query, row, _: found.extend(zip(query, row, strict=True)), slow.job
    )
    assert slow.spans_finished == [compiled_queries]
    assert sorted(found) == list(map(tuple, np.argwhere(full_matrix(rows, None, "manhattan") < 5)))


@pytest.mark.parametrize(
    ("operation", "p", "stands_in"), [("nearest", 2, True), ("matrix", 2, False), ("nearest", 3, False)]
)
def test_only_where_the_bits_are_the_same(operation, p, stands_in):
    request = Request(operation, metric_named("minkowski", p), normal(30, 5), normal(3, 5))
    assert isinstance(PROVIDERS["numba"].for_auto(request), StandInBackend) == stands_in


def test_work_that_fails_in_the_background_is_left_to_the_caller(tmp_path):
    with pytest.raises(background.NotReadyError):
        background.Attempt().run(background.defer, tmp_path / "kernel.bin", (tmp_path / "no" / "folder").mkdir)
    wait_for_the_compiler(tmp_path)
    assert background.Attempt().run(background.defer, tmp_path / "kernel.bin", pytest.fail) is None


def test_with_no_python_to_start_the_caller_compiles(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "an-app"))
    assert background.Attempt().run(background.defer, tmp_path / "kernel.bin", pytest.fail) is None
    assert not list(tmp_path.iterdir())


SHORT_PROGRAM = """
    import os, sys, numpy as np, accel_knn as ak
    from accel_knn.backends.choice import providers
    sys.stderr = sys.stdout
    providers.SECONDS_TO_LOAD_NUMBA = 0
    data = np.random.default_rng(0).standard_normal((3000, 32), "f4")
    index = ak.Index(data)
    same = np.array_equal(index.search(data[:300], 3), ak.search(data, data[:300], 3, backend="numpy"))
    print(same, "numba" in sys.modules, "reference" in index.explain(data[:300], 3).methods)
"""


def test_one_short_program_fills_the_cache_for_the_next_and_neither_loads_numba(tmp_path):
    assert run_python(SHORT_PROGRAM, ACCEL_KNN_CACHE_DIR=str(tmp_path)) == "True False True"
    wait_for_the_compiler(tmp_path)
    files = set(tmp_path.iterdir())
    assert run_python(SHORT_PROGRAM, ACCEL_KNN_CACHE_DIR=str(tmp_path)) == "True False False"
    assert set(tmp_path.iterdir()) == files


def test_a_long_program_changes_over(tmp_path):
    program = """
    while "reference" in index.explain(data[:300], 3).methods:
        __import__("time").sleep(0.2)
    print(np.array_equal(index.search(data[:300], 3), ak.search(data, data[:300], 3, backend="numpy")))
    """
    assert run_python(SHORT_PROGRAM + program, ACCEL_KNN_CACHE_DIR=str(tmp_path)).split() == [
        "True",
        "False",
        "True",
        "True",
    ]


def test_every_kind_of_search_answers_with_an_empty_cache(tmp_path):
    program = """
        import sys, numpy as np, scipy.sparse, accel_knn as ak
        from accel_knn.backends.choice import providers
        from accel_knn.runtime import background
        providers.SECONDS_TO_LOAD_NUMBA, providers.REFERENCE_SECONDS_PER_CALL = 0, 1
        rehearsals = []
        def start(path, work, attempt):
            rehearsals.append(background.pickle.dumps(attempt.rehearsal and attempt.rehearsal()))
            return True
        background._start = start
        rows = np.random.default_rng(0).standard_normal((300, 40))
        for data, options in [
            ((rows * 9).astype("i1"), {}),
            (rows, {"metric": "cosine"}),
            (rows.astype("f2"), {"metric": "inner_product"}),
            (rows, {"metric": "mahalanobis", "metric_params": {"VI": np.eye(40) + 0.1}}),
            (rows[:, :2] / 4, {"metric": "haversine"}),
            (rows > 0, {"metric": "jaccard"}),
            (scipy.sparse.csr_array(np.tile(rows * (rows > 2), 9)), {}),
        ]:
            def answers(index):
                nearest = index.search(None, 3, mask=np.arange(300) % 4 > 0)
                radius = float(np.median(nearest.distances))
                listed = index.search(data[:2], 1, candidates=[[5, 6], [7]])
                return [*nearest, *index.radius_search(data[:70], radius), *index.pairs(radius), *listed]
            found, expected = (answers(ak.Index(data, backend=name, **options)) for name in ("auto", "numpy"))
            assert all(map(np.array_equal, found, expected)), options
        print(len(rehearsals) > 20, "numba" in sys.modules)
    """
    assert run_python(program, ACCEL_KNN_CACHE_DIR=str(tmp_path)) == "True False"
