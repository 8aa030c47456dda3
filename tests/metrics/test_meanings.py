"""Each metric means what it means in SciPy or scikit-learn, and survives a file and a pickle."""

import pickle

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise

import accel_knn as ak

from ..helpers import assert_same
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
