"""Turns a metric's formula, which is written in NumPy's notation, into vector code."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ....metrics import Metric
from .power import power
from .vectors import Value, absolute, maximum, minimum, popcount, sqrt, where

Step = Callable[..., Value]  # (total, query's item, row's item, *the pair's constants) -> total
Merge = Callable[[Value, Value], Value]


def _divide(left: Value, right: Value) -> Value:
    if left.dtype.kind == "f":
        return left / right
    return left.astype(np.float64) / right.astype(np.float64)


# The NumPy functions that a formula may use, and the code that each emits.
_EMITTERS: dict[Any, Callable[..., Value]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: _divide,
    np.negative: lambda x: x * -1,
    np.square: lambda x: x * x,
    np.sqrt: sqrt,
    np.absolute: absolute,
    np.maximum: maximum,
    np.minimum: minimum,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.bitwise_count: popcount,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: lambda left, right: right <= left,
    np.equal: Value.equals,
    np.not_equal: Value.differs,
    np.where: where,
}


class Traced(NDArrayOperatorsMixin):
    """Stands in a formula where the reference has an array. NumPy's functions emit code for each of its values."""

    def __init__(self, *values: Value) -> None:
        self.values = list(values)

    def __pow__(self, exponent: Any) -> "Traced":
        return Traced(*(power(value, exponent) for value in self.values))

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> "Traced":
        return self.__array_function__(ufunc, (), operands, options)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> "Traced":
        if function not in _EMITTERS:
            raise NotImplementedError(f"Add np.{function.__name__} to the functions that a formula may use.")
        # A plain number takes the type of the last traced operand, which for np.where is not the condition.
        model = [operand for operand in operands if isinstance(operand, Traced)][-1].values
        columns = [
            operand.values if isinstance(operand, Traced) else [value.match(operand)[1] for value in model]
            for operand in operands
        ]
        return Traced(*map(_EMITTERS[function], *columns))


def emit(formula: Callable[..., Traced], *values: Value) -> Value:
    """`formula(*values)`, for a function in NumPy's notation."""
    (result,) = formula(*map(Traced, values)).values
    return result


class VectorPairs(ABC):
    """Some (query, row) pairs in generated code. A subclass says how they are laid out in vectors."""

    @property
    def width(self) -> Value:
        """Only the layouts that serve metrics with no bounds need it, and they have `columns`."""
        return self.columns.astype(np.float64)  # type: ignore[attr-defined]

    @abstractmethod
    def fold(self, step: Step, merge: Merge, *constants: list[Value]) -> list[Value]:
        """Each pair's total over the columns, from 0. In float64 the order must be the reference's."""

    def sum(self, term: Callable[..., Traced], *constants: Traced) -> Traced:
        return self._reduce(operator.add, term, constants)

    def largest(self, term: Callable[..., Traced], *constants: Traced) -> Traced:
        return self._reduce(maximum, term, constants)

    def totals(self, metric: Metric) -> list[Value]:
        return metric.total(self).values

    def distances(self, metric: Metric) -> list[Value]:
        return metric.distance(metric.total(self)).values

    def _reduce(self, merge: Merge, term: Callable[..., Traced], constants: tuple[Traced, ...]) -> Traced:
        def step(total: Value, *items: Value) -> Value:
            return merge(total, emit(term, *items).astype(total.dtype))

        return Traced(*self.fold(step, merge, *(constant.values for constant in constants)))
