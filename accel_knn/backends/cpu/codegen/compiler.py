"""The decorators that mark compiled code: `@native` for vector code, and `@kernel` and its helpers for Numba's.

Both are compiled at their first use and cached on disk. Importing Numba takes longer than most searches, so only
lowering.py does that, and it is loaded only when a kernel is missing from the cache.
"""

import ctypes
import inspect
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from importlib.util import find_spec
from typing import Any

import numpy as np

from ....runtime import background
from ....runtime.loading import hold_over_fork, load
from . import machine_code
from .arguments import CONSTANTS, classes_in, flattened, parameters_of, type_of
from .fingerprint import SourceFiles
from .vectors import Function

_MAX_PREFETCHED = 2048  # bytes
_LOWERING = f"{__package__}.lowering"

# They are read now, since the package may be upgraded on disk while this process runs.
_IMPORTABLE_SOURCE = SourceFiles.read(
    "backends/cpu/**/*.py", "backends/*.py", "inputs/*.py", "metrics/*.py", "runtime/*.py"
)
_KERNEL_COMPILER_SOURCE = SourceFiles.read(
    *(f"backends/cpu/codegen/{name}.py" for name in ("arguments", "lowering", "machine_code"))
)

_compiling = hold_over_fork(threading.RLock())
_KernelEntry = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)


class Native:
    """Vector code, loaded. Python can `call` it, without the GIL; kernels use its `address`."""

    def __init__(self, emit: Callable[..., Function], arguments: tuple[Any, ...]) -> None:
        # Which methods the generator will call cannot be told beforehand, so all that it could import counts.
        path = machine_code.cache_file(emit.__name__, (emit.__module__, arguments, _IMPORTABLE_SOURCE))
        if not (compiled := machine_code.read(path)):
            code = emit(*arguments)
            machine = machine_code.target_machine([f"+{feature}" for feature in code.isa.features])
            compiled = machine.emit_object(machine_code.parse(str(code.module), machine))
            compiled = b"%s\n%s" % (type(code.parameters).__name__.encode(), compiled)
            machine_code.write(path, compiled)
        declaration, _, compiled = compiled.partition(b"\n")
        self._declaration = declaration.decode()
        self._function: Any = None
        self.address = machine_code.link(compiled)

    def call(self, arguments: tuple[Any, ...]) -> int:
        if type(arguments).__name__ != self._declaration:
            raise TypeError(f"This function takes a {self._declaration}, not a {type(arguments).__name__}.")
        if self._function is None:
            kinds = [ctypes.c_double if kind is float else ctypes.c_int64 for kind in parameters_of(type(arguments))]
            self._function = ctypes.CFUNCTYPE(ctypes.c_int64, *kinds)(self.address)
        return self._function(*flattened(arguments))


def native(emit: Callable[..., Function]) -> Callable[..., Native]:
    """Compile what `emit` returns, once for each set of arguments."""
    loaded: dict[tuple[Any, ...], Native] = {}

    @wraps(emit)
    def load_once(*arguments: Any) -> Native:
        if arguments not in loaded:
            with _compiling:
                loaded[arguments] = loaded.get(arguments) or Native(emit, arguments)
        return loaded[arguments]

    return load_once


@dataclass(eq=False)
class Helper:
    """A function that kernels call."""

    # Or a function for each class that the first argument may have, or the name of an intrinsic in lowering.py.
    function: Callable[..., Any] | dict[type, Callable[..., Any]] | str
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def _numba_type_(self) -> Any:
        """Numba asks this of any object that a function names."""
        return sys.modules[_LOWERING].helper_type(self)


class Kernel(Helper):
    """A Numba function that Python can call too. It drops the GIL and uses no threads, since Numba's die in a fork.

    It takes arrays, numbers and tuples of those, and is compiled for each set of their types.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.__name__, self.__module__ = function.__name__, function.__module__
        self._signature = inspect.signature(function)
        self._entries: dict[Any, Any] = {}  # by the arguments' types
        self._bindings: list[tuple[Any, tuple[Any, ...]]] = []  # an entry, and the exact classes that it is to accept

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords:
            arguments = self._signature.bind(*arguments, **keywords).args
        for entry, classes in self._bindings:
            if (result := entry(arguments, classes)) is not NotImplemented:
                return result
        types = type_of(arguments)
        if types not in self._entries:
            self._entries[types] = _KernelEntry(machine_code.link(self.compile(types)))
        self._bindings.append(binding := (self._entries[types], (*CONSTANTS, *classes_in(arguments))))
        result = binding[0](arguments, binding[1])
        assert result is not NotImplemented
        return result

    def __reduce__(self) -> str:
        return self.__name__

    def compile(self, types: Any) -> bytes:
        """The machine code for arguments of those types, from the cache if it is there."""
        checks_bounds = os.environ.get("NUMBA_BOUNDSCHECK", "0")
        made_from = self.function, types, checks_bounds, _KERNEL_COMPILER_SOURCE
        path = machine_code.cache_file(self.__name__, made_from)
        if compiled := machine_code.read(path):
            return compiled
        if path:
            background.defer(path, partial(self.compile, types))
        compile_kernel = load(_LOWERING).compile_kernel
        with _compiling:
            if not (compiled := machine_code.read(path)):  # Another thread may have been first.
                _announce_compiling()
                compiled = compile_kernel(self.function, types)
                machine_code.write(path, compiled)
        return compiled


kernel: Callable[[Callable[..., Any]], Any] = Kernel


def check_numba() -> None:
    """Raise if Numba does not work here. The cache remembers that it does, so that it need not be imported."""
    path = machine_code.cache_file("numba", _KERNEL_COMPILER_SOURCE)
    if not (machine_code.read(path) and find_spec("numba")):
        if path:
            background.defer(path, check_numba)
        machine_code.write(path, load(_LOWERING).numba.__version__.encode())


@cache
def _announce_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("accel_knn: compiling kernels for this CPU; later runs will reuse them.", file=sys.stderr)


def helper(function: Callable[..., Any]) -> Any:
    return Helper(function)


def inlined(function: Callable[..., Any] | dict[type, Callable[..., Any]]) -> Any:
    """A helper that is copied into its callers, for work that costs less than passing the arguments."""
    return Helper(function, {"forceinline": True})


def summing_helper(function: Callable[..., Any]) -> Any:
    """A helper whose sums may be taken in any order, which lets them vectorise."""
    return Helper(function, {"fastmath": {"reassoc"}})


# lowering.py says what each of these does.
call: Any = Helper("call")
lanes_below: Any = Helper("lanes_below")
prefetch: Any = Helper("prefetch")
scratch: Any = Helper("scratch")
trailing_zeros: Any = Helper("trailing_zeros")


@inlined
def prefetch_bytes(address: int, count: int) -> None:
    """Start loading that memory into the cache. The CPU follows longer runs by itself."""
    for line in range(address & -64, address + min(count, _MAX_PREFETCHED), 64):
        prefetch(line)


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. Kernels compile apart for those and for writable arrays, so they get all input this way."""
    view = array.view()
    view.flags.writeable = False
    return view
