"""What every screen offers a scan, and the plainest one, which gives each pair its exact distance."""

import copy
import math
from typing import NamedTuple

import numpy as np

from ...metrics import Metric
from ...runtime.gpu_arrays import GpuArray
from .batch import CardBatch, CardScreen
from .device import Device, groups
from .formula import translate
from .operands import ScreenBound
from .plan import ScanPlan
from .source import TILE, CudaModule
from .structs import CardRows, Packed

GPU_EXACT_TERMS_PER_LAUNCH = 2**34  # few enough for Ctrl-C to get through, and for a display's watchdog

# At k = 10, 2 rows pass for each that is within the bound on the flights, 3 on Fashion-MNIST and 20 on colour patches.
GPU_FIRST_SURVIVORS = 32  # until a scan has counted them
_FEWEST_SURVIVORS = 1.4
_BYTES_PER_QUERY_WITH_SPARE_ROOM = 2**17  # If a batch has more memory than this for each, its queries get more room.

# The types of rows that kernels/measure.cuh reads in wide loads. Compiling for all of them at once takes 15 s.
_ITEMS = {
    "float32": "float",
    "float64": "double",
    "float16": "Float16",
    "bfloat16": "BFloat16",
    "int8": "Int8",
    "uint8": "Uint8",
}


class Launch(NamedTuple):
    """One attempt at some queries."""

    batch: CardBatch
    packed: Packed  # the batch
    plan: ScanPlan

    @property
    def queries(self) -> int:
        return self.batch.chosen.length


class GpuScreen:
    """Leaves in each query's buffer the rows that may beat its bound. It serves one piece of rows, on any thread."""

    name: str
    pairs_per_launch: int
    defeating_share = 1 / 8  # If more of the rows pass, the next screen is quicker than measuring them.
    margin = 0.0  # of a guess: see `likely` in kernels/bounds.cuh
    fewest_sampled = 256
    measures_all = False  # whether every pair gets its exact distance

    def __init__(self, rows: CardRows, metric: Metric, device: Device, bound: ScreenBound = ScreenBound.NONE) -> None:
        self.rows = Packed(rows)
        self.length = rows.values.rows
        self.columns = rows.values.columns
        self.device = device
        self._survivors: dict[int, float] = {}  # by k, as the latest scan found them
        self.estimates = bound in (ScreenBound.EUCLIDEAN, ScreenBound.PRODUCT)  # and has its candidates measured
        dtype = rows.values.data.dtype.name
        dtype = dtype if self.estimates and dtype in _ITEMS else "float32"
        macros = f"BOUND={bound.value}", f"ITEM={_ITEMS[dtype]}", f"ITEM_TYPE={dtype.upper()}"
        self.search_module = CudaModule("search", translate(metric).header, macros)

    def survivors(self, k: int, queries: int) -> float:
        """How many rows to make room for, for each that lies within a query's bound. That depends on the data."""
        seen = self._survivors.get(k, GPU_FIRST_SURVIVORS)
        spare = self.device.batch_bytes // _BYTES_PER_QUERY_WITH_SPARE_ROOM // queries
        return max(seen, min(GPU_FIRST_SURVIVORS, seen * spare))

    def record(self, k: int, plan: ScanPlan, passed: float, most_failed: bool) -> None:
        """So many rows have passed for each query. Where they defeat this screen, room for them would be wasted."""
        worth_measuring = 16 * plan.within + self.defeating_share * self.length
        is_defeated = most_failed and passed > worth_measuring
        seen = max(_FEWEST_SURVIVORS, 0 if is_defeated else min(passed, worth_measuring) / plan.within)
        self._survivors[k] = 2 ** (math.ceil(4 * math.log2(seen)) / 4)  # Repeated sizes come from CuPy's pool.

    def scratch_bytes(self, plan: ScanPlan) -> int:
        """What `allocate` takes for each query."""
        return 0

    def allocate(self, plan: ScanPlan, queries: int, has_mask: bool) -> CardScreen:
        return CardScreen()

    def allocate_values(self, queries: int) -> GpuArray | None:
        return self.device.empty(queries * groups(self.columns, 4) * 4, np.float64) if self.estimates else None

    def scan_sample(self, launch: Launch) -> None:
        raise NotImplementedError

    def scan(self, launch: Launch) -> None:
        raise NotImplementedError


class ExactScreen(GpuScreen):
    name = "gpu exact"
    measures_all = True

    def __init__(self, rows: CardRows, metric: Metric, device: Device) -> None:
        super().__init__(rows, metric, device)
        self.pairs_per_launch = exact_pairs_per_launch(self.columns, metric)
        self._module = exact_module(metric)
        self._first_row = 0

    def only(self, rows: slice) -> "ExactScreen":
        """The same for some of the rows, with no sample."""
        part = copy.copy(self)
        part._first_row, part.length = rows.start, rows.stop - rows.start
        return part

    def scan_sample(self, launch: Launch) -> None:
        blocks = launch.plan.sample_rows // TILE * groups(launch.queries, TILE)
        self.device.launch(self._module, "scan_sample_exactly", blocks, launch.packed)

    def scan(self, launch: Launch) -> None:
        step, end = max(TILE, self.pairs_per_launch // launch.queries), self._first_row + self.length
        for first in range(self._first_row, end, step):
            if first > self._first_row:
                self.device.wait()  # Ctrl-C needs the host to keep pace with the card.
            stop = min(first + step, end)
            blocks = groups(stop - first, TILE) * groups(launch.queries, TILE)
            self.device.launch(self._module, "scan_exactly", blocks, launch.packed, first, stop)


def exact_pairs_per_launch(columns: int, metric: Metric) -> int:
    return GPU_EXACT_TERMS_PER_LAUNCH // max(columns, TILE) // groups(metric.column_work, 8)


def exact_module(metric: Metric) -> CudaModule:
    return CudaModule("exact", translate(metric).header)
