"""A thin notation over LLVM IR, so that vector code reads as arithmetic.

Running Python code on these objects emits instructions; it computes nothing. Types are NumPy's, integers compare
as signed, and a scalar that meets a vector is broadcast.

Float64 operations round one by one, as written, since answers are made of them. A float32 product may be fused with
the sum that follows it: float32 serves only screens and matrices, whose error bounds hold either way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from ....runtime.dtypes import is_bfloat16, is_narrow
from .arguments import parameters_of, with_values
from .isa import InstructionSet
from .machine_code import ENTRY

_I32 = ir.IntType(32)


def _llvm_type(dtype: DTypeLike, lanes: int = 1) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind == "f" and dtype.itemsize > 2:  # float16 and bfloat16 are held as their bits: see `_widened`
        scalar = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        scalar = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


def _operator(on_integers: str, on_floats: str = "") -> Callable[[Value, Value | float], Value]:
    def emit(left: Value, right: Value | float) -> Value:
        left, right = left.match(right)
        instruction = getattr(left.code.builder, on_floats if left.dtype.kind == "f" else on_integers)
        flags = ["contract"] if left.dtype == np.float32 else []
        return left.like(instruction(left.raw, right.raw, flags=flags))

    return emit


def _comparison(symbol: str) -> Callable[[Value, Value | float], Value]:
    def emit(left: Value, right: Value | float) -> Value:
        left, right = left.match(right)
        builder = left.code.builder
        compare = builder.fcmp_ordered if left.dtype.kind == "f" else builder.icmp_signed
        return Value(left.code, compare(symbol, left.raw, right.raw), np.dtype(bool), left.lanes)

    return emit


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar (one lane) or a vector."""

    code: Function
    raw: Any
    dtype: np.dtype
    lanes: int = 1

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __truediv__ = _operator("", "fdiv")
    __floordiv__ = _operator("udiv")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("ashr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("This value exists only when the generated code runs.")

    def like(self, raw: Any) -> Value:
        return Value(self.code, raw, self.dtype, self.lanes)

    def match(self, other: Value | float) -> tuple[Value, Value]:
        """Both with the same number of lanes."""
        if not isinstance(other, Value):
            return self, self.code.constant(other, self.dtype, self.lanes)
        lanes = max(self.lanes, other.lanes)
        return self.broadcast(lanes), other.broadcast(lanes)

    def broadcast(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        vector = self.code.constant(0, self.dtype, lanes)
        return vector.like(self.code.builder.insert_element(vector.raw, self.raw, _I32(0))).take([0] * lanes)

    def take(self, lanes: Sequence[int], following: Value | None = None) -> Value:
        """Those lanes. The lanes of `following` are numbered on from this vector's."""
        builder = self.code.builder
        if len(lanes) == 1:
            return Value(self.code, builder.extract_element(self.raw, _I32(lanes[0])), self.dtype)
        order = self.code.constant(lanes, np.int32, len(lanes))
        second = self if following is None else following
        return Value(self.code, builder.shuffle_vector(self.raw, second.raw, order.raw), self.dtype, len(lanes))

    def astype(self, dtype: DTypeLike) -> Value:
        old = self.dtype
        new = np.dtype(dtype)
        builder = self.code.builder
        if old == new:
            return self
        if is_narrow(old) and new.kind == "f":
            return _widened(self).astype(new)
        if old.kind == new.kind == "f":
            convert = builder.fpext if new.itemsize > old.itemsize else builder.fptrunc
        elif old.kind == "b" and new.kind == "f":
            convert = builder.uitofp
        elif "f" in (old.kind, new.kind):
            convert = builder.sitofp if new.kind == "f" else builder.fptosi
        elif new.itemsize < old.itemsize:
            convert = builder.trunc
        else:
            convert = builder.zext if old.kind in "bu" else builder.sext
        return Value(self.code, convert(self.raw, _llvm_type(new, self.lanes)), new, self.lanes)

    def view(self, dtype: DTypeLike) -> Value:
        lanes = self.lanes * self.dtype.itemsize // np.dtype(dtype).itemsize
        return Value(self.code, self.code.builder.bitcast(self.raw, _llvm_type(dtype, lanes)), np.dtype(dtype), lanes)

    def reduce(self, merge: Callable[[Value, Value], Value]) -> Value:
        """All lanes as one scalar: the upper half is merged into the lower half until one lane is left."""
        half = self.lanes // 2
        return merge(self.take(range(half)), self.take(range(half, 2 * half))).reduce(merge) if half else self

    def bits(self) -> Value:
        """A vector of truth values as an int64, with lane i in bit i."""
        builder = self.code.builder
        packed = builder.bitcast(self.raw, ir.IntType(self.lanes))
        return Value(self.code, builder.zext(packed, ir.IntType(64)), np.dtype(np.int64))


def _widened(narrow: Value) -> Value:
    """A float16, bfloat16, int8 or uint8 value as the float32 or int32 that equals it."""
    code = narrow.code
    lanes = narrow.lanes
    if narrow.dtype.kind in "iu":
        return narrow.astype(np.int32)
    if narrow.dtype == np.float16 and code.isa.converts_float16:
        half = code.builder.bitcast(narrow.raw, ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes))
        return Value(code, code.builder.fpext(half, _llvm_type(np.float32, lanes)), np.dtype(np.float32), lanes)
    bits = narrow.view(np.uint16).astype(np.int32)
    if is_bfloat16(narrow.dtype):
        return (bits << 16).view(np.float32)  # It is the upper half of a float32.
    # Move the exponent and the fraction to their places in a float32, and make up for the exponent's other bias.
    moved = (bits & 0x7FFF) << 13
    finite = (moved.view(np.float32) * 2.0**112).view(np.int32)
    magnitude = where((bits & 0x7FFF) < 0x7C00, finite, moved | 0x7F800000)
    return (magnitude | ((bits & 0x8000) << 16)).view(np.float32)


def intrinsic(name: str, *operands: Value) -> Value:
    """Call an LLVM intrinsic whose result has its first operand's type. "{}" in `name` stands for that type."""
    first = operands[0]
    suffix = f"{'f' if first.dtype.kind == 'f' else 'i'}{8 * first.dtype.itemsize}"
    name = name.format(suffix if first.lanes == 1 else f"v{first.lanes}{suffix}")
    raws = [operand.broadcast(first.lanes).raw for operand in operands]
    return first.like(_call(first.code.builder, name, first.raw.type, raws))


def add_byte_dot(total: Value, *words: Value) -> Value:
    """Add to each int32 lane of `total` the dot product of its bytes in `words`: a query's and a row's in turn."""
    code = total.code
    dot = total.code.isa.int8_dot
    assert dot is not None
    if not dot.widen:
        operands = [(side.view(np.int8) if dot.takes_bytes else side).raw for side in words]
        return total.like(_call(code.builder, dot.intrinsic, total.raw.type, [total.raw, *operands]))
    return total + widened(add_byte_pairs(code.constant(0, np.int16, 2 * total.lanes), *words))


def add_byte_pairs(total: Value, *words: Value) -> Value:
    """`add_byte_dot` into int16 lanes, which take two bytes' products each, and wrap round on overflow."""
    code = total.code
    dot = total.code.isa.int8_dot
    assert dot is not None
    for i in range(0, len(words), 2):
        operands = [side.view(np.int8).raw for side in words[i : i + 2]]
        total += total.like(_call(code.builder, dot.intrinsic, total.raw.type, operands))
    return total


def widened(halves: Value) -> Value:
    """The sums of neighbouring int16 lanes, as int32."""
    ones = halves.code.constant(1, np.int16, halves.lanes).view(np.int32)
    return add_word_dot(ones.code.constant(0, np.int32, ones.lanes), halves.view(np.int32), ones)


def add_byte_differences(total: Value, query: Value, row: Value) -> Value:
    """Add to each int64 lane of `total` the absolute differences of that lane's eight unsigned bytes."""
    octets = [side.view(np.uint8).raw for side in (query, row)]
    return total + total.like(_call(total.code.builder, total.code.isa.byte_differences, total.raw.type, octets))


def add_word_dot(total: Value, first: Value, second: Value) -> Value:
    """Add to each int32 lane of `total` the dot product of that lane's two int16 values in `first` and `second`."""
    code = total.code
    if not code.isa.word_dot:
        products = first.view(np.int16).astype(np.int32) * second.view(np.int16).astype(np.int32)
        return total + products.take(range(0, products.lanes, 2)) + products.take(range(1, products.lanes, 2))
    operands = [side.view(np.int16).raw for side in (first, second)]
    return total + total.like(_call(code.builder, code.isa.word_dot, total.raw.type, operands))


def emit_prefetch(builder: Any, byte_pointer: Any) -> None:
    arguments = [byte_pointer, _I32(0), _I32(3), _I32(1)]  # a read of data, into every level of the cache
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), arguments)


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, signature, name), arguments)


