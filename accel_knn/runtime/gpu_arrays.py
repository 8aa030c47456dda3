"""Recognises arrays that lie on a GPU. Once validated, an array is either NumPy's or CuPy's."""

import ctypes
import sys
from contextlib import suppress
from typing import Any

import numpy as np

from .dtypes import bfloat16

GpuArray = Any  # a cupy.ndarray
_DLPACK_CUDA_DEVICES = (2, 13)  # plain and managed memory
_DLPACK_FLAGS_OFFSET = 24  # in the struct DLManagedTensorVersioned
_DLPACK_READ_ONLY_OR_COPIED = 0b11


def lies_on_gpu(given: object) -> bool:
    """Whether it lies on a CUDA card. Tensors on other accelerators, such as AMD's, are copied to the host."""
    if isinstance(given, np.ndarray):
        return False
    if isinstance(given, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return True  # Asking for its device would call CUDA, which a forked child cannot do.
    if not hasattr(given, "__dlpack_device__"):
        return hasattr(given, "__cuda_array_interface__")
    try:
        return given.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES
    except (BufferError, TypeError, ValueError):  # Host arrays raise these for types that DLPack lacks.
        return False


def adopt(given: object, name: str) -> GpuArray:
    """The same memory as a CuPy array. Both protocols make CuPy wait for work that is still writing to it."""
    try:
        import cupy
    except ImportError as error:
        raise TypeError(
            f"{name} lies on a GPU, and CuPy does not import ({error}). Install accel_knn's extra cuda12 or cuda13, "
            "or copy it to the host."
        ) from error
    if isinstance(given, cupy.ndarray):
        return given
    return cupy.from_dlpack(given) if hasattr(given, "__dlpack__") else cupy.asarray(given)


def is_read_only(given: Any) -> bool:
    """Whether the owner of an array on a GPU forbids writing to it. CuPy ignores that flag in both protocols."""
    if is_tensor(given) and (given.is_neg() or given.requires_grad):
        return True
    with suppress(AttributeError, KeyError, TypeError):
        if given.__cuda_array_interface__["data"][1]:
            return True
    with suppress(AttributeError, TypeError, ValueError):  # Only DLPack 1.0 and later have flags.
        capsule = given.__dlpack__(max_version=(1, 0))
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        return bool(ctypes.c_uint64.from_address(tensor + _DLPACK_FLAGS_OFFSET).value & _DLPACK_READ_ONLY_OR_COPIED)
    return False


def is_tensor(given: object) -> bool:
    return isinstance(given, getattr(sys.modules.get("torch"), "Tensor", ()))


def from_tensor(tensor: Any) -> Any:
    """A PyTorch tensor's values: as a NumPy array, or on a CUDA card as a tensor that CuPy takes."""
    torch = sys.modules["torch"]
    tensor = tensor.detach().resolve_conj().resolve_neg()  # Until then a sign may be only a flag, which DLPack drops.
    if tensor.dtype == torch.bfloat16 and not lies_on_gpu(tensor):
        return tensor.view(torch.int16).numpy(force=True).view(bfloat16())
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
        tensor = tensor.float()  # Every narrower float fits exactly.
    return tensor if lies_on_gpu(tensor) else tensor.numpy(force=True)


def card_of(*arrays: GpuArray) -> int | None:
    """The number of the GPU that holds any of these validated arrays."""
    cards = {array.device.id for array in arrays if lies_on_gpu(array)}
    if len(cards) > 1:
        raise ValueError(f"The arrays lie on different GPUs ({sorted(cards)}). Copy them to one.")
    return cards.pop() if cards else None


def to_host(array: GpuArray) -> Any:
    """A NumPy copy of what lies on any GPU. Anything else but a tensor is returned as it is."""
    array = from_tensor(array) if is_tensor(array) else array
    return adopt(array, "An array").get() if lies_on_gpu(array) else array


def may_overlap(first: GpuArray, second: GpuArray) -> bool:
    """Whether the ranges of addresses of two CuPy arrays meet."""
    starts, ends = zip(_byte_bounds(first), _byte_bounds(second), strict=True)
    return bool(first.size and second.size and max(starts) < min(ends))


def _byte_bounds(array: GpuArray) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize
