"""Recognises arrays that lie on a GPU. Once validated, an array is either NumPy's or CuPy's."""

import sys
from typing import Any

import numpy as np

GpuArray = Any  # a cupy.ndarray
_DLPACK_CUDA_DEVICES = (2, 13)  # plain and managed memory


def lies_on_gpu(given: object) -> bool:
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack_device__"):
        return False
    if isinstance(given, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return True  # Asking for its device would call CUDA, which a forked child cannot do.
    try:
        return given.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    except (BufferError, TypeError, ValueError):  # Host arrays raise these for types that DLPack lacks.
        return False


def adopt(given: object, name: str) -> GpuArray:
    """The same memory as a CuPy array. DLPack makes CuPy's stream wait for work that is still writing to it."""
    try:
        import cupy
    except ImportError as error:
        raise TypeError(
            f"{name} lies on a GPU, and CuPy does not import ({error}). Install accel_knn's extra cuda12 or cuda13, "
            "or copy it to the host."
        ) from error
    return given if isinstance(given, cupy.ndarray) else cupy.from_dlpack(given)


def card_of(*arrays: GpuArray) -> int | None:
    """The number of the GPU that holds any of these validated arrays."""
    cards = {array.device.id for array in arrays if lies_on_gpu(array)}
    if len(cards) > 1:
        raise ValueError(f"The arrays lie on different GPUs ({sorted(cards)}). Copy them to one.")
    return cards.pop() if cards else None


def to_host(array: GpuArray) -> Any:
    """A NumPy copy of what lies on a GPU. Anything else is returned as it is."""
    return adopt(array, "An array").get() if lies_on_gpu(array) else array


def may_overlap(first: GpuArray, second: GpuArray) -> bool:
    """Whether the ranges of addresses of two CuPy arrays meet."""
    starts, ends = zip(_byte_bounds(first), _byte_bounds(second), strict=True)
    return bool(first.size and second.size and max(starts) < min(ends))


def _byte_bounds(array: GpuArray) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize
