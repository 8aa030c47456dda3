"""The provider of each back end: what it would take for a job, and how it is loaded."""

import math
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...metrics import Bound
from ...runtime.cached import cached_property
from ...runtime.loading import load
from ...runtime.threads import threads_for
from ..protocol import CODES_MIN_QUERIES, TREE_MIN_QUERIES, Backend, BackendUnavailableError
from ..reference import ReferenceBackend
from ..stand_in.backend import StandInBackend
from .request import BackendDefectError, Provider, Request

if TYPE_CHECKING:
    from ..cpu import NumbaBackend
    from ..cuda.provider import CudaProvider

SECONDS_TO_LOAD_NUMBA = 0.12  # with a full cache, on Zen 3
REFERENCE_SECONDS_PER_CALL = 3e-4
REFERENCE_TERMS_PER_SECOND = 3e8
REFERENCE_TERMS_PER_SORTED_PAIR = 40
CPU_SECONDS_PER_CALL = 1e-4
# These five are fitted to the ten jobs of tests/backends/choice/test_chooser.py, on 16 cores of a Xeon.
CPU_WORK_PER_SECOND = 1e11  # of one core
CPU_WORK_PER_NEIGHBOUR = 12_000
CPU_WORK_TO_READ_A_VALUE = 50
CPU_SECONDS_TO_ENCODE_A_VALUE = 1.2e-9  # More cores gain little. A row costs as much as 40 further values.
CPU_CELLS_MAX_COLUMNS = 64  # Below that, the share of the rows that a query meets grows with the columns.

_SECONDS_TO_COMPILE_TOP_K = 1.5
_CPU_PACKAGE = "accel_knn.backends.cpu"
_COMPILER = f"{_CPU_PACKAGE}.codegen.compiler"


class ReferenceProvider(Provider):
    name = ReferenceBackend.name
    reads_gpu_arrays = False

    def refusal(self, request: Request) -> str | None:
        return None

    def seconds(self, request: Request) -> float:
        sorting = 0 if request.operation == "matrix" else REFERENCE_TERMS_PER_SORTED_PAIR
        # Moving arrays hides the cost of the arithmetic, unless that is as slow as a power.
        slowness = max(1, request.metric.column_work / 32) if request.metric else 1
        terms = request.pairs * (request.columns * slowness + sorting)
        return REFERENCE_SECONDS_PER_CALL + terms / REFERENCE_TERMS_PER_SECOND

    def seconds_to_load(self, card: int | None) -> float:
        return 0

    def load(self, card: int | None = None) -> Backend:
        return ReferenceBackend()


class NumbaProvider(Provider):
    name = "numba"
    reads_gpu_arrays = False
    is_loaded = False
    _defect: Exception | None = None  # kept, so that not every search tries the import again

    def refusal(self, request: Request) -> str | None:
        return None

    def seconds(self, request: Request) -> float:
        work = request.pairs * _share_read(request) * _work_per_pair(request)
        if request.operation in ("nearest", "top_k"):
            work += request.result_bytes / 16 * CPU_WORK_PER_NEIGHBOUR
        seconds = CPU_SECONDS_PER_CALL
        if self.name not in request.prepared_on:
            work += request.rows.size * CPU_WORK_TO_READ_A_VALUE
            if request.operation != "matrix" and request.query_count >= CODES_MIN_QUERIES:
                seconds += len(request.rows) * (request.columns + 40) * CPU_SECONDS_TO_ENCODE_A_VALUE
        return seconds + work / CPU_WORK_PER_SECOND / threads_for(work, request.job)

    def seconds_to_load(self, card: int | None) -> float:
        return 0 if self.is_loaded else SECONDS_TO_LOAD_NUMBA

    def for_auto(self, request: Request) -> Backend:
        """A search does not wait for the compiler, if NumPy can do the work meanwhile."""
        if request.metric is None:  # NumPy sorts for "top_k", which in a large job is slower than compiling.
            can_stand_in = ReferenceProvider().seconds(request) < _SECONDS_TO_COMPILE_TOP_K
        else:  # A job can change back ends half way only if they give the same bits, which a matrix does not.
            can_stand_in = request.metric.same_bits and request.operation != "matrix"
        if not can_stand_in:
            return self.load()
        self._refuse_if_unusable()
        return StandInBackend(self, ReferenceProvider(), request.operation == "keep", self.name)

    def load(self, card: int | None = None) -> "NumbaBackend":
        self._refuse_if_unusable()
        if not self.is_loaded:
            try:
                load(_COMPILER).check_numba()
            except (AttributeError, ImportError, OSError, TypeError) as error:
                # Any release of Numba may change the few private names that we use.
                self._defect = error
                self._refuse_if_unusable()
        backend = load(_CPU_PACKAGE).NumbaBackend()
        self.is_loaded = True
        return backend

    def kernel_cache(self) -> Path:
        self.load()  # This raises if Numba does not work.
        return load(_COMPILER).machine_code.cache_folder()

    def _refuse_if_unusable(self) -> None:
        if self._defect:
            raise BackendDefectError(
                f"The installed Numba does not work ({self._defect}). Run: pip install --upgrade accel-knn numba"
            ) from self._defect
        if not self.is_loaded and os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
            raise BackendUnavailableError("Numba's compiler is switched off. Unset NUMBA_DISABLE_JIT.")


class GpuProvider:
    """Stands for `CudaProvider`, which "auto" then need not import where there is no CuPy."""

    name = "cupy"
    reads_gpu_arrays = True

    @cached_property
    def provider(self) -> "CudaProvider":
        return load("accel_knn.backends.cuda.provider").CudaProvider()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.provider, name)

    def refusal(self, request: Request) -> str | None:
        return self.provider.refusal(request) if _may_have_cupy() else None  # `load` gives the reason.

    def seconds(self, request: Request) -> float:
        return self.provider.seconds(request) if _may_have_cupy() else math.inf

    def seconds_to_load(self, card: int | None) -> float:
        return self.provider.seconds_to_load(card) if _may_have_cupy() else 0


def _may_have_cupy() -> bool:
    return "cupy" in sys.modules or _is_installed("cupy")


@cache
def _is_installed(package: str) -> bool:
    return find_spec(package) is not None


def _work_per_pair(request: Request) -> float:
    """In units of work, each of which is one column of the int8 screen."""
    metric = request.metric
    if metric is None:
        return 0  # "top_k" only reads its entries
    if metric.compares_bits:
        return 16 + request.rows.nbytes / len(request.rows) / 4 * metric.column_work
    least_column_work = 4 if request.operation == "matrix" else 1  # A matrix has no int8 screen.
    return 16 * least_column_work + request.columns * max(metric.column_work, least_column_work)


def _share_read(request: Request) -> float:
    """The share of the rows that a query meets. A tree or cells skip most rows of real data, given enough queries."""
    if request.metric is None or request.operation == "matrix" or Bound.BOX not in request.metric.bounds:
        return 1
    if request.query_count < TREE_MIN_QUERIES and NumbaProvider.name not in request.prepared_on:
        return 1
    by_cells = min(1, request.columns / CPU_CELLS_MAX_COLUMNS)
    # Up to about 12 columns a walk down the tree meets fewer still, and twice as many with each further column.
    by_tree = (request.k + 64) * 2.0 ** min(request.columns, 64) / len(request.rows)
    return min(by_cells, by_tree)