def sqrt(value: Value) -> Value:
    return intrinsic("llvm.sqrt.{}", value)


def absolute(value: Value) -> Value:
    return intrinsic("llvm.fabs.{}", value)


def popcount(value: Value) -> Value:
    return intrinsic("llvm.ctpop.{}", value)


def multiply_add(left: Value, right: Value, addend: Value) -> Value:
    """Fused where the CPU can, so its bits vary by machine: for screens and matrices, never for answers."""
    return intrinsic("llvm.fmuladd.{}", left, right, addend)


def where(condition: Value, chosen: Value, otherwise: Value | float) -> Value:
    chosen, otherwise = chosen.match(otherwise)
    return chosen.like(chosen.code.builder.select(condition.raw, chosen.raw, otherwise.raw))


def minimum(left: Value, right: Value | float) -> Value:
    left, right = left.match(right)
    return where(left < right, left, right)


def maximum(left: Value, right: Value | float) -> Value:
    left, right = left.match(right)
    return where(left > right, left, right)


@dataclass(frozen=True, eq=False)
class Pointer:
    """Offsets count items. Vectors need no more alignment than their items."""

    code: Function
    raw: Any
    dtype: np.dtype

    def __add__(self, offset: Value | int) -> Pointer:
        return Pointer(self.code, self.code.builder.gep(self.raw, [self.code.integer(offset).raw]), self.dtype)

    def view(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.code, self._cast(_llvm_type(dtype)), np.dtype(dtype))

    def load(self, lanes: int = 1) -> Value:
        raw = self.code.builder.load(self._cast(_llvm_type(self.dtype, lanes)), align=self.dtype.itemsize)
        return Value(self.code, raw, self.dtype, lanes)

    def store(self, value: Value) -> None:
        raw = value.astype(self.dtype).raw
        self.code.builder.store(raw, self._cast(raw.type), align=self.dtype.itemsize)

    def prefetch(self) -> None:
        """Start loading this address's cache line."""
        emit_prefetch(self.code.builder, self._cast(ir.IntType(8)))

    def _cast(self, pointee: Any) -> Any:
        return self.code.builder.bitcast(self.raw, pointee.as_pointer())


