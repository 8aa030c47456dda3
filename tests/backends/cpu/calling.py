from functools import cache

from accel_knn.backends.cpu.codegen.compiler import kernel


@cache
def from_python(helper):
    """A helper compiled as a kernel, so that Python can call it."""
    return kernel(helper.function)
