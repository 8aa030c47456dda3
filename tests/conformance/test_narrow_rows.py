"""Rows of float16, bfloat16, int8 and uint8 stay in their type, and give the answers of their exact values."""

import pickle

import numpy as np
import pytest

import accel_knn as ak
from accel_knn.runtime.dtypes import bfloat16

from ..helpers import METRICS, assert_agrees, assert_same, by_full_sort, normal, options, usable

NARROW = pytest.mark.parametrize("dtype", [np.dtype("f2"), bfloat16(), np.dtype("i1"), np.dtype("u1")], ids=str)


def every_value(dtype):
    values = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    return values[np.isfinite(values.astype(np.float32))]


def narrow(rows, columns, dtype):
    return (normal(rows, columns) * 50).astype(np.int16 if dtype.kind in "iu" else np.float32).astype(dtype)


@NARROW
def test_every_value_is_read_exactly(backend, dtype):
    """As one of a vector's lanes, and as a lone column at the end of a row."""
    values = every_value(dtype)[:: 61 if backend == "cupy" else 1]  # The emulator is slow.
    for column in (0, 16):
        data = np.zeros((len(values), 17), dtype)
        data[:, column] = values
        query = np.zeros((1, 17))
        query[0, column] = 2.0**-25  # Not 0, so that the sign matters.
        found = ak.search(data, query, len(data), metric="manhattan", backend=backend)
        assert np.array_equal(found.distances[0], np.abs(values.astype(np.float64) - 2.0**-25)[found.indices[0]])
        assert_same(found, ak.search(data.astype(np.float32), query, len(data), metric="manhattan", backend="numpy"))


@NARROW
@pytest.mark.parametrize("metric", [metric for metric in METRICS if metric != "hamming"])
def test_the_answers_are_those_of_the_values(backend, tiny_pieces, dtype, metric):
    for columns in (3, 21):
        data = usable(narrow(300, columns, dtype), metric)
        index = ak.Index(data, backend=backend, **options(metric))
        assert index.dtype == dtype
        for queries in (data[:20], normal(1, columns, np.float64) * 50):
            assert_agrees(index.search(queries, 4), by_full_sort(data, queries, 4, metric), metric)


def test_bfloat16_at_the_ends_of_its_range(backend):
    data = (normal(90, 8) * 10.0 ** np.resize([-38, -20, 0, 20, 37], 90)[:, None]).astype(bfloat16())
    for metric in ("euclidean", "cosine"):
        assert_same(ak.Index(data, metric=metric, backend=backend).search(None, 3), by_full_sort(data, None, 3, metric))


@NARROW
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_type_lasts_through_the_life_of_an_index(dtype, metric, tmp_path):
    data = narrow(200, 32, dtype)
    index = ak.Index.empty(32, metric=metric, backend="numba")
    index.add(data[:150])
    index.add(data[150:].astype(np.float64).tolist())  # These values fit.
    index.remove(range(60))
    index.save(tmp_path / "index")
    assert (tmp_path / "index").stat().st_size < data[60:].nbytes + 8 * 140 + 600
    expected = by_full_sort(data[60:], data[:5], 3, metric)
    loaded = [ak.Index.load(tmp_path / "index", mmap=mmap) for mmap in (False, True)]
    for each in (index, pickle.loads(pickle.dumps(index)), *loaded):
        assert_same([each.get(each.ids)], [data[60:]])
        assert_same(each.search(data[:5], 3), (expected.distances, expected.indices + 60))
    ((_, block),) = index._snapshot.corpus.prepared["numba"]
    assert np.shares_memory(block.space.rows.values, index._snapshot.corpus.rows)


@pytest.mark.parametrize(
    ("first", "more", "widened"),
    [
        ("u1", np.int8([-1]), "f4"),
        ("i1", np.uint8([128]), "f4"),
        ("u1", [256], "f8"),
        ("u1", np.float16([0.5]), "f4"),
        ("f2", np.float32([65536]), "f4"),
        ("f2", np.array([2.0**-30], bfloat16()), "f4"),
        (bfloat16(), np.float16([257]), "f4"),
        ("f4", [0.1], "f8"),
        ("f4", [0.5], "f4"),
        ("f8", np.uint8([3]), "f8"),
    ],
)
def test_add_widens_only_rather_than_round(first, more, widened):
    index = ak.Index(np.array([[1], [100]], first))
    index.add(more)
    assert index.dtype == widened and index.get(range(3)).ravel().tolist() == [1, 100, float(more[0])]


@pytest.mark.parametrize("dtype", ["f2", ">f2", bfloat16()])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-np.inf, "infinity"), (-0.0, "a zero vector")])
def test_bad_values_are_found(dtype, value, message):
    data = np.ones((9, 3), np.float32)
    data[7] = 0, value, 0
    with pytest.raises(ValueError, match=f"Row 7 .*holds {message}"):
        ak.Index(data.astype(dtype), metric="cosine")


def test_under_hamming_distance_bfloat16_counts_as_its_float32():
    data = narrow(50, 5, bfloat16())
    wide = data.astype(np.float32)
    assert_same(ak.Index(data, metric="hamming").search(wide, 3), by_full_sort(wide, wide, 3, "hamming"))


def test_a_matrix_and_its_top_k_take_bfloat16():
    data = narrow(20, 5, bfloat16())
    wide = data.astype(np.float64)
    np.testing.assert_allclose(ak.pairwise_distances(data), ak.pairwise_distances(wide), rtol=1e-12)
    found, expected = (ak.top_k(rows, 2, largest=True) for rows in (data, wide))
    assert_same(found, (expected.distances.astype(bfloat16()), expected.indices))
