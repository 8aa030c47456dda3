"""Centred products: their error bound, and the matrix that is made of them."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import accel_knn as ak
from accel_knn.backends.cpu.codegen import isa
from accel_knn.backends.cpu.codegen.matrix_loop import loop_arguments
from accel_knn.backends.cpu.codegen.rows import BlockRows
from accel_knn.backends.cpu.kernels import products
from accel_knn.backends.cpu.kernels.byte_matrix import ByteMatrix
from accel_knn.backends.cpu.kernels.product_matrix import ProductMatrix
from accel_knn.metrics import metric_named
from accel_knn.runtime.job import Job

from ....helpers import HARD_DATA, hard_data, normal, usable

F4, F8 = np.dtype("f4"), np.dtype("f8")


def share_of_the_bound_used(x, y, centre, dtype):
    """The largest error over its bound, in exact arithmetic."""
    centring = products.Centring(centre, dtype, isa.current())
    centred, panels = centring.of(BlockRows(x), slice(0, len(x))), centring.packed(BlockRows(y), Job(1))
    squares = np.empty((len(x), panels.width), dtype)
    loop = loop_arguments(centred.values, panels.values, squares, panels.shape)
    fill = products.product_function(dtype, panels.shape, isa.current())
    fill.call(products.ProductCall(loop, centred.lengths, panels.lengths))
    factors = products.column_error_factors(x.shape[1], dtype)
    assert factors.max() <= products.error_factor(x.shape[1], dtype)
    centred_y = centring.of(BlockRows(y), slice(0, len(y)))
    shares = [0]
    for i, j in np.ndindex(len(x), len(y)):
        lengths = float(centred.lengths[i]), float(panels.lengths[j])
        assert np.isnan(squares[i, j]) == np.isnan(lengths).any()
        if not np.isnan(squares[i, j]):
            true = sum((Fraction(a) - Fraction(b)) ** 2 for a, b in zip(x[i].tolist(), y[j].tolist(), strict=True))
            terms = zip(factors.tolist(), centred.values[i].tolist(), centred_y.values[j].tolist(), strict=True)
            bound = sum(Fraction(factor) * (Fraction(a) ** 2 + Fraction(b) ** 2) for factor, a, b in terms)
            shares.append(abs(Fraction(float(squares[i, j])) - true) / (bound + Fraction(products.error_floor(dtype))))
    return max(shares)


@pytest.mark.parametrize(("given_type", "dtype"), [(F4, F4), (F8, F4), (F8, F8)])
@given(source=st.data())
def test_the_error_bound_on_any_values_and_any_centre(given_type, dtype, source):
    largest = source.draw(st.sampled_from([2.0**-70, 2, 2.0**62, 2.0**127 if given_type == F4 else 1e150]))
    elements = st.floats(-largest, largest, width=8 * given_type.itemsize)
    rows = source.draw(arrays(given_type, (6, source.draw(st.sampled_from([1, 3, 9, 70, 130]))), elements=elements))
    assert share_of_the_bound_used(rows[1:], rows[1:4], rows[0].copy(), dtype) <= 1


@pytest.mark.parametrize("dtype", [F4, F8])
def test_the_bound_holds_and_is_nearly_reached_when_every_addition_rounds_one_way(instruction_set, dtype):
    """After a first product of 1, each later one is just under half a unit in its last place, and is lost."""
    x = np.full((1, 64), np.sqrt(np.finfo(dtype).eps / 2) * 0.999, dtype)
    x[0, 0] = 1
    assert 0.5 < share_of_the_bound_used(x, x, np.zeros(64, dtype), dtype) <= 1


@pytest.fixture
def always_products(tune):
    tune(product_min_columns=1, product_min_rows=1, max_share_of_direct_entries=1)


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


@pytest.mark.parametrize("dtype", [F4, F8])
def test_a_matrix_keeps_its_error_when_every_addition_rounds_one_way(always_products, instruction_set, dtype):
    """The large column stands first and last in turn, since a row's margin must weigh it by its place in the sum."""
    small = np.full(64, np.sqrt(np.finfo(dtype).eps / 2) * 0.999)
    for place in (0, 63):
        x = np.tile(small, (40, 1))
        x[:, place] = 1 + np.geomspace(1e-3, 0.4, 40)
        x = np.concatenate([x, -x, np.zeros((3, 64))]).astype(dtype)  # which puts the centre at 0
        assert_within_contract(ak.pairwise_distances(x, metric="sqeuclidean", backend="numba"), x, x, "sqeuclidean")


def test_every_entry_may_be_refused(always_products, instruction_set):
    x = normal(150, 20) / 1000
    x[::2] += 1000
    x[1::2] -= 1000
    assert_within_contract(ak.pairwise_distances(x[::2], x, backend="numba"), x[::2], x)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "inner_product", "hamming"])
@pytest.mark.parametrize("dtype", [F4, F8])
def test_a_mirrored_matrix_equals_one_that_is_computed_whole(tune, metric, dtype):
    x = normal(421, 40, dtype)
    x[400] = x[3]
    tune(mirror_min_work=10**9)
    whole = ak.pairwise_distances(x, metric=metric, backend="numba")
    for work in (2**29, 2**20):
        tune(mirror_min_work=0, matrix_work_per_task=work, chunk_bytes=work // 128, work_per_thread=1)
        framed = np.full((423, 423), 7, whole.dtype)
        ak.pairwise_distances(x, metric=metric, backend="numba", out=framed[1:-1, 1:-1], n_jobs=3)
        assert np.array_equal(framed, np.pad(whole, 1, constant_values=7))


def takes_bytes(x, y, metric="euclidean"):
    return bool(ByteMatrix.if_it_fits(x, y, metric_named(metric), x.dtype, isa.current(), Job(1)))


@pytest.mark.parametrize("low", [0, -128])
@pytest.mark.parametrize("dtype", [F4, F8])
def test_bytes_get_exact_squares(always_products, instruction_set, tune, low, dtype):
    tune(packed_bytes_per_task=2000, matrix_work_per_task=200_000)
    random = np.random.default_rng(0)
    for columns in (1, 2, 3, 7, 8, 9, 17, 131):
        x, y = (low + random.integers(256, size=(count, columns)).astype(dtype) for count in (13, 70))
        x[0], y[0] = low, low + 255
        assert takes_bytes(x, y) == (instruction_set.name not in ("baseline", "neon"))
        found = ak.pairwise_distances(x, y, metric="sqeuclidean", backend="numba")
        assert np.array_equal(found, np.square(x[:, None] - y, dtype=float).sum(axis=2))


@pytest.mark.parametrize("columns", [33_025, 33_026])
def test_the_largest_sum_of_bytes(always_products, instruction_set, columns):
    x = np.array([[0], [255]], np.uint8).repeat(columns, axis=1)
    assert ak.pairwise_distances(x, metric="sqeuclidean", backend="numba")[0, 1] == columns * 255**2


@pytest.mark.parametrize("value", [0.5, -1, 256, 1e30])
@pytest.mark.parametrize("column", [0, 18])
def test_one_value_that_is_no_byte_is_noticed(value, column):
    x = np.random.default_rng(0).integers(256, size=(300, 19)).astype(F4)
    y = x.copy()
    y[-1, column] = value  # in no sample
    assert not takes_bytes(x, y) and not takes_bytes(y, x) and not takes_bytes(x, x, "cosine")
    assert_within_contract(ak.pairwise_distances(x, y, backend="numba"), x, y)
