"""Every back end gives the reference's bits."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import accel_knn as ak

from ..helpers import HARD_DATA, assert_same, by_full_sort, hard_data, normal


@pytest.mark.parametrize("name", HARD_DATA)
@pytest.mark.parametrize("columns", [2, 21])
def test_hard_data(backend, name, columns):
    data, queries = hard_data(name, 1500, columns, 70)
    assert_same(ak.Index(data, backend=backend).search(queries, 7), by_full_sort(data, queries, 7))


@pytest.mark.parametrize("name", HARD_DATA)
def test_hard_data_in_tiny_pieces(backend, tiny_pieces, name):
    data, _ = hard_data(name, 330, 13, 0)
    assert_same(ak.search(data, None, 9, backend=backend, n_jobs=3), by_full_sort(data, None, 9))


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
def test_shapes_around_tile_edges(backend, metric):
    edges = [1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129, 257]
    for shape in [shape for n in edges for shape in [(n, 9, 20), (50, n, 20), (50, 9, n)]]:
        rows, columns, count = shape
        data, queries, k = normal(rows, columns), normal(count, columns, seed=1), min(rows, 5)
        found = ak.Index(data, metric=metric, backend=backend).search(queries, k)
        assert_same(found, by_full_sort(data, queries, k, metric))


@pytest.mark.parametrize("columns", [4095, 4096, 4097, 8203])
@pytest.mark.parametrize("name", ["float64", "far clusters in float64"])
def test_section_edges(backend, name, columns):
    data, queries = hard_data(name, 20, columns, 3)
    assert_same(ak.Index(data, backend=backend).search(queries, 4), by_full_sort(data, queries, 4))


@pytest.mark.parametrize("metric", ["euclidean", "hamming"])
@pytest.mark.parametrize("columns", [70_000, 131_072, 131_073])
def test_very_wide_rows_of_extreme_values(backend, metric, columns):
    """Rows of one sign drive an int8 dot product to its largest value."""
    data = np.where(normal(30, columns) > np.linspace(-6, 6, 30)[:, None], 3e38, -3e38).astype(np.float32)[::-1]
    queries = data[[0, 15, 29]]
    found = ak.Index(data, metric=metric, backend=backend).search(queries, 3)
    assert_same(found, by_full_sort(data, queries, 3, metric))


@pytest.mark.parametrize("k", [1, 2, 299, 300])
def test_any_k_up_to_every_row(backend, tiny_pieces, k):
    data, queries = hard_data("binary", 300, 8, 20)
    assert_same(ak.search(data, queries, k, backend=backend, n_jobs=2), by_full_sort(data, queries, k))


@pytest.mark.parametrize("n_jobs", [1, 2, 5, 64])
def test_threads_and_batch_size_change_nothing(backend, tiny_pieces, n_jobs):
    data, queries = hard_data("duplicates", 400, 10, 140)
    index, expected = ak.Index(data, backend=backend, n_jobs=n_jobs), by_full_sort(data, queries, 6)
    for count in (1, 17, 140):
        assert_same(index.search(queries[:count], 6), expected.of(slice(count)))


@pytest.mark.parametrize("columns", [3, 20])
def test_64_threads_at_full_size(columns):
    data, queries = normal(50_000, columns), normal(9_000, columns, seed=1)
    index = ak.Index(data, backend="numba", n_jobs=64)
    assert_same(found := index.search(queries, 40), index.search(queries, 40, n_jobs=1))
    assert_same(found.of(slice(None, None, 1000)), by_full_sort(data, queries[::1000], 40))


def test_unequal_squares_with_one_root_tie_by_row(backend):
    data = np.zeros((2, 8))
    data[:, 0], data[0, 1] = 1, 2.0**-26  # squares of 1 + 2⁻⁵² and 1
    assert_same(ak.Index(data, backend=backend).search(np.zeros(8), 1), (np.array([1.0]), np.array([0])))


def test_own_row_is_left_out_by_number_among_duplicates(backend):
    found = ak.Index(np.ones((5, 6)), backend=backend).search(None, 2)
    assert found.indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert not found.distances.any()


@pytest.mark.parametrize(("data_type", "query_type"), [("f4", "f8"), ("f8", "f4"), ("f2", "f8"), ("i4", "f4")])
def test_nothing_is_narrowed(backend, data_type, query_type):
    data, queries = (normal(400, 6) * 9).astype(data_type), (normal(60, 6, np.float64) * 9).astype(query_type)
    assert_same(ak.Index(data, backend=backend).search(queries, 3), by_full_sort(data, queries, 3))


def test_a_float64_query_decides_between_float32_rows(backend):
    assert ak.search(np.array([[0], [1]], np.float32), [0.5 + 1e-12], 1, backend=backend).indices == [1]


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("columns", [1, 3, 37])
def test_hamming_counts_packed_bits(backend, tiny_pieces, dtype, columns):
    octets = np.random.default_rng(0).integers(256, size=(230, columns * np.dtype(dtype).itemsize), dtype=np.uint8)
    bits, rows = (octets > 127,) * 2 if dtype == "?" else (np.unpackbits(octets, axis=1), octets.view(dtype))
    counts = (bits[200:, None] != bits[None, :200]).sum(axis=2)
    nearest = np.argsort(counts, axis=1, kind="stable")[:, :8]
    found = ak.search(rows[:200], rows[200:], 8, metric="hamming", backend=backend)
    assert_same(found, (np.take_along_axis(counts, nearest, axis=1), nearest))


def test_hamming_compares_float32_bits_with_sign_and_payload(backend):
    words = np.array([[0x80000000], [0x7FC00003], [0x7F800001], [0x7F800000], [0]], np.uint32)
    found = ak.search(words.view(np.float32), [0.0], 5, metric="bit_hamming", backend=backend)
    assert_same(found, (np.array([0, 1, 8, 9, 11]), np.array([4, 0, 3, 2, 1])))


@given(st.data())
def test_any_finite_values(backend, tiny_pieces, source):
    bits, largest = source.draw(st.sampled_from([(32, float(np.finfo(np.float32).max)), (64, 1e150)]))
    shape = st.tuples(st.integers(2, 30), st.integers(1, 12))
    data = source.draw(arrays(f"f{bits // 8}", shape, elements=st.floats(-largest, largest, width=bits)))
    assume(not 0 < np.abs(data.astype(float) - data[0]).max() < 1e-150)  # Such rows are refused.
    k = source.draw(st.integers(1, len(data) - 1))
    assert_same(ak.Index(data, backend=backend).search(None, k), by_full_sort(data, None, k))
