"""Estimates from a sample what a query would cost with cells, before any are built. It needs no compiled code."""

import math

import numpy as np

from .....runtime.job import Job
from .....runtime.memory import SCRATCH_BYTES
from .....runtime.threads import run_all
from ...kernels.space import Space
from .layout import CELL_ROWS, dual_order, norm_order

_CENTRES = 256
_WORK_PER_VALUE = 400  # 3.4 ns on Zen 3


def share_read(space: Space, probes: np.ndarray, distances: np.ndarray, job: Job) -> float:
    """The share of the rows that such queries would read, if their farthest neighbours are at those distances.

    Some rows stand in for centres, and each is ruled out if the plane between it and the query's nearest centre is
    beyond that distance. Each further layer of cells is assumed to rule out as large a share again.
    """
    order = norm_order(space.metric)
    assert order is not None
    centres = space.rows.points(space.rows.random_numbers(_CENTRES)).astype(np.float64)
    near = []

    def count_near(probe_and_radius: tuple[np.ndarray, float]) -> None:
        probe, radius = probe_and_radius
        with np.errstate(all="ignore"):
            offsets = centres - probe
            squares = np.einsum("ij,ij->i", offsets, offsets)
            home = squares.argmin()
            rates = 2 * np.linalg.norm(centres - centres[home], dual_order(order), axis=1)
            near.append(np.count_nonzero(squares - squares[home] <= radius * rates))

    with np.errstate(all="ignore"):
        radii = space.metric.norm(distances)
    tasks, work = list(zip(probes, radii, strict=True)), _WORK_PER_VALUE * len(probes) * centres.size
    max_threads = max(1, SCRATCH_BYTES // (3 * centres.nbytes))  # Each makes three arrays of that size.
    run_all(count_near, tasks, job, work, max_threads=max_threads)
    layers = math.log(max(2, len(space.rows) / CELL_ROWS)) / math.log(_CENTRES)
    return (sum(near) / (len(probes) * len(centres))) ** layers
