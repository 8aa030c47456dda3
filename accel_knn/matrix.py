"""`pairwise_distances` and `top_k`."""

import numpy as np
from numpy.typing import ArrayLike

from .backends import card_arrays, choose_backend
from .backends.choice.request import Request
from .backends.protocol import Backend, FoundNaNError
from .corpus import places
from .corpus.checks import check_spread, check_values
from .engine.matrices import WAY_OUT, fill_matrices, fill_matrix
from .inputs import as_rows
from .inputs.bad_rows import refuse_rounding, refuse_rows
from .inputs.groups import count_clouds, naming_clouds
from .inputs.validation import check_k, checked_out
from .metrics import MetricParams, metric_named
from .neighbors import Neighbors
from .runtime.dtypes import is_float
from .runtime.floats import default_float_flags
from .runtime.gpu_arrays import to_host
from .runtime.job import Job
from .runtime.memory import MATRIX_PIECE_BYTES, spans


@default_float_flags
def pairwise_distances(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    metric_params: MetricParams = None,
    backend: str = "auto",
    out: np.ndarray | None = None,
    n_jobs: int | None = None,
    progress: bool = False,
) -> np.ndarray:
    """Compute the distance from every row of `X` to every row of `Y`.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (m, columns), or array-like of shape (clouds, m, columns)
    Y : array-like or sparse matrix of shape (n, columns), or (clouds, n, columns) if `X` is 3-D, optional
        By default `X`, which gives a symmetric matrix.
    metric, p, metric_params, backend, n_jobs
        As for `Index`.
    out : ndarray, optional
        The matrix to fill, which may be a memory map. It must have the result's shape and type, and overlap no input.
    progress : bool, default False
        Show a bar on standard error.

    Returns
    -------
    ndarray of shape (m, n) or (clouds, m, n)
        int32 for Hamming distance, and otherwise float64, or for most metrics float32 if both inputs are float32.

    Examples
    --------
    >>> import accel_knn as ak
    >>> ak.pairwise_distances([[0, 0], [3, 0]], [[3, 4]])
    array([[5.],
           [4.]])
    """
    chosen_metric = metric_named(metric, p, metric_params)
    job = Job(n_jobs, progress)
    y = as_rows(
        X if Y is None else Y,
        "X" if Y is None else "Y",
        dimensions=(2, 3),
        column_order=chosen_metric.column_order,
        out=out,
    )
    names = y.column_names
    x = y = places.reachable(y, backend)
    if Y is not None:
        order = (lambda _: names) if names else chosen_metric.column_order
        x = places.reachable(
            as_rows(X, "X", dimensions=(2, 3), may_be_empty=True, column_order=order, out=out), backend
        )
    fill = fill_matrix if count_clouds(x, y, ("X", "Y")) is None else fill_matrices
    shape = (*x.leading_shape, y.leading_shape[-1])
    dtype = chosen_metric.matrix_dtype(x.dtype, y.dtype)
    if out is None:
        (out,) = places.allocate_on(x.card, shape, dtype, way_out=WAY_OUT)
    else:
        out = checked_out(out, shape, dtype, x, y)
    for name, rows in {"X": x}.items() if Y is None else {"X": x, "Y": y}.items():
        with naming_clouds(rows):
            check_values(rows, name, chosen_metric, job)
    chosen_metric.check_pair(x.unwrapped, y.unwrapped, ("X", "Y"))
    check_spread("X" if Y is None else "X and Y", chosen_metric, x, y)
    with job.running("Measuring", out.size):
        fill(x, y, chosen_metric, out, backend, job)
    return out


@default_float_flags
def top_k(
    matrix: ArrayLike,
    k: int,
    *,
    largest: bool = False,
    backend: str = "auto",
    n_jobs: int | None = None,
    progress: bool = False,
) -> Neighbors:
    """Select the `k` smallest or largest entries of each row of a matrix.

    Parameters
    ----------
    matrix : array-like of shape (rows, columns)
        Distances or scores. Infinities are accepted, and NaN is refused.
    k : int
        From 1 to the number of columns.
    largest : bool, default False
        Select the largest entries, as for similarities.
    backend, n_jobs, progress
        As for `pairwise_distances`.

    Returns
    -------
    Neighbors
        `distances` holds the entries in the matrix's type, the best first, and `indices` their columns. Of equal
        entries, the one in the earlier column comes first.

    Examples
    --------
    >>> import accel_knn as ak
    >>> ak.top_k([[3, 9, 1, 9]], k=2, largest=True)
    Neighbors(distances=array([[9, 9]]), indices=array([[1, 3]]))
    """
    rows = places.reachable(as_rows(matrix, "matrix", may_be_empty=True), backend)
    if rows.starts is not None:
        raise TypeError("matrix is sparse, and must be dense here. Pass matrix.toarray().")
    entries = rows.unwrapped
    job = Job(n_jobs, progress)
    k = check_k(k, entries.shape[1], "columns")
    chosen = choose_backend(backend, Request("top_k", None, entries, k=k, job=job))
    way_out = "Take fewer rows at a time, or lower k."
    best = Neighbors(*places.allocate_on(rows.card, (len(entries), k), entries.dtype, np.int64, way_out=way_out))
    if entries.dtype.kind == "f":
        refuse_rounding(entries, "matrix")

    with job.running("Selecting", entries.size):
        try:
            if rows.card is None:
                _select_on_host(entries, best, largest, chosen, job)
            else:
                card_arrays(rows.card).top_k(entries, best, largest, job)
        except FoundNaNError:
            refuse_rows(to_host(entries), "matrix", "NaN, which has no place in an order", np.isnan)
            raise
    return best


def _select_on_host(entries: np.ndarray, best: Neighbors, largest: bool, backend: Backend, job: Job) -> None:
    dtype = _comparison_dtype(entries.dtype)
    in_memory = isinstance(entries, np.ndarray)
    in_form = in_memory and entries.dtype == dtype and entries.flags.c_contiguous and entries.flags.aligned
    row_bytes = 8 * best.indices.shape[1] if in_form and not largest else 8 * (1 + largest) * entries.shape[1]
    for span in spans(len(entries), MATRIX_PIECE_BYTES // row_bytes):
        piece = entries[span]
        keys = np.require(piece, dtype, ["C", "A"])
        if largest:  # Negating an integer could overflow, and inverting its bits cannot.
            keys = -keys if is_float(dtype) else ~keys
        backend.top_k(keys, best.indices[span], job)
        best.distances[span] = np.take_along_axis(piece, best.indices[span], axis=1)


def _comparison_dtype(given: np.dtype) -> np.dtype:
    """Back ends compare entries in five types. This is the narrowest that keeps the order of the `given` type."""
    choices = [np.float32] if is_float(given) else [np.int32, np.int64, np.uint64]
    return np.dtype(next((choice for choice in choices if np.can_cast(given, choice)), np.float64))
