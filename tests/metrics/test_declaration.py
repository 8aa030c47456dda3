"""A metric is one declaration, and gets no bound that it does not declare."""

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.metrics import METRICS, Metric

from ..helpers import assert_same, normal


class Canberra(Metric):
    def total(self, pairs):
        return pairs.sum(lambda q, x: abs(q - x) / np.maximum(abs(q) + abs(x), 1e-300))


class MinusProduct(Metric):
    """It breaks every Euclidean bound, and its distances can be negative."""

    def total(self, pairs):
        return -pairs.sum(lambda q, x: q * x)


FORMULAS = {
    Canberra: lambda q, x: (abs(q - x) / (abs(q) + abs(x))).sum(axis=2),
    MinusProduct: lambda q, x: -(q * x).sum(axis=2),
}


@pytest.mark.parametrize("columns", [3, 32, 300])
@pytest.mark.parametrize("kind", FORMULAS)
def test_a_metric_with_no_bounds_gets_an_exact_scan(monkeypatch, tiny_pieces, kind, columns):
    monkeypatch.setitem(METRICS, "new", kind("new"))
    data, queries = normal(400, columns), normal(70, columns)
    index = ak.Index(data, metric="new", backend="numba")
    for k in (5, 60):
        assert_same(index.search(queries, k, n_jobs=2), ak.search(data, queries, k, metric="new", backend="numpy"))
    assert list(index.explain(None, 5).methods) == ["float64"]
    matrix = ak.pairwise_distances(queries.astype(float), data, metric="new", backend="numba")
    np.testing.assert_allclose(matrix, FORMULAS[kind](queries[:, None].astype(float), data), atol=1e-10)
