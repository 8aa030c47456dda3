"""Describes all that a piece of machine code is made from, so that the cache can tell it from every other."""

import hashlib
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

_PACKAGE = __name__.partition(".")[0]


class UnknownSourceError(Exception):
    """Something that decides the machine code cannot be described, so the code must not be cached."""


def fingerprint(value: object) -> str:
    """A hash of `value`. That of a function covers its bytecode, and every helper and constant that it names."""
    return hashlib.sha256(repr(_describe(value, {})).encode()).hexdigest()[:32]


class SourceFiles(NamedTuple):
    """Stands for code whose parts cannot be listed."""

    digest: str  # empty where there is no source to read, as in a zip or a frozen app

    @classmethod
    def read(cls, *patterns: str) -> "SourceFiles":
        """The package's files that match."""
        package = Path(__file__).parents[__name__.count(".") - 1]
        if not (__file__.endswith(".py") and package.is_dir()):
            return cls("")
        paths = sorted((path for pattern in patterns for path in package.glob(pattern)), key=str)
        return cls(hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest())


def _describe(value: Any, seen: dict[FunctionType, int]) -> object:
    if isinstance(value, SourceFiles) and not value.digest:
        raise UnknownSourceError
    if value is None or value is ... or isinstance(value, int | float | str | bytes | np.generic | np.dtype | Enum):
        return value
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple | list):
        return getattr(value, "_fields", ()), [_describe(item, seen) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe(item, seen)) for item in value)
    if isinstance(value, dict):
        return _describe(list(value.items()), seen)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_varnames, value.co_argcount, _describe(value.co_consts, seen)
    if isinstance(value, FunctionType) and _is_ours(value.__module__):
        return seen[value] if value in seen else _describe_function(value, seen)
    if isinstance(value, type) and hasattr(value, "_fields"):  # a named tuple
        return _describe(
            [value._fields, vars(value).get("_field_defaults"), repr(value.__annotations__)], seen
        ), value.__name__
    if isinstance(value, type) and issubclass(value, Enum):
        return list(value.__members__.items())
    if isinstance(value, ModuleType):
        return value.__name__
    if is_dataclass(value) and not isinstance(value, type):
        return _describe([type(value), *(getattr(value, field.name) for field in fields(value))], seen)
    home = getattr(value, "__module__", "")
    if _is_ours(home) and isinstance(value, type):
        return home, value.__qualname__
    if home.partition(".")[0] in ("builtins", "math", "numpy") and hasattr(value, "__name__"):
        return home, value.__name__
    raise UnknownSourceError


def _describe_function(function: FunctionType, seen: dict[FunctionType, int]) -> object:
    seen[function] = len(seen)
    names = _names_in(function.__code__)
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    # A function may reach a helper or a constant as an attribute of one of our modules.
    modules = [vars(each) for each in used if isinstance(each, ModuleType) and _is_ours(each.__name__)]
    used += [module[name] for module in modules for name in names if name in module]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    return _describe([function.__code__, function.__defaults__, *used], seen)


def _names_in(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each)]
    return [*code.co_names, *inner]


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == _PACKAGE
