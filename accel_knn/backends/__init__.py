"""The back ends, and the choice among them."""

import math
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..runtime.loading import load
from .protocol import Backend, BackendUnavailableError, SelfTestError
from .reference import ReferenceBackend

if TYPE_CHECKING:
    from .cuda import CudaBackend

# The reference gets through this many (query, row, column) terms in about the time that Numba takes to load.
_WORK_THAT_REPAYS_NUMBA = 2e8
_TERMS_PER_SORTED_PAIR = 40
_TERMS_PER_CALL = 1e5
# Estimates from the CPU's speed, which gets through some 3e11 terms a second. None was measured on a GPU.
_WORK_THAT_REPAYS_CUPY = 1e12  # importing it, starting CUDA, and the self-test
_WORK_THAT_REPAYS_LAUNCHES = 2e9
_WORK_THAT_REPAYS_A_BYTE = 100  # copied to or from the card

_work_offered = _work_offered_to_gpu = 0.0
_warned_of_self_test = False


def _load_numba() -> Backend:
    try:
        numba = load("numba")
    except (ImportError, OSError) as error:
        raise BackendUnavailableError(f"Numba does not import ({error}). Run: pip install --upgrade numba") from error
    if numba.config.DISABLE_JIT:
        raise BackendUnavailableError("Numba's compiler is switched off. Unset NUMBA_DISABLE_JIT.")
    return load(f"{__name__}.cpu").NumbaBackend()


def load_cupy(card: int | None = None) -> "CudaBackend":
    """The back end on the GPU with that number, or on CuPy's current one."""
    from . import cuda

    return cuda.load(card)


LOADERS: dict[str, Callable[[], Backend]] = {
    "numpy": ReferenceBackend,
    "numba": _load_numba,
    "cupy": load_cupy,
}


def available_backends() -> list[str]:
    """The names of the back ends that can run on this machine."""
    return [name for name in LOADERS if _load_if_available(name)]


def choose_backend(name: str, work: float, moved: float = math.inf, card: int | None = None, pairs: int = 0) -> Backend:
    """The back end called `name`, or for "auto" the quickest for `work` (queries × rows × columns).

    A GPU would have to copy `moved` bytes. `card` is the one on which the input lies, if it does.
    The reference would have to sort `pairs` distances.
    """
    global _work_offered
    name = _resolve(name)
    if name == "cupy":
        return load_cupy(card)
    if name != "auto":
        return LOADERS[name]()
    if gpu := _gpu_for_host_data(work, moved) if card is None else _gpu_if_sound(card):
        return gpu
    # Counted over the process's life, since many small jobs repay the load as well as a large one does.
    _work_offered += work + _TERMS_PER_SORTED_PAIR * pairs + _TERMS_PER_CALL
    compiled = _load_if_available("numba") if _work_offered > _WORK_THAT_REPAYS_NUMBA else None
    return compiled or ReferenceBackend()


def works_on_card(name: str, card: int) -> bool:
    """Whether the back end called `name` takes input on that GPU where it lies."""
    from .cuda.device import current_card

    current_card()  # raises in a forked child, which can no longer even copy the input
    name = _resolve(name)
    return name == "cupy" or (name == "auto" and _gpu_if_sound(card) is not None)


def _resolve(name: str) -> str:
    source = "backend"
    if name == "auto":
        name, source = os.environ.get("ACCEL_KNN_BACKEND") or "auto", "ACCEL_KNN_BACKEND"
    if not isinstance(name, str) or (name != "auto" and name not in LOADERS):
        raise ValueError(f"Unknown {source} {name!r}. Choose from auto, {', '.join(LOADERS)}.")
    return name


def _gpu_for_host_data(work: float, moved: float) -> "CudaBackend | None":
    global _work_offered_to_gpu
    if work < max(_WORK_THAT_REPAYS_LAUNCHES, moved * _WORK_THAT_REPAYS_A_BYTE):
        return None
    _work_offered_to_gpu += work
    gpu = _gpu_if_sound(None) if _work_offered_to_gpu > _WORK_THAT_REPAYS_CUPY else None
    # Without a screen all is float64, at which the older cards are no match for a CPU that screens.
    return gpu if gpu and gpu.device.can_screen else None


def _gpu_if_sound(card: int | None) -> "CudaBackend | None":
    global _warned_of_self_test
    try:
        return load_cupy(card)
    except SelfTestError as error:
        if not _warned_of_self_test:
            _warned_of_self_test = True
            warnings.warn(f"Using the CPU. {error}", RuntimeWarning, stacklevel=2)
    except BackendUnavailableError:
        pass
    return None


def _load_if_available(name: str) -> Backend | None:
    try:
        return LOADERS[name]()
    except BackendUnavailableError:
        return None
