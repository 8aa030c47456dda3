"""The screen that multiplies int8 codes, or bits, on the tensor cores."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...metrics import Metric
from .. import quantisation
from .batch import SUMMARY_BYTES, CardCodes, CardFrame, CardLogs, CardSample, CardScreen, CardSortedCodes
from .device import Device, groups
from .operands import ScreenBound
from .plan import LOG_ENTRY_BYTES, ScanPlan, sample_rows
from .screens import GpuScreen, Launch
from .source import CAPABILITY_WITHOUT_BIT_PRODUCT, ENCODE, SLAB, TEAM, THREADS, TILE_ROWS, CudaModule
from .structs import CardMatrix, CardRows, Packed

GPU_SCREENED_TERMS_PER_LAUNCH = 2**43  # as for the exact kernel
GPU_GUESS_MARGIN = 3  # added to a guessed bound, in typical errors of both codes
GPU_MOST_HOPPER_SLABS = 32  # Its loop is unrolled over them.

# A larger sample takes longer to scan, but its guess lets fewer rows pass. The two balance at a multiple of the root
# of the number of rows. On an H200, 32 took 1.1 to 1.25 times as long on 100,000 to 200,000 rows, and 128 no less.
GPU_SAMPLED_PER_ROOT = 64
# Narrow classes of steps give finer codes, but leave each tile a wider range of lengths, and so a looser test. With
# eight to an octave, 1,024 rows overflowed every log. Many tiles can bear more classes, and wide rows gain more from
# them, so an octave gets one class for each 256 of the product of tiles and slabs.
GPU_TILE_SLABS_PER_STEP_CLASS = 256

_FEWEST_SAMPLED = 2048
_ROWS_PER_SAMPLED_ROW = 4  # at least
_STEP_CLASSES_PER_OCTAVE = 0.5, 8.0  # the fewest and the most
_WARP_QUERIES = 16
# One query's entries for a whole tile. Each log has so many to spare for each of its queries, since a tile with a wide
# range of lengths may pass for all of them.
_ENTRIES_OF_A_TILE = TILE_ROWS // 8
_MOST_WAVES = 4  # of blocks that share queries, which limits the number of logs
_HOPPER_SHARED_BYTES = 227 * 1024
_BARRIER_BYTES = 256


class MainLoop(NamedTuple):
    module: CudaModule
    block_queries: int = 128
    threads: int = THREADS
    shared_bytes: int = 0
    resident_blocks: int = 2  # on one multiprocessor


class TensorScreen(GpuScreen):
    def __init__(self, rows: CardRows, metric: Metric, device: Device, bound: ScreenBound) -> None:
        super().__init__(rows, metric, device, bound)
        self.name = "gpu int8" if self.estimates else "gpu bits"
        self._width = self.columns if self.estimates else 4 * self.columns
        self._slabs = groups(self._width, SLAB)
        self._tiles = groups(self.length, TILE_ROWS)
        balanced = min(self.length // _ROWS_PER_SAMPLED_ROW, int(GPU_SAMPLED_PER_ROOT * math.sqrt(self.length)))
        self.fewest_sampled = max(_FEWEST_SAMPLED, balanced)
        self.pairs_per_launch = GPU_SCREENED_TERMS_PER_LAUNCH // (self._slabs * SLAB)
        if bound is ScreenBound.EUCLIDEAN:
            self.defeating_share = 1 / 128  # The slices come next.
        # The columns' errors mostly cancel, so a code is typically off by its residual over the root of their number.
        self.margin = min(1.0, GPU_GUESS_MARGIN / math.sqrt(self.columns))
        self._loop = self._choose_loop(bound)
        self.sorted = self._encode(_frame_around(rows, device) if self.estimates else CardFrame())
        self._packed = Packed(self.sorted)

    def scratch_bytes(self, plan: ScanPlan) -> int:
        log_entries = plan.log_entries + _ENTRIES_OF_A_TILE
        return self._slabs * SLAB + 8 * (self.columns + 3) * self.estimates + LOG_ENTRY_BYTES * log_entries

    def allocate(self, plan: ScanPlan, queries: int, has_mask: bool) -> CardScreen:
        empty, lines = self.device.empty, self._loop.block_queries
        parts, together = self._parts(queries, self._tiles), min(queries, _WARP_QUERIES)
        tiles = groups(self._tiles, parts)  # of one log
        expected = groups(together * plan.log_entries * tiles, self._tiles)
        room = min(together * tiles * _ENTRIES_OF_A_TILE, expected + _WARP_QUERIES * _ENTRIES_OF_A_TILE)
        logs = groups(queries, _WARP_QUERIES) * parts
        return CardScreen(
            self._packed,
            CardCodes(empty(groups(queries, lines) * lines * self._slabs * SLAB, np.int8), self._slabs, lines),
            self._width,
            self.allocate_values(queries),
            empty(self._tiles * TILE_ROWS // 32, np.uint32) if has_mask else None,
            CardLogs(empty(logs * room * 8, np.int32), empty(logs * room, np.uint32), empty(logs, np.uint32), room),
        )

    def scan_sample(self, launch: Launch) -> None:
        self._launch("scan_sample", launch, launch.plan.sample_rows // TILE_ROWS)

    def scan(self, launch: Launch) -> None:
        self._launch("scan", launch, self._tiles)
        logs = groups(launch.queries, _WARP_QUERIES) * self._parts(launch.queries, self._tiles)
        self.device.launch(self.search_module, "sort_out", logs, launch.packed)

    def _launch(self, kernel: str, launch: Launch, tiles: int) -> None:
        loop, parts = self._loop, self._parts(launch.queries, tiles)
        blocks = groups(launch.queries, loop.block_queries) * parts
        self.device.launch(
            loop.module, kernel, blocks, launch.packed, parts, threads=loop.threads, shared_bytes=loop.shared_bytes
        )

    def _parts(self, queries: int, tiles: int) -> int:
        at_once = self._loop.resident_blocks * self.device.multiprocessors
        return _quickest_parts(groups(queries, self._loop.block_queries), tiles, at_once)

    def _choose_loop(self, bound: ScreenBound) -> MainLoop:
        capability = self.device.capability
        macros = f"BOUND={bound.value}", f"BITS={not self.estimates:d}"
        family = "Hopper int8 screen" if self.estimates else "Hopper bit screen"
        if capability == 90 and self._slabs <= GPU_MOST_HOPPER_SLABS and self.device.trusts(family):
            return hopper_loop(self._width, macros)
        has_bit_product = self.estimates or capability < CAPABILITY_WITHOUT_BIT_PRODUCT
        return MainLoop(CudaModule("scan", macros=(*macros, "HOPPER=0", f"HAS_BIT_PRODUCT={has_bit_product:d}")))

    def _encode(self, frame: CardFrame) -> CardSortedCodes:
        device, positions = self.device, self._tiles * TILE_ROWS
        steps, keys = device.empty(self.length, np.float32), device.empty(self.length, np.uint64)
        sample = CardSample(self.length, sample_rows(self.length, self.fewest_sampled))
        classes = float(np.clip(self._tiles * self._slabs / GPU_TILE_SLABS_PER_STEP_CLASS, *_STEP_CLASSES_PER_OCTAVE))
        arguments = self.rows, frame, sample, classes, steps, keys
        device.launch(ENCODE, "make_sort_keys", groups(self.length * TEAM), *arguments)
        device.sort(keys)
        codes = CardSortedCodes(
            CardCodes(device.empty(positions * self._slabs * SLAB, np.int8), self._slabs, TILE_ROWS),
            device.empty(positions * SUMMARY_BYTES, np.int8),
            device.empty(self._tiles * SUMMARY_BYTES, np.int8),
            device.empty(positions, np.int32),
            frame,
        )
        device.launch(ENCODE, "encode_rows", self._tiles, self.rows, steps, keys, codes)
        return codes


def hopper_loop(width: int, macros: tuple[str, ...]) -> MainLoop:
    """The shapes that were quickest on an H100: four warpgroups, or three if only then their queries can stay.

    Beyond eight slabs, four would not have enough registers.
    """
    slabs = groups(width, SLAB)
    warpgroups, stay = 3 if slabs == 6 or slabs > 8 else 4, slabs <= 6
    query_slab = 64 * warpgroups * SLAB
    kept, stage = stay * slabs * query_slab, TILE_ROWS * SLAB + (not stay) * query_slab
    stages = min(8, (_HOPPER_SHARED_BYTES - _BARRIER_BYTES - kept) // stage)
    shape = {"SLABS": slabs, "GROUPS": warpgroups, "STAGES": stages, "STAY": stay, "STEPS": min(4, groups(width, 32))}
    module = CudaModule("scan", "", (*macros, "HOPPER=1", *(f"{name}={it:d}" for name, it in shape.items())), "sm_90a")
    return MainLoop(module, 64 * warpgroups, 128 * warpgroups + 32, kept + stages * stage + _BARRIER_BYTES, 1)


@lru_cache(256)
def _quickest_parts(query_blocks: int, tiles: int, at_once: int) -> int:
    """Among how many blocks to share the tiles. On an H100, a block's start costs about as much as six tiles."""
    choices = range(1, max(1, min(tiles, at_once, _MOST_WAVES * at_once // query_blocks)) + 1)
    return min(choices, key=lambda parts: groups(query_blocks * parts, at_once) * (groups(tiles, parts) + 6))


def _frame_around(rows: CardRows, device: Device) -> CardFrame:
    columns = rows.values.columns
    sample = device.empty((min(rows.values.rows, quantisation.sample_size(columns)), columns), np.float64)
    device.launch(ENCODE, "take_sample", groups(len(sample) * TEAM), rows, CardMatrix.of(sample))
    frame = quantisation.Frame.around(sample.get())
    return CardFrame(device.put(frame.centre), frame.scale)
