"""`recall`: how much of the exact answer another search found."""

from typing import Any

import numpy as np

from .corpus.ids import as_ids
from .runtime.floats import default_float_flags
from .runtime.gpu_arrays import to_host
from .runtime.memory import BATCH_BYTES, spans

_BYTES_PER_COMPARED_ID = 64


@default_float_flags
def recall(found: Any, truth: Any) -> float:
    """The mean share of each query's k true neighbours that are among the k found.

    Parameters
    ----------
    found : array-like of shape (queries, k), or a (distances, ids) tuple
        The ids that an approximate search returned, in any order. Their number sets k. A repeated id counts once,
        and padding such as -1 counts as a miss.
    truth : Neighbors, or array-like of shape (queries, k or more)
        The result of an exact search of the same queries, or its ids alone, nearest first. Where it has distances, a
        found row that ties with the k-th neighbour counts as right. With ids alone, only the first k do.

    Returns
    -------
    float
        From 0 to 1.

    Examples
    --------
    >>> import accel_knn as ak
    >>> truth = ak.search([[0], [1], [-1], [5]], [[0]], k=4)
    >>> ak.recall([[0, 3]], truth)
    0.5
    >>> ak.recall([[0, 2]], truth)  # Row 2 is as near as row 1.
    1.0
    """
    found_ids = np.atleast_2d(as_ids(found[1] if _is_result(found) else found, "found"))
    true_ids = np.atleast_2d(as_ids(truth[1] if _is_result(truth) else truth, "truth"))
    ranks = np.broadcast_to(np.arange(true_ids.shape[-1]), true_ids.shape)
    distances = np.atleast_2d(to_host(truth[0])) if _is_result(truth) else ranks
    _check_comparable(found_ids, true_ids, distances)

    queries, k = found_ids.shape
    hits = 0
    for span in spans(queries, BATCH_BYTES // (_BYTES_PER_COMPARED_ID * true_ids.shape[1])):
        is_right = distances[span] == distances[span, k - 1 : k]
        is_right[:, :k] = True
        hits += _count_hits(found_ids[span], true_ids[span], is_right)
    return hits / found_ids.size


def _is_result(given: Any) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and all(hasattr(part, "shape") for part in given)


def _check_comparable(found: np.ndarray, truth: np.ndarray, distances: np.ndarray) -> None:
    if found.ndim != 2 or not found.size:
        raise ValueError(f"found must be queries × k, with at least one of each, but has shape {found.shape}.")
    if truth.ndim != 2 or distances.shape != truth.shape:
        raise ValueError(
            f"truth must be queries × k, but its ids are {truth.shape} and its distances {distances.shape}."
        )
    if len(found) != len(truth):
        raise ValueError(f"found has {len(found):,} queries, and truth has {len(truth):,}.")
    if found.shape[1] > truth.shape[1]:
        raise ValueError(f"found has {found.shape[1]:,} neighbours a query, and truth only {truth.shape[1]:,}.")
    if found.dtype != truth.dtype:
        raise TypeError("found and truth must both hold integers, or both strings.")


def _count_hits(found: np.ndarray, truth: np.ndarray, is_right: np.ndarray) -> int:
    """Give each distinct (query, id) a number, and count the numbers that the two sides share."""
    both = np.hstack([found, truth])
    distinct, codes = np.unique(both, return_inverse=True)
    keys = codes.reshape(both.shape) + len(distinct) * np.arange(len(both))[:, None]
    found_keys, true_keys = np.hsplit(keys, [found.shape[1]])
    return len(np.intersect1d(found_keys, true_keys[is_right]))
