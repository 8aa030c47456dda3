"""Gathers the host's blocks of rows into as few arrays on the card as it has room for.

The host reads, checks and converts rows in blocks that suit its memory limit. Searching each of those apart would send
the queries up, and the result both ways, for every one of them.
"""

from collections.abc import Iterator

import numpy as np

from ...metrics import Metric
from ...runtime.gpu_arrays import GpuArray, lies_on_gpu
from . import operands
from .device import GPU_PASSING_SHARE, CardFullError, Device


def join_on_card(blocks: Iterator[np.ndarray], count: int, metric: Metric, device: Device) -> Iterator[np.ndarray]:
    """The same `count` rows in the same order. A block stays on the host if no other would fit beside it."""
    joined = None
    filled = 0
    for block in blocks:
        if joined is not None and (block.dtype != joined.dtype or filled + len(block) > len(joined)):
            yield joined[:filled]
            joined = None
        if joined is None:
            joined = _allocate(block, count, metric, device)
            filled = 0
        count -= len(block)
        if joined is None:
            yield block
        else:
            with device.active():
                device.put_into(joined[filled : filled + len(block)], block)
            filled += len(block)
        del block  # It must be freed before the next one is read.
    if joined is not None:
        yield joined[:filled]


def _allocate(block: np.ndarray, wanted: int, metric: Metric, device: Device) -> GpuArray | None:
    """Room for more rows than `block` has and at most `wanted`, that leaves room for their codes and for a scan."""
    if lies_on_gpu(block):
        return None
    row_bytes = operands.bytes_per_row(block, metric)
    length = min(wanted, operands.MOST_ROWS, int(GPU_PASSING_SHARE * device.memory_bytes) // row_bytes)
    with device.active():
        while length > len(block):
            try:
                joined = device.empty((length, block.shape[1]), block.dtype)
                device.empty(length * row_bytes - joined.nbytes + device.batch_bytes, np.int8)  # only a trial
                return joined
            except CardFullError:
                joined = None
                length //= 2
    return None
