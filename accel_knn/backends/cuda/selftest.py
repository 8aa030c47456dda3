"""Compares each family of kernels with the reference, when a job first asks `Device.trusts` about it.

A compiler, driver or card that we have not seen may break a kernel. A faulty family then gives way to a plainer one.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...metrics import EUCLIDEAN, metric_named
from ...neighbors import Neighbors
from ...runtime.dtypes import bfloat16
from ...runtime.job import Job
from ..protocol import Backend, QueryGroups
from ..reference import ReferenceBackend
from .backend import CudaBackend
from .device import INSTALL, Device
from .search_cases import far_clusters, listed, nearest, nearest_by_warp, random_rows, within

_K = 5
_DIFFERENCES_SHOWN = 5

Case = Callable[[Backend], np.ndarray]


class KernelFamily(NamedTuple):
    case: Case  # the answer to a small job that reaches all of the family's kernels
    instead: str | None = None  # the plainer kernel that takes over, in words
    needs: tuple[str, ...] = ()  # the other families that its cases use
    tolerance: float = 0
    variants: tuple[Case, ...] = ()  # Each needs more compiling, so only scripts/check-gpu and the tests run these.


def self_test(name: str, device: Device) -> None:
    """Record the device's verdict on a family."""
    family = FAMILIES[name]
    fault = find_fault(name, family.case, device)
    if fault is None:
        device.verdicts[name] = True
    elif family.instead is None:
        device.verdicts[name] = f'{fault}\nPlease report this, and use backend="numba" meanwhile.'
    else:
        device.verdicts[name] = False
        message = f"{fault}\nUsing {family.instead} instead, which is slower. Please report this."
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def find_fault(name: str, case: Case, device: Device) -> str | None:
    """What is wrong with a family's answer to one case, with the values that differ from the reference's."""
    family = FAMILIES[name]
    try:
        found = case(CudaBackend(device.trusting_only({name, *family.needs})))
    except MemoryError:
        raise  # A shortage passes, and says nothing of the kernels.
    except Exception as error:  # whatever the compiler, the driver or a wrong kernel leads to
        return f"The GPU's {name} cannot run on {device.describe()}: {error}\nIf a CUDA library is missing: {INSTALL}"
    if differences := _differences(found, case(ReferenceBackend()), family.tolerance):
        return f"The GPU's {name} gave a wrong answer in its self-test on {device.describe()}: {differences}."
    return None


def _differences(found: np.ndarray, expected: np.ndarray, tolerance: float) -> str:
    if found.shape != expected.shape:
        return f"its shape is {found.shape} and not {expected.shape}"
    places = np.argwhere(~np.isclose(found, expected, rtol=tolerance, atol=0))
    shown = [
        f"{found[tuple(place)].item()!r} for {expected[tuple(place)].item()!r} at {place.tolist()}"
        for place in places[:_DIFFERENCES_SHOWN]
    ]
    return f"{len(places)} of {found.size} values differ, such as {', '.join(shown)}" if shown else ""


_subnormal_rows = partial(random_rows, 9, scale=1e-41)  # A card flushes these to zero unless it is told not to.


def _few_close_pairs() -> np.ndarray:
    rows = random_rows()
    rows[70:75] = rows[10:15] * 1.01
    return rows


def _many_close_pairs() -> np.ndarray:
    return random_rows()[np.arange(140) % 4] + random_rows()[:140] / 50


def _matrix(make_rows: Callable[[], np.ndarray], name: str, backend: Backend) -> np.ndarray:
    """Some rows are on both sides, so that a few pairs are close."""
    metric = metric_named(name)
    given = make_rows()[:140]
    rows = metric.operand(given)
    left, right = rows[:70], rows[np.r_[:9, 70:140]]
    out = np.empty((len(left), len(right)), metric.matrix_dtype(given.dtype, given.dtype))
    backend.pairwise(left, right, metric, out, Job())
    return out


def _smallest(dtype: type, k: int, backend: Backend) -> np.ndarray:
    """The rows are long enough to fill a block's buffer, and to be cut into segments."""
    matrix = random_rows(45, dtype, scale=20).reshape(3, -1)[:, 1:]
    columns = np.empty((len(matrix), k), np.int64)
    backend.top_k(matrix, columns, Job())
    return columns


def _in_groups(backend: Backend) -> np.ndarray:
    rows = random_rows(11)[:90]
    starts = np.arange(90) // 30 * 30
    groups = QueryGroups(starts, np.full(90, 30), np.arange(90) - starts, starts)
    best = Neighbors(np.empty((90, _K)), np.empty((90, _K), np.int64))
    backend.nearest_in_groups(rows, rows, groups, EUCLIDEAN, best, Job())
    return np.hstack(best)


