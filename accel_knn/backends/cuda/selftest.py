"""A quick comparison of each family of kernels with the reference, made before a GPU is first trusted."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...metrics import metric_named
from ...neighbors import Neighbors
from ...runtime.dtypes import bfloat16
from ...runtime.job import Job
from ..protocol import Backend, Scope
from ..reference import ReferenceBackend
from ..request import BackendDefectError
from .device import INSTALL

_K = 5
_DIFFERENCES_SHOWN = 5


def self_test(backend: Backend) -> None:
    for name, family in FAMILIES.items():
        if family.on_first_use:
            check_family(name, backend)


def check_family(name: str, backend: Backend) -> None:
    """Raise BackendDefectError, with the values that differ, unless those kernels give the reference's answer."""
    family = FAMILIES[name]
    try:
        found = family.answer(backend)
    except MemoryError:
        raise  # A shortage passes, and says nothing of the kernels.
    except Exception as error:  # whatever the compiler, the driver or a wrong kernel leads to
        raise BackendDefectError(
            f"The GPU's {name} cannot run on {backend.describe()}: {error}\nIf a CUDA library is missing: {INSTALL}"
        ) from error
    if differences := _differences(found, family.answer(ReferenceBackend()), family.tolerance):
        raise BackendDefectError(
            f"The GPU's {name} gave a wrong answer in its self-test on {backend.describe()}: {differences}. "
            'Please report this, and use backend="numba" meanwhile.'
        )


def _differences(found: np.ndarray, expected: np.ndarray, tolerance: float) -> str:
    if found.shape != expected.shape:
        return f"its shape is {found.shape} and not {expected.shape}"
    places = np.argwhere(~np.isclose(found, expected, rtol=tolerance, atol=0))
    shown = [
        f"{found[tuple(place)].item()!r} for {expected[tuple(place)].item()!r} at {place.tolist()}"
        for place in places[:_DIFFERENCES_SHOWN]
    ]
    return f"{len(places)} of {found.size} values differ, such as {', '.join(shown)}" if shown else ""


def _rows(columns: int = 70, dtype: type = np.float32, scale: float = 1) -> np.ndarray:
    """The shape leaves ragged edges, and takes several stages and rounds."""
    with np.errstate(under="ignore"):
        return (np.random.default_rng(0).standard_normal((2300, columns)) * scale).astype(dtype)


_subnormal_rows = partial(_rows, 9, scale=1e-41)  # A card flushes these to zero unless it is told not to.


def _matrix(make_rows: Callable[[], np.ndarray], backend: Backend) -> np.ndarray:
    rows = make_rows()[:140]
    out = np.empty((40, len(rows)), rows.dtype)
    backend.pairwise(rows[:40], rows, metric_named("euclidean"), out, Job())
    return out


def _smallest(backend: Backend) -> np.ndarray:
    columns = np.empty((9, _K), np.int64)
    backend.top_k(_rows(9).T.copy(), columns, Job())
    return columns


def _nearest(make_rows: Callable[[], np.ndarray], name: str, backend: Backend, k: int = _K) -> np.ndarray:
    """Each query's distances, and then its rows."""
    metric = metric_named(name)
    given = make_rows()
    rows = metric.data_operand(given)
    queries = metric.operand(given[:40])
    best = Neighbors(np.full((len(queries), k), np.inf), np.full((len(queries), k), -1))
    backend.prepare(rows, metric, len(queries), Job()).nearest(queries, Scope(own_row=0), best, Job())
    return np.hstack(best)


def _within(backend: Backend) -> np.ndarray:
    """A line of query, row and distance for each pair."""
    rows = _rows(12)
    lots: list[np.ndarray] = [np.empty((0, 3))]
    block = backend.prepare(rows, metric_named("euclidean"), 9, Job())
    block.within(rows[:9], Scope(), 3.0, lambda *lot: lots.append(np.stack(lot, axis=1)), Job())
    pairs = np.concatenate(lots)
    return pairs[np.lexsort((pairs[:, 1], pairs[:, 0]))]


def _listed(backend: Backend) -> np.ndarray:
    rows = _rows()
    block = backend.prepare(rows, metric_named("euclidean"), 9, Job())
    return block.measure(rows[:9], np.arange(90) // 10, np.arange(90) * 7, Job())


class KernelFamily(NamedTuple):
    answer: Callable[[Backend], np.ndarray]
    tolerance: float = 0
    on_first_use: bool = True  # The others vary these. scripts/check-gpu runs them all.


FAMILIES = {
    "float64 matrix": KernelFamily(partial(_matrix, partial(_rows, dtype=np.float64))),
    "float32 matrix": KernelFamily(partial(_matrix, _rows), tolerance=1e-5),
    "matrix of subnormals": KernelFamily(partial(_matrix, _subnormal_rows)),
    "selection": KernelFamily(_smallest),
    "exact scan": KernelFamily(partial(_nearest, partial(_rows, 3, scale=1e-41), "euclidean")),
    "Euclidean scan": KernelFamily(partial(_nearest, partial(_rows, 132), "euclidean")),
    "Hamming scan": KernelFamily(partial(_nearest, partial(_rows, 20), "hamming")),
    "radius search": KernelFamily(_within),
    "listed pairs": KernelFamily(_listed),
    "cosine scan": KernelFamily(partial(_nearest, partial(_rows, dtype=np.float64), "cosine"), on_first_use=False),
    "inner product scan": KernelFamily(partial(_nearest, _rows, "inner_product"), on_first_use=False),
    "Jaccard scan": KernelFamily(partial(_nearest, lambda: _rows(700) > 1, "jaccard"), on_first_use=False),
    "float16 scan": KernelFamily(partial(_nearest, partial(_rows, 72, np.float16), "euclidean"), on_first_use=False),
    "bfloat16 scan": KernelFamily(
        partial(_nearest, lambda: _rows(72).astype(bfloat16()), "euclidean"), on_first_use=False
    ),
    "large k": KernelFamily(partial(_nearest, partial(_rows, 12), "euclidean", k=600), on_first_use=False),
    "Manhattan scan": KernelFamily(partial(_nearest, _subnormal_rows, "manhattan"), on_first_use=False),
}
