import numpy as np
import pytest
import scipy.sparse
from sklearn import neighbors
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import accel_knn as ak

from ...helpers import normal
from .expected import assert_answers_follow

DATA, QUERIES = np.rint(normal(40, 2, np.float64)), np.rint(normal(15, 2, np.float64))  # With many ties and zeros.


@pytest.fixture(autouse=True)
def _small_batches(tune):
    tune(max_batch_distances=170)


def stored_up_to(matrix, radius, form):
    row, column = np.nonzero(matrix <= radius)
    return scipy.sparse.coo_array((matrix[row, column], (row, column)), matrix.shape).asformat(form)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_a_dense_matrix(dtype):
    among, asked = (pairwise_distances(rows, DATA).astype(dtype) for rows in (DATA, QUERIES))
    model = ak.NearestNeighbors(metric="precomputed").fit(given := among.copy())
    given[:] = 0
    just_below = np.nextafter(float(among[among > 1].min()), 0)
    assert_answers_follow(model, None, among, [1, 39], [0, just_below])
    assert_answers_follow(model, asked, asked, [1, 40], [0, just_below])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil"])
def test_a_sparse_graph_keeps_its_zeros(form):
    among, asked = (pairwise_distances(rows, DATA, metric="l1") for rows in (DATA, QUERIES))
    model = ak.NearestNeighbors(metric="precomputed").fit(stored_up_to(among, 4, form))
    assert_answers_follow(model, None, among, [1, 3], [0, 4])
    assert_answers_follow(model, stored_up_to(asked, 4, form), asked, [3], [0, 2])
    with pytest.raises(ValueError, match="39 neighbors per samples are required"):
        model.kneighbors(None, 39)


def test_a_graph_from_the_transformer_gives_the_plain_predictions_and_cross_validation_cuts_a_matrix():
    rows, labels = normal(60, 3), np.arange(60) % 3
    expected = cross_val_predict(ak.KNeighborsClassifier(), rows, labels)
    on_distances = ak.KNeighborsClassifier(metric="precomputed")
    assert np.array_equal(cross_val_predict(on_distances, pairwise_distances(rows), labels), expected)
    assert np.array_equal(
        cross_val_predict(make_pipeline(ak.KNeighborsTransformer(), on_distances), rows, labels), expected
    )


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((3, 4)), "must be square"),
        ([[0, 1], [-1, 0]], "Row 1 of X .* negative"),
        (scipy.sparse.csr_array([[0, 1], [np.nan, 0]]), "Row 1 of X .* NaN"),
        (scipy.sparse.dok_array((2, 2)), "'dok' format"),
    ],
)
def test_a_bad_matrix(matrix, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ak.NearestNeighbors(metric="precomputed").fit(matrix)


def weighted(first, second, weight):
    return weight * np.abs(first - second).sum()


@pytest.mark.filterwarnings("ignore:Mind that")
@pytest.mark.parametrize(
    "options",
    [
        {"metric": "canberra"},
        {"metric": "minkowski", "p": 0.5},
        {"metric": weighted, "metric_params": {"weight": 2}},
        {"metric": DistanceMetric.get_metric("manhattan"), "algorithm": "ball_tree"},
    ],
)
def test_a_metric_that_only_scikit_learn_has(options):
    data, queries = normal(30, 3, np.float64), normal(9, 3, np.float64)
    ours, theirs = (m.NearestNeighbors(**options).fit(data) for m in (ak, neighbors))
    for rows in (queries, None):
        np.testing.assert_allclose(ours.kneighbors(rows), theirs.kneighbors(rows))
    graphs = [model.radius_neighbors_graph(queries, 2, "distance").toarray() for model in (ours, theirs)]
    np.testing.assert_allclose(*graphs)


def test_a_function_that_gives_nan_raises():
    with pytest.raises(ValueError, match="gave NaN"):
        ak.NearestNeighbors(metric=lambda first, second: np.nan).fit(DATA).kneighbors(QUERIES)
