"""What the driver does to arrays, for those on the host and those on a GPU alike."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..backends import card_arrays, works_on_card
from ..inputs.rows import Piece, Rows
from ..metrics import Metric
from ..neighbors import Neighbors
from ..runtime.gpu_arrays import card_of, lies_on_gpu, to_host
from ..runtime.job import Job
from ..runtime.memory import allocate_result, spans
from ..runtime.threads import run_all

_ENTRIES_PER_TASK = 2**18  # a huge page of each array
_WORK_PER_ENTRY = 250  # Most of it goes to fetching fresh pages from the system.


def reachable(rows: Rows, backend: str) -> Rows:
    """`rows`, copied to the host if they lie on a GPU that `backend` will not use."""
    return rows if rows.card is None or works_on_card(backend, rows.card) else rows.on_host()


def operand(rows: np.ndarray, metric: Metric) -> np.ndarray:
    """`metric.operand`, unless the rows lie on a GPU whose kernels read them as they are."""
    return rows if _is_read_in_place(rows, metric) else metric.operand(to_host(rows))


def data_operand(rows: np.ndarray, metric: Metric) -> np.ndarray:
    """The same for `metric.data_operand`."""
    return rows if _is_read_in_place(rows, metric) else metric.data_operand(to_host(rows))


def allocate_on(card: int | None, shape: tuple[int, ...], *dtypes: DTypeLike, way_out: str) -> list[np.ndarray]:
    """`allocate_result`, on that GPU or with None on the host."""
    allocate = allocate_result if card is None else card_arrays(card).allocate
    return allocate(shape, *dtypes, way_out=way_out)


def moved_to(card: int | None, array: np.ndarray, way_out: str) -> np.ndarray:
    """A NumPy `array`, copied to that GPU unless it is None."""
    if card is None:
        return array
    (moved,) = allocate_on(card, array.shape, array.dtype, way_out=way_out)
    assign(moved, array)  # This waits for the copy, which CuPy's `set` only starts.
    return moved


def assign(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, for a matrix."""
    if lies_on_gpu(target):
        _card(target, source).assign(target, source)
    else:
        target[...] = to_host(source)


def start_result(result: Neighbors, bound: float, job: Job) -> None:
    """Mark every place of a C-ordered result as empty: row -1, at the distance that a row must beat."""
    if lies_on_gpu(result.indices):
        _card(result.indices).start_result(result, bound)
        return

    def fill(span: slice) -> None:
        result.distances.reshape(-1)[span].fill(bound)
        result.indices.reshape(-1)[span].fill(-1)

    size = result.indices.size
    run_all(fill, spans(size, _ENTRIES_PER_TASK), job, _WORK_PER_ENTRY * size)


def take_rows(rows: Rows, positions: np.ndarray) -> Piece:
    """`rows[positions]`, for positions on the host that are not negative."""
    return rows[positions] if rows.card is None else card_arrays(rows.card).take_rows(rows.unwrapped, positions)


def _is_read_in_place(rows: np.ndarray, metric: Metric) -> bool:
    return lies_on_gpu(rows) and _card(rows).can_read(rows, metric)


def _card(*arrays: object) -> Any:
    return card_arrays(card_of(*arrays))
