"""A quick comparison of each family of kernels with the reference, made before a GPU is first trusted."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...metrics import COSINE, EUCLIDEAN, HAMMING, MANHATTAN, Metric
from ...neighbors import Neighbors
from ...runtime.job import Job
from ..protocol import Backend, Scope
from ..reference import ReferenceBackend
from ..request import BackendDefectError
from .device import INSTALL, CardFullError

if TYPE_CHECKING:
    from .backend import CudaBackend

_K = 5


def self_test(backend: "CudaBackend") -> None:
    for family, answer in _trials():
        try:
            agrees = np.array_equal(answer(backend), answer(ReferenceBackend()))
        except CardFullError:
            raise
        except Exception as error:  # whatever the compiler, the driver or a wrong kernel leads to
            raise BackendDefectError(
                f"The GPU's {family} cannot run on {backend.describe()}: {error}\n"
                f"If a CUDA library is missing: {INSTALL}"
            ) from error
        if not agrees:
            raise BackendDefectError(
                f"The GPU's {family} gave a wrong answer in its self-test on {backend.describe()}. "
                'Please report this, and use backend="numba" meanwhile.'
            )


def _trials() -> Iterator[tuple[str, Callable[[Backend], np.ndarray]]]:
    """Shapes that leave ragged edges, and take several stages and rounds."""
    rows = np.random.default_rng(0).standard_normal((470, 70))
    subnormal = (rows[:, :9] * 1e-41).astype(np.float32)
    yield "matrix kernel", partial(_matrix, rows[:40], EUCLIDEAN)
    yield "matrix kernel", partial(_matrix, subnormal[:40], EUCLIDEAN)
    yield "selection", partial(_smallest, rows.T.astype(np.float32, order="C")[:9])
    yield "exact scan", partial(_nearest, subnormal, MANHATTAN)
    yield "Euclidean scan", partial(_nearest, rows, EUCLIDEAN)
    yield "cosine scan", partial(_nearest, rows.astype(np.float32), COSINE)
    yield "Hamming scan", partial(_nearest, HAMMING.operand(rows[:, :20]), HAMMING)


def _matrix(rows: np.ndarray, metric: Metric, backend: Backend) -> np.ndarray:
    out = np.empty((len(rows), len(rows)), rows.dtype)
    backend.pairwise(rows, rows, metric, out, Job())
    return out


def _smallest(matrix: np.ndarray, backend: Backend) -> np.ndarray:
    columns = np.empty((len(matrix), _K), np.int64)
    backend.top_k(matrix, columns, Job())
    return columns


def _nearest(rows: np.ndarray, metric: Metric, backend: Backend) -> np.ndarray:
    queries = rows[:70]
    best = Neighbors(np.full((len(queries), _K), np.inf), np.full((len(queries), _K), -1))
    backend.prepare(rows, metric, len(queries), Job()).nearest(queries, Scope(own_row=0), best, Job())
    return np.hstack(best)
