"""Turns what users pass into arrays, or says what is wrong with it. Rules of one metric are in metrics.py."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.gpu_arrays import adopt, lies_on_gpu, may_overlap, to_host
from ..runtime.mapped import maps_overlap
from ..runtime.memory import MB, spans

MAX_COLUMNS = 2**22
_EVERY_INTEGER_FITS = 2**53
_ROUNDED_INTEGER = "an integer that float64 would round. Subtract an origin (the smallest value, say) first"


class BadRowError(ValueError):
    """Its arguments are the row's number, and the rest of the sentence."""

    def __str__(self) -> str:
        return "Row {} of {}".format(*self.args)


@contextmanager
def counting_from(first_row: int) -> Iterator[None]:
    """While a piece of a larger array is checked, so that a bad row gets its number in the whole."""
    try:
        yield
    except BadRowError as error:
        error.args = first_row + int(error.args[0]), error.args[1]
        raise


def as_array(given: ArrayLike, name: str) -> np.ndarray:
    """An array of real numbers with exactly the given values. An array that is one already is not copied.

    What lies on a GPU stays there, as a CuPy array.
    """
    kinds = set(map(type, given)) if isinstance(given, list | tuple) else [type(given)]
    if any(base.__name__ == "MaskedArray" for kind in kinds for base in kind.__mro__):
        raise TypeError(f"{name} is a masked array. Fill or drop its masked entries first.")
    if hasattr(given, "nnz"):
        raise TypeError(f"{name} is sparse, and only dense input is supported. Pass {name}.toarray().")
    try:
        array = adopt(given, name) if lies_on_gpu(given) else np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array of rows, not {type(given).__name__}.")
    if array.dtype.kind == "O":
        return _from_objects(array, name)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if array.dtype.kind in "SUT":
        raise TypeError(f"{name} holds text. Convert or encode it to numbers first.")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} has type {array.dtype}. Convert it to real numbers first.")
    if array.dtype == np.float64 and not isinstance(given, np.ndarray) and not lies_on_gpu(given):
        _refuse_integers_lost_in_conversion(given, array, name)
    return array


def as_rows(given: ArrayLike, name: str, *, may_be_empty: bool = False) -> np.ndarray:
    """A two-dimensional array of real numbers."""
    array = as_array(given, name)
    if len(array) == 0 and not may_be_empty:
        raise ValueError(f"{name} has no rows.")
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D (rows × columns), but has shape {array.shape}. Reshape your data: "
            "reshape(-1, 1) makes one column, and reshape(1, -1) one row."
        )
    if array.shape[1] == 0:
        raise ValueError(f"{name} has no columns: 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
    return array


def check_k(k: int, available: int | None, what: str = "rows", name: str = "k") -> int:
    if isinstance(k, bool) or not isinstance(k, Integral):
        raise TypeError(f"{name} must be an integer, not {k!r}.")
    if k < 1:
        raise ValueError(f"{name} must be at least 1, not {k}.")
    if available is not None and k > available:
        raise ValueError(f"{name} is {k}, more than the {available} {what}.")
    return int(k)


def check_radius(radius: float) -> float:
    if isinstance(radius, bool) or not isinstance(radius, Real):
        raise TypeError(f"radius must be a number, not {radius!r:.40}.")
    if not radius >= 0:
        raise ValueError(f"radius must be at least 0, not {radius}.")
    return float(radius)


def as_mask(given: ArrayLike, rows: int) -> np.ndarray:
    mask = to_host(as_array(given, "mask"))
    if mask.dtype != bool:
        raise TypeError(
            f"mask must be boolean, not {mask.dtype}. For row numbers use np.isin(range(len(index)), rows)."
        )
    if mask.shape != (rows,):
        raise ValueError(f"mask must have one entry for each of the {rows} rows, but has shape {mask.shape}.")
    return mask


def check_out(out: np.ndarray, shape: tuple[int, int], dtype: np.dtype, *inputs: np.ndarray) -> None:
    on_gpu = lies_on_gpu(out)
    if not (on_gpu or isinstance(out, np.ndarray)) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a NumPy array or memory map, or lie on a GPU, not {type(out).__name__}.")
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, not {out.shape}.")
    if out.dtype != dtype:
        raise TypeError(f"out must have type {dtype}, not {out.dtype}.")
    if not on_gpu and not out.flags.writeable:
        raise ValueError("out is read-only.")
    neighbours = [rows for rows in inputs if lies_on_gpu(rows) == on_gpu]
    if any(may_overlap(out, x) if on_gpu else np.shares_memory(out, x) or maps_overlap(out, x) for x in neighbours):
        raise ValueError("out overlaps an input, which the result would overwrite.")


def refuse_rows(rows: np.ndarray, name: str, fault: str, is_bad: Callable[[np.ndarray], Any]) -> None:
    """Raise for the first row with a bad entry. Works in pieces, since `rows` may not fit in memory."""
    for span in spans(len(rows), MB // max(1, rows[:1].nbytes)):
        with np.errstate(all="ignore"):
            bad = is_bad(rows[span])
        if bad.any():
            raise BadRowError(span.start + np.argwhere(bad)[0, 0], f"{name} holds {fault}.")


def refuse_rounding(rows: np.ndarray, name: str) -> None:
    """Raise unless float64 holds every value exactly."""
    if rows.dtype.kind in "iu" and rows.itemsize == 8:
        largest = np.nextafter(float(np.iinfo(rows.dtype).max), 0)  # so that the cast back is defined
        refuse_rows(rows, name, _ROUNDED_INTEGER, lambda x: np.minimum(x, largest).astype(x.dtype) != x)
    elif rows.itemsize > 8:
        fault = "a long double that float64 would round. Cast it to float64 if that is acceptable"
        refuse_rows(rows, name, fault, lambda x: (x.astype(np.float64) != x) & (x == x))


def _from_objects(objects: np.ndarray, name: str) -> np.ndarray:
    kinds = set(map(type, objects.flat))
    if kinds and kinds <= {bool, np.bool_}:
        return objects.astype(bool)
    array = np.empty(objects.shape)
    for position, value in np.ndenumerate(objects):
        try:
            if isinstance(value, str | bytes):
                raise TypeError("it is text")
            if isinstance(value, np.complexfloating):
                raise TypeError("it is complex")
            array[position] = float(value)
        except (TypeError, OverflowError) as error:
            raise TypeError(f"Row {position[0]} of {name} holds {value!r:.40}, not a number: {error}") from None
        if isinstance(value, Integral) and int(value) != float(value):
            raise ValueError(f"Row {position[0]} of {name} holds {_ROUNDED_INTEGER}.")
    # Integers stay integers, so that Hamming distance does not take them for floats.
    integers = kinds and all(issubclass(kind, Integral) for kind in kinds) and np.abs(array).max() < 2**63
    return array.astype(np.int64) if integers else array


def _refuse_integers_lost_in_conversion(given: Any, array: np.ndarray, name: str) -> None:
    """NumPy rounds large integers without a word when a list or data frame also holds floats."""
    if array.size == 0 or max(-array.min(), array.max()) < _EVERY_INTEGER_FITS:
        return
    if hasattr(given, "columns"):
        for place, column in enumerate(given.columns):  # Arrow lists the columns there, and the others their names
            if hasattr(given, "iloc"):  # by place, since pandas's names may repeat
                column = given.iloc[:, place]
            refuse_rounding(as_array(given[column] if isinstance(column, str) else column, name), name)
    elif isinstance(given, list | tuple):
        _from_objects(np.array(given, dtype=object), name)
