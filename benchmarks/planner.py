"""Times `ak.search` as planned, and with each source forced in turn: python -m benchmarks.planner [most queries]

Run it after changing a source's costs. The last column is the planned time over the best one.
"""

import sys
import time
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np

import accel_knn as ak
from accel_knn.backends import cpu
from accel_knn.backends.cpu.sources.scan.source import Scan
from accel_knn.bench.workloads import Problem
from accel_knn.metrics import EUCLIDEAN
from accel_knn.runtime.job import Job

from . import real_rows

SETS = [real_rows.two_columns_of_flights, real_rows.flights, real_rows.components, real_rows.sentences]
HOPELESS = 4  # Once the scan is this many times slower than the best, it is given no more queries.


def seconds(data: np.ndarray, queries: np.ndarray, forced: type | None) -> float:
    with ExitStack() as patches:
        if forced:
            patches.enter_context(patch.object(cpu, "SHORTCUTS", [] if forced is Scan else [forced]))
            patches.enter_context(patch.object(Scan, "query_work", lambda *_: 1e18))
        times = []
        while len(times) < 3 and sum(times) < 1:
            start = time.perf_counter()
            ak.search(data, queries, 10, backend="numba")
            times.append(time.perf_counter() - start)
    return min(times)


def main(most_queries: int) -> None:
    for make in SETS:
        data, held_out = make(Problem(10**9, 0, 10_000)).values()
        block = cpu.NumbaBackend().prepare(data, EUCLIDEAN, 1, Job())
        kinds = [type(source) for source in block.planner.sources]
        for kind in kinds:  # This loads the kernels.
            seconds(data[:10_000], held_out[:300], kind)
        for count in (count for count in (100, 300, 1_000, 3_000, 10_000, 100_000) if count <= most_queries):
            queries = np.resize(held_out, (count, data.shape[1]))
            planned = seconds(data, queries, None)
            forced = {kind: seconds(data, queries, kind) for kind in kinds}
            best = min(forced.values())
            listed = ", ".join(f"{kind.name} {1e3 * each:,.0f}" for kind, each in forced.items())
            print(f"{make.__name__}, {count:,}: {1e3 * planned:,.0f} ms ({listed}): {planned / best:.2f}", flush=True)
            if forced.get(Scan, 0) > HOPELESS * best:
                kinds.remove(Scan)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
