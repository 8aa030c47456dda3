"""The float32 matrix kernel, and its switch to the exact one. tests/conformance checks its error on hard data."""

import numpy as np
import pytest

import accel_knn as ak

from ...helpers import normal

METRICS = ["euclidean", "sqeuclidean", "cosine", "manhattan", "chebyshev", "inner_product"]


def assert_within_the_contract(x, y, metric):
    found = ak.pairwise_distances(x, y, metric=metric, backend="cupy")
    x, y = x.astype(float), y.astype(float)
    true = ak.pairwise_distances(x, y, metric=metric, backend="numpy")
    lengths = np.outer(*(np.linalg.norm(rows, axis=1) for rows in (x, y)))
    size = {"cosine": 1, "inner_product": lengths}.get(metric, true)
    assert found.dtype == np.float32 and (np.abs(found - true) <= 1e-5 * size + 2.0**-149).all()
    return found


@pytest.mark.parametrize("metric", METRICS)
def test_every_entry_of_several_panels(emulator, metric):
    x, y = normal(130, 70), normal(261, 70)
    y[5] = x[129]
    found = assert_within_the_contract(x, y, metric)
    assert metric == "inner_product" or found[129, 5] == 0
    assert emulator.launches["fill_float32_matrix"] == 1 and "fill_matrix" not in emulator.launches


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
def test_entries_out_of_float32s_range_go_to_the_exact_kernel(cupy, metric):
    x = normal(40, 9)
    x[1:3] *= 1e-25
    x[3:5, 1:] *= 1e-30
    x[3:5, 0] = 1
    x[6] *= 1e19 if metric == "euclidean" else 1e18
    found = assert_within_the_contract(x, x, metric)
    assert np.array_equal(found, found.T)


def test_a_tiny_value_among_others_needs_no_second_kernel(emulator):
    x = normal(40, 9)
    x[:, 0] = 1e-30
    assert_within_the_contract(x[:20], x[20:], "euclidean")
    assert "fill_matrix" not in emulator.launches


@pytest.mark.parametrize(("columns", "kernel"), [(2**16, "fill_float32_matrix"), (2**16 + 1, "fill_matrix")])
def test_the_error_does_not_grow_with_the_columns(emulator, columns, kernel):
    """Equal terms make rounding errors pile up. Without the compensation between sections, this fails."""
    x = np.repeat(np.array([[0.1], [0.7], [1.3]], np.float32), columns, axis=1)
    assert_within_the_contract(x, x, "manhattan")
    assert kernel in emulator.launches
