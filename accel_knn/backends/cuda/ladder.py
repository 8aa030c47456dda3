"""A piece of rows on the card, with its screens from the cheapest to the surest."""

import contextlib
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ...metrics import Bound, Metric
from .device import CardFullError, Device
from .operands import ScreenBound, prepare_rows
from .screens import ExactScreen, GpuScreen
from .slice_screen import MOST_SLICED_COLUMNS, SliceScreen
from .tensor_screen import TensorScreen
from .tree import MOST_TREE_COLUMNS, MOST_TREE_NEIGHBOURS, TreeScreen

# On an H100 the exact scan takes 14 ps for a pair of narrow rows. A tree is reckoned at 15 sorts, each of 60 µs
# and 0.3 ns a row.
GPU_PAIRS_THAT_REPAY_A_TREE = 2**26
GPU_QUERIES_THAT_REPAY_A_TREE = 320
GPU_QUERIES_THAT_REPAY_SLICES = 64  # Encoding the rows is reckoned at an exact scan for 32.

S = TypeVar("S", bound=GpuScreen)


class Ladder:
    """The tree and the slices are built once they are worth it, if the card has room."""

    def __init__(self, given: np.ndarray, metric: Metric, device: Device, bound: ScreenBound | None) -> None:
        self._rows = prepare_rows(given, metric, device).rows
        self._metric = metric
        self._device = device
        self.exact = ExactScreen(self._rows, metric, device)
        self._tensor = TensorScreen(self._rows, metric, device, bound) if bound else None
        self._slices: SliceScreen | None = None
        self._tree: TreeScreen | None = None
        self._queries_to_go = math.inf  # until a tree is built
        if not bound and Bound.BOX in metric.bounds and self.exact.columns <= MOST_TREE_COLUMNS:
            self._queries_to_go = GPU_QUERIES_THAT_REPAY_A_TREE + GPU_PAIRS_THAT_REPAY_A_TREE / len(given)

    def first(self, queries: float, k: int) -> GpuScreen:
        """The screen for a search of so many more queries."""
        if self._tensor or k > MOST_TREE_NEIGHBOURS:
            return self._tensor or self.exact
        if not self._tree and self._queries_to_go < math.inf:
            self._queries_to_go -= queries
            if self._queries_to_go <= 0:
                self._tree = self._built("tree", lambda: TreeScreen(self._rows, self._metric, self._device))
        return self._tree or self.exact

    def finer(self, failed_queries: int) -> GpuScreen | None:
        """The screen for the queries that have defeated the first."""
        coarser = self._tensor
        suits = Bound.L2 in self._metric.bounds and self.exact.columns <= MOST_SLICED_COLUMNS
        if coarser and suits and not self._slices and failed_queries >= GPU_QUERIES_THAT_REPAY_SLICES:
            self._slices = self._built("sliced screen", lambda: SliceScreen(self._rows, self._metric, coarser))
        return self._slices

    def _built(self, family: str, build: Callable[[], S]) -> S | None:
        with contextlib.suppress(CardFullError):
            if self._device.trusts(family):
                screen = build()
                self._device.wait()  # Other threads may search on other streams.
                return screen
        return None
