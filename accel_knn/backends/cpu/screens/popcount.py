"""The screens for `Bound.BIT_COUNT`. A CPU with no vector popcount looks each half byte up in a table instead."""

from operator import add

import numpy as np

from ....metrics import Metric
from ..codegen.tiles import Tile, Totals
from ..codegen.vectors import Value, intrinsic, maximum, minimum
from ..kernels.space import Space
from .base import Header, Limit, Screen

EXACT_OVERHEAD_WORDS = 48  # the same for packed bits
LOOKUP_SLOWNESS = 10  # how many times slower a panel's table lookups are than one exact distance, per word

# For a row's byte, its low or high nibble, and a query's nibble: the number of bits that differ.
_BYTES = np.arange(256, dtype=np.uint8)
_NIBBLES = np.arange(16, dtype=np.uint8)
_DIFFERING_BITS = np.bitwise_count(np.stack([_BYTES & 15, _BYTES >> 4], axis=1)[:, :, None] ^ _NIBBLES)

# Counts are kept in bytes for this long. If all 256 bits differ the count wraps to 0, which is still a lower bound.
_SECTION_BYTES = 32


def _whole_bound(bound: Value, highest: int, dtype: type) -> Value:
    """The bound rounded up to a whole number, at most `highest`, so that counts can be compared as integers."""
    bound = minimum(maximum(bound, 0), highest)
    whole = bound.astype(dtype)
    return whole + (whole.astype(np.float64) < bound).astype(dtype)


class PopcountScreen(Screen):
    """Counts the differing bits exactly."""

    name = "popcount"
    lane_dtype = np.dtype(np.uint32)
    cost = 1 / 4

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        return [_whole_bound(bound, 2**31 - 1, np.int32)]


class NibbleScreen(Screen):
    """Each lane holds half a byte of a query. A row's byte picks the table in which it is looked up."""

    name = "popcount"
    lane_dtype = np.dtype(np.uint8)
    cost = 1 / 4
    MAX_WORDS = 1023  # so that a total fits an int16

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        words = space.rows.columns
        self.fewest_queries = LOOKUP_SLOWNESS * words / (words + EXACT_OVERHEAD_WORDS)

    def encode(self, queries: np.ndarray) -> np.ndarray:
        octets = queries.view(np.uint8)
        return np.stack([octets & 15, octets >> 4], axis=2).reshape(len(queries), -1)

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        return [_whole_bound(bound, 2**15 - 1, np.int16)]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        row_bytes = tile.columns * 4

        def one_section(start: Value, *totals: Value) -> Totals:
            counts = _counted(tile, start, minimum(start + _SECTION_BYTES, row_bytes), tile.zeros())
            return list(map(add, totals, (count.astype(np.int16) for count in counts)))

        zeros = [zero.astype(np.int16) for zero in tile.zeros()]
        return tile.panel.code.for_range(0, row_bytes, _SECTION_BYTES, one_section, zeros)


class ShortNibbleScreen(NibbleScreen):
    """For rows of one section, whose counts stay in bytes. 128 is taken off each, since bytes compare as signed."""

    MAX_WORDS = _SECTION_BYTES // 4

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        return [(_whole_bound(bound, 255, np.int16) - 128).view(np.int8).take(range(0, 2 * bound.lanes, 2))]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        return _counted(tile, 0, tile.columns * 4, [zero + 128 for zero in tile.zeros()])

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        return minimum(score, 126) < threshold  # so that the highest threshold passes every count


def _counted(tile: Tile, start: Value | int, stop: Value, counts: Totals) -> Totals:
    """`counts`, plus the bits that differ in those bytes of the rows."""
    code = tile.panel.code
    shape = tile.shape
    tables = code.table(_DIFFERING_BITS)

    def one_byte(place: Value, *before: Value) -> Totals:
        counts = list(before)
        for half in (0, 1):
            column = tile.panel + (place * 2 + half) * shape.queries
            nibbles = [(column + vector * shape.lanes).load(shape.lanes) for vector in range(shape.vectors)]
            for i, row in enumerate(tile.rows):
                byte = (row.items.view(np.uint8) + place).load().astype(np.int64)
                table = (tables + (byte * 32 + half * 16)).load(16).take([lane % 16 for lane in range(shape.lanes)])
                for pair, nibble in enumerate(nibbles, i * shape.vectors):
                    counts[pair] += intrinsic(code.isa.byte_lookup, table, nibble)
        return counts

    return code.for_range(start, stop, 1, one_byte, counts)
