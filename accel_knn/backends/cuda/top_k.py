"""The smallest or largest entries of each row of a matrix."""

from typing import NamedTuple

import numpy as np

from ...runtime.gpu_arrays import GpuArray, lies_on_gpu
from ...runtime.job import Job
from ..protocol import FoundNaNError
from .device import Device, groups
from .pieces import Extent, cover
from .source import ARRAYS, CudaModule
from .structs import CardMatrix

GPU_ENTRIES_PER_LAUNCH = 2**32  # Ctrl-C cannot interrupt a launch.
GPU_SHORTEST_SEGMENT = 2**14  # entries; a few rows are cut into segments, so that every multiprocessor has work
GPU_FEWEST_SLOTS = 1024  # for a block's candidates

_SHARED_SLOTS = 3584  # top_k.cu
_SLOT_BYTES = 12
_BLOCKS_PER_MULTIPROCESSOR = 3


class CardBuffer(NamedTuple):
    keys: GpuArray | None = None
    rows: GpuArray | None = None


def top_k(matrix: np.ndarray, columns: np.ndarray, largest: bool, device: Device, job: Job) -> None:
    count, width = matrix.shape

    def work(_: slice, span: slice) -> None:
        found_nan = device.zeros(1)
        target = columns[span]
        assert target.flags.c_contiguous or not lies_on_gpu(target)
        places = target if lies_on_gpu(columns) else device.empty(target.shape, np.int64)
        _select(device.put(matrix[span]), places, largest, found_nan, device)
        if found_nan.get()[0]:
            raise FoundNaNError
        if places is not target:
            device.get_into(target, places)
        job.advance(len(target) * width)

    row_bytes = (8 + 4 * _SLOT_BYTES) * columns.shape[1] + (0 if lies_on_gpu(matrix) else width * matrix.itemsize)
    step = min(GPU_ENTRIES_PER_LAUNCH // width, device.batch_bytes // row_bytes)
    with device.active():
        cover(Extent(1, 1, 0), Extent(count, step, row_bytes), work)


def _select(matrix: GpuArray, columns: GpuArray, largest: bool, found_nan: GpuArray, device: Device) -> None:
    (count, width), k = matrix.shape, columns.shape[1]
    enough = _BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors // count
    segments = max(1, min(enough, width // max(GPU_SHORTEST_SEGMENT, 16 * k)))
    # Each time that a buffer fills, it is cut down to k. With 4 k slots, the entries seen quadruple between cuts.
    capacity = min(max(GPU_FEWEST_SLOTS, 4 * k), width)
    spare = CardBuffer()
    if min(2 * k, width) > _SHARED_SLOTS:
        spare = CardBuffer(*(device.empty(count * segments * capacity, each) for each in (np.uint64, np.int32)))

    found = columns if segments == 1 else device.empty((count, segments * k), np.int64)
    module = CudaModule("top_k", macros=(f"ITEM_BYTES={matrix.itemsize}",))
    arguments = CardMatrix.of(matrix), largest, k, segments, spare, capacity, found, found_nan
    device.launch(module, "select_entries", count * segments, *arguments)
    if segments > 1:
        # Equal entries stand in the order of their columns, so selecting among the segments' best breaks ties rightly.
        entries, places = device.empty(found.shape, matrix.dtype), device.empty(columns.shape, np.int64)
        device.launch(ARRAYS, "take_columns", groups(entries.size), *map(CardMatrix.of, (matrix, found, entries)))
        _select(entries, places, largest, found_nan, device)
        device.launch(ARRAYS, "take_columns", groups(columns.size), *map(CardMatrix.of, (found, places, columns)))
