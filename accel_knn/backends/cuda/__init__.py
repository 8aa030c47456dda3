"""The CuPy back end: our own CUDA kernels, with the reference's bits. docs/gpu.md describes the method.

    block.py      nearest and within: keeps rows on the card, or streams them (pieces.py)
    matrices.py   pairwise and top_k
    scan.py       the rounds of one scan, and what happens when a buffer overflows
    sieves.py     launches the exact kernel, the screens, and top_k's kernel
    operands.py   puts rows on the card and encodes them
    arrays.py     allocates, copies and checks arrays that the caller keeps on the card
    device.py     the calls to CuPy, with the kernels' source (source.py) and arguments (structs.py)

Only the arithmetic of kernels/formulas.cuh reaches a result, so the screens can change the time but not the answer.
"""

import math
import threading

import numpy as np

from ...metrics import Metric
from ...runtime.job import Job
from ..protocol import BackendUnavailableError, SelfTestError
from . import matrices
from .arrays import CardArrays
from .block import CudaBlock
from .device import CardFullError, Device, current_card
from .selftest import self_test


class CudaBackend:
    name = "cupy"

    def __init__(self, device: Device) -> None:
        self.device, self.arrays = device, CardArrays(device)

    def describe(self) -> str:
        return self.device.describe()

    def prepare(self, rows: np.ndarray, metric: Metric, expected_queries: float, job: Job) -> CudaBlock:
        return CudaBlock(rows, metric, self.device, lasting=math.isinf(expected_queries))

    def pairwise(self, x: np.ndarray, y: np.ndarray, metric: Metric, out: np.ndarray, job: Job) -> None:
        matrices.pairwise(x, y, metric, out, self.device, job)

    def top_k(self, matrix: np.ndarray, columns: np.ndarray, job: Job) -> None:
        matrices.top_k(matrix, columns, self.device, job)


_tested: dict[int, CudaBackend | str] = {}  # for each card, its back end or why it failed the self-test
_testing = threading.Lock()


def load(card: int | None = None) -> CudaBackend:
    current = current_card()  # first, since it turns a forked child away before it can wait for the lock
    card = current if card is None else card
    with _testing:
        if card not in _tested:
            backend = CudaBackend(Device(card))
            try:
                self_test(backend)
                _tested[card] = backend
            except SelfTestError as error:
                _tested[card] = str(error)
            except CardFullError as error:  # says nothing of the kernels, so the next job tries again
                raise BackendUnavailableError(f"{error} Free some of its memory.") from None
    if isinstance(outcome := _tested[card], str):
        raise SelfTestError(outcome)
    return outcome
