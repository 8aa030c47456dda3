"""The runner keeps its tasks within the limit on scratch memory."""

import numpy as np

from accel_knn.backends.cpu import NumbaBackend
from accel_knn.backends.cpu.sources.batch import Batch
from accel_knn.backends.cpu.sources.collectors import NearestCollector
from accel_knn.backends.protocol import Scope
from accel_knn.metrics import EUCLIDEAN
from accel_knn.neighbors import Neighbors
from accel_knn.runtime.job import Job
from accel_knn.runtime.memory import SCRATCH_BYTES


def test_the_copied_lists_of_scattered_queries_count():
    queries, k = np.zeros((12, 2)), 500_000
    best = Neighbors(np.zeros((len(queries), k)), np.zeros((len(queries), k), np.int64))
    space = NumbaBackend().prepare(queries, EUCLIDEAN, 1, Job(1)).space
    batch = Batch(space, queries, Scope(), NearestCollector(best, range(12)), Job(1), np.zeros(12, bool))
    copied = []
    batch.run(lambda task: copied.append(2 * task.results.indices.nbytes), 1, np.arange(12)[::-1].copy())
    assert batch.finished.all()
    assert max(copied) <= SCRATCH_BYTES
