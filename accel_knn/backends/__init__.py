"""The back ends, and the choice among them."""

import os
from collections.abc import Callable

from .protocol import Backend, BackendUnavailableError
from .reference import ReferenceBackend

# The reference gets through this many (query, row, column) terms in about the time that Numba takes to load.
_WORK_THAT_REPAYS_NUMBA = 1e8
_work_offered = 0.0


def _load_numba() -> Backend:
    try:
        import numba
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(f"Numba does not import ({error}). Run: pip install --upgrade numba") from error
    if numba.config.DISABLE_JIT:
        raise BackendUnavailableError("Numba's compiler is switched off. Unset NUMBA_DISABLE_JIT.")
    from .cpu import NumbaBackend

    return NumbaBackend()


def _load_cupy() -> Backend:
    raise BackendUnavailableError('This version has no GPU kernels. Use backend="numba".')


LOADERS: dict[str, Callable[[], Backend]] = {
    "numpy": ReferenceBackend,
    "numba": _load_numba,
    "cupy": _load_cupy,
}


def available_backends() -> list[str]:
    """The names of the back ends that can run on this machine."""
    return [name for name in LOADERS if _load_if_available(name)]


def choose_backend(name: str, work: float) -> Backend:
    """The back end called `name`, or for "auto" the quickest for `work` (queries × rows × columns)."""
    global _work_offered
    source = "backend"
    if name == "auto":
        name, source = os.environ.get("ACCEL_KNN_BACKEND") or "auto", "ACCEL_KNN_BACKEND"
    if name == "auto":
        # Counted over the process's life, since many small jobs repay the load as well as a large one does.
        _work_offered += work
        compiled = _load_if_available("numba") if _work_offered > _WORK_THAT_REPAYS_NUMBA else None
        return compiled or ReferenceBackend()
    if not isinstance(name, str) or name not in LOADERS:
        raise ValueError(f"Unknown {source} {name!r}. Choose from auto, {', '.join(LOADERS)}.")
    return LOADERS[name]()


def _load_if_available(name: str) -> Backend | None:
    try:
        return LOADERS[name]()
    except BackendUnavailableError:
        return None
