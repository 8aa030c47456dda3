"""Says what the GPU can do and how long it would take, and loads it."""

import math
import sys
from collections.abc import Iterator

import numpy as np

from ...inputs.sparse_rows import starts_of
from ...metrics import Bound, Metric
from ...metrics.weighted import Weighted
from ...runtime.gpu_arrays import lies_on_gpu
from ..choice.request import (
    GPU_DOWNLOAD_BYTES_PER_SECOND,
    GPU_SECONDS_PER_CALL,
    GPU_UPLOAD_BYTES_PER_SECOND,
    Provider,
    Request,
)
from ..protocol import BackendUnavailableError
from . import operands
from .backend import CudaBackend
from .device import FASTEST_CARD, CardSpeed, Device, current_card
from .formula import UntranslatableError, translate
from .joining import join_on_card
from .matrices import MatrixKernels
from .operands import MOST_ROWS
from .selftest import self_test
from .source import CAPABILITY_TO_SCREEN
from .tree import MOST_TREE_COLUMNS, MOST_TREE_NEIGHBOURS

SECONDS_TO_LOAD_CUPY = 3  # importing it, starting CUDA, and the self-tests

# A walk's time for each row that it meets, counted in pairs of the exact scan. Uniform points on an H200 give 6, and
# real rows are less even.
_EXACT_PAIRS_PER_ROW_OF_A_WALK = 12


class CudaProvider(Provider):
    name = CudaBackend.name
    reads_gpu_arrays = True

    def __init__(self) -> None:
        self._backends: dict[int, CudaBackend] = {}  # by the number of their card

    def refusal(self, request: Request) -> str | None:
        if any(starts_of(rows) is not None for rows in (request.rows, request.queries)):
            return "does not take sparse rows"
        if request.metric is None:
            return f"selects from at most {MOST_ROWS:,} columns" if request.rows.shape[1] > MOST_ROWS else None
        if isinstance(request.metric, Weighted) and request.card is not None:
            return "takes metric_params only with NumPy arrays"
        try:
            translate(_computed(request.metric))
        except UntranslatableError as error:
            return f"lacks the metric {request.metric.name!r}, whose formula uses {error}"
        return None

    def seconds(self, request: Request) -> float:
        card = request.card
        if request.operation == "keep" and card is None:
            return math.inf  # rows go to the card with the first search that repays the copy
        arrays = [request.queries] if self.name in request.prepared_on else [request.queries, request.rows]
        uploaded = sum(array.nbytes for array in arrays if array is not None and not lies_on_gpu(array))
        result_beside = next(array for array in (request.out, request.queries, request.rows) if array is not None)
        downloaded = 0 if lies_on_gpu(result_beside) else request.result_bytes
        copying = uploaded / GPU_UPLOAD_BYTES_PER_SECOND + downloaded / GPU_DOWNLOAD_BYTES_PER_SECOND
        loaded = self._loaded(card)
        computing = _seconds_to_compute(request, loaded.device.speed if loaded else FASTEST_CARD)
        return GPU_SECONDS_PER_CALL + copying + computing

    def seconds_to_load(self, card: int | None) -> float:
        return 0 if self._loaded(card) else SECONDS_TO_LOAD_CUPY

    def load(self, card: int | None = None) -> CudaBackend:
        current = current_card()  # first, since it turns a forked child away before it can wait for a lock
        card = current if card is None else card
        if card not in self._backends:
            self._backends.setdefault(card, CudaBackend(Device(card, self_test)))
        return _tested(self._backends[card], "arrays")

    def for_auto(self, request: Request) -> CudaBackend:
        """The job's plainest kernels are tested now, while another back end can still take it."""
        plainest = {"matrix": "float64 matrix", "top_k": "selection"}.get(request.operation, "exact scan")
        return _tested(self.load(request.card), plainest)

    def join(self, blocks: Iterator[np.ndarray], request: Request) -> Iterator[np.ndarray]:
        assert request.metric
        if isinstance(request.metric, Weighted):
            return blocks  # Their images are made on the host.
        return join_on_card(blocks, len(request.rows), request.metric, self.load(request.card).device)

    def _loaded(self, card: int | None) -> CudaBackend | None:
        if not self._backends or not sys.modules.get("cupy"):
            return None
        try:
            return self._backends.get(current_card() if card is None else card)
        except BackendUnavailableError:
            return None


def _tested(backend: CudaBackend, family: str) -> CudaBackend:
    try:
        backend.device.trusts(family)
    except MemoryError as error:  # A shortage passes, so the next job tries again.
        raise BackendUnavailableError(f"{error} Free some of its memory.") from None
    return backend


def _computed(metric: Metric) -> Metric:
    """The metric that reaches the kernels: see backends/images.py."""
    return metric.plain if isinstance(metric, Weighted) else metric


def _seconds_to_compute(request: Request, speed: CardSpeed) -> float:
    """Cautious: on normal values, an H200's screens take about a third of this, and real rows take longer."""
    rows = request.rows
    reading = rows.nbytes / speed.memory_bytes
    if request.metric is None:
        return reading
    metric = _computed(request.metric)
    if metric.compares_bits:
        code_bytes = 4 * operands.words_in(rows)
        exact_pair = (code_bytes + 32) * translate(metric).folds / speed.float32
    else:
        code_bytes = request.columns
        exact_pair = (request.columns + 8) * 3 * max(1, metric.column_work / 8) / speed.float64
    if request.out is not None:
        form, terms = MatrixKernels.choose(request.queries, rows, metric, request.out.dtype, speed.capability)
        pair = 6 * code_bytes / speed.int8 if form else 2 * (code_bytes + 16) / speed.float32 if terms else exact_pair
        return reading + request.pairs * pair + request.out.nbytes / speed.memory_bytes

    is_prepared = CudaBackend.name in request.prepared_on
    if operands.screen_bound(rows, metric, speed.capability >= CAPABILITY_TO_SCREEN):
        screened_pair = (code_bytes + 128) / speed.int8  # Testing a pair costs as much as multiplying 128 columns.
        measuring = request.query_count * 3 * request.k * (exact_pair + 4 * code_bytes / speed.memory_bytes)
        reading = len(rows) * code_bytes / speed.memory_bytes if is_prepared else 3 * reading
        return reading + request.pairs * screened_pair + measuring
    pairs = request.pairs
    if Bound.BOX in metric.bounds and request.columns <= MOST_TREE_COLUMNS and request.k <= MOST_TREE_NEIGHBOURS:
        walks = request.query_count * (request.k + 64) * 2**request.columns + (0 if is_prepared else 20 * len(rows))
        pairs = min(pairs, walks * _EXACT_PAIRS_PER_ROW_OF_A_WALK)
    return reading + pairs * exact_pair
