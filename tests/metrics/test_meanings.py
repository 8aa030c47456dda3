"""Each metric means what it means in SciPy or scikit-learn, and survives a file and a pickle."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

import accel_knn as ak

from ..helpers import assert_same, normal
from .cases import CASES, sample


def peer_matrix(queries, data, metric, p=None, metric_params=None):
    if metric == "inner_product":
        return -queries @ data.T
    if metric in ("haversine", "nan_euclidean"):
        return getattr(pairwise, f"{metric}_distances")(queries, data)
    options = ({} if p is None else {"p": p}) | (metric_params or {})
    return cdist(queries, data, "hamming" if metric == "unequal_share" else metric, **options)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("case", CASES)
def test_distances_are_the_peers(case, backend):
    data, queries, keywords = sample(case, 300, 37, 70)
    expected = peer_matrix(queries, data, **keywords)
    matrix = ak.pairwise_distances(queries, data, backend=backend, **keywords)
    np.testing.assert_allclose(matrix, expected, rtol=1e-11, atol=1e-13)
    found = ak.Index(data, backend=backend, **keywords).search(queries, 5)
    np.testing.assert_allclose(found.distances, np.sort(expected)[:, :5], rtol=1e-11)
    np.testing.assert_allclose(found.distances, np.take_along_axis(expected, found.indices, axis=1), rtol=1e-11)


@pytest.mark.parametrize("case", CASES)
def test_files_and_pickles_keep_the_metric(case, tmp_path):
    data, queries, keywords = sample(case, 40, 6, 5)
    index = ak.Index(data, backend="numpy", **keywords)
    index.save(tmp_path / "index")
    copies = [ak.Index.load(tmp_path / "index", mmap=mmap, backend="numpy") for mmap in (False, True)]
    for copy in [*copies, pickle.loads(pickle.dumps(index))]:
        assert copy.metric == keywords["metric"]
        assert_same(copy.search(queries, 5), index.search(queries, 5))


def test_a_product_of_zero_has_no_sign():
    assert not np.signbit(ak.search([[0, 1]], [1, 0], 1, metric="dot").distances).any()


def test_only_inner_product_takes_a_negative_radius():
    assert ak.Index([[1], [2], [3]], metric="ip").radius_search([1], -2).indices.tolist() == [2, 1]
    with pytest.raises(ValueError, match="at least 0"):
        ak.Index([[1]]).radius_search([1], -2)
    with pytest.raises(ValueError, match="must be a number"):
        ak.Index([[1]], metric="ip").radius_search([1], np.nan)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_float32_matrix_refuses_a_product_that_it_cannot_hold(backend):
    with pytest.raises(ValueError, match="too large for float32"):
        ak.pairwise_distances(np.float32([[1e20, 1]]), metric="ip", backend=backend)


def test_correlation_ignores_any_offset_and_scale_of_a_row():
    row = np.array([3.0, 1, -4, 1, 5, 9, 2])
    rows = np.array([row + 1.7e15, row * 2.0**-1070, row * 2.0**490, -row])
    assert ak.pairwise_distances([row], rows, metric="correlation").tolist() == [[0, 0, 0, pytest.approx(2)]]
    with pytest.raises(ValueError, match="Row 1 of data holds the same value in every column"):
        ak.Index([[1, 2], [7, 7]], metric="correlation")


def test_rows_with_no_column_in_common_come_last():
    data = [[np.nan, 1], [1e150, np.nan], [np.nan, np.nan], [3, 4]]
    found = ak.search(data, [0, np.nan], 4, metric="nan_euclidean")
    assert found.indices.tolist() == [3, 1, 0, 2]
    assert found.distances.tolist() == pytest.approx([3 * 2**0.5, 1e150 * 2**0.5, 1e300, 1e300])
    with pytest.raises(ValueError, match=r"Row 1 of data \(column 1\) holds infinity"):
        ak.Index([[np.nan, 1], [np.nan, np.inf]], metric="nan_euclidean")


def test_without_gaps_nan_euclidean_has_the_bits_of_euclidean():
    rows = normal(50, 49)
    assert_same(ak.search(rows, None, 5, metric="nan_euclidean"), ak.search(rows, None, 5))
