"""Centred products: their error bound, and the matrix that is made of them."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import accel_knn as ak
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.codegen.rows import Rows
from accel_knn.backends.cpu.kernels import products
from accel_knn.backends.cpu.kernels.product_matrix import ProductMatrix
from accel_knn.metrics import metric_named
from accel_knn.runtime.job import Job

from ....helpers import HARD_DATA, hard_data, normal, usable

F4, F8 = np.dtype("f4"), np.dtype("f8")


def share_of_the_bound_used(x, y, centre, dtype):
    """The largest error over its bound, in exact arithmetic."""
    centring = products.Centring(centre, dtype, isa.current())
    centred, panels = centring.of(Rows(x), slice(0, len(x))), centring.packed(Rows(y), Job(1))
    squares = panels.squared_distances(centred)
    factor, floor = Fraction(products.error_factor(x.shape[1], dtype)), Fraction(products.error_floor(dtype))
    shares = [0]
    for i, j in np.ndindex(len(x), len(y)):
        lengths = float(centred.lengths[i]), float(panels.lengths[j])
        assert np.isnan(squares[i, j]) == np.isnan(lengths).any()
        if not np.isnan(squares[i, j]):
            true = sum((Fraction(a) - Fraction(b)) ** 2 for a, b in zip(x[i].tolist(), y[j].tolist(), strict=True))
            shares.append(abs(Fraction(float(squares[i, j])) - true) / (factor * sum(map(Fraction, lengths)) + floor))
    return max(shares)


@pytest.mark.parametrize(("given_type", "dtype"), [(F4, F4), (F8, F4), (F8, F8)])
@given(source=st.data())
def test_the_error_bound_on_any_values_and_any_centre(given_type, dtype, source):
    largest = source.draw(st.sampled_from([2.0**-70, 2, 2.0**62, 2.0**127 if given_type == F4 else 1e150]))
    elements = st.floats(-largest, largest, width=8 * given_type.itemsize)
    rows = source.draw(arrays(given_type, (6, source.draw(st.sampled_from([1, 3, 9, 70]))), elements=elements))
    assert share_of_the_bound_used(rows[1:], rows[1:4], rows[0].copy(), dtype) <= 1


@pytest.mark.parametrize("dtype", [F4, F8])
def test_the_bound_holds_and_is_nearly_reached_when_every_addition_rounds_one_way(instruction_set, dtype):
    """After a first product of 1, each later one is just under half a unit in its last place, and is lost."""
    x = np.full((1, 64), np.sqrt(np.finfo(dtype).eps / 2) * 0.999, dtype)
    x[0, 0] = 1
    assert 0.5 < share_of_the_bound_used(x, x, np.zeros(64, dtype), dtype) <= 1


@pytest.fixture
def always_products(tune):
    tune(fewest_columns_for_a_product=1, fewest_rows_for_a_product=1, largest_share_of_exact_entries=1)


def assert_within_contract(found, x, y, metric="euclidean"):
    true = ak.pairwise_distances(np.asarray(x, float), np.asarray(y, float), metric=metric, backend="numpy")
    relative, absolute = (1e-5, 2.0**-149) if found.dtype == F4 else (1e-12, 1e-150)
    relative, absolute = (0, relative) if metric == "cosine" else (relative, absolute)
    np.testing.assert_allclose(found.astype(float), true, rtol=relative, atol=absolute)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_hard_data_is_symmetric_with_exact_zeros_across_pieces(always_products, tiny_pieces, metric):
    for name in HARD_DATA:
        x = np.tile(usable(hard_data(name, 50, 37, 0)[0], metric), (2, 1))
        found = ak.pairwise_distances(x, metric=metric, backend="numba", n_jobs=3)
        assert np.array_equal(found, found.T) and (found >= 0).all(), name
        assert not np.diagonal(found).any() and not np.diagonal(found, 50).any(), name
        assert_within_contract(found, x, x, metric)


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", F4), ("euclidean", F8), ("sqeuclidean", F4)])
@given(columns=st.sampled_from([1, 4, 63, 64, 65, 130, 700]), seed=st.integers(0, 99), equal_terms=st.booleans())
def test_pairs_at_every_closeness(always_products, metric, dtype, columns, seed, equal_terms):
    """They lie on both sides of the closeness at which a product is refused. Equal terms make errors pile up."""
    x = normal(19, 1 if equal_terms else columns, dtype, seed) * np.ones(columns, dtype)
    y = (x * (1 + np.geomspace(1e-8, 3, 19)[:, None])).astype(dtype)
    assert_within_contract(ak.pairwise_distances(x, y, metric=metric, backend="numba"), x, y, metric)


def test_shapes_around_tile_edges_write_nothing_outside(always_products, instruction_set):
    for rows, others in [(1, 65), (5, 66), (6, 127), (7, 128), (13, 129)]:
        x, y = normal(rows, 5), normal(others, 5, seed=1)
        y[-1] = x[-1]
        framed = np.full((rows + 2, others + 2), -1, F4)
        ak.pairwise_distances(x, y, backend="numba", out=framed[1:-1, 1:-1])
        np.testing.assert_allclose(
            framed, np.pad(ak.pairwise_distances(x, y, backend="numpy"), 1, constant_values=-1), 1e-5
        )


def test_whole_numbers_keep_their_exact_distances():
    x = np.random.default_rng(0).integers(10**9, 10**9 + 256, (130, 40))
    assert np.array_equal(ak.pairwise_distances(x, backend="numba"), ak.pairwise_distances(x, backend="numpy"))


def test_a_distance_that_float32_cannot_hold_raises(always_products):
    with pytest.raises(ValueError, match="too large for float32"):
        ak.pairwise_distances(np.array([[3e38], [-3e38]], F4), backend="numba")


@pytest.mark.parametrize(
    ("name", "rows", "columns", "metric", "expected"),
    [
        ("normal", 128, 16, "euclidean", True),
        ("timestamps", 128, 16, "euclidean", True),
        ("normal", 128, 3000, "cosine", True),
        ("normal", 127, 16, "euclidean", False),
        ("normal", 128, 15, "euclidean", False),
        ("far clusters", 129, 16, "euclidean", False),
        ("normal", 128, 4000, "cosine", False),
        ("normal", 128, 16_000, "euclidean", False),
        ("normal", 128, 16, "manhattan", False),
    ],
)
def test_when_products_are_used(name, rows, columns, metric, expected):
    x = hard_data(name, rows, columns, 0)[0]
    x = x[np.random.default_rng(0).permutation(rows)]
    assert bool(ProductMatrix.if_it_pays(x, x, metric_named(metric), x.dtype, isa.current(), Job(1))) == expected
