"""Arrays in an emulated card's memory. NumPy cannot read them, and they offer only what the package may use."""

import ctypes
import mmap
from functools import partial
from types import SimpleNamespace

import numpy as np

_GUARD = 0x5A
_ALIGNMENT = 16  # the most that any instruction asks for
_UNWRITTEN = 0xA5
_MOST_RUBBISH = 2**24  # bytes; the pages of a larger allocation cost nothing until they are used


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class CUDADriverError(CUDARuntimeError):
    pass


class Allocation:
    """Holds rubbish until it is written. It ends at a page that no kernel may touch, and another lies before it.

    The bytes between it and those pages show whether they were written.
    """

    def __init__(self, size, card, cupy):
        self.size, self.card, self.cupy = size, card, cupy
        page = mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, size + -size % page + 2 * page, mmap.MAP_PRIVATE), np.uint8)
        for closed in (whole[:page], whole[-page:]):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(closed.ctypes.data), ctypes.c_size_t(page), 0) == 0
        start = len(whole) - page - size - -size % _ALIGNMENT
        self.bytes, self.address = whole[start : start + size], whole.ctypes.data + start
        self._guards = whole[max(page, start - 256) : start], whole[start + size : -page]
        for guard in self._guards:
            guard[:] = _GUARD
        self.bytes[:_MOST_RUBBISH] = _UNWRITTEN

    def guards_are_whole(self):
        return not b"".join(self._guards).strip(bytes([_GUARD]))


class Stream:
    """A stream beside the current one. An upload reads its source as late as it may: when the stream is waited for."""

    def __init__(self, card):
        self.card, self.uploads = card, []

    def check(self, allocation):
        assert allocation.card == self.card, "the stream belongs to another card"
        for words in list(allocation.cupy.queued_arguments):
            is_inside = (words >= allocation.address) & (words < allocation.address + allocation.size)
            assert not is_inside.any(), "a kernel may still be using this array"

    def synchronize(self):
        while self.uploads:
            np.copyto(*self.uploads.pop(0))


class ndarray:
    __array_ufunc__ = None

    def __init__(self, items, allocation):
        self._items, self._allocation = items, allocation
        for name in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes", "flags"):
            setattr(self, name, getattr(items, name))
        self.device = SimpleNamespace(id=allocation.card)
        self.data = SimpleNamespace(ptr=items.ctypes.data, memset_async=partial(ctypes.memset, items.ctypes.data))

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __len__(self):
        return len(self._items)

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        assert all(part is None or isinstance(part, int | slice) for part in parts), "this would run a CuPy kernel"
        return ndarray(self._items[(*parts, ...)], self._allocation)

    @property
    def T(self):
        return ndarray(self._items.T, self._allocation)

    def reshape(self, *shape):
        return ndarray(self._items.reshape(*shape), self._allocation)

    def view(self, dtype):
        return ndarray(self._items.view(dtype), self._allocation)

    def sort(self):
        assert self.flags.c_contiguous and self.dtype == np.uint64
        self._items.sort()

    def get(self, stream=None, out=None):
        if out is None:
            out = np.empty(self.shape, self.dtype)
        if (out.dtype, out.shape) != (self.dtype, self.shape) or not out.flags.c_contiguous:
            raise TypeError("`out` must be contiguous, and have the array's type and shape")
        self._allocation.cupy.bytes_downloaded += self.nbytes
        if stream:
            stream.check(self._allocation)
        else:
            self._allocation.cupy.synchronize()
        out[...] = self._items
        return out

    def set(self, array, stream=None):
        if not isinstance(array, np.ndarray) or (array.dtype, array.shape) != (self.dtype, self.shape):
            raise TypeError("Only a numpy.ndarray of the same type and shape can be set to a cupy.ndarray")
        if not (self._items.flags.c_contiguous or self._items.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self._allocation.cupy.bytes_uploaded += self.nbytes
        if stream:
            stream.check(self._allocation)
            stream.uploads.append((self._items, array))
            return
        self._items[...] = array
        self._allocation.cupy.is_busy = True  # CuPy only starts the copy.
