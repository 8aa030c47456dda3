"""The screens for `Bound.OVERLAP`. A pair passes if it may share enough bits, given how many each of the two has.

Each screen bounds the shared bits from above in its own way. None counts them for a row whose own number of bits is
too small or too large for every query of the panel. docs/bounds.md has the proofs.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import ClassVar, NamedTuple

import numpy as np

from ....metrics import HAMMING, Metric
from ....metrics.bits import SetMetric
from ....runtime.job import Job
from ....runtime.memory import spans
from ....runtime.threads import run_all
from ..codegen.compiler import kernel, read_only, trailing_zeros
from ..codegen.formulas import emit
from ..codegen.rows import BlockRows, Row
from ..codegen.tiles import Tile, Totals
from ..codegen.vectors import Value, maximum, minimum, multiply_add, where
from ..kernels.exact import VALUES_PER_TASK
from ..kernels.space import Space
from .base import Header, Limit, Screen, float32_threshold
from .popcount import NibbleScreen, PopcountScreen

_COUNT_BYTES = 3  # A query's header holds its number of bits, a byte in each item and the lowest first.

# Before a row's list of bits stand its number of bits, and the list's length, which is padded to whole groups.
_COUNT, _LENGTH = range(2)
_HEADER = 2
_GROUP = 4


class _Terms(NamedTuple):
    """The parts of a `Limit`, for one vector of queries."""

    threshold: Value
    share: Value  # of the two rows' bits together that a pair must have in common
    query_bits: Value
    fewest_row_bits: Value  # one number for the whole vector: a row with fewer is too far from all its queries
    most_row_bits: Value


class OverlapScreen(Screen):
    name = "overlap"
    query_header = _COUNT_BYTES

    def _with_counts(self, queries: np.ndarray, columns: np.ndarray) -> np.ndarray:
        counts = _bit_counts(queries)[:, None] >> np.arange(0, 8 * _COUNT_BYTES, 8) & 255
        return np.hstack([counts.astype(columns.dtype), columns])

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        assert isinstance(metric, SetMetric)
        count = reduce(or_, (header(i).astype(np.int32) << 8 * i for i in range(_COUNT_BYTES))).astype(np.float64)
        exact_share = emit(metric.least_shared, minimum(maximum(bound, 0), 1))
        share = (exact_share * (1 - 2.0**-20)).astype(np.float32).astype(np.float64)
        # A row with no bit in common is at distance 1, unless both rows are empty.
        must_share_a_bit = (bound <= 1) & (count > 0)
        threshold = share * count * -1 - must_share_a_bit.astype(np.float64) * 2.0**-22
        ratio = maximum(share / (share * -1 + 1), 2.0**-60)
        fewest = where(bound > 0, count * ratio, np.inf).reduce(minimum)
        most = where(bound > 0, count / ratio, -np.inf).reduce(maximum)
        return list(
            _Terms(
                float32_threshold(bound, threshold), share.astype(np.float32), count.astype(np.float32), fewest, most
            )
        )

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        return score <= threshold


def _scores(counts: list[Value], limits: list[Limit], most_shared: Callable[[], Totals]) -> Totals:
    """The scores of rows with these numbers of bits. `most_shared` is run only if one of the numbers is in reach."""
    code = counts[0].code
    terms = [_Terms(*limit) for limit in limits]
    fewest = reduce(minimum, (each.fewest_row_bits for each in terms))
    most = reduce(maximum, (each.most_row_bits for each in terms))
    in_reach = reduce(or_, ((fewest <= count) & (count <= most) for count in counts))
    none = [code.constant(0, np.float32, terms[0].share.lanes)] * (len(counts) * len(limits))
    shared = iter(code.when(in_reach, most_shared, none))
    return [multiply_add(each.share, count.astype(np.float32), next(shared) * -1) for count in counts for each in terms]


class CountedOverlapScreen(OverlapScreen):
    """Gets the shared bits from the differing ones, which Hamming distance's tile counts."""

    counter: ClassVar[type[Screen]] = PopcountScreen
    lane_dtype = PopcountScreen.lane_dtype
    cost = 1 / 8

    def __init__(self, space: Space, job: Job) -> None:
        self._counter = self.counter(space)
        self.fewest_queries = self._counter.fewest_queries
        words = space.rows.values
        counts = np.empty(len(words))

        def count(span: slice) -> None:
            counts[span] = _bit_counts(words[span])

        run_all(count, spans(len(words), VALUES_PER_TASK // words.shape[1]), job, 64 * words.size)
        self.rows = BlockRows(words, counts)  # The counts take the place of factors, so that the rows need no copy.

    def encode(self, queries: np.ndarray) -> np.ndarray:
        return self._with_counts(queries, self._counter.encode(queries))

    @classmethod
    def scores(cls, tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        counts = [row.factor for row in tile.rows if row.factor is not None]

        def most_shared() -> Totals:
            words = replace(tile, rows=[Row(row.items) for row in tile.rows])
            differing = iter(cls.counter.scores(words, limits, HAMMING))
            return [
                (_Terms(*limit).query_bits + count.astype(np.float32) - next(differing).astype(np.float32)) * 0.5
                for count in counts
                for limit in limits
            ]

        return _scores(counts, limits, most_shared)


class NibbleOverlapScreen(CountedOverlapScreen):
    counter = NibbleScreen
    lane_dtype = NibbleScreen.lane_dtype


class ListedOverlapScreen(OverlapScreen):
    """For rows with few bits, such as molecules' fingerprints. Each row is a list of its bits.

    The panel has a column for each bit, which holds a 1 for the queries that have it. Adding up the columns that a
    row lists gives the bits that it shares with every query.
    """

    name = "bit-list"
    lane_dtype = np.dtype(np.uint8)
    cost = 1 / 64
    MAX_WORDS = 512  # keeps a panel within the memory that the scan allows for it
    MAX_LISTED = 252  # so that a sum fits a byte

    def __init__(self, space: Space, room: int, job: Job) -> None:
        """A list has `room` for a whole number of groups. Bits that do not fit are taken to be shared."""
        words = space.rows.values
        # Bits that no row has get no column. That is seven in eight where 0 and 1 were given as bytes.
        in_use = _bits_of(np.bitwise_or.reduce(words, axis=0, keepdims=True))[0]
        self._bits = np.flatnonzero(in_use)
        columns = np.cumsum(in_use, dtype=np.uint16)  # Column 0 is empty, and pads the lists.
        lists = np.zeros((len(words), _HEADER + room), np.uint16)
        tasks = spans(len(words), VALUES_PER_TASK // words.shape[1])
        run_all(lambda span: _list_bits(read_only(words[span]), columns, lists[span]), tasks, job, 256 * words.size)
        self.rows = BlockRows(lists, header=_HEADER)

    @classmethod
    def room_for(cls, rows: BlockRows) -> int:
        """The length of list that holds nearly every row, or 0 if such lists would be longer than the rows."""
        counts = _bit_counts(rows.spaced_sample(512))
        room = _GROUP * max(1, -(-int(np.quantile(counts, 0.99, method="higher")) // _GROUP))
        return room if rows.columns <= cls.MAX_WORDS and room <= min(cls.MAX_LISTED, rows.row_bytes // 2) else 0

    def encode(self, queries: np.ndarray) -> np.ndarray:
        return self._with_counts(queries, np.pad(_bits_of(queries)[:, self._bits], [(0, 0), (1, 0)]))

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        code = tile.panel.code
        shape = tile.shape

        def field(row: Row, place: int) -> Value:
            return (row.items + (place - _HEADER)).load().astype(np.int64)

        def add_group(row: Row, first: Value, *sums: Value) -> Totals:
            for i in range(_GROUP):
                column = tile.panel + (row.items + (first + i)).load().astype(np.int64) * shape.queries
                sums = tuple(total + (column + v * shape.lanes).load(shape.lanes) for v, total in enumerate(sums))
            return list(sums)

        def most_shared(row: Row) -> Totals:
            length = field(row, _LENGTH)
            sums = code.for_range(0, length, _GROUP, partial(add_group, row), tile.zeros()[: shape.vectors])
            unlisted = maximum(field(row, _COUNT) - length, 0).astype(np.float32)
            return [total.astype(np.int32).astype(np.float32) + unlisted for total in sums]

        return [
            score
            for row in tile.rows
            for score in _scores([field(row, _COUNT).astype(np.float64)], limits, partial(most_shared, row))
        ]


def _bit_counts(words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(words).sum(axis=1, dtype=np.int64)


def _bits_of(words: np.ndarray) -> np.ndarray:
    """A byte for each bit, from each word's lowest bit up."""
    return np.unpackbits(words.astype("<u4", copy=False).view(np.uint8), axis=1, bitorder="little")


@kernel
def _list_bits(words: np.ndarray, columns: np.ndarray, lists: np.ndarray) -> None:
    room = lists.shape[1] - _HEADER
    for row in range(len(words)):
        count = 0
        for word in range(words.shape[1]):
            bits = np.int64(words[row, word])
            while bits:
                if count < room:
                    lists[row, _HEADER + count] = columns[32 * word + trailing_zeros(bits)]
                bits &= bits - 1
                count += 1
        lists[row, _COUNT] = count
        lists[row, _LENGTH] = min(room, -(-count // _GROUP) * _GROUP)
