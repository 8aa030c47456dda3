"""Counting differing bits on CPUs that have no vector popcount: each lane looks a query's nibble up in a table."""

from operator import add

import numpy as np

from ...metrics import Metric
from .screens import Header, Limit, Screen, rounded_up
from .tiles import Tile, Totals
from .vectors import Value, intrinsic, minimum

# For a row's byte, its low or high nibble, and a query's nibble: the number of bits that differ.
_BYTES, _NIBBLES = np.arange(256, dtype=np.uint8), np.arange(16, dtype=np.uint8)
_DIFFERING_BITS = np.bitwise_count(np.stack([_BYTES & 15, _BYTES >> 4], axis=1)[:, :, None] ^ _NIBBLES)

# Counts are kept in bytes for this long. If all 256 bits differ the count wraps to 0, which is still a lower bound.
_SECTION_BYTES = 32


class NibbleScreen(Screen):
    name = "popcount"
    lane_dtype = np.dtype(np.uint8)
    cost = 1 / 4
    MAX_WORDS = 1023  # so that a total fits an int16

    def encode(self, queries: np.ndarray) -> np.ndarray:
        octets = queries.view(np.uint8)
        return np.stack([octets & 15, octets >> 4], axis=2).reshape(len(queries), -1)

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        return [rounded_up(minimum(bound, 2**15 - 1), np.int16)]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        code, shape, row_bytes = tile.panel.code, tile.shape, tile.columns * 4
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

        def one_section(start: Value, *totals: Value) -> Totals:
            counts = code.for_range(start, minimum(start + _SECTION_BYTES, row_bytes), 1, one_byte, tile.zeros())
            return list(map(add, totals, (count.astype(np.int16) for count in counts)))

        return code.for_range(
            0, row_bytes, _SECTION_BYTES, one_section, [zero.astype(np.int16) for zero in tile.zeros()]
        )
