"""The screen behind the int8 one, with three bytes for each value: see kernels/slice_scan.cu."""

from typing import NamedTuple

import numpy as np

from ...metrics import Metric
from ...runtime.gpu_arrays import GpuArray
from .batch import CardChosen, CardScreen
from .device import groups
from .operands import ScreenBound
from .plan import ScanPlan
from .screens import GpuScreen, Launch
from .source import SIDE, CudaModule
from .structs import CardRows, CardSlices
from .tensor_screen import TensorScreen

MOST_SLICED_COLUMNS = 2**15  # slices.cuh

_MODULE = CudaModule("slice_scan")
_SLICES = 3
_STEP_BYTES = 32
_SUMMARY_BYTES = 12


class CardSliced(NamedTuple):
    slices: CardSlices
    summaries: GpuArray


class SliceScreen(GpuScreen):
    name = "gpu slices"

    def __init__(self, rows: CardRows, metric: Metric, coarser: TensorScreen) -> None:
        super().__init__(rows, metric, coarser.device, ScreenBound.EUCLIDEAN)
        self.pairs_per_launch = coarser.pairs_per_launch // 8
        self.fewest_sampled = coarser.fewest_sampled
        self._sorted = coarser.sorted
        self._steps = groups(self.columns, _STEP_BYTES)
        self._sliced = self._encode(rows, CardChosen(self._sorted.order, self.length), is_right=True)

    def scratch_bytes(self, plan: ScanPlan) -> int:
        return (8 + _SLICES) * self._steps * _STEP_BYTES + _SUMMARY_BYTES

    def allocate(self, plan: ScanPlan, queries: int, has_mask: bool) -> CardScreen:
        return CardScreen(self._sorted, values=self.allocate_values(queries))

    def scan_sample(self, launch: Launch) -> None:
        self._launch("scan_sample_slices", launch, launch.plan.sample_rows)

    def scan(self, launch: Launch) -> None:
        self._launch("scan_slices", launch, self.length)

    def _launch(self, kernel: str, launch: Launch, rows: int) -> None:
        queries = self._encode(launch.batch.queries, launch.batch.chosen, is_right=False)
        blocks = groups(launch.queries, 2 * SIDE) * groups(rows, 2 * SIDE)
        self.device.launch(_MODULE, kernel, blocks, launch.packed, queries, self._sliced, threads=128)

    def _encode(self, rows: CardRows, chosen: CardChosen, is_right: bool) -> CardSliced:
        tiles = groups(chosen.length, SIDE)
        fragments = self.device.empty(tiles * SIDE * _SLICES * self._steps * _STEP_BYTES, np.int8)
        sliced = CardSliced(
            CardSlices(fragments, self._steps), self.device.empty(tiles * SIDE * _SUMMARY_BYTES, np.int8)
        )
        self.device.launch(_MODULE, "encode_slices", tiles, rows, chosen, self._sorted.frame, is_right, sliced)
        return sliced
