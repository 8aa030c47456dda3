"""Times every contender on every workload. They take turns, so that a busy spell hits them alike."""

from collections import defaultdict
from contextlib import ExitStack

import pytest
from core import ROWS

from accel_knn.bench.comparison import started
from accel_knn.bench.contenders import contenders_for
from accel_knn.bench.workloads import fashion_mnist, fashion_mnist_folder

TURNS, ROUNDS = 5, 2  # a turn's second round finds the caches warm
OUT_OF_THE_RACE = 1.75  # times the fastest peer's time
SECONDS_PER_PEER = 20

CASES = [
    pytest.param(row.workload, contender.name, id=f"{row.workload.name}-{contender.name}-{turn}")
    for row in ROWS
    for turn in range(TURNS)
    for contender in contenders_for(row.workload.problem)
]


@pytest.fixture(scope="module")
def entrants():
    """Gives a workload's workers and their shares of wrong answers. Only the latest workload's stay alive."""
    latest = {}
    with ExitStack() as running:

        def of(workload):
            if workload not in latest:
                latest.clear()
                running.close()
                judge, workers = running.enter_context(started(workload))
                latest[workload] = {w.contender.name: (w, judge.wrong_share(w.contender, w.answer)) for w in workers}
            return latest[workload]

        yield of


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
    benchmark.extra_info.update(contender=name, ours=ours, wrong=wrong, peak_bytes=worker.peak_bytes)
    worker.settle()
    benchmark.pedantic(worker.run, rounds=ROUNDS)
    if not ours:
        peers[name] += benchmark.stats.stats.data
