"""The metrics that take `metric_params`."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import accel_knn as ak

from ..helpers import assert_same, normal
from .cases import WEIGHTED, keywords


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("case", WEIGHTED)
def test_moving_the_rows_far_from_the_origin_changes_no_bit(backend, case):
    data, queries = np.split(np.rint(normal(330, 5, np.float64) * 3), [300])
    near, far = (
        ak.search(data + offset, queries + offset, 8, backend=backend, **keywords(case, 5)) for offset in (0, 1.7e15)
    )
    assert_same(far, near)


def test_a_covariance_serves_as_well_as_its_inverse():
    rows = normal(200, 6, np.float64) @ normal(6, 6) * np.logspace(-6, 6, 6)
    covariance = np.cov(rows.T)
    standardised = rows / rows.std(axis=0)
    expected = cdist(standardised, standardised, "mahalanobis", VI=np.linalg.inv(np.cov(standardised.T)))
    for params in ({"V": covariance}, {"VI": np.linalg.inv(covariance)}):
        matrix = ak.pairwise_distances(rows, metric="mahalanobis", metric_params=params, backend="numpy")
        np.testing.assert_allclose(matrix, expected, rtol=1e-9)


def test_a_pseudo_inverse_serves_where_columns_depend_on_each_other():
    free = normal(300, 4, np.float64)
    rows = np.c_[free, free[:, 0] - free[:, 1], np.full(300, 0.1), np.eye(3)[np.arange(300) % 3]]
    covariance = np.cov(rows.T)
    inverse = np.linalg.pinv(covariance, 1e-10)
    found = ak.Index(rows, metric="mahalanobis", metric_params={"VI": inverse}, backend="numba").search(rows, 4)
    np.testing.assert_allclose(found.distances, np.sort(cdist(rows, rows, "mahalanobis", VI=inverse))[:, :4], 1e-9)
    with pytest.raises(ValueError, match="pinv"):
        ak.Index(rows, metric="mahalanobis", metric_params={"V": covariance})


def test_later_edits_to_the_parameters_change_no_answer():
    weights = np.array([4.0, 1])
    index = ak.Index([[1, 0]], metric="minkowski", metric_params={"w": weights})
    weights[:] = 0
    assert index.search([0, 0], 1).distances == 2


def test_scikit_learns_way_to_write_no_weights():
    assert ak.Index([[1, 0]], metric="minkowski", metric_params={"p": 1, "w": None}).metric == "manhattan"


@pytest.mark.parametrize(
    ("metric", "params", "cause"),
    [
        ("euclidean", {"w": [1, 1]}, "'euclidean' takes none"),
        ("minkowski", {"weights": [1, 1]}, "takes 'p' and 'w'"),
        ("minkowski", [1, 1], "must be a dictionary"),
        ("minkowski", {"w": [1, 1, 1]}, "for 3 columns, but data has 2"),
        ("minkowski", {"w": [1, -1]}, "negative weight for column 1"),
        ("minkowski", {"w": [1, np.nan]}, "NaN"),
        ("minkowski", {"w": 2}, "shape|2-D|array"),
        ("minkowski", {"w": [1, 1e300]}, "Row 1 of data .* once metric_params has scaled it"),
        ("seuclidean", None, "needs the columns' variances"),
        ("seuclidean", {"V": [1, 0]}, "is 0 for column 1"),
        ("seuclidean", {"V": np.eye(2)}, r"shape \(columns,\)"),
        ("mahalanobis", {}, "needs either"),
        ("mahalanobis", {"V": np.eye(2), "VI": np.eye(2)}, "needs either"),
        ("mahalanobis", {"VI": np.ones((2, 3))}, "must be square"),
        ("mahalanobis", {"VI": [[1, 2], [2, 1]]}, "not positive semi-definite"),
        ("mahalanobis", {"VI": [[0, 1], [1, 0]]}, "not positive semi-definite"),
        ("mahalanobis", {"VI": [[1e12, 0], [0, -1]]}, "not positive semi-definite"),
        ("mahalanobis", {"V": [[1, 1], [1, 1]]}, "has no inverse"),
    ],
)
def test_bad_parameters_are_refused_with_their_cause(metric, params, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        ak.Index([[0, 0], [3, 4]], metric=metric, metric_params=params)


def test_two_different_powers_are_refused():
    with pytest.raises(ValueError, match="Give only one"):
        ak.Index([[0]], metric="minkowski", p=1, metric_params={"p": 3})
