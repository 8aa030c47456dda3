"""The types of the arguments of kernels and of vector code, in a form that needs no Numba.

Vector code takes one named tuple, whose class declares its parameters: each is an `int`, a `float`, an `Address`, or
another such tuple. The generator reads that tuple and every caller builds it, so the two cannot disagree unseen.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_type_hints

import numpy as np

# The bits of an array's flags, in NumPy's C interface.
C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE = 0x1, 0x2, 0x400

CONSTANTS = NotImplemented, None, IndexError  # the objects that a kernel's entry may return or raise

Address = int | np.ndarray  # An array stands for the address of its first item.


class ArrayType(NamedTuple):
    dtype: str
    dimensions: int
    layout: str  # "C", "F", or "A" for any strides
    writeable: bool


class TupleType(NamedTuple):
    kind: type
    items: tuple["ArrayType | TupleType | str", ...]  # A number's type is the name of its dtype.


def type_of(value: Any) -> ArrayType | TupleType | str:
    if isinstance(value, tuple):
        return TupleType(type(value), tuple(map(type_of, value)))
    if isinstance(value, np.ndarray) and value.dtype.isnative:
        layout = "C" if value.flags.c_contiguous else "F" if value.flags.f_contiguous else "A"
        return ArrayType(value.dtype.name, value.ndim, layout, bool(value.flags.num & WRITEABLE))
    if isinstance(value, np.number | np.bool_ | bool | float):
        return np.dtype(type(value)).name
    if isinstance(value, int):
        return "int64"
    raise TypeError(f"A kernel cannot take {value!r}.")


def classes_in(value: Any) -> Iterator[type]:
    """The classes that a kernel's entry compares its arguments' with, in the order in which it meets them."""
    yield type(value)
    if isinstance(value, np.ndarray):
        yield value.dtype.type
    elif isinstance(value, tuple):
        for item in value:
            yield from classes_in(item)


def parameters_of(declaration: Any) -> Iterator[Any]:
    """The type of each parameter of vector code, with those of inner tuples in their places."""
    for kind in get_type_hints(declaration).values():
        yield from [kind] if kind in (int, float, Address) else parameters_of(kind)


def with_values(declaration: Any, values: Iterator[Any]) -> Any:
    """The declared tuple, with the next of `values` for each of its parameters."""
    kinds = get_type_hints(declaration).values()
    return declaration(
        *(next(values) if kind in (int, float, Address) else with_values(kind, values) for kind in kinds)
    )


def flattened(arguments: tuple[Any, ...]) -> Iterator[int | float]:
    for value in arguments:
        if isinstance(value, tuple):
            yield from flattened(value)
        else:
            yield value.ctypes.data if isinstance(value, np.ndarray) else value
