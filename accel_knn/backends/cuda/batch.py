"""The structs of kernels/batch.cuh and those within them, by the rules of structs.py."""

from typing import NamedTuple

from ...runtime.gpu_arrays import GpuArray
from .structs import CardRows, Packed

# The sizes of structs that only the kernels read.
SUMMARY_BYTES = 16
QUERY_STATE_BYTES = 48


class CardBest(NamedTuple):
    distances: GpuArray
    rows: GpuArray
    k: int
    first_row: int


class CardScope(NamedTuple):
    first_row: int = 0
    own_row: int = -(2**62)  # so far below row 0 that no query has an own row
    mask: GpuArray | None = None
    excluded_offsets: GpuArray | None = None
    excluded_rows: GpuArray | None = None


class CardChosen(NamedTuple):
    numbers: GpuArray | None
    length: int


class CardSample(NamedTuple):
    rows: int
    size: int


class CardGuessing(NamedTuple):
    sample: CardSample
    minima: GpuArray | None
    rows_per_minimum: int
    rank: int
    margin: float


class CardCodes(NamedTuple):
    bytes: GpuArray | None = None
    slabs: int = 0
    lines: int = 0


class CardFrame(NamedTuple):
    centre: GpuArray | None = None
    scale: float = 1.0


class CardSortedCodes(NamedTuple):
    codes: CardCodes = CardCodes()
    summaries: GpuArray | None = None
    tiles: GpuArray | None = None
    order: GpuArray | None = None
    frame: CardFrame = CardFrame()


class CardLogs(NamedTuple):
    dots: GpuArray | None = None
    places: GpuArray | None = None
    lengths: GpuArray | None = None
    room: int = 0


class CardScreen(NamedTuple):
    rows: CardSortedCodes | Packed = CardSortedCodes()
    queries: CardCodes = CardCodes()
    width: int = 0
    values: GpuArray | None = None
    in_mask: GpuArray | None = None
    logs: CardLogs = CardLogs()


class CardBatch(NamedTuple):
    queries: CardRows
    rows: Packed
    chosen: CardChosen
    scope: CardScope
    best: CardBest
    states: GpuArray
    keys: GpuArray
    candidate_rows: GpuArray
    capacity: int
    front: int
    totals: GpuArray
    failed: GpuArray
    pairs: GpuArray | None
    guessing: CardGuessing
    screen: CardScreen
