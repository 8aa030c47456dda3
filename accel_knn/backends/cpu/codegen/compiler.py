"""Turns both kinds of code into machine code. Vector code goes straight to LLVM, and kernels through Numba."""

import contextlib
import ctypes
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import caching, cgutils, event, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from ....runtime import background
from ....runtime.loading import hold_over_fork
from ....runtime.version import __version__
from .fingerprint import UnknownSourceError, fingerprint
from .isa import InstructionSet
from .vectors import Function, emit_prefetch

_MOST_PREFETCHED = 2048  # bytes

OPTIONS = {"error_model": "numpy", "_nrt": False}  # No kernel allocates, so arrays need no reference counts.

# What we use of Numba beyond its public API, though only once a kernel compiles. Naming it here makes a Numba without
# it fail at import, where "auto" can still fall back on the reference, and not in the middle of a search.
_NUMBA_INTERNALS = (
    CompileResult._rebuild,
    CompileResult._reduce,
    cgutils.alloca_once,
    cgutils._StructProxy._getvalue,
    cpu_target.options._nrt,
    cpu_target.target_context.codegen().magic_tuple,
    cpu_target.target_context.make_array,
    cpu_target.target_context.populate_array,
    serialize.dumps,
)

hold_over_fork(global_compiler_lock._lock)

# Numba sets LLVM up and imports most of itself here, rather than in the middle of some search.
cpu_target.typing_context.refresh()
cpu_target.target_context.refresh()


class _ExitWatcher(event.Listener):
    """Ends a background compilation between two of Numba's passes, so that Python's exit does not wait for it."""

    def on_start(self, details: event.Event) -> None:
        background.stop_if_exiting()

    def on_end(self, details: event.Event) -> None:
        pass


event.register("numba:run_pass", _ExitWatcher())


class Native:
    """Machine code that lives as long as this object. Python can `call` it, without the GIL; kernels use `address`."""

    def __init__(self, code: Function) -> None:
        module = llvm.parse_assembly(str(code.module))
        module.verify()
        self._engine = llvm.create_mcjit_compiler(module, target_machine(code.isa, llvm.get_process_triple()))
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address(code.NAME)
        self.call = ctypes.CFUNCTYPE(*(np.ctypeslib.as_ctypes_type(dtype) for dtype in code.signature))(self.address)


def native(emit: Callable[..., Function]) -> Callable[..., Native]:
    """Compile what `emit` returns, once for each set of arguments, and keep it for the life of the process."""
    compiled: dict[tuple[Any, ...], Native] = {}

    @wraps(emit)
    def compile_once(*arguments: Any) -> Native:
        if found := compiled.get(arguments):
            return found
        background.defer((emit, arguments), lambda: compile_once(*arguments))
        with global_compiler_lock:
            # A second copy would free the first while another thread runs it.
            if arguments not in compiled:
                compiled[arguments] = Native(emit(*arguments))
        return compiled[arguments]

    return compile_once


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address`. One compiled scan thus serves every screen, type and instruction set."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        values = [builder.extract_value(operands[1], i) for i in range(len(arguments))]
        function = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(operands[0], function.as_pointer()), values)

    return types.int64(types.int64, arguments), emit


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    """Start loading the cache line at `address`."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(operands[0], ir.IntType(8).as_pointer()))

    return types.void(types.int64), emit


@intrinsic(prefer_literal=True)
def scratch(typing: Any, count: Any, dtype: Any) -> Any:
    """An array on the stack, which lasts until the calling function returns. `count` must be a constant."""
    kind = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        item = context.get_data_type(kind.dtype)
        array = context.make_array(kind)(context, builder)
        data = cgutils.alloca_once(builder, item, count.literal_value)
        size = context.get_abi_sizeof(item)
        length, step = (context.get_constant(types.intp, number) for number in (count.literal_value, size))
        context.populate_array(array, data=data, shape=[length], strides=[step], itemsize=step, meminfo=None)
        return array._getvalue()

    return (kind(count, dtype), emit) if isinstance(count, types.IntegerLiteral) else None


def target_machine(isa: InstructionSet, triple: str) -> Any:
    features = ",".join(f"+{feature}" for feature in isa.features)
    return llvm.Target.from_triple(triple).create_target_machine(features=features, opt=3, jit=True)


def kernel(function: Callable[..., Any]) -> Any:
    """A Numba function that Python calls. It drops the GIL and uses no threads, since Numba's die in a fork."""
    dispatcher = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **OPTIONS)
    dispatcher._cache = DiskCache(function)
    compile_now = dispatcher.compile

    def compile_unless_deferred(signature: Any) -> Any:
        background.defer((function, signature), lambda: compile_now(signature))
        return compile_now(signature)

    dispatcher.compile = compile_unless_deferred  # Numba calls it when it first meets these types of arguments.
    return dispatcher


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """A Numba function that kernels call. Python must not: the wrapper that would allow it is slow to compile."""
    function.options = options  # type: ignore[attr-defined]
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options, **OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper that is copied into its callers, for work that costs less than passing the arguments."""
    return helper(function, forceinline=True)


def summing_helper(function: Callable[..., Any]) -> Any:
    """A helper whose sums may be taken in any order, which lets them vectorise."""
    return helper(function, fastmath={"reassoc"})


@inlined
def prefetch_bytes(address: int, count: int) -> None:
    """Start loading that memory into the cache. The CPU follows longer runs by itself."""
    for line in range(address & -64, address + min(count, _MOST_PREFETCHED), 64):
        _prefetch(line)


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba compiles apart for those and for writable arrays, so kernels get all input this way."""
    view = array.view()
    view.flags.writeable = False
    return view


def cache_folder() -> Path:
    if chosen := os.environ.get("ACCEL_KNN_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return Path(platformdirs.user_cache_dir("accel_knn"))


@cache
def _announce_compiling() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("accel_knn: compiling kernels for this CPU; later runs will reuse them.", file=sys.stderr)


def _classes_in(kind: Any) -> list[Any]:
    """The named tuples within a Numba type, whose own text leaves out the names of their fields."""
    inner = [_classes_in(each) for each in kind] if isinstance(kind, types.BaseTuple) else []
    return [getattr(kind, "instance_class", None), *inner]


class DiskCache(caching.NullCache):
    """One checksummed file per compiled kernel, named after all that its machine code depends on.

    Numba's own cache raises when it is read-only or damaged, and misses a change to a helper in another file.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            content = self._path(signature).read_bytes()
        except (OSError, UnknownSourceError):
            content = b""
        checksum, payload = content[:32], content[32:]
        if hashlib.sha256(payload).digest() != checksum:
            _announce_compiling()
            return None
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            path = self._path(signature)
        except UnknownSourceError:
            return
        payload = serialize.dumps(compiled._reduce())
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, signature: Any) -> Path:
        cpu = cpu_target.target_context.codegen().magic_tuple()
        key = (
            __version__,
            self._function.__module__,
            fingerprint((self._function, OPTIONS, [_classes_in(each) for each in signature])),
            numba.config.BOUNDSCHECK,
            signature,
            cpu,
            sys.version,
            np.__version__,
            numba.__version__,
            llvm.llvm_version_info,
        )
        return cache_folder() / f"{self._function.__name__}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.bin"
