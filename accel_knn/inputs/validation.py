"""Turns what users pass into arrays, or says what is wrong with it. Each metric has further rules of its own."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.gpu_arrays import adopt, is_read_only, lies_on_gpu, may_overlap, to_host
from ..runtime.memory import check_fits
from .arrays import real_numbers
from .frames import FrameReader, is_frame, plain_view
from .mapped import maps_overlap
from .sparse_rows import SparseRows, is_sparse

MAX_COLUMNS = 2**22


def as_array(given: ArrayLike, name: str, *, gaps: bool = False) -> np.ndarray:
    """An array of real numbers with exactly the given values. An array that is one already is not copied.

    What lies on a GPU stays there, as a CuPy array. With `gaps`, every kind of missing value becomes NaN.
    """
    if is_frame(given):
        if (view := plain_view(given)) is not None:
            return view
        reader = FrameReader(given, name, gaps)
        return reader.read(slice(0, reader.shape[0]))
    if hasattr(type(given), "nnz"):
        raise TypeError(
            f"{name} is sparse, and must be dense here. `search`, `Index`, `pairwise_distances` and the estimators "
            "take SciPy's sparse matrices as rows."
        )
    return real_numbers(given, name, gaps)


def as_rows(given: ArrayLike, name: str, *, may_be_empty: bool = False, gaps: bool = False) -> np.ndarray:
    """A two-dimensional array of real numbers, or `SparseRows` for a SciPy matrix."""
    array = _as_sparse_rows(given, name) if is_sparse(given) else as_array(given, name, gaps=gaps)
    if len(array) == 0 and not may_be_empty:
        raise ValueError(f"{name} has no rows.")
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D (rows × columns), but has shape {array.shape}. Reshape your data: "
            "reshape(-1, 1) makes one column, and reshape(1, -1) one row."
        )
    if array.shape[1] == 0:
        raise ValueError(f"{name} has no columns: 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
    if isinstance(array, np.ndarray) and array.strides[0] == 0 and array.shape[1] <= MAX_COLUMNS:
        # It takes no memory, so nothing else limits its length, and merely checking it could take hours.
        check_fits(8 * array.size, f"{name} repeats one row {len(array):,} times, which as float64", "Check its shape.")
    return array


def _as_sparse_rows(given: Any, name: str) -> np.ndarray:
    if isinstance(given, SparseRows):
        return given.as_matrix()
    if given.ndim != 2:
        raise ValueError(f"{name} must be 2-D (rows × columns), but has shape {given.shape}. Reshape your data.")
    real_numbers(np.empty(0, given.dtype), name, False)  # This refuses complex numbers and other types.
    return SparseRows.from_scipy(given, name).as_matrix()


def check_k(k: int, available: int | None, what: str = "rows", name: str = "k") -> int:
    if isinstance(k, bool) or not isinstance(k, Integral):
        raise TypeError(f"{name} must be an integer, not {k!r}.")
    if k < 1:
        raise ValueError(f"{name} must be at least 1, not {k}.")
    if available is not None and k > available:
        raise ValueError(f"{name} is {k}, more than the {available} {what}.")
    return int(k)


def check_radius(radius: float, can_be_negative: bool = False) -> float:
    if isinstance(radius, bool) or not isinstance(radius, Real):
        raise TypeError(f"radius must be a number, not {radius!r:.40}.")
    if not (radius >= 0 or (can_be_negative and radius < 0)):
        raise ValueError(f"radius must be {'a number' if can_be_negative else 'at least 0'}, not {radius}.")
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


def checked_out(out: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, *inputs: np.ndarray) -> np.ndarray:
    on_gpu = lies_on_gpu(out)
    if not (on_gpu or isinstance(out, np.ndarray)) or isinstance(out, np.ma.MaskedArray):
        raise TypeError(f"out must be a NumPy array or memory map, or lie on a GPU, not {type(out).__name__}.")
    if is_read_only(out) if on_gpu else not out.flags.writeable:
        raise ValueError("out is read-only.")
    out = adopt(out, "out") if on_gpu else out
    if out.shape != shape:
        raise ValueError(f"out must have shape {shape}, not {out.shape}.")
    if out.dtype != dtype:
        raise TypeError(f"out must have type {dtype}, not {out.dtype}.")
    neighbours = [rows for rows in inputs if (lies_on_gpu(rows) if on_gpu else isinstance(rows, np.ndarray))]
    if any(may_overlap(out, x) if on_gpu else np.shares_memory(out, x) or maps_overlap(out, x) for x in neighbours):
        raise ValueError("out overlaps an input, which the result would overwrite.")
    return out
