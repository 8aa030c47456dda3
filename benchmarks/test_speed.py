"""Times every contender on every workload. They take turns, so that a busy spell hits them alike."""

from contextlib import ExitStack

import pytest
from core import ROWS

from accel_knn.bench.comparison import started
from accel_knn.bench.contenders import contenders_for
from accel_knn.bench.workloads import fashion_mnist, fashion_mnist_folder

TURNS = 7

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


@pytest.mark.parametrize(("workload", "name"), CASES)
def test_speed(benchmark, entrants, workload, name):
    if workload.make is fashion_mnist and not fashion_mnist_folder().exists():
        pytest.skip("Install Debian's dataset-fashion-mnist, or set FASHION_MNIST_DIR.")
    worker, wrong = entrants(workload)[name]
    assert wrong == 0 or not worker.contender.ours
    benchmark.group = workload.name
    benchmark.extra_info.update(contender=name, ours=worker.contender.ours, wrong=wrong, peak_bytes=worker.peak_bytes)
    worker.settle()
    benchmark.pedantic(worker.run, rounds=1)