def _on_arrays(backend: Backend) -> np.ndarray:
    """What arrays.py does to the caller's arrays, beside the same in NumPy."""
    rows = _subnormal_rows()[:50]
    order = np.arange(50)[::-1]
    if not isinstance(backend, CudaBackend):
        return np.r_[rows[order].ravel(), 2.5, -1, False, True]
    arrays, device = backend.arrays, backend.device
    with device.active():
        widened = device.empty(rows.shape, np.float64)
        arrays.assign(widened, arrays.take_rows(device.put(rows), order))
        distance, row = device.empty((1, 1), np.float64), device.empty((1, 1), np.int64)
        arrays.start_result(Neighbors(distance, row), 2.5)
        refused = [arrays.may_be_refused(device.put(each), EUCLIDEAN) for each in (rows, rows + np.inf)]
        return np.r_[widened.get().ravel(), distance.get()[0], row.get()[0], refused]


def _joined(*cases: Case) -> Case:
    return lambda backend: np.concatenate([case(backend).ravel() for case in cases])


FAMILIES = {
    "arrays": KernelFamily(_on_arrays),
    "search of groups": KernelFamily(_in_groups),
    "selection": KernelFamily(
        partial(_smallest, np.float32, _K),
        variants=tuple(partial(_smallest, *each) for each in [(np.float64, 2000), (np.float16, _K), (np.int8, _K)]),
    ),
    "float64 matrix": KernelFamily(
        _joined(
            *(partial(_matrix, rows, "euclidean") for rows in (partial(random_rows, dtype=np.float64), _subnormal_rows))
        )
    ),
    "float32 matrix": KernelFamily(
        partial(_matrix, random_rows, "euclidean"),
        "the float64 matrix",
        tolerance=1e-5,
        variants=tuple(partial(_matrix, random_rows, name) for name in ("manhattan", "chebyshev")),
    ),
    "sliced matrix": KernelFamily(
        _joined(*(partial(_matrix, rows, "euclidean") for rows in (_few_close_pairs, _many_close_pairs))),
        "direct differences",
        needs=("float32 matrix",),
        tolerance=1e-5,
        variants=(
            partial(_matrix, random_rows, "cosine"),
            partial(_matrix, lambda: abs(random_rows()), "inner_product"),
        ),
    ),
    "bit matrix": KernelFamily(
        partial(_matrix, random_rows, "hamming"),
        "counts of one word at a time",
        variants=(partial(_matrix, lambda: random_rows(700) > 1, "jaccard"),),
    ),
    "exact scan": KernelFamily(
        _joined(
            partial(nearest, partial(random_rows, 3, scale=1e-41), "euclidean", copies=1),
            partial(nearest_by_warp, 3, "euclidean"),
            partial(within, 12, 3.0),
            listed,
        ),
        variants=(
            partial(nearest, _subnormal_rows, "manhattan", copies=1),
            partial(nearest, partial(random_rows, 9), "cosine", copies=1),
            partial(nearest, partial(random_rows, 3), "hamming", copies=1),
        ),
    ),
    "tree": KernelFamily(
        _joined(partial(nearest, partial(random_rows, 3), "euclidean", k=40, copies=1), partial(within, 3, 0.5)),
        "the exact scan",
        variants=(partial(nearest, partial(random_rows, 7), "cosine", copies=1),),
    ),
    "int8 screen": KernelFamily(
        _joined(
            partial(nearest, partial(random_rows, 132), "euclidean"),
            partial(nearest_by_warp, 12, "euclidean"),
            partial(within, 12, 3.0),
        ),
        "the exact scan",
        variants=(
            partial(nearest, partial(random_rows, dtype=np.float64), "cosine"),
            partial(nearest, random_rows, "inner_product"),
            partial(nearest, partial(random_rows, 72, np.float16), "euclidean", copies=1),
            partial(nearest, lambda: random_rows(72).astype(bfloat16()), "euclidean", copies=1),
            partial(nearest, partial(random_rows, 12), "euclidean", k=600, copies=1),
        ),
    ),
    "bit screen": KernelFamily(
        _joined(partial(nearest, partial(random_rows, 20), "hamming"), partial(nearest_by_warp, 20, "hamming")),
        "the exact scan",
        variants=(partial(nearest, lambda: random_rows(700) > 1, "jaccard"),),
    ),
    "sliced screen": KernelFamily(
        partial(nearest, far_clusters, "euclidean", k=2, copies=2), "the exact scan", needs=("int8 screen",)
    ),
    "Hopper int8 screen": KernelFamily(  # The wider queries do not stay in shared memory.
        _joined(
            *(partial(nearest, partial(random_rows, n, count=m), "euclidean") for n, m in [(132, 1300), (900, 300)])
        ),
        "the screen that every card has",
        needs=("int8 screen",),
        variants=(partial(nearest, partial(random_rows, 768, count=700), "inner_product"),),
    ),
    "Hopper bit screen": KernelFamily(
        partial(nearest, partial(random_rows, 20), "hamming"),
        "the screen that every card has",
        needs=("bit screen",),
        variants=(partial(nearest, lambda: random_rows(8200, count=300) > 1, "jaccard"),),
    ),
}
