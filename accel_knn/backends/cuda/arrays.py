"""Allocates, copies and checks arrays that the caller keeps on a GPU."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from ...metrics import MAX_MAGNITUDE, Metric
from ...neighbors import Neighbors
from ...runtime.dtypes import is_float
from ...runtime.gpu_arrays import GpuArray
from ...runtime.job import Job
from .device import CardFullError, Device, groups
from .source import ARRAYS, TEAM
from .structs import CardMatrix
from .top_k import top_k


def fill_result(result: Neighbors, distance: float, row: int, device: Device) -> None:
    assert result.distances.flags.c_contiguous and result.indices.flags.c_contiguous
    count = result.indices.size
    if count:
        device.launch(ARRAYS, "fill_result", groups(count), *result, count, distance, row)


@dataclass(frozen=True)
class CardArrays:
    """Unless it says otherwise, each method waits for the card, so that any stream may then use its arrays."""

    device: Device

    def allocate(self, shape: tuple[int, ...], *dtypes: DTypeLike, way_out: str) -> list[GpuArray]:
        with self.device.active():
            try:
                return [self.device.empty(shape, dtype) for dtype in dtypes]
            except CardFullError:
                size = math.prod(shape) * sum(np.dtype(dtype).itemsize for dtype in dtypes)
                what = " × ".join(f"{length:,}" for length in shape)
                raise MemoryError(
                    f"A result of {what} needs {size / 1e9:,.1f} GB, more than is free on {self.device.name}. "
                    f"Pass NumPy arrays to keep it on the host. {way_out}"
                ) from None

    def start_result(self, result: Neighbors, bound: float) -> None:
        """Fill it with the bound and row -1. This does not wait, since the search that follows does."""
        with self.device.active():
            fill_result(result, float(bound), -1, self.device)

    def assign(self, target: GpuArray, source: GpuArray) -> None:
        """`source` may lie on the host."""
        with self.device.active():
            if isinstance(source, np.ndarray):
                source = np.asarray(source, target.dtype)
                if target.flags.c_contiguous:
                    self.device.put_into(target, source)
                    self.device.wait()
                    return
            self._run("copy_items", target, CardMatrix.of(self.device.put(source)))

    def take_rows(self, source: GpuArray, positions: np.ndarray) -> GpuArray:
        with self.device.active():
            target = self.device.empty((len(positions), source.shape[1]), source.dtype)
            self._run("take_rows", target, CardMatrix.of(source), self.device.put(positions.astype(np.int64)))
        return target

    def top_k(self, matrix: GpuArray, best: Neighbors, largest: bool, job: Job) -> None:
        """Fill `best` with each row's smallest or largest entries and their columns."""
        self.device.trusts("selection")
        if len(matrix):
            top_k(matrix, best.indices, largest, self.device, job)
        self._run("take_columns", best.distances, CardMatrix.of(matrix), CardMatrix.of(best.indices))

    def can_read(self, rows: GpuArray, metric: Metric) -> bool:
        """Whether the kernels, which widen, scale to unit length and pack bits, do all that `metric.operand` would."""
        return not metric.transforms_rows or _is_plain_bits(rows, metric)

    def may_be_refused(self, rows: GpuArray, metric: Metric) -> bool:
        """False only if `metric.check` would accept every value."""
        if not len(rows) or _is_plain_bits(rows, metric):
            return False
        if metric.transforms_rows or not metric.standard_checks:
            return True
        with self.device.active():
            return self._has_faults(rows, metric)

    def empty_result(self, queries: GpuArray, metric: Metric, k: int) -> Neighbors | None:
        """Room for k neighbours of each, as `start_result` leaves it. None if the queries may be refused."""
        if not metric.standard_checks:
            return None
        device, shape = self.device, (len(queries), k)
        with device.active():
            result = Neighbors(device.empty(shape, np.float64), device.empty(shape, np.int64))
            fill_result(result, math.inf, -1, device)
            return None if self._has_faults(queries, metric) else result

    def _has_faults(self, rows: GpuArray, metric: Metric) -> bool:
        largest, faults = MAX_MAGNITUDE if is_float(rows.dtype) else 2.0**53 - 1, self.device.zeros(3)
        self.device.launch(ARRAYS, "find_faults", groups(len(rows) * TEAM), CardMatrix.of(rows), largest, faults)
        beyond_range, beyond_float32, zero_row = faults.get().tolist()
        return bool(beyond_float32 if metric.compares_bits else beyond_range or (zero_row and metric.unit_length))

    def _run(self, kernel: str, target: GpuArray, *arguments: object) -> None:
        """A kernel with a thread for each item of `target`, which is its last argument."""
        if target.size:
            with self.device.active():
                self.device.launch(ARRAYS, kernel, groups(target.size), *arguments, CardMatrix.of(target))
                self.device.wait()


def _is_plain_bits(rows: GpuArray, metric: Metric) -> bool:
    """Whether the metric takes the bits of this type as they stand, so that no value can be at fault."""
    return metric.compares_bits and metric.working_dtype(rows.dtype) == rows.dtype
