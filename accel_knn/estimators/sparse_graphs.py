"""Neighbours as the sparse matrices that scikit-learn's graph methods take."""

from typing import Any

import numpy as np
import scipy.sparse
from sklearn import get_config


def check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" instead.')


def sparse_graph(offsets: np.ndarray, distances: np.ndarray, indices: np.ndarray, columns: int, mode: str) -> Any:
    """Each row keeps the neighbours' order, and a distance of 0 stays as an explicit entry."""
    values = distances.astype(np.float64, copy=False) if mode == "distance" else np.ones(len(indices))
    graph = scipy.sparse.csr_matrix((values, indices, offsets), shape=(len(offsets) - 1, columns))
    return scipy.sparse.csr_array(graph) if get_config().get("sparse_interface") == "sparray" else graph
