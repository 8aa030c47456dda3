"""What the driver does to arrays, for those on the host and those on a GPU alike."""

import numpy as np
from numpy.typing import DTypeLike

from ..backends import CardArrays, card_arrays, works_on_card
from ..inputs.rows import CheckedWhenRead, StoredRows
from ..metrics import Metric
from ..metrics.sparse import check_rows
from ..neighbors import Neighbors
from ..runtime.dtypes import is_float
from ..runtime.gpu_arrays import card_of, lies_on_gpu, to_host
from ..runtime.job import Job
from ..runtime.memory import COPIED_BYTES, MB, allocate_result, spans
from ..runtime.threads import run_all, threads_for

CHECKED_BYTES_PER_TASK = 4 * MB

_WORK_PER_CHECKED_BYTE = 10  # in units of work


def reachable(array: np.ndarray, backend: str) -> np.ndarray:
    """`array`, copied to the host if it lies on a GPU that `backend` will not use."""
    card = card_of(array)
    return array if card is None or works_on_card(backend, card) else to_host(array)


def check(rows: np.ndarray, name: str, metric: Metric, job: Job | None = None) -> None:
    """`metric.check`, on the job's threads if given. Rows leave their GPU only if one of them may be at fault."""
    if isinstance(rows, StoredRows):
        checked = CheckedWhenRead(rows, lambda block: check_rows(block, name, metric))
        for _ in checked.read(checked.cuts(max(1, COPIED_BYTES // max(1, rows[:1].nbytes)))):
            pass
        return
    if lies_on_gpu(rows):
        metric.check(np.empty((0, rows.shape[1]), rows.dtype), name)
        if not _card(rows).may_be_refused(rows, metric):
            return
    elif job and _passes_in_pieces(rows, metric, job):
        return
    check_rows(to_host(rows), name, metric)


def _passes_in_pieces(rows: np.ndarray, metric: Metric, job: Job) -> bool:
    """False leaves it to a check from the start, which names the first bad row whatever the threads met first."""
    work = rows.nbytes * _WORK_PER_CHECKED_BYTE
    if threads_for(work, job) == 1:
        return False
    pieces = spans(len(rows), CHECKED_BYTES_PER_TASK * len(rows) // rows.nbytes)
    try:
        run_all(lambda span: check_rows(rows[span], "", metric), pieces, job, work)
    except (TypeError, ValueError):
        return False
    return True


def operand(rows: np.ndarray, metric: Metric) -> np.ndarray:
    """`metric.operand`, unless the rows lie on a GPU whose kernels read them as they are."""
    return rows if _is_read_in_place(rows, metric) else metric.operand(to_host(rows))


def data_operand(rows: np.ndarray, metric: Metric) -> np.ndarray:
    """The same for `metric.data_operand`."""
    return rows if _is_read_in_place(rows, metric) else metric.data_operand(to_host(rows))


def allocate_beside(other: np.ndarray, shape: tuple[int, ...], *dtypes: DTypeLike, way_out: str) -> list[np.ndarray]:
    """`allocate_result`, in the memory that holds `other`."""
    if lies_on_gpu(other):
        return _card(other).allocate(shape, *dtypes, way_out=way_out)
    return allocate_result(shape, *dtypes, way_out=way_out)


def moved_beside(other: np.ndarray, array: np.ndarray, way_out: str) -> np.ndarray:
    """A NumPy `array`, copied to the GPU that holds `other` if one does."""
    if not lies_on_gpu(other):
        return array
    (moved,) = allocate_beside(other, array.shape, array.dtype, way_out=way_out)
    assign(moved, array)  # This waits for the copy, which CuPy's `set` only starts.
    return moved


def assign(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, for a matrix."""
    if lies_on_gpu(target):
        _card(target, source).assign(target, source)
    else:
        target[...] = to_host(source)


def start_result(result: Neighbors, bound: float) -> None:
    """Mark every place of a result as empty: row -1, at the distance that a row must beat."""
    if lies_on_gpu(result.indices):
        _card(result.indices).start_result(result, bound)
    else:
        result.distances.fill(bound)
        result.indices.fill(-1)


def take_rows(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`rows[positions]`, for positions on the host that are not negative."""
    return _card(rows).take_rows(rows, positions) if lies_on_gpu(rows) else rows[positions]


def take_columns(target: np.ndarray, source: np.ndarray, columns: np.ndarray) -> None:
    if lies_on_gpu(target):
        _card(target).take_columns(target, source, columns)
    else:
        target[...] = np.take_along_axis(source, columns, axis=1)


def reversed_order(values: np.ndarray) -> np.ndarray:
    """Values that sort the other way round. Negating an integer could overflow, and inverting its bits cannot."""
    if lies_on_gpu(values):
        return _card(values).reversed_order(values)
    return -values if is_float(values.dtype) else ~values


def _is_read_in_place(rows: np.ndarray, metric: Metric) -> bool:
    return lies_on_gpu(rows) and _card(rows).can_read(rows, metric)


def _card(*arrays: object) -> CardArrays:
    return card_arrays(card_of(*arrays))
