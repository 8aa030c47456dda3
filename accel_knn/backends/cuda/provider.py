"""Says what the GPU can do and how long it would take, and loads it. No time here was measured on a card."""

import math
import sys
import threading

from ...metrics import HAMMING
from ...runtime.gpu_arrays import lies_on_gpu
from ...runtime.tuning import tuning
from ..protocol import BackendUnavailableError
from ..request import BackendDefectError, Provider, Request
from . import operands
from .backend import CudaBackend
from .device import FASTEST_CARD, CardFullError, CardSpeed, Device, current_card
from .selftest import self_test

_METRICS_WITH_KERNELS = {
    "euclidean",
    "manhattan",
    "chebyshev",
    "minkowski",
    "cosine",
    "hamming",
    "seuclidean",
    "mahalanobis",
}


class CudaProvider(Provider):
    name = CudaBackend.name
    reads_gpu_arrays = True

    def __init__(self) -> None:
        self._tested: dict[int, CudaBackend | str] = {}  # for each card, its back end or why it failed the self-test
        self._testing = threading.Lock()

    def refusal(self, request: Request) -> str | None:
        if any(hasattr(rows, "nnz") for rows in (request.rows, request.queries)):
            return "does not take sparse rows"
        if request.metric and request.metric.name not in _METRICS_WITH_KERNELS:
            return f"does not have the metric {request.metric.name!r}"
        if request.metric and request.metric.params and request.card is not None:
            return "takes metric_params only with NumPy arrays"
        return None

    def seconds(self, request: Request) -> float:
        card = request.card
        if request.operation == "keep" and card is None:
            return math.inf  # rows go to the card with the first search that repays the copy
        arrays = [request.queries] if self.name in request.prepared_on else [request.queries, request.rows]
        copied = sum(array.nbytes for array in arrays if array is not None and not lies_on_gpu(array))
        result_beside = next(array for array in (request.out, request.queries, request.rows) if array is not None)
        if not lies_on_gpu(result_beside):
            copied += request.result_bytes
        loaded = self._loaded(card)
        computing = _seconds_to_compute(request, loaded.device.speed if loaded else FASTEST_CARD)
        return tuning.gpu_seconds_per_call + copied / tuning.gpu_copied_bytes_per_second + computing

    def seconds_to_load(self, card: int | None) -> float:
        return 0 if self._loaded(card) else tuning.seconds_to_load_cupy

    def load(self, card: int | None = None) -> CudaBackend:
        """A card's first load runs the self-test on it."""
        current = current_card()  # first, since it turns a forked child away before it can wait for the lock
        card = current if card is None else card
        with self._testing:
            if card not in self._tested:
                backend = CudaBackend(Device(card))
                try:
                    self_test(backend)
                    self._tested[card] = backend
                except BackendDefectError as error:
                    self._tested[card] = str(error)
                except CardFullError as error:  # says nothing of the kernels, so the next job tries again
                    raise BackendUnavailableError(f"{error} Free some of its memory.") from None
        if isinstance(outcome := self._tested[card], str):
            raise BackendDefectError(outcome)
        return outcome

    def _loaded(self, card: int | None) -> CudaBackend | None:
        if not self._tested or not sys.modules.get("cupy"):
            return None
        try:
            outcome = self._tested.get(current_card() if card is None else card)
        except BackendUnavailableError:
            return None
        return outcome if isinstance(outcome, CudaBackend) else None


def _seconds_to_compute(request: Request, speed: CardSpeed) -> float:
    metric, rows = request.metric, request.rows
    reading = rows.nbytes / speed.memory_bytes
    if metric is None:
        return reading
    columns = rows.nbytes / len(rows) / 4 if metric == HAMMING else request.columns
    exact_pair = (columns + 8) * (64 if metric.p else 3) / (speed.float32 / 4 if metric == HAMMING else speed.float64)
    if request.operation == "matrix" or not operands.has_screen(rows, metric, speed.has_tensor_cores):
        return reading + request.pairs * exact_pair
    screened_pair = (columns + 128) / speed.int8
    refined = request.query_count * 3 * request.k
    return reading + request.pairs * screened_pair + refined * (exact_pair + 4 * columns / speed.memory_bytes)
