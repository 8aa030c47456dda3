"""The int8 screen, for metrics with `Bound.L2`: as a tile, and for listed pairs behind a prefilter."""

from operator import add
from typing import NamedTuple

import numpy as np

from ....metrics import Metric
from ....runtime.job import Job
from ... import quantisation
from ..codegen.arguments import Address
from ..codegen.compiler import native
from ..codegen.isa import InstructionSet
from ..codegen.rows import Row, RowLayout
from ..codegen.tiles import Tile, Totals
from ..codegen.vectors import Function, Pointer, Value, add_byte_dot, add_byte_pairs, minimum, multiply_add, widened
from ..kernels.space import Space
from . import codes
from .base import Header, Limit, Screen, float32_threshold, true_radius


class Int8Screen(Screen):
    """The distance between two codes, less both residuals, is at most the distance between their rows."""

    name = "int8"
    lane_dtype = np.dtype(np.int32)
    query_header = codes.HEADER_WORDS
    cost = 1 / 64
    serves_one_query = True

    def __init__(self, space: Space, job: Job) -> None:
        assert space.isa.int8_dot is not None
        self._isa = space.isa
        self._dot = space.isa.int8_dot
        self._frame = codes.frame_around(space.rows)
        self.rows = codes.encode_rows(space.rows, self._frame, self._dot, job)
        self.scale = self._frame.scale

    def encode(self, queries: np.ndarray) -> np.ndarray:
        return codes.encode_queries(queries, self._frame, self._dot)

    def encode_for_one_query(self, queries: np.ndarray) -> np.ndarray:
        return padded_for_recheck(self.encode(queries), self._isa)

    @staticmethod
    def limit(bound: Value, metric: Metric, header: Header, columns: Value, scale: Value) -> Limit:
        radius = true_radius(bound, metric) * scale
        base, residual = (header(word).astype(np.float64) for word in (codes.BASE, codes.RESIDUAL))
        threshold = radius * (radius + residual * 2) * (1 + quantisation.ALLOWANCE) - base + 2.0**-100
        residual_factor = (minimum(radius + residual, 2.0**60) * -2).astype(np.float32)
        return [float32_threshold(bound, threshold), header(codes.STEP) * -2, residual_factor]

    @staticmethod
    def scores(tile: Tile, limits: list[Limit], metric: Metric) -> Totals:
        dot = tile.panel.code.isa.int8_dot
        assert dot is not None
        dots = iter(_dots_in_sections(tile) if dot.widen and tile.shape.lanes > 1 else _dots(tile))
        return [_score(next(dots), row, limit) for row in tile.rows for limit in limits]

    @staticmethod
    def passes(score: Value, threshold: Value, metric: Metric) -> Value:
        return score <= threshold


def _dots(tile: Tile) -> Totals:
    return tile.accumulate(add_byte_dot, _spread(tile, codes.OFFSET), 0, tile.columns)


def _dots_in_sections(tile: Tile) -> Totals:
    """The same numbers, summed in 16 bits within each section: see codes.py."""

    def dots_from(start: Value) -> Totals:
        offsets = [offset.view(np.int16) for offset in _spread(tile, start // codes.SECTION_WORDS * -1 - 1)]
        stop = minimum(start + codes.SECTION_WORDS, tile.columns)
        return [widened(halves) for halves in tile.accumulate(add_byte_pairs, offsets, start, stop)]

    def one_more_section(start: Value, *totals: Value) -> Totals:
        return list(map(add, totals, dots_from(start)))

    code = tile.panel.code
    first = dots_from(code.integer(0))
    if tile.is_short:
        return first
    return code.for_range(codes.SECTION_WORDS, tile.columns, codes.SECTION_WORDS, one_more_section, first)


def _spread(tile: Tile, word: Value | int) -> Totals:
    """For each pair, that word of its row's header."""
    words = [_header(row, word, np.int32).broadcast(tile.shape.lanes) for row in tile.rows]
    return [each for each in words for _ in range(tile.shape.vectors)]


def _header(row: Row, word: Value | int, dtype: type = np.float32) -> Value:
    return (row.items + (word - codes.HEADER_WORDS)).view(dtype).load()


def _score(dot: Value, row: Row, limit: Limit) -> Value:
    """The left side of inequality (2) in docs/bounds.md."""
    _, dot_factor, residual_factor = limit
    score = multiply_add(dot.astype(np.float32) * _header(row, codes.STEP), dot_factor, _header(row, codes.BASE))
    return multiply_add(residual_factor, _header(row, codes.RESIDUAL), score)


def words_per_step(isa: InstructionSet) -> int:
    """How many words of a pair's two codes `recheck_function` reads at once."""
    assert isa.int8_dot is not None
    return isa.lanes * isa.int8_dot.words


def padded_for_recheck(encoded: np.ndarray, isa: InstructionSet) -> np.ndarray:
    """Queries' codes, with zeros up to whole steps. The zeros cancel whatever is read beyond a row's own code."""
    spare = -(encoded.shape[1] - codes.HEADER_WORDS) % words_per_step(isa)
    padded = np.zeros((len(encoded), encoded.shape[1] + spare), encoded.dtype)
    padded[:, : encoded.shape[1]] = encoded
    return padded


class RecheckCall(NamedTuple):
    queries: Address  # `BlockRows.address`, of their codes
    rows: Address  # likewise
    scale: float
    pairs: Address  # (query, row) numbers
    bounds: Address  # one for each pair
    size: int  # of that list


@native
def recheck_function(metric: Metric, layout: RowLayout, isa: InstructionSet) -> Function:
    """The int8 screen on a list of pairs. It moves those that pass to the front, and returns their number."""
    code = Function(RecheckCall, isa)
    queries_address, rows_address, scale, pairs_address, bounds_address, count = code.parameters
    queries = RowLayout(np.dtype(np.int32), header=codes.HEADER_WORDS).at(queries_address)
    rows = layout.at(rows_address)
    pairs = code.pointer(pairs_address, np.int64)
    bounds = code.pointer(bounds_address, np.float64)
    step = words_per_step(isa)

    def dot_product(query: Pointer, row: Pointer) -> Value:
        def one_step(word: Value, total: Value) -> list[Value]:
            vectors = [(side + word + i).load(isa.lanes) for i in range(0, step, isa.lanes) for side in (query, row)]
            return [add_byte_dot(total, *vectors)]

        (total,) = code.for_range(0, queries.columns, step, one_step, [code.constant(0, np.int32, isa.lanes)])
        return total.reduce(add)

    def check(place: Value, passed: Value) -> list[Value]:
        numbers = (pairs + place * 2).load(2)
        query, row = queries[numbers.take([0])], rows[numbers.take([1])]
        limit = Int8Screen.limit((bounds + place).load(), metric, lambda word: _header(query, word), count, scale)
        dot = dot_product(query.items, row.items) + _header(row, codes.OFFSET, np.int32)
        (pairs + passed * 2).store(numbers)
        return [passed + (_score(dot, row, limit) <= limit[0]).astype(np.int64)]

    return code.finish(*code.for_range(0, count, 1, check, [code.integer(0)]))
