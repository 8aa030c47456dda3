"""The narrow types in which rows may be stored. One of them, bfloat16, is not NumPy's own."""

import numpy as np

from .loading import load

_NARROW_TYPES = (np.float16, np.int8, np.uint8)


def bfloat16() -> np.dtype:
    """The type that ml_dtypes defines. It is imported on first use, so that importing accel_knn loads only NumPy."""
    return np.dtype(load("ml_dtypes").bfloat16)


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_float(dtype: np.dtype) -> bool:
    """Use this instead of `dtype.kind == "f"`, since NumPy gives bfloat16 the kind "V"."""
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_narrow(dtype: np.dtype) -> bool:
    """Whether it is float16, bfloat16, int8 or uint8. float32 holds every value of these exactly."""
    return dtype.type in _NARROW_TYPES or is_bfloat16(dtype)


def largest_magnitudes(rows: np.ndarray) -> np.ndarray:
    """The largest absolute value in each row of floats, or NaN where the row holds one."""
    if rows.itemsize > 2:
        return np.abs(rows).max(axis=1)
    # NumPy is slow on 16-bit floats. Without the sign, their bits are ordered as their magnitudes are, with NaN last.
    bits = rows.view(np.dtype(np.uint16).newbyteorder(rows.dtype.byteorder)) & 0x7FFF
    return bits.max(axis=1).view(rows.dtype.newbyteorder("=")).astype(np.float32)
