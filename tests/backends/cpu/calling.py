from functools import cache

import numba

from accel_knn.backends.cpu.codegen.compiler import OPTIONS


@cache
def from_python(helper):
    """A helper compiled once more, with the wrapper that lets Python call it."""
    return numba.njit(helper.py_func, **OPTIONS)
