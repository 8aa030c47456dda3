import numpy as np
import pytest
from sklearn import neighbors

import accel_knn as ak

from ...helpers import normal
from .expected import assert_answers_follow


def with_zeros(count, zeros):
    rows = normal(count, 3, np.float64)
    rows[zeros] = 0
    return rows


def matrix_of(queries, data):
    matrix = np.ones((len(queries), len(data)))
    first, second = queries.any(axis=1), data.any(axis=1)
    if first.any() and second.any():
        matrix[np.ix_(first, second)] = ak.pairwise_distances(queries[first], data[second], metric="cosine")
    return matrix


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("zeros", [[], [0], [3, 4, 11, 29], np.s_[1:], np.s_[:]], ids=str)
@pytest.mark.parametrize("queries", [None, with_zeros(9, []), with_zeros(9, [0, 5])], ids=["own", "plain", "zeros"])
def test_a_zero_vector_is_at_distance_1_from_everything(backend, zeros, queries, tune):
    tune(neighbours_per_vote=20, copied_bytes=170)
    data = with_zeros(30, zeros)
    model = ak.NearestNeighbors(metric="cosine", backend=backend).fit(data)
    matrix = matrix_of(data if queries is None else queries, data)
    assert_answers_follow(model, queries, matrix, [1, 4, 29], [0.3, 1, 1.5])


def test_distances_and_radius_votes_equal_scikit_learns(tune):
    tune(neighbours_per_vote=50)
    data, queries, labels = with_zeros(30, [2, 7]), with_zeros(9, [4]), np.arange(30) % 3
    ours, theirs = (m.RadiusNeighborsClassifier(1.1, metric="cosine").fit(data, labels) for m in (ak, neighbors))
    np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
    ours, theirs = (m.NearestNeighbors(n_neighbors=30, metric="cosine").fit(data) for m in (ak, neighbors))
    np.testing.assert_allclose(ours.kneighbors(queries)[0], theirs.kneighbors(queries)[0], atol=1e-12)


def test_a_bad_row_after_a_zero_keeps_its_number():
    rows = with_zeros(9, [0, 1])
    model = ak.NearestNeighbors(metric="cosine").fit(rows)
    rows[6, 1] = np.nan
    for call in (model.kneighbors, model.fit):
        with pytest.raises(ValueError, match=r"Row 6 of X.*NaN"):
            call(rows)
