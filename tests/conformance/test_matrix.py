import math
import operator

import numpy as np
import pytest

import accel_knn as ak

from ..helpers import HARD_DATA, assert_same, hard_data, normal, options, usable

OTHER_METRICS = ["manhattan", "chebyshev", "cosine", 3.0]


def true_distance(a, b, metric):
    """With exactly rounded sums, and none of the reference's code."""
    if metric == "cosine":
        a, b = ((np.array(row, float) / max(map(abs, row))).tolist() for row in (a, b))
        return 1 - math.fsum(map(operator.mul, a, b)) / math.hypot(*a) / math.hypot(*b)
    if metric == "euclidean":
        return math.dist(a, b)
    sizes = [abs(one - other) for one, other in zip(a, b, strict=True)]
    largest = max(sizes)
    if metric == "chebyshev" or largest == 0:
        return largest
    p = 1 if metric == "manhattan" else metric
    return largest * math.fsum((size / largest) ** p for size in sizes) ** (1 / p)


def assert_close_to_true_distances(found, x, y, metric="euclidean"):
    true = np.array([[true_distance(a, b, metric) for b in y.tolist()] for a in x.tolist()])
    relative, absolute = (1e-5, 2.0**-149) if found.dtype == np.float32 else (1e-12, 1e-150)
    if metric == "cosine":
        relative, absolute = 0, relative
    np.testing.assert_allclose(found.astype(np.float64), true, rtol=relative, atol=absolute)


@pytest.mark.parametrize("name", HARD_DATA)
def test_hard_data(backend, name):
    x, y = hard_data(name, 19, 21, 70)
    found = ak.pairwise_distances(x, y, backend=backend)
    assert found.dtype == (np.float32 if x.dtype == np.float32 else np.float64)
    assert_close_to_true_distances(found, x, y)


@pytest.mark.parametrize("name", ["duplicates", "float64", "outliers", "every scale"])
def test_symmetric_with_exact_zeros(backend, tiny_pieces, name):
    x = np.tile(hard_data(name, 110, 33, 0)[0], (2, 1))
    found = ak.pairwise_distances(x, backend=backend, n_jobs=3)
    assert np.array_equal(found, found.T)
    assert not np.diagonal(found).any() and not np.diagonal(found, 110).any()
    assert_close_to_true_distances(found[::9], x[::9], x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [33, 513, 8192, 8193, 300_000])
def test_wide_rows_of_equal_terms(backend, dtype, columns):
    """Equal terms make rounding errors pile up rather than cancel."""
    x = np.repeat(np.array([[0.1], [0.7], [1.3]], dtype), columns, axis=1)
    assert_close_to_true_distances(ak.pairwise_distances(x, backend=backend), x, x)


@pytest.mark.parametrize("magnitude", [2.0**-41, 2.0**-40, 2.0**50, 2.0**51, 2.0**70])
def test_edges_of_the_float32_range(backend, magnitude):
    x = (magnitude * np.array([[1.0], [1 + 2.0**-23], [-1], [0]])).astype(np.float32)
    assert_close_to_true_distances(ak.pairwise_distances(x, backend=backend), x, x)


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", "f4"), ("euclidean", "f8"), ("hamming", "f4")])
def test_shapes_around_tile_edges_write_nothing_outside(backend, metric, dtype):
    for rows, others in [
        (1, 1),
        (3, 4),
        (4, 5),
        (5, 8),
        (6, 9),
        (7, 16),
        (12, 17),
        (13, 63),
        (2, 64),
        (7, 65),
        (7, 129),
    ]:
        x, y = normal(rows, 5, dtype), normal(others, 5, dtype, seed=1)
        expected = ak.pairwise_distances(x, y, metric=metric, backend="numpy")
        framed = np.full((rows + 2, others + 2), -1, expected.dtype)
        ak.pairwise_distances(x, y, metric=metric, backend=backend, out=framed[1:-1, 1:-1])
        np.testing.assert_allclose(framed, np.pad(expected, 1, constant_values=-1), rtol=1e-5 * (dtype == "f4"))


@pytest.mark.parametrize("metric", OTHER_METRICS)
def test_other_metrics_on_hard_data(backend, tiny_pieces, metric):
    for name in HARD_DATA:
        x = usable(hard_data(name, 20, 11, 0)[0], metric)
        found = ak.pairwise_distances(x, backend=backend, **options(metric))
        assert np.array_equal(found, found.T) and not np.diagonal(found).any() and (found >= 0).all()
        assert_close_to_true_distances(found[:8], x[:8], x, metric)


