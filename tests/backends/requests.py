"""Requests of any size, whose arrays take no memory."""

import numpy as np

from accel_knn.backends.choice.request import Request
from accel_knn.metrics import metric_named
from accel_knn.runtime.job import Job

from ..helpers import options


def shaped(rows, columns, dtype=np.float32):
    return np.broadcast_to(np.zeros(1, dtype), (rows, columns))


def request(
    rows, columns, queries, metric="euclidean", k=10, operation="nearest", dtype=np.float32, threads=16, **more
):
    data, asked = shaped(rows, columns, dtype), shaped(queries, columns, dtype)
    out = shaped(queries, rows, dtype) if operation == "matrix" else None
    return Request(operation, metric_named(*options(metric).values()), data, asked, k, out, job=Job(threads), **more)


TINY = request(100, 4, 2)
HUGE = request(10**7, 768, 10**6)
