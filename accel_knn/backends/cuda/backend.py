"""The back end on one GPU."""

import numpy as np

from ...metrics import Metric
from ...neighbors import Neighbors
from ...runtime.job import Job
from ..protocol import QueryGroups
from . import matrices, top_k
from .arrays import CardArrays
from .block import CudaBlock
from .device import Device
from .small_groups import nearest_in_groups


class CudaBackend:
    """Each method first makes sure of its plainest kernels. If those are faulty, `trusts` raises."""

    name = "cupy"

    def __init__(self, device: Device) -> None:
        self.device = device
        self.arrays = CardArrays(device)

    def describe(self) -> str:
        return self.device.describe()

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> CudaBlock:
        self.device.trusts("exact scan")
        return CudaBlock(rows, metric, self.device)

    def nearest_in_groups(
        self, rows: np.ndarray, queries: np.ndarray, groups: QueryGroups, metric: Metric, best: Neighbors, job: Job
    ) -> None:
        self.device.trusts("search of groups")
        nearest_in_groups(rows, queries, groups, metric, best, self.device)

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        self.device.trusts("float64 matrix")
        matrices.pairwise(x, y, metric, out, self.device, job)

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        self.device.trusts("selection")
        top_k.top_k(matrix, columns, False, self.device, job)