@pytest.mark.parametrize("metric", OTHER_METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [8192, 8193])
def test_other_metrics_on_wide_rows_of_equal_terms(backend, metric, dtype, columns):
    x = np.repeat(np.array([[0.1], [-0.7]], dtype), columns, axis=1)
    assert_close_to_true_distances(ak.pairwise_distances(x, backend=backend, **options(metric)), x, x, metric)


@pytest.mark.parametrize("p", [1.0001, 1.5, 700.0, 1e300])
def test_minkowski_for_any_p(backend, p):
    x = normal(3, 9, np.float64) * np.logspace(-140, 140, 9) ** np.array([[0], [1], [0.01]])
    assert_close_to_true_distances(ak.pairwise_distances(x, backend=backend, **options(p)), x, x, p)


def test_hamming_is_int32(backend):
    found = ak.pairwise_distances(np.array([[0b1011], [0b0110]], np.uint8), metric="hamming", backend=backend)
    assert_same([found], [np.array([[0, 3], [3, 0]], np.int32)])


@pytest.mark.parametrize("layout", ["fortran", "reversed", "strided", "mapped"])
def test_out_of_any_layout(backend, tiny_pieces, tmp_path, layout):
    x, y = normal(90, 40, np.float64), normal(75, 40)
    out = {
        "fortran": np.empty((90, 75), order="F"),
        "reversed": np.empty((90, 75))[::-1],
        "strided": np.empty((90, 150))[:, ::2],
        "mapped": np.memmap(tmp_path / "out", np.float64, "w+", shape=(90, 75)),
    }[layout]
    assert ak.pairwise_distances(x, y, backend=backend, out=out) is out
    assert_close_to_true_distances(out, x, y)


def test_a_distance_that_float32_cannot_hold_raises(backend):
    with pytest.raises(ValueError, match="too large for float32"):
        ak.pairwise_distances(np.array([[3e38], [-3e38]], np.float32), backend=backend)


def test_no_rows_on_the_left_give_an_empty_matrix(backend):
    assert ak.pairwise_distances(np.empty((0, 2)), np.ones((3, 2)), backend=backend).shape == (0, 3)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "f8", "g", "?", "i1", "u2", "i4", "u4", "i8", "u8"])
def test_top_k_keeps_the_type_and_breaks_ties_by_column(backend, tiny_pieces, dtype):
    for width, k in [(1, 1), (64, 1), (65, 1), (66, 1), (200, 9), (200, 200)]:
        matrix = np.random.default_rng(width).integers(-3, 20, (11, width)).astype(dtype)
        columns = np.argsort(matrix, axis=1, kind="stable")[:, :k]
        assert_same(ak.top_k(matrix, k, backend=backend), (np.take_along_axis(matrix, columns, axis=1), columns))


@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8", "?", "i1", "i4", "u4", "i8", "u8"])
def test_top_k_takes_the_largest_up_to_the_limits_of_the_type(backend, tiny_pieces, dtype):
    kind = np.dtype(dtype).kind
    limits = (
        {"f": [-np.inf, -0.0, np.inf], "b": []}.get(kind)
        if kind in "fb"
        else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    matrix = np.random.default_rng(0).choice(np.array([0, 1, 5, *limits], dtype), (11, 90))
    columns = np.array([sorted(range(90), key=row.__getitem__, reverse=True)[:60] for row in matrix.tolist()])
    assert_same(ak.top_k(matrix, 60, largest=True, backend=backend), (np.take_along_axis(matrix, columns, 1), columns))


def test_top_k_tells_large_integers_apart(backend):
    assert ak.top_k(2**62 - np.arange(100)[None], 2, backend=backend).indices.tolist() == [[99, 98]]


def test_top_k_orders_infinities_and_ties_signed_zeros(backend):
    found = ak.top_k([[np.inf, 0.0, -0.0, -np.inf, np.inf]], 5, backend=backend)
    assert found.indices.tolist() == [[3, 1, 2, 0, 4]]


@pytest.mark.parametrize("column", [0, 2, 3, 70, 199])
def test_top_k_refuses_nan_wherever_it_is(backend, column):
    matrix = np.tile(np.arange(200, dtype=np.float32), (6, 1))
    matrix[4:, column] = np.nan
    with pytest.raises(ValueError, match="Row 4 of matrix holds NaN"):
        ak.top_k(matrix, 3, backend=backend)
