"""Turns whatever the user holds into `Rows`, once, or says what is wrong with it. Each metric has further rules.

    __init__.py     `as_rows`, the one way in, and `as_array` for what is no matrix of rows
    rows.py         `Rows`, and its kinds: dense, sparse, on a GPU, or stored until they are read
    groups.py       the clouds of a 3-D array, and labels of groups
    arrays.py       arrays, tensors and nested lists
    frames.py       pandas, Polars and Arrow tables; columns.py matches their columns by name
    sparse_rows.py  SciPy's matrices
    mapped_rows.py  memory maps; mapped.py watches the files under them
    validation.py   the other arguments: k, a radius, `out`

PyTorch, pandas and Polars are never imported to recognise their objects, which cannot exist until they have been.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.gpu_arrays import to_host
from ..runtime.memory import COPIED_BYTES, MB, check_fits
from .arrays import real_numbers
from .columns import column_names, in_column_order
from .frames import FrameRows, is_frame, plain_view
from .mapped import maps_share_a_file
from .mapped_rows import safe_to_read
from .rows import Rows, wrap
from .sparse_rows import SparseRows, is_sparse
from .validation import MAX_COLUMNS

__all__ = ["Rows", "as_array", "as_mask", "as_rows"]


def as_rows(
    given: Any,
    name: str,
    *,
    dimensions: tuple[int, ...] = (2,),
    may_be_empty: bool = False,
    gaps: bool = False,
    column_order: Callable[[tuple[str, ...]], tuple[str, ...]] | None = None,
    kept: bool = False,
    out: object = None,
) -> Rows:
    """Rows with exactly the given values. Neither an array nor a large table is copied.

    Parameters
    ----------
    dimensions
        Those allowed: 1 is a single row, and 3 a stack of matrices. `Rows.leading_shape` tells which was given.
    gaps
        Whether every kind of missing value becomes NaN.
    column_order
        For a table with named columns: takes their names, and gives the names that it must have, in order.
    kept
        Whether the rows outlive the call, so that even a small memory map is used in place.
    out
        An array that the call writes to. If it maps the same file, that must not count as a change to the rows.
    """
    if isinstance(given, Rows):
        return given
    if type(given) is np.ndarray and given.ndim and given.dtype.kind in "biuf":
        owner = given if given.base is None else given.base
        if type(owner) is np.ndarray and owner.base is None:  # It is no memory map.
            return _shaped(given, name, dimensions, may_be_empty)  # the usual case, in a third of the time
    names = column_names(given)
    if names and column_order and (expected := column_order(names)) != names:
        given, names = in_column_order(given, name, names, expected), expected
    values: Any
    if is_sparse(given):
        values = _as_sparse(given, name, dimensions)
        rows = _shaped(values, name, dimensions, may_be_empty)
        rows.leading_shape = given.shape[:-1]
    else:
        values = _as_dense(given, name, gaps)
        rows = values if isinstance(values, Rows) else _shaped(values, name, dimensions, may_be_empty)
    if isinstance(values, np.ndarray) and not maps_share_a_file(values, out):
        rows = safe_to_read(rows, kept)
    rows.column_names = names
    return rows


def as_array(given: ArrayLike, name: str, *, gaps: bool = False) -> np.ndarray:
    """A dense array of real numbers, of any shape. What lies on a GPU stays there, as a CuPy array."""
    values = _as_dense(given, name, gaps)
    return values[:] if isinstance(values, Rows) else values


def as_mask(given: ArrayLike, rows: int) -> np.ndarray:
    mask = to_host(as_array(given, "mask"))
    if mask.dtype != bool:
        raise TypeError(
            f"mask must be boolean, not {mask.dtype}. For row numbers use np.isin(range(len(index)), rows)."
        )
    if mask.shape != (rows,):
        raise ValueError(f"mask must have one entry for each of the {rows} rows, but has shape {mask.shape}.")
    return mask


def _as_dense(given: Any, name: str, gaps: bool) -> np.ndarray | Rows:
    """An array. A large table is converted as it is read instead, which spares a second copy in memory."""
    if hasattr(type(given), "nnz"):
        raise TypeError(
            f"{name} is sparse, and must be dense here. `search`, `Index`, `pairwise_distances` and the estimators "
            "take SciPy's sparse matrices as rows."
        )
    if not is_frame(given):
        return real_numbers(given, name, gaps)
    if (view := plain_view(given)) is not None:
        return view
    rows = FrameRows(given, name, gaps)
    if rows.is_one_series:
        return rows[:][:, 0]
    return rows if rows.nbytes > COPIED_BYTES else rows[:]


def _as_sparse(given: Any, name: str, dimensions: tuple[int, ...]) -> SparseRows:
    if isinstance(given, SparseRows):
        return given
    if given.ndim == 1 and 1 in dimensions:
        given = given.reshape(1, -1)
    if given.ndim != 2:
        raise ValueError(f"{name} must be 2-D (rows × columns), but has shape {given.shape}. Reshape your data.")
    real_numbers(np.empty(0, given.dtype), name, False)  # This refuses complex numbers and other types.
    return SparseRows.from_scipy(given, name)


def _shaped(values: Any, name: str, dimensions: tuple[int, ...], may_be_empty: bool) -> Rows:
    shape = values.shape
    if not may_be_empty and 0 in (shape[:-1] or shape):
        raise ValueError(f"{name} has no rows.")
    if len(shape) not in dimensions:
        raise ValueError(
            f"{name} must be 2-D (rows × columns){' or 3-D (clouds × rows × columns)' * (3 in dimensions)}, but has "
            f"shape {shape}. Reshape your data: reshape(-1, 1) makes one column, and reshape(1, -1) one row."
        )
    if shape == (0,):  # An empty list has no rows, and tells no width.
        return wrap(np.empty((0, 0)))
    if shape[-1] == 0:
        raise ValueError(f"{name} has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if values.size > MB and shape[-1] <= MAX_COLUMNS and isinstance(values, np.ndarray) and 0 in values.strides[:-1]:
        # A broadcast takes no memory, so nothing else limits its length, and merely checking it could take hours.
        what = f"{name} repeats one row or more to a shape of {shape}, which as float64"
        check_fits(8 * values.size, what, "Check its shape.")
    rows = wrap(values if len(shape) == 2 else values.reshape(-1, shape[-1]))
    rows.leading_shape = shape[:-1]
    return rows
