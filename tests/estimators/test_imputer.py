import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import impute

import accel_knn as ak

from ..helpers import normal


def with_gaps(rows, share, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


def by_definition(data, queries, k):
    """Each gap alone, from the whole matrix. Equally far donors go by row number."""
    matrix = ak.pairwise_distances(queries, data, metric="nan_euclidean", backend="numpy")
    filled = queries.copy()
    for row, column in np.argwhere(np.isnan(queries)):
        order = np.argsort(matrix[row], kind="stable")
        donors = order[~np.isnan(data[order, column]) & (matrix[row, order] < 1e300)][:k]
        filled[row, column] = data[donors, column].mean() if len(donors) else np.nanmean(data[:, column])
    return filled


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
@pytest.mark.parametrize("share", [0.02, 0.2, 0.7])
def test_values_equal_scikit_learns(backend, weights, share, tune):
    tune(neighbours_per_vote=300, spare_donors=0)
    data, queries = (with_gaps(normal(count, 6, np.float64), share) for count in (150, 70))
    ours = ak.KNNImputer(n_neighbors=3, weights=weights, backend=backend).fit(data)
    theirs = impute.KNNImputer(n_neighbors=3, weights=weights).fit(data)
    np.testing.assert_allclose(ours.transform(queries), theirs.transform(queries), atol=1e-6)


@given(st.integers(2, 60), st.integers(1, 5), st.integers(1, 9), st.sampled_from([0.03, 0.3, 0.6]), st.integers(0, 99))
def test_ties_and_rows_with_nothing_in_common(rows, columns, k, share, seed):
    data = with_gaps(np.rint(normal(rows, columns, np.float64, seed)), share, seed)
    data[-1] = 1  # So that no column is empty.
    found = ak.KNNImputer(n_neighbors=k, backend="numpy").fit_transform(data)
    np.testing.assert_allclose(found, by_definition(data, data, k), atol=1e-14)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("mark", [np.nan, -1])
def test_indicators_empty_columns_and_names_equal_scikit_learns(keep, mark):
    table = pd.DataFrame(with_gaps(normal(30, 4, np.float64), 0.2), columns=list("abcd")).assign(b=np.nan, d=range(30))
    options = {"missing_values": mark, "add_indicator": True, "keep_empty_features": keep}
    ours, theirs = (module.KNNImputer(**options).set_output(transform="pandas") for module in (ak, impute))
    found = ours.fit_transform(table.fillna(mark))
    expected = theirs.set_output(transform="default").fit_transform(table.fillna(mark))
    np.testing.assert_allclose(found, expected)
    assert list(found.columns) == ["a", *["b"] * keep, "c", "d", *(f"missingindicator_{name}" for name in "abc")]


def test_the_caller_s_rows_change_only_if_asked():
    rows = np.array([[1, np.nan], [1, 5]], np.float32)
    imputer = ak.KNNImputer().fit(rows)
    assert imputer.transform(rows).dtype == np.float32 and np.isnan(rows[0, 1])
    assert imputer.set_params(copy=False).transform(rows) is rows and rows[0, 1] == 5


def test_nullable_integers_and_none_are_gaps():
    for rows in (pd.DataFrame({"a": [1, 1], "b": pd.array([None, 5], "Int64")}), [[1, None], [1, 5]]):
        assert ak.KNNImputer().fit_transform(rows).tolist() == [[1, 5], [1, 5]]


def test_a_function_as_the_metric():
    def manhattan(first, second, missing_values):
        shared = (first != missing_values) & (second != missing_values)
        return np.abs(first - second)[shared].mean() if shared.any() else np.nan

    rows = np.nan_to_num(with_gaps(normal(25, 3, np.float64), 0.3), nan=-9)
    ours, theirs = (m.KNNImputer(metric=manhattan, missing_values=-9).fit_transform(rows) for m in (ak, impute))
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        ({}, [[1, 2], [np.inf, np.nan]], "Row 1 .*infinity"),
        ({"missing_values": -1}, [[1, -1], [np.nan, 2]], "Row 1 .*NaN, though missing_values is -1"),
        ({"metric": "euclidean"}, [[1]], "metric must be"),
    ],
)
def test_bad_input(options, rows, message):
    with pytest.raises(ValueError, match=message):
        ak.KNNImputer(**options).fit(rows)
