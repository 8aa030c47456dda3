"""Compiles a kernel with Numba, into machine code that runs without Numba. No other module imports it."""

import ctypes
import itertools
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from numba.extending import intrinsic, overload

from ....runtime.loading import hold_over_fork
from . import machine_code
from .arguments import C_CONTIGUOUS, CONSTANTS, F_CONTIGUOUS, WRITEABLE, Address, ArrayType, TupleType, parameters_of
from .vectors import emit_prefetch

OPTIONS = {"error_model": "numpy", "_nrt": False}  # No kernel allocates, so arrays need no reference counts.
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

_I8, _I32, _I64, _DOUBLE = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
_OBJECT = _I8.as_pointer()
# The start of each C structure. Python and NumPy keep these fixed, since every compiled extension depends on them.
_HEAD = ir.LiteralStructType([ir.ArrayType(_I8, object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)), _OBJECT])
_ARRAY = ir.LiteralStructType([_HEAD, _OBJECT, _I32, _I64.as_pointer(), _I64.as_pointer(), _OBJECT, _OBJECT, _I32])
_DTYPE = ir.LiteralStructType([_HEAD, _OBJECT, _I8, _I8, _I8])

hold_over_fork(global_compiler_lock._lock)
# Numba sets LLVM up and imports most of itself here, where Ctrl-C cannot leave that half done.
with global_compiler_lock:
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()


