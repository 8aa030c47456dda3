"""Turns LLVM modules into machine code, keeps that on disk, and loads it. None of this needs Numba."""

import hashlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from ....runtime.loading import hold_over_fork, load
from .fingerprint import UnknownSourceError, fingerprint

ENTRY = "entry"  # the name of the one function that each piece of machine code exports
_CHECKSUM_BYTES = 32

hold_over_fork(llvm.ffi.lib._lock._lock)  # Any thread may take it, even by collecting garbage.
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def target_machine(features: Sequence[str], triple: str = "", cpu: str = "") -> Any:
    target = llvm.Target.from_triple(triple or llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu, features=",".join(features), opt=3, jit=True)


@cache
def host_cpu() -> tuple[str, list[str]]:
    """Its name and its features, as LLVM spells them."""
    try:
        features = llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # On some systems LLVM knows the features only from the name.
        features = []
    return llvm.get_host_cpu_name(), sorted(features)


def parse(text: str, machine: Any) -> Any:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return module


def link(machine_code: bytes) -> int:
    """Load it for the life of the process, and return the address of its function."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine([]))
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY)
    engine.detach()
    return address


def cache_folder() -> Path:
    return Path(os.environ.get("ACCEL_KNN_CACHE_DIR") or load("platformdirs").user_cache_dir("accel_knn"))


def cache_file(name: str, made_from: object) -> Path | None:
    """The file is named after all that the machine code depends on. None if that cannot be told."""
    system = sys.version, np.__version__, llvmlite.__version__, llvm.get_process_triple(), repr(host_cpu())
    try:
        return cache_folder() / f"{name}-{fingerprint((made_from, system))}.bin"
    except UnknownSourceError:
        return None


def read(path: Path | None) -> bytes | None:
    """None if the file is missing or damaged."""
    with suppress(OSError):
        content = path.read_bytes() if path else b""
        if hashlib.sha256(content[_CHECKSUM_BYTES:]).digest() == content[:_CHECKSUM_BYTES]:
            return content[_CHECKSUM_BYTES:]
    return None


def write(path: Path | None, machine_code: bytes) -> None:
    """A cache that cannot be written only costs time."""
    if path is None:
        return
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(hashlib.sha256(machine_code).digest() + machine_code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
