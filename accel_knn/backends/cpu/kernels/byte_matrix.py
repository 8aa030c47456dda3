"""A Euclidean matrix of rows that hold bytes, such as pixels, whatever their type. Integer products are exact."""

from dataclasses import dataclass
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from ....metrics import Bound, Metric
from ....runtime.job import Job
from ..codegen.arguments import Address
from ..codegen.compiler import Native, native
from ..codegen.formulas import emit
from ..codegen.isa import InstructionSet
from ..codegen.matrix_loop import LoopCall, MatrixLoop
from ..codegen.rows import BlockRows
from ..codegen.tiles import Totals
from ..codegen.vectors import Function, Value, add_byte_dot, add_word_dot, maximum, minimum
from .packing import PackedSides, PackedTile, for_each_packed_tile, widest_shape
from .products import tile_rows

_MAX_COLUMNS = 2**31 // 255**2  # so that a squared distance fits in an int32
_SAMPLED_ROWS = 64
_WORD = np.dtype(np.int32)
_WORDS_PER_STEP = 2
_LANES = 8


class _NotBytesError(Exception):
    """A value was no byte, though all in the sample were."""


@dataclass(frozen=True)
class ByteMatrix:
    sides: PackedSides
    function: Native

    @classmethod
    def if_it_fits(
        cls, x: np.ndarray, y: np.ndarray, metric: Metric, dtype: np.dtype, isa: InstructionSet, job: Job
    ) -> "ByteMatrix | None":
        """None unless all values are whole numbers from 0 to 255, or all from -128 to 127."""
        columns = x.shape[1]
        if Bound.L2 not in metric.bounds or metric.unit_length or columns > _MAX_COLUMNS or not isa.int8_dot:
            return None
        sample = np.concatenate([BlockRows(side).spaced_sample(_SAMPLED_ROWS) for side in (x, y)])
        middle = 0 if sample.min() < 0 else 128
        if not np.array_equal(sample, sample.clip(middle - 128, middle + 127).round()):
            return None

        def encode(rows: np.ndarray, is_x: bool, span: slice, words: np.ndarray) -> None:
            words[:, -1 - _WORDS_PER_STEP :] = 0  # The last step may go beyond the last column.
            function = _encoding_function(rows.dtype, is_x, isa)
            if not function.call(_ByteEncodingCall(rows[span], columns, middle, words, *words.shape)):
                raise _NotBytesError

        columns_per_step = _WORDS_PER_STEP * _WORD.itemsize // _code_dtype(isa).itemsize
        words = -(-columns // columns_per_step) * _WORDS_PER_STEP + 1
        encoders = (partial(encode, x, True), len(x)), (partial(encode, y, False), len(y))
        try:
            return cls(PackedSides.of(*encoders, words, _WORD, isa, job), _fill_function(metric, dtype, isa))
        except _NotBytesError:
            return None

    @property
    def panels(self) -> np.ndarray:
        return self.sides.y

    def fill(self, x_span: slice, y_span: slice, out: np.ndarray) -> None:
        self.function.call(self.sides.loop(x_span, y_span, out))


def _code_dtype(isa: InstructionSet) -> np.dtype:
    """Bytes where one instruction multiplies them in full, and otherwise 16-bit integers."""
    return np.dtype(np.int8 if isa.int8_dot and not isa.int8_dot.widen else np.int16)


class _ByteEncodingCall(NamedTuple):
    rows: Address
    columns: int
    middle: int  # of the values' range
    words: Address  # to fill
    height: int  # of the words
    width: int


@native
def _encoding_function(dtype: np.dtype, is_x: bool, isa: InstructionSet) -> Function:
    """Returns whether all values are bytes.

    A row's words are its values less the middle, and last its share of |a|² + |b|².
    """
    code = Function(_ByteEncodingCall, isa)
    rows_address, columns, middle, words_address, height, width = code.parameters
    rows, words = code.pointer(rows_address, dtype), code.pointer(words_address, _WORD)
    # If the instruction takes y's bytes as unsigned, a·b comes out too large by bias × Σa. x's share makes up for it.
    bias = isa.int8_dot.query_bias if isa.int8_dot and _code_dtype(isa) == np.int8 else 0
    low = (middle - 128).astype(dtype)
    tail = columns & -_LANES

    def one_row(i: Value, all_bytes: Value) -> list[Value]:
        codes = (words + i * width).view(_code_dtype(isa))

        def step(column: Value, share: Value, are_bytes: Value) -> list[Value]:
            values = (rows + i * columns + column).load(share.lanes)
            whole = minimum(maximum(values, low), low + 255).astype(_WORD)
            centred = whole - middle.astype(_WORD)
            (codes + column).store(centred if is_x else centred + bias)
            term = centred * (centred + 2 * bias if is_x else centred)
            return [share + term, are_bytes & whole.astype(dtype).equals(values)]

        start = [code.constant(0, _WORD, _LANES), all_bytes.broadcast(_LANES)]
        shares, are_bytes = code.for_range(0, tail, _LANES, step, start)
        share, all_bytes = code.for_range(tail, columns, 1, step, [shares.reduce(add), are_bytes.bits().equals(255)])
        (words + i * width + (width - 1)).store(share)
        return [all_bytes]

    return code.finish(*code.for_range(0, height, 1, one_row, [code.constant(True, bool)]))


@native
def _fill_function(metric: Metric, dtype: np.dtype, isa: InstructionSet) -> Function:
    """Sums may wrap round on the way, which does not change the squared distance."""
    code = Function(LoopCall, isa)
    loop = MatrixLoop.of(code, _WORD, _WORD, dtype, widest_shape(_WORD, isa), tile_rows(isa))
    add_dot = add_byte_dot if _code_dtype(isa) == np.int8 else add_word_dot

    def one_tile(tile: PackedTile) -> None:
        def step(word: Value, *totals: Value) -> Totals:
            dots = list(totals)
            tile.prefetch(word)
            for i in range(_WORDS_PER_STEP):
                dots = [add_dot(dot, *pair) for dot, pair in zip(dots, tile.pairs(word + i), strict=True)]
            return dots

        dots = code.for_range(1, loop.columns, _WORDS_PER_STEP, step, tile.zeros())
        squares = (y + x - dot - dot for dot, (y, x) in zip(dots, tile.pairs(0), strict=True))
        loop.store((emit(metric.distance, square.astype(dtype)) for square in squares), tile.top, tile.left)

    for_each_packed_tile(loop, one_tile)
    return code.finish(code.integer(0))