class _UnfinishedLibrary(codegen.JITCodeLibrary):
    """Numba optimises each helper and makes machine code of it, and does both again for every caller.

    That takes a third of the time, and we need only its LLVM code.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _UnfinishedCodegen(codegen.JITCPUCodegen):
    _library_class = _UnfinishedLibrary

    def set_env(self, *arguments: Any) -> None:
        """There is no machine code to write to."""


_CODEGEN = _UnfinishedCodegen("accel_knn")


def compile_kernel(function: Callable[..., Any], arguments: TupleType) -> bytes:
    with global_compiler_lock:
        dispatcher = numba.njit(function, **_NO_WRAPPERS, **OPTIONS)
        signature = tuple(map(_numba_type, arguments.items))
        context = cpu_target.target_context
        usual, context._internal_codegen = context._internal_codegen, _CODEGEN
        try:
            dispatcher.compile(signature)
        finally:
            context._internal_codegen = usual
        cpu, features = machine_code.host_cpu()
        machine = machine_code.target_machine(features, cpu=cpu)
        module = machine_code.parse(str(_Entry(dispatcher.overloads[signature], arguments).module), machine)
        module.link_in(machine_code.parse(dispatcher.inspect_llvm(signature), machine))
    for each in [*module.functions, *module.global_variables]:
        if not each.is_declaration and each.name != machine_code.ENTRY:
            each.linkage = "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    for each in module.functions:
        if each.is_declaration and "numba" in each.name.lower():
            raise TypeError(f"{function.__name__} needs {each.name}, which a process without Numba lacks.")
    return machine.emit_object(module)


def _numba_type(kind: ArrayType | TupleType | str) -> Any:
    if isinstance(kind, TupleType):
        return types.BaseTuple.from_types([_numba_type(item) for item in kind.items], kind.kind)
    if isinstance(kind, ArrayType):
        return types.Array(_numba_type(kind.dtype), kind.dimensions, kind.layout, readonly=not kind.writeable)
    return numba.from_dtype(np.dtype(kind))


def helper_type(helper: Any) -> Any:
    """What Numba takes a `Helper` for."""
    return cpu_target.typing_context.resolve_value_type(_in_numba(helper))


@cache
def _in_numba(helper: Any) -> Any:
    function = helper.function
    if callable(function):
        return numba.njit(function, **_NO_WRAPPERS, **OPTIONS, **helper.options)
    if isinstance(function, str):
        return globals()[function]

    def by_class(*arguments: Any) -> None:
        """A name for Numba to attach the choice to."""

    choose = overload(by_class, strict=False, jit_options={**OPTIONS, **helper.options})
    choose(lambda first, *others: function[first.instance_class])
    cpu_target.typing_context.refresh()
    return by_class


class _Entry:
    """Emits the C function that Python calls: entry(the tuple of arguments, `CONSTANTS` and the `classes_in` them).

    It returns NotImplemented unless the arguments have the types that the kernel was compiled for. Otherwise it runs
    the kernel without the GIL. Numba's own wrapper would need Numba to be loaded, and is slow to compile.
    """

    def __init__(self, compiled: Any, arguments: TupleType) -> None:
        self.context = context = compiled.target_context
        self.module = context.create_module(machine_code.ENTRY)
        entry = ir.Function(self.module, ir.FunctionType(_OBJECT, [_OBJECT, _OBJECT]), machine_code.ENTRY)
        self.builder = builder = ir.IRBuilder(entry.append_basic_block())
        self.objects, self.class_numbers = entry.args[1], itertools.count(len(CONSTANTS))
        self.mismatch = entry.append_basic_block()
        with builder.goto_block(self.mismatch):
            builder.ret(self.python("Py_NewRef", _OBJECT, self.constant(NotImplemented)))

        values = cgutils.unpack_tuple(builder, self.unbox(entry.args[0], arguments), len(arguments.items))
        signature = compiled.signature
        thread = self.python("PyEval_SaveThread", _OBJECT)
        kernel = context.declare_function(self.module, compiled.fndesc)
        status, result = context.call_conv.call_function(
            builder, kernel, signature.return_type, signature.args, values, attrs=("noinline",)
        )
        self.python("PyEval_RestoreThread", ir.VoidType(), thread)
        with builder.if_then(status.is_error):  # Kernels raise nothing else, and this only under NUMBA_BOUNDSCHECK.
            message = context.insert_const_string(self.module, f"{compiled.fndesc.qualname}: index out of bounds")
            self.python("PyErr_SetString", ir.VoidType(), self.constant(IndexError), message)
            builder.ret(_OBJECT(None))
        builder.ret(self.box(result, signature.return_type))

    def unbox(self, value: Any, kind: ArrayType | TupleType | str) -> Any:
        context, builder, numba_type = self.context, self.builder, _numba_type(kind)
        self.require_next_class(self.fields(value, _HEAD)[1])
        if isinstance(kind, ArrayType):
            return self.unbox_array(value, kind)
        if isinstance(kind, TupleType):
            self.require("==", self.python("PyTuple_Size", _I64, value), _I64(len(kind.items)))
            items = [self.unbox(self.item(value, place), item) for place, item in enumerate(kind.items)]
            return context.make_tuple(builder, numba_type, items)
        if isinstance(numba_type, types.Float):
            return context.cast(builder, self.python("PyFloat_AsDouble", _DOUBLE, value), types.float64, numba_type)
        if isinstance(numba_type, types.Boolean):
            return builder.trunc(self.python("PyObject_IsTrue", _I32, value), ir.IntType(1))
        return builder.trunc(self.python("PyLong_AsUnsignedLongLongMask", _I64, value), ir.IntType(numba_type.bitwidth))

    def unbox_array(self, value: Any, kind: ArrayType) -> Any:
        context, builder = self.context, self.builder
        _, data, dimensions, shape, strides, _, dtype, flags = self.fields(value, _ARRAY)
        _, item_class, _, _, byte_order = self.fields(dtype, _DTYPE)
        self.require_next_class(item_class)
        self.require("!=", byte_order, _I8(ord(">" if sys.byteorder == "little" else "<")))
        self.require("==", dimensions, _I32(kind.dimensions))
        read = WRITEABLE | C_CONTIGUOUS | F_CONTIGUOUS * (kind.layout != "C")
        expected = WRITEABLE * kind.writeable | {"C": C_CONTIGUOUS, "F": F_CONTIGUOUS, "A": 0}[kind.layout]
        self.require("==", builder.and_(flags, _I32(read)), _I32(expected))
        axes = [_I64(axis) for axis in range(kind.dimensions)]
        shape, strides = ([builder.load(builder.gep(each, [axis])) for axis in axes] for each in (shape, strides))
        return _array(context, builder, _numba_type(kind), data, shape, strides)

    def box(self, value: Any, kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            boxed = self.python("PyTuple_New", _OBJECT, _I64(len(kind)))
            for place, item in enumerate(cgutils.unpack_tuple(self.builder, value)):
                self.python("PyTuple_SetItem", _I32, boxed, _I64(place), self.box(item, kind[place]))
            return boxed
        if kind == types.none:
            return self.python("Py_NewRef", _OBJECT, self.constant(None))
        if isinstance(kind, types.Float):
            maker, wide = "PyFloat_FromDouble", types.float64
        else:
            maker, wide = "PyBool_FromLong" if isinstance(kind, types.Boolean) else "PyLong_FromLongLong", types.int64
        return self.python(maker, _OBJECT, self.context.cast(self.builder, value, kind, wide))

    def require(self, comparison: str, left: Any, right: Any) -> None:
        following = self.builder.append_basic_block()
        self.builder.cbranch(self.builder.icmp_unsigned(comparison, left, right), following, self.mismatch)
        self.builder.position_at_end(following)

    def require_next_class(self, found: Any) -> None:
        self.require("==", found, self.item(self.objects, next(self.class_numbers)))

    def item(self, items: Any, place: int) -> Any:
        return self.python("PyTuple_GetItem", _OBJECT, items, _I64(place))

    def fields(self, value: Any, structure: Any) -> list[Any]:
        return cgutils.unpack_tuple(
            self.builder, self.builder.load(self.builder.bitcast(value, structure.as_pointer()))
        )

    def constant(self, value: object) -> Any:
        return self.item(self.objects, CONSTANTS.index(value))

    def python(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call a function of Python's stable C interface."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.module, signature, name), arguments)


def _array(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any], strides: list[Any]) -> Any:
    array = context.make_array(kind)(context, builder)
    item = context.get_data_type(kind.dtype)
    data, size = builder.bitcast(data, item.as_pointer()), _I64(context.get_abi_sizeof(item))
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return array._getvalue()


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the vector code at `address`. One compiled scan thus serves every screen, type and instruction set."""
    if not isinstance(arguments, types.BaseNamedTuple):
        raise TypingError("Vector code takes the named tuple that declares its parameters.")
    declared = list(parameters_of(arguments.instance_class))
    for kind, given in zip(declared, _leaves(arguments), strict=True):
        if not isinstance(given, {int: types.Integer, float: types.Float, Address: (types.Integer, types.Array)}[kind]):
            raise TypingError(f"{arguments.instance_class.__name__} declares {kind} where it is given {given}.")

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        def passed(value: Any, kind: Any) -> list[Any]:
            if isinstance(kind, types.BaseTuple):
                items = zip(cgutils.unpack_tuple(builder, value), kind, strict=True)
                return [each for item in items for each in passed(*item)]
            if isinstance(kind, types.Array):
                return [builder.ptrtoint(context.make_array(kind)(context, builder, value).data, _I64)]
            return [context.cast(builder, value, kind, types.float64 if isinstance(kind, types.Float) else types.int64)]

        values = passed(operands[1], arguments)
        function = ir.FunctionType(_I64, [value.type for value in values])
        return builder.call(builder.inttoptr(operands[0], function.as_pointer()), values)

    return types.int64(types.int64, arguments), emit


