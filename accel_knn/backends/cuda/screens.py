"""The kernels that find a round's candidates. Each appends to a query's buffer the rows that may beat its bound."""

import math
from abc import ABC, abstractmethod

import numpy as np

from ...metrics import Metric
from .device import Device, groups
from .formula import translate
from .operands import CardOperand, ScreenBound
from .source import CAPABILITY_WITHOUT_BIT_PRODUCT, SELECT, STRIPE, TILE, CudaModule
from .structs import PROGRESS_BYTES, CardChosen, CardCollector, CardStripes

GPU_EXACT_TERMS_PER_LAUNCH = 2**34
GPU_SCREENED_TERMS_PER_LAUNCH = 2**40
GPU_GUESS_MARGIN = 3  # added to a guessed bound, in typical errors of both codes; a low guess costs a rescan
GPU_MOST_STRIPES_PER_BLOCK = 16
GPU_BLOCKS_PER_MULTIPROCESSOR = 8  # A launch is cut into at least this many, if its stripes allow.


class CardScreen(ABC):
    """A scan calls `start`, then `run` for each round with `tighten` between the rounds, and then `finish`.

    The defaults suit a kernel that computes every pair's exact key.
    """

    name: str
    device: Device
    pairs_per_launch: int  # few enough for Ctrl-C to get through, and for a display's watchdog
    is_exact = True

    def start(self, chosen: CardChosen, collector: CardCollector) -> None:
        self.device.launch(SELECT, "start_scan", groups(chosen.length), chosen, collector)

    @abstractmethod
    def run(self, stripes: CardStripes, chosen: CardChosen, collector: CardCollector) -> None: ...

    def tighten(self, chosen: CardChosen, collector: CardCollector) -> None:
        self.device.launch(SELECT, "tighten", chosen.length, chosen, collector)

    def finish(self, chosen: CardChosen, collector: CardCollector, may_guess: bool) -> None:  # noqa: B027
        """Leave in the buffers only rows that beat the bound, with their exact keys. A wrong guess fails the query."""


class ExactCardScreen(CardScreen):
    name = "gpu exact"

    def __init__(self, queries: CardOperand, rows: CardOperand, metric: Metric, device: Device) -> None:
        self.device = device
        self.pairs_per_launch = exact_pairs_per_launch(rows.rows.values.columns, metric)
        self._module = exact_module(metric)
        self._operands = queries.rows, rows.rows

    def run(self, stripes: CardStripes, chosen: CardChosen, collector: CardCollector) -> None:
        blocks = stripes.length * (STRIPE // TILE) * groups(chosen.length, TILE)
        self.device.launch(self._module, "scan_exactly", blocks, *self._operands, stripes, chosen, collector)


class TensorCardScreen(CardScreen):
    """Multiplies codes on the tensor cores. A subclass says what then happens to the pairs that survive."""

    is_exact = False
    survivors_file: str

    def __init__(self, queries: CardOperand, rows: CardOperand, metric: Metric, bound: ScreenBound, device: Device):
        assert rows.codes
        self.device = device
        self.pairs_per_launch = GPU_SCREENED_TERMS_PER_LAUNCH // rows.codes.width
        self._screen_module = screen_module("screen", metric, bound, device.capability)
        self._survivors_module = screen_module(self.survivors_file, metric, bound, device.capability)
        self._screen = queries.codes, rows.codes, device.empty((len(queries), PROGRESS_BYTES), np.int8)

    def run(self, stripes: CardStripes, chosen: CardChosen, collector: CardCollector) -> None:
        query_tiles = groups(chosen.length, STRIPE)
        # A block takes more stripes for as long as there are still enough blocks to keep the whole card busy. Even in
        # the smallest job it takes two, so that the self-test runs the same code as a large job does.
        enough_blocks = max(1, GPU_BLOCKS_PER_MULTIPROCESSOR * self.device.multiprocessors)
        each = max(2, min(GPU_MOST_STRIPES_PER_BLOCK, stripes.length * query_tiles // enough_blocks))
        blocks = groups(stripes.length, each) * query_tiles
        self.device.launch(self._screen_module, "screen", blocks, self._screen, stripes, each, chosen, collector)

    def _launch(self, kernel: str, blocks: int, *arguments: object) -> None:
        self.device.launch(self._survivors_module, kernel, blocks, self._screen, *arguments)


class BitCardScreen(TensorCardScreen):
    name = "gpu bits"
    survivors_file = "bit_survivors"

    def start(self, chosen: CardChosen, collector: CardCollector) -> None:
        self._launch("start_screen", groups(chosen.length), chosen, collector)

    def tighten(self, chosen: CardChosen, collector: CardCollector) -> None:
        self._launch("settle_bits", chosen.length, True, chosen, collector)

    def finish(self, chosen: CardChosen, collector: CardCollector, may_guess: bool) -> None:
        self._launch("settle_bits", chosen.length, False, chosen, collector)


class Int8CardScreen(TensorCardScreen):
    name = "gpu int8"
    survivors_file = "int8_survivors"

    def __init__(self, queries: CardOperand, rows: CardOperand, metric: Metric, bound: ScreenBound, device: Device):
        super().__init__(queries, rows, metric, bound, device)
        assert rows.frame
        # The columns' rounding errors mostly cancel, so a code is typically off by its worst case over √columns.
        margin = GPU_GUESS_MARGIN / math.sqrt(rows.rows.values.columns)
        self._guessing = rows.frame.scale, margin, queries.extras
        self._rows = rows.rows

    def start(self, chosen: CardChosen, collector: CardCollector) -> None:
        self._launch("start_screen", groups(chosen.length), self._guessing, chosen, collector)

    def tighten(self, chosen: CardChosen, collector: CardCollector) -> None:
        self._launch("tighten_guess", chosen.length, self._guessing, chosen, collector)

    def finish(self, chosen: CardChosen, collector: CardCollector, may_guess: bool) -> None:
        self._launch("measure_survivors", chosen.length, self._guessing, may_guess, self._rows, chosen, collector)


def tensor_screen(
    queries: CardOperand, rows: CardOperand, metric: Metric, bound: ScreenBound, device: Device
) -> CardScreen:
    return (BitCardScreen if metric.compares_bits else Int8CardScreen)(queries, rows, metric, bound, device)


def survivors_per_neighbour(columns: int, metric: Metric, bound: ScreenBound | None) -> float:
    """How many rows pass a screen for each that is truly near enough, if the values are normally distributed.

    The int8 codes' residuals grow with the root of the columns, while the spread of the distances does not.
    """
    if bound is None or metric.compares_bits:
        return 1
    return min(64, math.exp(math.sqrt(columns) / 13))


def exact_pairs_per_launch(columns: int, metric: Metric) -> int:
    return GPU_EXACT_TERMS_PER_LAUNCH // max(columns, TILE) // groups(metric.column_work, 8)


def exact_module(metric: Metric) -> CudaModule:
    return CudaModule("exact", translate(metric).header)


def screen_module(file: str, metric: Metric, bound: ScreenBound, capability: int) -> CudaModule:
    has_bit_product = capability < CAPABILITY_WITHOUT_BIT_PRODUCT
    return CudaModule(file, translate(metric).header, (f"BOUND={bound.value}", f"HAS_BIT_PRODUCT={has_bit_product:d}"))
