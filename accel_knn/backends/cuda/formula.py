"""Translates a metric's formula into CUDA C++, by calling it with expressions in place of NumPy's arrays.

So a metric is declared once, and runs on the GPU with the same operations in the same order as in the reference.
kernels/formula.cuh describes the header that comes out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ...metrics import Metric

Kind = Literal["real", "integer", "truth"]


class UntranslatableError(Exception):
    """The formula does something that has no translation here. The message names it."""


# NumPy's functions of real numbers, as C++. Each rounds as NumPy's does, but for those in `_LIBRARY_FUNCTIONS`.
_ARITHMETIC: dict[Any, str] = {
    np.add: "({} + {})",
    np.subtract: "({} - {})",
    np.multiply: "({} * {})",
    np.divide: "({} / {})",
    np.negative: "(-{})",
    np.square: "square({})",
    np.sqrt: "sqrt({})",
    np.absolute: "fabs({})",
    np.maximum: "maximum({}, {})",
    np.minimum: "minimum({}, {})",
}
_LIBRARY_FUNCTIONS: dict[Any, str] = {
    np.power: "pow({}, {})",
    np.exp: "exp({})",
    np.log: "log({})",
    np.sin: "sin({})",
    np.cos: "cos({})",
    np.arcsin: "asin({})",
    np.arctan2: "atan2({}, {})",
}
_COMPARISONS: dict[Any, str] = {
    np.less: "({} < {})",
    np.less_equal: "({} <= {})",
    np.greater: "({} > {})",
    np.greater_equal: "({} >= {})",
    np.equal: "({} == {})",
    np.not_equal: "({} != {})",
    np.isnan: "({0} != {0})",
}
_BITWISE: dict[Any, str] = {np.bitwise_and: "({} & {})", np.bitwise_or: "({} | {})", np.bitwise_xor: "({} ^ {})"}


@dataclass(eq=False)
class CudaExpression(NDArrayOperatorsMixin):
    """Stands where the reference has an array. NumPy's operators and functions build larger expressions from it."""

    code: str
    kind: Kind = "real"

    def __array_ufunc__(
        self, ufunc: Any, method: str, *operands: Any, out: Any = (), **options: Any
    ) -> "CudaExpression":
        if method != "__call__":
            raise UntranslatableError(f"np.{ufunc.__name__}.{method}")
        result = self.__array_function__(ufunc, (), operands, options)
        for target in out:  # as in `difference *= difference`
            target.code, target.kind = result.code, result.kind
        return result

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> "CudaExpression":
        if options:
            raise UntranslatableError(f"np.{function.__name__} with keywords")
        if template := _ARITHMETIC.get(function) or _LIBRARY_FUNCTIONS.get(function):
            return CudaExpression(template.format(*map(_as_real, operands)))
        if function in _COMPARISONS:
            return CudaExpression(_COMPARISONS[function].format(*map(_as_real, operands)), "truth")
        if function is np.where:
            return CudaExpression("({} != 0 ? {} : {})".format(*map(_as_real, operands)))
        if all(isinstance(each, CudaExpression) and each.kind == self.kind != "real" for each in operands):
            if function in _BITWISE:
                return CudaExpression(_BITWISE[function].format(*(each.code for each in operands)), self.kind)
            if function is np.invert:
                return CudaExpression(f"({'!' if self.kind == 'truth' else '~'}{self.code})", self.kind)
            if function is np.bitwise_count:
                return CudaExpression(f"__popc({self.code})", "integer")
        raise UntranslatableError(f"np.{function.__name__}")

    def __bool__(self) -> bool:
        raise UntranslatableError("a Python condition on its values")


def _as_real(operand: Any) -> str:
    """`Real` is double, but for the last steps of the float32 matrix."""
    if isinstance(operand, CudaExpression):
        return operand.code if operand.kind == "real" else f"Real({operand.code})"
    if not isinstance(operand, Real):
        raise UntranslatableError(f"a constant of type {type(operand).__name__}")
    if math.isnan(number := float(operand)):
        return "Real(not_a_number())"
    return f"Real({number.hex().replace('inf', 'infinity()')})"


class _FoldRecorder:
    """The `Pairs` that a formula gets here. Each sum or maximum becomes a struct."""

    def __init__(self, value_kind: Kind) -> None:
        self.width = CudaExpression("folds[WIDTH]")
        self._columns = CudaExpression("q", value_kind), CudaExpression("x", value_kind)
        self.structs: list[str] = []

    def sum(self, term: Callable[..., Any], *constants: Any) -> CudaExpression:
        return self._record("Sum", term(*self._columns, *constants))

    def largest(self, term: Callable[..., Any], *constants: Any) -> CudaExpression:
        return self._record("Largest", term(*self._columns, *constants))

    def _record(self, how: str, term: Any) -> CudaExpression:
        number = len(self.structs)
        is_count = isinstance(term, CudaExpression) and term.kind != "real"
        result_type, code = ("unsigned", term.code) if is_count else ("double", _as_real(term))
        self.structs.append(
            f"template <> struct Fold<{number}> : {how} {{\n"
            "    typedef double Real;\n"
            f"    static INLINE {result_type} term(Value q, Value x, const double* folds) {{ return {code}; }}\n"
            "};"
        )
        return CudaExpression(f"folds[{number}]")


class Translation(NamedTuple):
    header: str
    folds: int  # how many passes over the columns the formula takes


@lru_cache(64)
def translate(metric: Metric) -> Translation:
    """Raises UntranslatableError."""
    pairs = _FoldRecorder("integer" if metric.compares_bits else "real")
    total = _as_real(metric.total(pairs))
    distance = _as_real(metric.distance(CudaExpression("total")))
    norm = _as_real(metric.norm(CudaExpression("distance")))
    # Two blocks fit a multiprocessor only with a plain sum. More would make the exact kernel spill registers.
    is_light = len(pairs.structs) == 1 and ": Sum" in pairs.structs[0] and metric.column_work <= 8
    lines = [
        f"typedef {'unsigned' if metric.compares_bits else 'double'} Value;",
        f"constexpr int FOLDS = {len(pairs.structs)};",
        "constexpr int WIDTH = FOLDS;",
        f"constexpr int RESIDENT_BLOCKS = {2 if is_light else 1};",
        f"constexpr bool UNIT_LENGTH = {str(metric.unit_length).lower()};",
        f"constexpr bool TAKES_ROOT = {str(distance == 'sqrt(total)').lower()};",
        *pairs.structs,
        f"template <class Real> INLINE Real total_of(const Real* folds) {{ return {total}; }}",
        f"template <class Real> INLINE Real distance_of_total(Real total) {{ return {distance}; }}",
        f"template <class Real> INLINE Real norm_of_distance(Real distance) {{ return {norm}; }}",
    ]
    return Translation("\n".join(lines), len(pairs.structs))
