"""Checks the arguments that are not rows."""

from numbers import Integral, Real

import numpy as np

from ..runtime.gpu_arrays import adopt, is_read_only, lies_on_gpu, may_overlap
from .mapped import maps_overlap
from .rows import DenseRows, GpuRows, Rows

MAX_COLUMNS = 2**22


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


def checked_out(out: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, *inputs: Rows) -> np.ndarray:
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
    neighbours = [rows.values for rows in inputs if isinstance(rows, GpuRows if on_gpu else DenseRows)]
    if any(may_overlap(out, x) if on_gpu else np.shares_memory(out, x) or maps_overlap(out, x) for x in neighbours):
        raise ValueError("out overlaps an input, which the result would overwrite.")
    return out