class Function:
    """A C function under construction. Control flow threads a list of values, its state, through callbacks."""

    def __init__(self, declaration: type, isa: InstructionSet) -> None:
        """It returns an int64. arguments.py says how its parameters are declared."""
        self.module = ir.Module()
        self.isa = isa
        dtypes = [np.dtype(np.float64 if kind is float else np.int64) for kind in parameters_of(declaration)]
        function = ir.Function(self.module, ir.FunctionType(ir.IntType(64), map(_llvm_type, dtypes)), ENTRY)
        function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.parameters = with_values(
            declaration, (Value(self, *pair) for pair in zip(function.args, dtypes, strict=True))
        )

    def constant(self, number: float | Sequence[float], dtype: DTypeLike, lanes: int = 1) -> Value:
        numbers = np.broadcast_to(np.array(number, dtype), lanes).tolist()
        items = [ir.Constant(_llvm_type(dtype), item) for item in numbers]
        raw = items[0] if lanes == 1 else ir.Constant(_llvm_type(dtype, lanes), items)
        return Value(self, raw, np.dtype(dtype), lanes)

    def integer(self, number: Value | int) -> Value:
        return number if isinstance(number, Value) else self.constant(number, np.int64)

    def pointer(self, address: Value, dtype: DTypeLike) -> Pointer:
        return Pointer(self, self.builder.inttoptr(address.raw, _llvm_type(dtype).as_pointer()), np.dtype(dtype))

    def table(self, values: np.ndarray) -> Pointer:
        """Constant bytes that live with the code."""
        content = ir.Constant(ir.ArrayType(ir.IntType(8), values.nbytes), bytearray(values.tobytes()))
        table = ir.GlobalVariable(self.module, content.type, self.module.get_unique_name("table"))
        table.initializer = content
        table.global_constant = True
        table.linkage = "private"
        table.align = 64
        return Pointer(self, table, values.dtype).view(values.dtype)

    def stack(self, count: int, dtype: DTypeLike) -> Pointer:
        """Scratch memory that starts on a cache line's edge. Ask for it before any loop."""
        memory = self.builder.alloca(_llvm_type(dtype), count)
        memory.align = 64
        return Pointer(self, memory, np.dtype(dtype))

    def when(self, condition: Value, body: Callable[[], list[Value]], otherwise: list[Value]) -> list[Value]:
        """`body() if condition else otherwise`."""
        before = self.builder.block
        with self.builder.if_then(condition.raw):
            results = body()
            last = self.builder.block
        return self._join((before, otherwise), (last, results))

    def repeat(
        self, condition: Callable[..., Value], body: Callable[..., list[Value]], state: list[Value]
    ) -> list[Value]:
        """`while condition(*state): state = body(*state)`."""
        builder = self.builder
        before = builder.block
        inside = builder.append_basic_block()
        after = builder.append_basic_block()
        builder.cbranch(condition(*state).raw, inside, after)
        builder.position_at_end(inside)
        current = self._join((before, state))
        following = body(*current)
        builder.cbranch(condition(*following).raw, inside, after)
        last = builder.block
        for phi, value in zip(current, following, strict=True):
            phi.raw.add_incoming(value.raw, last)
        builder.position_at_end(after)
        return self._join((before, state), (last, following))

    def for_range(
        self,
        start: Value | int,
        stop: Value,
        step: int,
        body: Callable[..., list[Value] | None],
        state: Sequence[Value] = (),
    ) -> list[Value]:
        """`for index in range(start, stop, step): state = body(index, *state)`."""

        def advance(index: Value, *values: Value) -> list[Value]:
            results = body(index, *values) or []
            return [index + step, *results]

        return self.repeat(lambda index, *_: index < stop, advance, [self.integer(start), *state])[1:]

    def for_each_bit(self, mask: Value, body: Callable[..., list[Value]], state: Sequence[Value] = ()) -> list[Value]:
        """`state = body(place, *state)` for the place of each set bit of the int64 `mask`, from the lowest."""

        def advance(rest: Value, *values: Value) -> list[Value]:
            place = popcount((rest ^ -1) & (rest - 1))  # the zeros below the lowest one
            return [rest & (rest - 1), *body(place, *values)]

        return self.repeat(lambda rest, *_: rest.differs(0), advance, [mask, *state])[1:]

    def finish(self, result: Value) -> Function:
        self.builder.ret(result.astype(np.int64).raw)
        return self

    def _join(self, *arrivals: tuple[Any, list[Value]]) -> list[Value]:
        joined = [value.like(self.builder.phi(value.raw.type)) for value in arrivals[0][1]]
        for block, values in arrivals:
            for phi, value in zip(joined, values, strict=True):
                phi.raw.add_incoming(value.raw, block)
        return joined
