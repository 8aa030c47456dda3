"""Turns arrays, tensors and nested lists into arrays of real numbers, with exactly the given values."""

from numbers import Integral
from typing import Any

import numpy as np

from ..runtime.dtypes import is_bfloat16
from ..runtime.gpu_arrays import adopt, from_tensor, is_tensor, lies_on_gpu, to_host
from .bad_rows import ROUNDED_INTEGER, BadRowError

MAX_EXACT_INTEGER = 2**53  # float64 holds every integer up to this one.
_NO_REAL_NUMBERS = {
    "text": (str, bytes),
    "complex": (complex, np.complexfloating),
    "a date or time": (np.datetime64, np.timedelta64),
    "missing": (type(None),),
}


class NotANumberError(BadRowError, TypeError):
    """A row holds an object that is no real number."""


def real_numbers(given: Any, name: str, gaps: bool = False) -> np.ndarray:
    """An array that is one already is not copied, and one on a GPU stays there. With `gaps`, None becomes NaN."""
    if is_tensor(given):
        given = from_tensor(given)
    kinds = set(map(type, given)) if isinstance(given, list | tuple) else {type(given)}
    if any(base.__name__ == "MaskedArray" for kind in kinds for base in kind.__mro__):
        raise TypeError(f"{name} is a masked array. Fill or drop its masked entries first.")
    if isinstance(given, list | tuple) and any(hasattr(kind, "requires_grad") for kind in kinds):
        given = [to_host(real_numbers(row, name)) if np.ndim(row) else float(row) for row in given]
    try:
        array = adopt(given, name) if lies_on_gpu(given) else np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array of rows, not {type(given).__name__}.")
    if array.dtype.kind == "O":
        return _from_objects(array, name, gaps)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if array.dtype.kind in "SUT":
        raise TypeError(f"{name} holds text. Convert or encode it to numbers first.")
    if array.dtype.kind not in "biuf" and not is_bfloat16(array.dtype):
        raise TypeError(f"{name} has type {array.dtype}. Convert it to real numbers first.")
    if isinstance(given, list | tuple) and array.dtype == np.float64 and _may_have_lost_integers(given, array):
        return _from_objects(np.array(given, object), name, gaps)
    return array


def integer_dtype(lowest: int, highest: int) -> np.dtype | None:
    """The 64-bit type that holds that range, if one does. NumPy would take float64 for int64 with uint64."""
    for dtype in (np.dtype(np.int64), np.dtype(np.uint64)):
        if np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
            return dtype
    return None


def too_wide(name: str) -> str:
    """As floats, such integers would be rounded, or under Hamming distance be taken for other bits."""
    return f"{name} holds integers that no 64-bit type holds together. Subtract an origin, or cast them to float."


def _may_have_lost_integers(given: Any, array: np.ndarray) -> bool:
    """NumPy makes float64, without a word, of integers beside floats, and of integers of both signed kinds."""
    if array.size == 0:
        return False
    first = given
    while isinstance(first, list | tuple):
        first = first[0]
    if np.asarray(first).dtype.kind != "f" and (array == np.rint(array)).all():
        return True
    return bool((np.abs(array) >= MAX_EXACT_INTEGER).any())


def _from_objects(objects: np.ndarray, name: str, gaps: bool) -> np.ndarray:
    kinds = set(map(type, objects.flat))
    if objects.ndim == 1 and any(_is_vector(kind) for kind in kinds):
        return _stacked(objects, name, gaps)
    if kinds and kinds <= {bool, np.bool_}:
        return objects.astype(bool)
    if gaps and (missing := {kind for kind in kinds if kind.__name__ in ("NoneType", "NAType")}):
        is_missing = np.fromiter((type(value) in missing for value in objects.flat), bool).reshape(objects.shape)
        return _from_objects(np.where(is_missing, np.nan, objects), name, gaps)
    if any(issubclass(kind, refused) for kind in kinds for refused in _NO_REAL_NUMBERS.values()):
        _refuse_first_bad_object(objects, name)
    # Integers stay integers, so that Hamming distance does not take them for floats.
    if kinds and all(issubclass(kind, Integral | np.bool_) for kind in kinds):
        return _from_integers(objects, name)
    try:
        array = objects.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        _refuse_first_bad_object(objects, name)
        raise
    for position in map(tuple, np.argwhere(np.abs(array) >= MAX_EXACT_INTEGER)):
        if isinstance(objects[position], Integral) and int(objects[position]) != float(array[position]):
            raise BadRowError(position[0], f"{name} holds {ROUNDED_INTEGER}.")
    return array


def _from_integers(objects: np.ndarray, name: str) -> np.ndarray:
    integers = list(map(int, objects.flat))
    dtype = integer_dtype(min(integers), max(integers))
    if dtype is None:
        widest = integers.index(max(integers, key=abs))
        raise BadRowError(np.unravel_index(widest, objects.shape)[0], too_wide(name))
    return np.array(integers, dtype).reshape(objects.shape)


def _is_vector(kind: type) -> bool:
    return hasattr(kind, "__len__") and not issubclass(kind, str | bytes | dict | set)


def _stacked(vectors: np.ndarray, name: str, gaps: bool) -> np.ndarray:
    """A column of vectors, as pandas holds one."""
    for row, vector in enumerate(vectors):
        if not _is_vector(type(vector)):
            raise BadRowError(row, f"{name} holds {vector!r:.40} where a vector belongs. Drop that row first.")
        if len(vector) != len(vectors[0]):
            raise BadRowError(row, unequal_lengths(name, len(vector), len(vectors[0])))
    return real_numbers(list(vectors), name, gaps)


def unequal_lengths(name: str, length: int, earlier: int) -> str:
    return f"{name} holds a vector of length {length}, after those of {earlier}. Rows must be of equal length."


def _refuse_first_bad_object(objects: np.ndarray, name: str) -> None:
    for position, value in np.ndenumerate(objects):
        try:
            for what, refused in _NO_REAL_NUMBERS.items():
                if isinstance(value, refused):
                    raise TypeError(f"it is {what}")
            float(value)
        except (TypeError, ValueError, OverflowError) as error:
            raise NotANumberError(position[0], f"{name} holds {value!r:.40}, not a number: {error}") from None
