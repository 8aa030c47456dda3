"""Keeps other libraries' floating-point settings out of our arithmetic.

Each thread has flags that make the CPU treat subnormal numbers as 0, or round in another direction.
`torch.set_flush_denormal(True)` sets them, and so does loading a library that was built with -ffast-math.
The exact distances and the proofs of the screens' bounds both assume IEEE 754's defaults.
"""

import ctypes
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, TypeVar, cast

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

_SMALLEST_NORMAL = sys.float_info.min
_FAR_BELOW_EPSILON = 2.0**-60


def flags_are_default() -> bool:
    """Whether this thread keeps subnormals and rounds to nearest. Trying that out is quicker than reading the flags."""
    return _SMALLEST_NORMAL / 2 > 0 and 1 + _FAR_BELOW_EPSILON == 1 - _FAR_BELOW_EPSILON


def default_float_flags(decorated: Decorated) -> Decorated:
    """Run a function under the default flags, and give the caller's back afterwards.

    It also hides the function from `torch.compile`, which would otherwise rewrite its NumPy calls as PyTorch's.
    On a class it does so for `__init__` and for every public method that the class itself defines.
    """
    if isinstance(decorated, type):
        for name, member in list(vars(decorated).items()):
            if name.startswith("_") and name != "__init__":
                continue
            if isinstance(member, classmethod):
                setattr(decorated, name, classmethod(default_float_flags(member.__func__)))
            elif inspect.isfunction(member):
                setattr(decorated, name, default_float_flags(member))
        return cast(Decorated, decorated)

    function = decorated

    def with_default_flags(*arguments: Any, **keywords: Any) -> Any:
        nonlocal function
        if function is decorated and "torch._dynamo" in sys.modules:
            function = sys.modules["torch"].compiler.disable(decorated)
        if flags_are_default():
            return function(*arguments, **keywords)
        with _flags_cleared():
            return function(*arguments, **keywords)

    return cast(Decorated, wraps(decorated)(with_default_flags))


@contextmanager
def _flags_cleared() -> Iterator[None]:
    library = _c_library()
    saved = (ctypes.c_uint64 * 16)()  # Room for any system's fenv_t.
    library.fegetenv(saved)
    try:
        if sys.platform == "win32":
            subnormal_and_rounding_bits = 0x03000300  # _MCW_DN | _MCW_RC. All are 0 by default.
            library._controlfp(0, subnormal_and_rounding_bits)
        elif sys.platform == "darwin":
            library.fesetenv(ctypes.byref(ctypes.c_char.in_dll(library, "_FE_DFL_ENV")))
        else:
            library.fesetenv(ctypes.c_void_p(-1))  # FE_DFL_ENV, in glibc and in musl.
        yield
    finally:
        library.fesetenv(saved)


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
