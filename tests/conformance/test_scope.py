"""What the protocol promises of a block: rows may be excluded for each query, and blocks may come in any order."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.backends import load_backend
from accel_knn.backends.protocol import RowLists, Scope
from accel_knn.metrics import EUCLIDEAN
from accel_knn.runtime.job import Job

from ..helpers import assert_same, full_matrix, normal


@pytest.mark.parametrize("columns", [2, 20])
@pytest.mark.parametrize("k", [3, 40])
def test_blocks_in_reverse_order_with_ties_and_excluded_rows(backend, tiny_pieces, columns, k):
    data, queries = np.sign(normal(600, columns)), np.sign(normal(70, columns))
    left_out = np.random.default_rng(0).random((70, 600)) < np.linspace(0, 0.7, 70)[:, None]
    excluded = RowLists(np.r_[0, left_out.sum(axis=1).cumsum()], np.nonzero(left_out)[1].copy())
    best = ak.Neighbors(np.full((70, k), np.inf), np.full((70, k), -1))
    for first in (400, 200, 0):
        block = load_backend(backend).prepare(data[first : first + 200], EUCLIDEAN, 70, Job())
        block.nearest(queries, Scope(first, excluded=excluded), best, Job())
    matrix = np.where(left_out, np.inf, full_matrix(data, queries))
    order = np.argsort(matrix, axis=1, kind="stable")[:, :k]
    assert_same(best, (np.take_along_axis(matrix, order, axis=1), order))
