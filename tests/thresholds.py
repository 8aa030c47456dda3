"""Reads and sets the package's thresholds by name, wherever each stands, so that tests reach both sides of a switch.

`tuning.block_bytes` is the module constant BLOCK_BYTES. Setting it also reaches the modules that have imported it.
"""

import importlib
import re
import sys
from functools import cache
from pathlib import Path

import accel_knn

_PACKAGE = Path(accel_knn.__file__).parent


@cache
def _modules_by_constant():
    found = {}
    for path in _PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for name in re.findall(r"^([A-Z][A-Z0-9_]+)(?::.*)? = ", path.read_text(encoding="utf-8"), re.MULTILINE):
            found.setdefault(name, []).append(module)
    return found


def _home_of(constant):
    modules = _modules_by_constant().get(constant, [])
    if len(modules) != 1:
        raise AttributeError(f"{constant} must be defined in one module, but is in {modules}.")
    return importlib.import_module(modules[0])


class _Thresholds:
    __slots__ = ()  # With no dictionary of its own, monkeypatch restores a value instead of deleting it.

    def __getattr__(self, name):
        return getattr(_home_of(name.upper()), name.upper())

    def __setattr__(self, name, value):
        _home_of(name.upper())
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith("accel_knn") and name.upper() in vars(module):
                setattr(module, name.upper(), value)


tuning = _Thresholds()
