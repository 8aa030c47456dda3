"""Compiles a module of kernels, and keeps the machine code in CuPy's cache on the disk."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...runtime.atomic import replacing
from .source import CudaModule

_FLUSH_SUBNORMALS = "-ftz=true"  # CuPy adds this to whatever it compiles, so all kernels are written for it.


def compile_module(module: CudaModule, cupy: Any) -> Any:
    """A `cupy.RawModule` for the current card."""
    if not module.architecture:
        return cupy.RawModule(code=module.text(), options=module.options)

    # CuPy names the architecture itself, and never one with a letter. So NVRTC is called directly.
    text, options = module.text(), (*module.options, _FLUSH_SUBNORMALS, f"-arch={module.architecture}")
    key = hashlib.sha256(repr((text, options, cupy.cuda.nvrtc.getVersion())).encode()).hexdigest()
    cached = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache"), f"accel-knn-{key}.cubin").expanduser()
    with suppress(RuntimeError):  # The file is absent or damaged.
        return _load(cached, cupy)
    code = machine_code(text, options, cupy.cuda.nvrtc)[0]
    with suppress(OSError), replacing(cached) as draft:
        draft.write_bytes(code)
    with tempfile.TemporaryDirectory() as folder:  # The cache may be read-only.
        path = Path(folder, cached.name)
        path.write_bytes(code)
        return _load(path, cupy)


def machine_code(text: str, options: tuple[str, ...], nvrtc: Any) -> tuple[bytes, str]:
    """The cubin, and the compiler's log."""
    program = nvrtc.createProgram(text, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getCUBIN(program) + b"\0", nvrtc.getProgramLog(program)  # CuPy drops the cubin's last byte.
    except nvrtc.NVRTCError as error:
        raise RuntimeError(nvrtc.getProgramLog(program)) from error
    finally:
        nvrtc.destroyProgram(program)


def _load(path: Path, cupy: Any) -> Any:
    loaded = cupy.RawModule(path=str(path))
    loaded.compile()  # It would otherwise read the file only when a kernel is asked for.
    return loaded
