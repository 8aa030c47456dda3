"""Checks the arrays in `metric_params`, and factors a covariance matrix with the same bits on every machine."""

from typing import Any

import numpy as np

from ..inputs import as_array
from ..runtime.blas import using_blas
from ..runtime.gpu_arrays import to_host

MAX_PARAMETER = 1e300
_EXHAUSTED = 2.0**-46  # Once elimination leaves only this share of a diagonal entry, the rest is rounding error.
_TOLERATED = 1e-5  # how far from positive semi-definite an entry may be, relative to the diagonal


def checked_weights(given: Any) -> np.ndarray:
    weights = _checked(given, "w", 1)
    if (weights < 0).any():
        raise ValueError(f"metric_params['w'] has a negative weight for column {np.argmax(weights < 0)}.")
    return weights


def checked_variances(given: Any) -> np.ndarray:
    variances = _checked(given, "V", 1)
    if (variances <= 0).any():
        column = np.argmax(variances <= 0)
        raise ValueError(
            f"metric_params['V'] must be positive, but is {variances[column]:g} for column {column}. "
            "Drop a constant column, or give it any positive variance."
        )
    return variances


def checked_matrix(given: Any, key: str) -> np.ndarray:
    matrix = _checked(given, key, 2)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"metric_params[{key!r}] must be square, but has shape {matrix.shape}.")
    return matrix


def factor_of(inverse_covariance: np.ndarray) -> np.ndarray:
    """F with FᵀF equal to the matrix's symmetric part. It has a row for each unit of rank, and at least one."""
    factor = _eliminate(inverse_covariance, np.empty((len(inverse_covariance), 0)), "VI")
    return factor if len(factor) else np.zeros((1, len(inverse_covariance)))


def inverse_factor_of(covariance: np.ndarray) -> np.ndarray:
    """F with FᵀF equal to the matrix's inverse."""
    size = len(covariance)
    eliminated = _eliminate(covariance, np.eye(size), "V")
    if len(eliminated) < size:
        raise ValueError(
            "metric_params['V'] has no inverse, since some columns depend on the others. "
            "Pass its pseudo-inverse instead: {'VI': np.linalg.pinv(V)}."
        )
    return eliminated[:, size:].copy()


def _checked(given: Any, key: str, dimensions: int) -> np.ndarray:
    """A read-only float64 copy, so that the caller's later edits change no answer."""
    name = f"metric_params[{key!r}]"
    array = np.array(to_host(as_array(given, name)), np.float64, order="C")
    if array.ndim != dimensions or array.size == 0:
        shape = "(columns,)" if dimensions == 1 else "(columns, columns)"
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}.")
    if not (np.abs(array) <= MAX_PARAMETER).all():
        raise ValueError(f"{name} holds NaN, infinity or a magnitude above {MAX_PARAMETER:.0e}.")
    array.flags.writeable = False
    return array


def _eliminate(matrix: np.ndarray, beside: np.ndarray, key: str) -> np.ndarray:
    """The rows of the Cholesky factor of `matrix`, each followed by what the same row operations make of `beside`.

    LAPACK's bits vary by machine, so this works entry by entry. The largest diagonal entry goes first, which lets a
    singular matrix end cleanly.
    """
    size = len(matrix)
    rows = []
    with np.errstate(all="ignore"):
        symmetric = (matrix + matrix.T) / 2
        rest = np.hstack([symmetric, beside])
        floors = np.abs(matrix.diagonal()) * _EXHAUSTED
        while (alive := rest.diagonal() > floors).any():
            pivot = int(np.argmax(np.where(alive, rest.diagonal(), 0)))
            row = rest[pivot] / np.sqrt(rest[pivot, pivot])
            row[:size][~alive] = 0
            rest -= np.outer(row[:size], row)
            rest[pivot] = rest[:, pivot] = 0
            rows.append(row)
        factor = np.array(rows).reshape(-1, rest.shape[1])
        with using_blas:
            errors = np.abs(factor[:, :size].T @ factor[:, :size] - symmetric)
        roots = np.sqrt(np.abs(matrix.diagonal()))
        # The second term is for a pseudo-inverse, which holds rounding errors where a constant column has zeros.
        allowed = _TOLERATED * np.outer(roots, roots) + floors.max()
    if not (errors <= allowed).all():
        raise ValueError(
            f"metric_params[{key!r}] is not positive semi-definite, as a covariance and its inverse are. If some "
            "columns depend on the others, pass {'VI': np.linalg.pinv(covariance)}."
        )
    return factor
