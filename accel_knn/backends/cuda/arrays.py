"""Allocates, copies and checks arrays that the caller keeps on a GPU."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from ...metrics import COSINE, HAMMING, MAX_MAGNITUDE, Metric
from ...runtime.gpu_arrays import GpuArray, lies_on_gpu
from .device import CardFullError, Device, groups
from .source import TEAM, Module
from .structs import Matrix

ARRAYS = Module("arrays")


@dataclass(frozen=True)
class CardArrays:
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

    def assign(self, target: GpuArray, source: GpuArray | float) -> None:
        """A number or NumPy array needs a C-ordered `target`."""
        with self.device.active():
            if isinstance(source, np.ndarray):
                target.set(np.asarray(source, target.dtype))
                return
            if lies_on_gpu(source):
                items = Matrix.of(source)
            else:
                number = self.device.put(np.full((1, 1), source, target.dtype))
                items = Matrix.of(number)._replace(row_stride=0, column_stride=0)
            self.device.launch(ARRAYS, "copy_items", groups(target.size), items, Matrix.of(target))

    def take_columns(self, target: GpuArray, source: GpuArray, columns: GpuArray) -> None:
        with self.device.active():
            self.device.launch(ARRAYS, "take_columns", groups(target.size), *map(Matrix.of, (source, columns, target)))

    def may_be_refused(self, rows: GpuArray, metric: Metric) -> bool:
        """False only if `metric.check` would accept every value."""
        if not len(rows):
            return False
        largest = MAX_MAGNITUDE if rows.dtype.kind == "f" else 2.0**53 - 1
        with self.device.active():
            faults = self.device.put(np.zeros(3, np.int32))
            self.device.launch(ARRAYS, "find_faults", groups(len(rows) * TEAM), Matrix.of(rows), largest, faults)
            beyond_range, beyond_float32, zero_row = faults.get()
        return bool(beyond_float32 if metric == HAMMING else beyond_range or (zero_row and metric == COSINE))