def _leaves(kind: Any) -> list[Any]:
    return [leaf for item in kind for leaf in _leaves(item)] if isinstance(kind, types.BaseTuple) else [kind]


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start loading the cache line at `address`."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(operands[0], _I8.as_pointer()))

    return types.void(types.int64), emit


@intrinsic(prefer_literal=True)
def scratch(typing: Any, count: Any, dtype: Any) -> Any:
    """An array on the stack, which lasts until the calling function returns. `count` must be a constant."""
    kind = types.Array(dtype.instance_type, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        item = context.get_data_type(kind.dtype)
        data = cgutils.alloca_once(builder, item, count.literal_value)
        return _array(context, builder, kind, data, [_I64(count.literal_value)], [_I64(context.get_abi_sizeof(item))])

    return (kind(count, dtype), emit) if isinstance(count, types.IntegerLiteral) else None


@intrinsic
def lanes_below(typing: Any, address: Any, limit: Any) -> Any:
    """An integer whose bit i is set if entry i of the 64 entries at `address` is below `limit`, or is NaN."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        vector = ir.VectorType(operands[1].type, 64)
        entries = builder.load(builder.inttoptr(operands[0], vector.as_pointer()), align=1)
        first = builder.insert_element(vector(None), operands[1], _I32(0))
        limits = builder.shuffle_vector(first, first, ir.VectorType(_I32, 64)(None))
        if isinstance(limit, types.Float):
            below = builder.fcmp_unordered("<", entries, limits)
        else:
            below = (builder.icmp_signed if limit.signed else builder.icmp_unsigned)("<", entries, limits)
        return builder.bitcast(below, _I64)

    return types.int64(types.intp, limit), emit
