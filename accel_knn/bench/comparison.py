"""One workload, with every contender side by side."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..backends import available_backends
from ..index import Index
from .contenders import contenders_for
from .judge import Judge
from .worker import Worker
from .workloads import Workload


@dataclass(frozen=True)
class Result:
    name: str
    seconds: float
    wrong: float = 0.0
    peak_bytes: int | None = None  # beyond the input: the index, scratch and the answer
    extrapolated: bool = False


@contextmanager
def started(
    workload: Workload, announce: Callable[[str], None] = lambda step: None, kept: dict[str, Worker] | None = None
) -> Iterator[tuple[Judge, list[Worker]]]:
    """A judge, and a warm worker for each contender. Workers in `kept` are used again, and new ones are left there."""
    arrays = workload.make(workload.problem)
    announce("Running the reference")
    judge = Judge(workload.problem, arrays)
    with TemporaryDirectory() as folder, ExitStack() as running:
        for name, array in arrays.items():
            np.save(Path(folder, name), array)
        workers = []
        for contender in contenders_for(workload.problem):
            announce(f"Starting {contender.name}")
            worker = (kept or {}).get(contender.name) or Worker(contender, workload.problem.avx2_only)
            if kept is None:
                running.callback(worker.close)
            else:
                kept[contender.name] = worker
            worker.take_up(workload.problem, Path(folder))
            workers.append(worker)
        yield judge, workers


def explanation(workload: Workload) -> str:
    """How our quickest back end does one call of a search."""
    problem = workload.problem
    data, queries = workload.make(problem).values()
    index = Index(data, metric=problem.metric, backend=available_backends()[-1])
    return str(index.explain(queries[: problem.queries], problem.k))


def compare(workload: Workload, rounds: int, show: Callable[[str, float], None]) -> list[Result]:
    """Each contender's best time. They take turns, so that a busy spell of the machine hits them alike."""
    steps = 1 + len(contenders_for(workload.problem)) * (1 + rounds)
    done = iter(range(steps))

    def announce(step: str) -> None:
        show(step, next(done) / steps)

    with started(workload, announce) as (judge, workers):
        times: dict[Worker, list[float]] = {worker: [] for worker in workers}
        for worker in workers * rounds:
            announce(f"Timing {worker.contender.name}")
            worker.settle()
            times[worker].append(worker.run())
        results = [
            Result(
                worker.contender.name,
                min(seconds),
                judge.wrong_share(worker.contender, worker.answer),
                worker.peak_bytes,
            )
            for worker, seconds in times.items()
        ]
    return [*results, Result("accel_knn numpy", judge.reference_seconds / workload.problem.calls, extrapolated=True)]
