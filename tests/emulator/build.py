"""Compiles CUDA source for the CPU, into a cache that several processes can share."""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parent.parent / "build" / "emulator"
COMPILER = (shutil.which("g++") or shutil.which("clang++")) if sys.platform == "linux" else None

# The fortified longjmp refuses to change stacks.
_FLAGS = ["-O2", "-shared", "-fPIC", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-fcf-protection=none"]
_TRANSLATED = {"--std=c++17": "-std=c++17", "--fmad=false": "-ffp-contract=off"}


@cache
def library(code, options):
    """For each kernel it has a function `launch_<kernel>`, as scheduler.h defines them."""
    exports = "".join(f"\nEXPORT_KERNEL({name})" for name in re.findall(r"^KERNEL\S*\s(\w+)\(", code, re.MULTILINE))
    hopper = '#include "hopper.h"\n' if "-DHOPPER=1" in options else ""
    source = f'#include "cuda.h"\n{hopper}{code}{exports}\n'
    command = [COMPILER, *_FLAGS, *(_TRANSLATED.get(option, option) for option in options), f"-I{HERE}", "-xc++", "-"]
    headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
    path = CACHE / f"{hashlib.sha256(repr([command, source, headers]).encode()).hexdigest()[:20]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        done = subprocess.run([*command, "-o", draft], input=source, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        draft.replace(path)
    return ctypes.PyDLL(path)  # keeps the GIL, since a library runs one launch at a time
