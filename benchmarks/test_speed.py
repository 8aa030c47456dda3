"""Times every contender on every workload. They take turns, so that a busy spell hits them alike."""

from collections import defaultdict
from contextlib import ExitStack

import pytest
from core import GRID, ROWS

from accel_knn.bench.comparison import started
from accel_knn.bench.contenders import contenders_for
from accel_knn.bench.workloads import fashion_mnist, fashion_mnist_folder

TURNS, GRID_TURNS, ROUNDS = 4, 3, 2  # a turn's second round finds the caches warm
OUT_OF_THE_RACE = 1.75  # times the fastest peer's time
SECONDS_PER_PEER = 12

CASES = [
    pytest.param(row.workload, contender.name, id=f"{row.workload.name}-{contender.name}-{turn}")
    for rows, turns in [(ROWS, TURNS), (GRID, GRID_TURNS)]
    for row in rows
    for turn in range(turns)
    for contender in contenders_for(row.workload.problem)
]


@pytest.fixture(scope="module")
def entrants():
    """Gives a workload's workers and their shares of wrong answers. Only the latest workload's stay alive."""
    latest, grid_workers = {}, {}  # the grid reports no memory, so its cells can share processes
    with ExitStack() as running:

        def of(workload):
            if workload not in latest:
                latest.clear()
                running.close()
                kept = grid_workers if any(row.workload is workload for row in GRID) else None
                judge, workers = running.enter_context(started(workload, kept=kept))
                latest[workload] = {w.contender.name: (w, judge.wrong_share(w.contender, w.answer)) for w in workers}
            return latest[workload]

        yield of
    for worker in grid_workers.values():
        worker.close()


@pytest.fixture(scope="module")
def times():
    """Every time so far, by workload and peer."""
    return defaultdict(lambda: defaultdict(list))


@pytest.mark.parametrize(("workload", "name"), CASES)
def test_speed(benchmark, entrants, times, workload, name):
    if workload.make is fashion_mnist and not fashion_mnist_folder().exists():
        pytest.skip("Install Debian's dataset-fashion-mnist, or set FASHION_MNIST_DIR.")
    worker, wrong = entrants(workload)[name]
    ours, peers = worker.contender.ours, times[workload]
    assert wrong == 0 or not ours
    if name in peers and min(peers[name]) > OUT_OF_THE_RACE * min(map(min, peers.values())):
        pytest.skip("Far behind another peer.")
    if name in peers and sum(peers[name]) > SECONDS_PER_PEER:
        pytest.skip("Timed for long enough.")
    benchmark.group = workload.name
    worker.settle()
    seconds = []  # of one call, by the worker's own clock
    benchmark.pedantic(lambda: seconds.append(worker.run()), rounds=1 if name not in peers and not ours else ROUNDS)
    benchmark.extra_info.update(
        seconds=min(seconds), contender=name, ours=ours, wrong=wrong, peak_bytes=worker.peak_bytes
    )
    if not ours:
        peers[name] += seconds
