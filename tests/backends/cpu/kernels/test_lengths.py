"""Attacks on the two bounds for inner products, and checks that searches use them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import accel_knn as ak
from accel_knn.backends import reference
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.kernels.lengths import Polar, cosine_bound
from accel_knn.backends.cpu.screens.float_products import Float32ProductScreen
from accel_knn.backends.quantisation import MAX_COLUMNS
from accel_knn.metrics import EUCLIDEAN, INNER_PRODUCT

from ....helpers import HARD_DATA, assert_same, hard_data, normal
from ..calling import from_python
from ..screens.test_bounds import any_rows, assert_keeps_every_pair, passes

FLOAT32 = Float32ProductScreen, INNER_PRODUCT, isa.runnable()[-1]
needs_int8 = pytest.mark.skipif(not isa.runnable()[-1].int8_dot, reason="This CPU has no int8 screen.")


def cosines_and_their_bounds(data, queries):
    """The bound is that for a row alone in its chunk, when minus the product is one step below the collector's."""
    rows, asked = (Polar.of(side, isa.current(), None) for side in (data, queries))
    directions = (side.directions.rows.points(slice(None)) for side in (asked, rows))
    cosines = reference.distances(*directions, EUCLIDEAN) ** 2 / 2
    with np.errstate(all="ignore"):
        bounds = np.nextafter(reference.distances(queries, data, INNER_PRODUCT), np.inf)
        return cosines, np.vectorize(from_python(cosine_bound))(
            bounds, asked.lengths[:, None], rows.lengths, rows.lengths
        )


def assert_both_bounds_hold(data, queries):
    assert_keeps_every_pair(FLOAT32, data, queries)
    cosines, bounds = cosines_and_their_bounds(data, queries)
    assert (cosines < bounds).all()


def test_hard_data():
    for name in HARD_DATA:
        assert_both_bounds_hold(*(rows.astype(np.result_type(rows, np.float32)) for rows in hard_data(name, 40, 9, 8)))


@given(st.data())
def test_any_finite_values(source):
    columns = source.draw(st.integers(1, 9))
    assert_both_bounds_hold(source.draw(any_rows(columns)), source.draw(any_rows(columns)))


@pytest.mark.parametrize("columns", [1, 9, 600])
def test_parallel_and_opposite_rows_at_every_edge_of_the_range(columns):
    exponents = np.array([-1074, -600, -537, -485, -480, -440, -150, -127, -100, -50, 0, 63, 127, 129, 490])
    row = np.abs(normal(1, columns, np.float64)) + 0.5
    data = np.ldexp(row, exponents[:, None])
    assert_both_bounds_hold(np.r_[data, -data, 0 * row], np.r_[data, 0 * row])


def test_a_long_sum_that_rounds_down_at_every_step():
    data = np.full((1, MAX_COLUMNS), 0.99 * 2.0**-24, np.float32)
    data[0, ::32] = 1
    assert_both_bounds_hold(data, np.ones_like(data))


def test_large_products_that_cancel():
    data = np.array([[1 + 2.0**-25, -1, 0], [1e30, 1e-9, -1e30]])
    assert_both_bounds_hold(data, np.array([[1e20, 1e20, 1e20], [1, 1, 1]]))


def test_both_bounds_are_tight():
    data, queries = normal(20, 64), normal(70, 64)
    assert not passes(FLOAT32, data, queries, lambda distances: distances - 0.01).any()
    np.testing.assert_allclose(*cosines_and_their_bounds(data, queries), atol=1e-8)


def test_a_lane_with_no_query_passes_no_row_that_overflows():
    data = np.r_[normal(9, 5, np.float64), np.full((1, 5), 1e100)]
    found = ak.search(data, data[:3], 10, metric="ip", backend="numba")
    assert_same(found, ak.search(data, data[:3], 10, metric="ip", backend="numpy"))


@needs_int8
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
        lambda x: x * 10 ** np.random.default_rng(0).uniform(-3, 3, (len(x), 1)),
        lambda x: x + 1000,
    ],
    ids=["unit length", "six orders of magnitude", "a common offset"],
)
def test_the_int8_screen_prunes(change):
    data, queries = np.split(change(normal(6070, 48)).astype(np.float32), [6000])
    index = ak.Index(data, metric="ip", backend="numba")
    assert_same(index.search(queries, 5), ak.search(data, queries, 5, metric="ip", backend="numpy"))
    explanation = index.explain(queries, 5)
    assert explanation.methods["int8"] > 0.8
    assert explanation.exact_per_query < 200


@needs_int8
def test_the_pca_prefilter_serves_inner_products():
    lengths = np.random.default_rng(0).lognormal(0, 0.1, (5070, 1))
    rows = (normal(5070, 10) @ normal(10, 128) + 0.01 * normal(5070, 128)) * lengths
    data, queries = np.split(rows.astype(np.float32), [5000])
    index = ak.Index(data, metric="ip", backend="numba")
    index.prepare()
    assert_same(index.search(queries, 5), ak.search(data, queries, 5, metric="ip", backend="numpy"))
    assert index.explain(queries, 5).methods["pca"] > 0.5
