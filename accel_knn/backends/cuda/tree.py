"""A k-d tree for rows of few columns, which the card builds and walks: see kernels/tree.cu."""

from typing import NamedTuple

import numpy as np

from ...metrics import Metric
from ...runtime.gpu_arrays import GpuArray
from .device import Device, groups
from .formula import translate
from .screens import GpuScreen, Launch
from .source import CudaModule
from .structs import CardRows, Packed

MOST_TREE_COLUMNS = 7  # Wider rows have int8 codes.
MOST_TREE_NEIGHBOURS = 256  # tree.cu

_CHILD_BITS = 5  # A node has 32 children.
_BOX_LEVELS = range(1, 6)


class CardTree(NamedTuple):
    order: GpuArray
    corners: GpuArray
    lowest_rows: GpuArray
    rows: int
    nodes: int
    trust: float


class TreeScreen(GpuScreen):
    """As a screen it finds the rows within a radius. It finds the nearest by itself, with no guess."""

    name = "gpu tree"
    pairs_per_launch = 2**37  # A walk reads most rows only if a mask leaves few.

    def __init__(self, rows: CardRows, metric: Metric, device: Device) -> None:
        super().__init__(rows, metric, device)
        self._module = CudaModule("tree", translate(metric).header)
        counts = [groups(self.length, 1 << _CHILD_BITS * level) for level in _BOX_LEVELS]
        keys, row_bits = self._sorted_keys()
        self._tree = Packed(
            CardTree(
                device.empty(self.length, np.int32),
                device.empty(2 * self.columns * sum(counts), np.float64),
                device.empty(sum(counts), np.int32),
                self.length,
                sum(counts),
                1.0 if metric.same_bits else 1 - 2.0**-30,  # Powers keep order only to within their error.
            )
        )
        for level, count in zip(_BOX_LEVELS, counts, strict=True):
            device.launch(self._module, "make_boxes", groups(32 * count), self.rows, keys, row_bits, self._tree, level)

    def scan(self, launch: Launch) -> None:
        self.device.launch(self._module, "walk_within", groups(32 * launch.queries), launch.packed, self._tree)

    def walk_to_nearest(self, launch: Launch) -> None:
        self.device.launch(self._module, "walk_to_nearest", groups(32 * launch.queries), launch.packed, self._tree)

    def _sorted_keys(self) -> tuple[GpuArray, int]:
        """Each sort halves every run of rows along its widest column, down to the leaves."""
        row_bits = max(_CHILD_BITS + 1, (self.length - 1).bit_length())
        keys = None
        for run_bits in range(row_bits, _CHILD_BITS, -1):
            earlier, keys = keys, self.device.empty(self.length, np.uint64)
            arguments = self.rows, earlier, row_bits, run_bits, keys
            self.device.launch(self._module, "make_split_keys", groups(self.length), *arguments)
            del earlier, arguments
            self.device.sort(keys)
        return keys, row_bits
