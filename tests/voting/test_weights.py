import numpy as np
import pytest
from sklearn import neighbors

import accel_knn as ak
from accel_knn.voting.weights import weigh

from ..helpers import normal

ROWS, QUERIES = normal(200, 6, np.float64), normal(30, 6, np.float64)


def test_softmax_weights_are_exponentials_to_the_last_bits():
    distances = np.sort(np.append(np.random.default_rng(0).uniform(0, 700, 9999), 0))[None]
    np.testing.assert_allclose(weigh(distances, "softmax"), np.exp(-distances), rtol=1e-15)
    assert weigh(np.array([[1e300, 1e300, 1.1e300, np.inf]]), "softmax", 1e-300).tolist() == [[1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("name", "size"),
    [("KNeighborsClassifier", 20), ("KNeighborsRegressor", 20), ("RadiusNeighborsClassifier", 0.6)],
)
@pytest.mark.parametrize("classes", [3, 60])
def test_softmax_equals_scikit_learn_with_a_function(name, size, classes):
    def softmax(distances):
        weights = distances.copy()
        weights[:] = [np.exp(-each / 0.07) for each in distances]
        return weights

    y, method = np.arange(200) % classes, "predict_proba" if "Classifier" in name else "predict"
    ours = getattr(ak, name)(size, weights="softmax", temperature=0.07, metric="cosine", backend="numpy").fit(ROWS, y)
    theirs = getattr(neighbors, name)(size, weights=softmax, metric="cosine").fit(ROWS, y)
    np.testing.assert_allclose(getattr(ours, method)(QUERIES), getattr(theirs, method)(QUERIES), rtol=1e-12)


def test_softmax_takes_inner_products():
    model = ak.KNeighborsClassifier(2, weights="softmax", metric="ip", backend="numpy").fit([[1000], [1001]], [0, 1])
    np.testing.assert_allclose(model.predict_proba([[1]]), [np.array([1, np.e]) / (1 + np.e)])


@pytest.mark.parametrize("temperature", [0, -1, np.nan, np.inf, None, "hot"])
def test_a_temperature_must_be_a_positive_number(temperature):
    with pytest.raises(ValueError, match="temperature must be a positive number"):
        ak.KNeighborsRegressor(weights="softmax", temperature=temperature).fit(ROWS, ROWS[:, 0])
